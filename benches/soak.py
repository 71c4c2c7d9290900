"""Whether a long tuning run keeps to flat memory, descriptors and temporary files.

python -m benches.soak [--trials 10000]
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

TASK = """task matmul
  input a: float32[64, 64]
  input b: float32[64, 64]
  output c[i: 64, j: 64] = sum(k: 64; a[i, k] * b[k, j])
"""
ROWS = 10
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Usage:
    """Of a process and its descendants together."""

    megabytes: float
    descriptors: int
    threads: int


def usage(pid: int) -> Usage:
    """Raises an OSError if a process or a thread ends while it is read."""
    process = Path("/proc", str(pid))
    threads = list((process / "task").iterdir())
    children = [
        usage(int(child))
        for thread in threads
        for child in (thread / "children").read_text().split()
    ]
    pages = int((process / "statm").read_text().split()[1])
    return Usage(
        pages * os.sysconf("SC_PAGE_SIZE") / 1e6 + sum(child.megabytes for child in children),
        len(os.listdir(process / "fd")) + sum(child.descriptors for child in children),
        len(threads) + sum(child.threads for child in children),
    )


def watch(run: subprocess.Popen[bytes], log: TextIO, temporary: Path, step: int) -> None:
    """Prints a row whenever the log has grown by `step` lines."""
    print("| Log lines | Resident MB | Descriptors | Threads | Temporary files |")
    print("|--:|--:|--:|--:|--:|")
    lines, next_row = 0, step
    while run.poll() is None:
        time.sleep(POLL_SECONDS)
        lines += log.read().count("\n")
        if lines < next_row:
            continue
        try:
            now = usage(run.pid)
        except OSError:
            continue
        files = len(list(temporary.rglob("*")))
        cells = [lines, round(now.megabytes), now.descriptors, now.threads, files]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        next_row += step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", type=Path, default=Path("target/release/tune"))
    parser.add_argument("--trials", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        temporary = folder / "temporary"
        temporary.mkdir()
        (folder / "matmul.tasks").write_text(TASK)
        command = [args.tune.resolve(), "matmul.tasks", "--trials", str(args.trials), "--json"]
        environment = os.environ | {"TMPDIR": str(temporary)}
        with (
            (folder / "tune.jsonl").open("w+") as log,
            subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as run,
        ):
            watch(run, log, temporary, max(1, args.trials // ROWS))
            printed, _ = run.communicate()
        if run.returncode != 0:
            raise SystemExit(run.returncode)
        result, left = json.loads(printed), len(list(temporary.iterdir()))
        print(f"\n{result['trials']} trials, stopped by `{result['stop']}`; {left} file(s) left")


if __name__ == "__main__":
    main()
