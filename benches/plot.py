"""Draws latency against tuning time as an SVG: python -m benches.plot OUT.svg MODEL=LOG ...

Each point replays the log up to that moment, and takes the total that a resumed run starts from.
"""

import json
import math
import sys
import tempfile
from html import escape
from pathlib import Path

from .command import call

TUNE = Path("target/release/tune")
SECONDS = [4, 6, 8, 10, 15, 20, 30, 40, 50, 60]
COLOURS = ["#1f6fb4", "#d1620a", "#2a8a3e", "#8a4fb0"]
LEFT, RIGHT, TOP, BOTTOM = 60, 480, 20, 240


def total_ms(model: str, lines: list[str], seconds: float) -> float | None:
    def is_early(line: str) -> bool:
        record = json.loads(line)
        return bool(record["kind"] != "trial" or record["time"] - record["run"] <= seconds)

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "early.jsonl"
        log.write_text("".join(filter(is_early, lines)))
        result = call(TUNE, model, "--log", log, "--trials=1")
    return float(result["total_ms"]) if result["complete"] else None


def curve(model: str, log: str) -> list[tuple[float, float]]:
    """Seconds of tuning, and the total then as a percentage of the last."""
    lines = Path(log).read_text().splitlines(keepends=True)
    totals = [(at, total) for at in SECONDS if (total := total_ms(model, lines, at))]
    return [(at, 100 * total / totals[-1][1]) for at, total in totals]


def draw(curves: dict[str, list[tuple[float, float]]]) -> str:
    shares = [share for points in curves.values() for _, share in points]
    low, high = 10 * math.floor(min(shares) / 10), 10 * math.floor(max(shares) / 10) + 10

    def x(seconds: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * seconds / SECONDS[-1], 1)

    def y(share: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (share - low) / (high - low), 1)

    parts = ['<rect width="620" height="280" fill="white"/>']
    for share in range(low, high + 1, 10):
        parts.append(f'<path d="M{LEFT} {y(share)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y(share) + 4}" text-anchor="end">{share}%</text>')
    for at in range(0, SECONDS[-1] + 1, 10):
        parts.append(f'<text x="{x(at)}" y="{BOTTOM + 18}" text-anchor="middle">{at} s</text>')
    for row, ((name, points), colour) in enumerate(zip(curves.items(), COLOURS, strict=False)):
        line = " ".join(f"{x(at)},{y(share)}" for at, share in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        place = f'x="{RIGHT + 14}" y="{TOP + 20 * row + 10}"'
        parts.append(f'<text {place} fill="{colour}">{escape(name)}</text>')
    head = '<svg xmlns="http://www.w3.org/2000/svg" width="620" height="280"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])


def main() -> None:
    output, *cases = sys.argv[1:]
    pairs = [case.split("=", 1) for case in cases]
    Path(output).write_text(draw({Path(model).stem: curve(model, log) for model, log in pairs}))


if __name__ == "__main__":
    main()
