"""How often `tune bench --baseline` passes unchanged code, and fails a quarter more work.

python -m benches.gate [--rounds 5] [CASE ...]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

REGRESSION = 3

# The work of each is in proportion to `n`. Shapes stay the same, or the baseline would be refused.
CASES = {
    "compute": """task t  input a: float32[384, 5, 128]  constant b: float32[5, 128, 512]
        output c[i: 384, j: 512] = sum(n: {n}, k: 128; a[i, n, k] * b[n, k, j])""",
    "memory": """task t  input x: float32[4096]  input w: float32[5, 1024, 4096]
        output y[j: 1024] = sum(n: {n}, k: 4096; x[k] * w[n, j, k])""",
    "short": """task t  input x: float32[5, 16, 512]
        output y[i: 16, j: 512] = sum(n: {n}; tanh(x[n, i, j]))""",
}
SIZES = {"old": 4, "unchanged": 4, "slower": 5}
COLUMNS = [(new, old) for old in ("old.json", "old.so") for new in ("unchanged.so", "slower.so")]


def bench(tune: Path, folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    ran = subprocess.run([tune, "bench", "--json", *arguments], cwd=folder, stdout=subprocess.PIPE)
    if ran.returncode != REGRESSION:
        ran.check_returncode()
    return ran


def row(tune: Path, folder: Path, task: str, rounds: int) -> list[str]:
    for name, size in SIZES.items():
        (folder / "t.tasks").write_text(task.format(n=size))
        command = [str(tune), "build", "t.tasks", "-o", f"{name}.so"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    results: dict[tuple[str, str], list[tuple[int, float]]] = {column: [] for column in COLUMNS}
    for _ in range(rounds):
        bench(tune, folder, "old.so", "-o", "old.json")
        for new, old in COLUMNS:
            ran = bench(tune, folder, new, "--baseline", old)
            slowdown = json.loads(ran.stdout)["baseline"]["slowdown"]
            results[new, old].append((ran.returncode, slowdown))
    return [
        f"{sum(status == REGRESSION for status, _ in runs)} of {rounds}, "
        f"{statistics.median(slowdown for _, slowdown in runs):+.0%}"
        for runs in results.values()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--tune", type=Path, default=Path("target/release/tune"))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("Regressions reported, and the median slowdown:\n")
    print("| Case |", " | ".join(f"{new} against {old}" for new, old in COLUMNS), "|")
    print("|---" * (1 + len(COLUMNS)) + "|")
    for case in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            cells = row(args.tune.resolve(), Path(folder), CASES[case], args.rounds)
        print(f"| {case} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
