"""Single operators: beside TVM's MetaSchedule, and at awkward sizes beside round ones."""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from .product import Tuner
from .results import Row

BENCH_SECONDS = 0.45


class MetaSchedule:
    """MetaSchedule's best kernels, which its own script rebuilds and times in another Python."""

    def __init__(self, python: Path, shared: Path, tuner: Tuner, trials: int) -> None:
        self._threads, self._trials = tuner.threads, trials
        self._database = tuner.folder / "metaschedule"
        if not self._database.exists() and not trials:
            given = shared / "data/peers/metaschedule"
            for file in given.glob("*/*.json"):
                copy = self._database / file.relative_to(given)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        repeat = Path(__file__).with_name("repeat_script.py")
        self._process = subprocess.Popen(
            [python, "-P", repeat, shared / "tools/metaschedule_peer.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def prepare(self, task: int) -> str:
        """Tunes the operator if trials were asked for, and returns its name."""
        action = ["tune", "--trials", str(self._trials)] if self._trials else ["time"]
        answer = self._ask(action, task)
        records = self._database / answer["name"] / "database_tuning_record.json"
        if f'"mcpu":"{answer["cpu"]}"' not in records.read_text():
            print(
                f"note: MetaSchedule tuned {answer['name']} on another CPU than {answer['cpu']}; "
                "--metaschedule-trials tunes it here",
                file=sys.stderr,
            )
        return str(answer["name"])

    def time(self, task: int) -> float:
        return float(self._ask(["time"], task)["median_ms"])

    def close(self) -> None:
        self._process.communicate()

    def _ask(self, action: list[str], task: int) -> Any:
        assert self._process.stdin and self._process.stdout
        arguments = [*action, str(self._database), f"--ops={task}", f"--threads={self._threads}"]
        print(json.dumps(arguments), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith('{"op"'):
                return json.loads(line)
        raise RuntimeError("MetaSchedule ended early: does --tvm-python have apache-tvm?")


def compare_operator(
    row: Row, tuner: Tuner, peer: MetaSchedule, dump: Path, task: int, seconds: float, rounds: int
) -> None:
    row.case = peer.prepare(task)
    built = tuner.make(row.case, [dump], seconds, task)
    turns = [(tuner.bench(built, BENCH_SECONDS), peer.time(task)) for _ in range(rounds)]
    middle = sorted((ours for ours, _ in turns), key=lambda ours: ours["median_ms"])[rounds // 2]
    row.ms = middle["median_ms"]
    row.peers_ms["MetaSchedule"] = statistics.median_high(theirs for _, theirs in turns)
    row.add_bench(built, middle)


def matmul(size: int) -> str:
    return f"""task matmul
      input A: float32[{size}, {size}]
      constant B: float32[{size}, {size}]
      output C[i: {size}, j: {size}] = sum(k: {size}; A[i, k] * B[k, j])
    """


def convolution(size: int) -> str:
    return f"""task convolution
      input X: float32[{size}, {size}, 32]
      constant W: float32[3, 3, 32, 32]
      P[i: {size + 2}, j: {size + 2}, c: 32] =
        if 1 <= i < {size + 1} and 1 <= j < {size + 1} then X[i - 1, j - 1, c] else 0
      output Y[i: {size}, j: {size}, f: 32] =
        sum(r: 3, s: 3, c: 32; P[i + r, j + s, c] * W[r, s, c, f])
    """


AWKWARD_SIZES = {
    "matmul_509": (matmul(509), matmul(512)),
    "convolution_229": (convolution(229), convolution(224)),
}


def compare_sizes(row: Row, tuner: Tuner, seconds: float, rounds: int) -> None:
    """The peer's time is what the awkward size would take at the round size's GFLOPS."""
    libraries = []
    for name, text in zip((row.case, f"{row.case}_round"), AWKWARD_SIZES[row.case], strict=True):
        source = tuner.folder / f"{name}.tasks"
        source.write_text(text)
        libraries.append(tuner.make(name, [source], seconds, 0))
    turns = [[tuner.bench(built, BENCH_SECONDS) for built in libraries] for _ in range(rounds)]
    awkward, rounded = sorted(turns, key=lambda t: t[0]["gflops"] / t[1]["gflops"])[rounds // 2]
    row.ms = awkward["median_ms"]
    row.peers_ms["round size"] = awkward["median_ms"] * awkward["gflops"] / rounded["gflops"]
    row.add_bench(libraries[0], awkward)
