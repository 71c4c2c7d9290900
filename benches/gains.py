"""Tunes networks, and holds what each run reports to what its library does afterwards.

The tuned library is timed in turn with the untuned one, or with the library of a shorter run, on
several handles. It prints a Markdown table. Run it on an idle machine.
"""

import argparse
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .command import call

BENCH_SECONDS = 0.4
# A reported gain counts as right within this share of the measured one, or within its own interval.
GAIN_TOLERANCE = 0.05


@dataclass(frozen=True)
class Run:
    summary: dict[str, Any]
    library_ms: float
    gain: float

    @property
    def reported_gain(self) -> float:
        return float(self.summary["default_total_ms"] / self.summary["total_ms"])

    @property
    def is_gain_right(self) -> bool:
        comparison = self.summary["comparison"]
        is_within = comparison and comparison["gain_low"] <= self.gain <= comparison["gain_high"]
        return bool(is_within) or abs(self.reported_gain / self.gain - 1) <= GAIN_TOLERANCE


@dataclass(frozen=True)
class Network:
    tune: Path
    source: list[object]
    folder: Path

    def build(self, name: str, seconds: float, seed: int) -> tuple[Path, Any]:
        """Returns the library, and the summary of the tuning if there was any."""
        library, source, summary = self.folder / f"lib{name}.so", self.source, None
        if seconds:
            source = [*source, "--log", self.folder / f"{name}{seed}.jsonl"]
            summary = call(self.tune, *source, "--time", seconds, "--seed", seed)
        call(self.tune, "build", *source, "-o", library)
        return library, summary

    def run(self, baseline: Path, options: argparse.Namespace, seed: int) -> Run:
        library, summary = self.build("tuned", options.seconds, seed)
        # Each process makes new handles. No slowdown is a regression, so nothing is timed twice.
        flags = ["--baseline", baseline, "--tolerance", "1000%", "--time", BENCH_SECONDS]
        benches = [call(self.tune, "bench", library, *flags) for _ in range(options.handles)]
        slowdown = statistics.median(bench["baseline"]["slowdown"] for bench in benches)
        library_ms = statistics.median(bench["median_ms"] for bench in benches)
        return Run(summary, library_ms, 1 / (1 + slowdown))


def row(name: str, runs: list[Run], is_against_untuned: bool) -> str:
    def each(values: list[float], form: str) -> str:
        return ", ".join(format(value, form) for value in values)

    cells = [name, each([run.gain for run in runs], ".2f")]
    if is_against_untuned:
        right = sum(run.is_gain_right for run in runs)
        cells += [each([run.reported_gain for run in runs], ".2f"), f"{right} of {len(runs)}"]
    cells.append(each([run.summary["total_ms"] / run.library_ms for run in runs], ".0%"))
    cells.append(each([run.summary["trials"] / run.summary["seconds"] for run in runs], ".0f"))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.gains", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL[@SHAPES]", help="SHAPES is as for --input-shapes")
    add("--tune", type=Path, default=Path("target/release/tune"), help="the binary")
    add("--threads", type=int, default=2)
    add("--seconds", type=float, default=20, help="of tuning")
    add("--against-seconds", type=float, default=0, help="of tuning for the baseline; 0 for none")
    add("--seeds", type=int, default=3)
    add("--handles", type=int, default=5)
    options = parser.parse_args()
    reported = [] if options.against_seconds else ["Reported", "Reported rightly"]
    columns = ["Network", "Measured gain", *reported, "Total over `tune bench`", "Trials a second"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    gains = []
    for model in options.models:
        path, _, shapes = model.partition("@")
        source = [path, "--threads", options.threads, *(["--input-shapes", shapes] * bool(shapes))]
        with tempfile.TemporaryDirectory() as folder:
            network = Network(options.tune, source, Path(folder))
            baseline, _ = network.build("baseline", options.against_seconds, options.seeds)
            runs = [network.run(baseline, options, seed) for seed in range(options.seeds)]
        gains += [run.gain for run in runs]
        print(row(Path(path).stem, runs, bool(reported)), flush=True)
    mean = statistics.geometric_mean(gains)
    print(f"\nThe gains have a geometric mean of {mean:.3f}, and the lowest is {min(gains):.3f}")


if __name__ == "__main__":
    main()
