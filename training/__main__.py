"""Measures random tasks' programs for AVX-512 and AVX2 on one and two threads, and trains on them.

Half of a task's programs are random, so that the model sees bad schedules too. The others are
the favourites of the model so far, so that it is corrected where it would lead a search astray.
Run it from the repository's root, on an idle machine. It goes on where it stopped.
"""

import argparse
import json
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx

from . import networks
from .operators import operators
from .shipping import SHIPPED, run, ship

# Turning AVX-512 off, rather than naming an older CPU, keeps this machine's cache sizes.
TARGETS = {"avx512": "llvm", "avx2": "llvm -mattr=-avx512f"}
RANDOM_PROGRAMS = 14
FAVOURITE_PROGRAMS = 14
# Several short timings at different moments say more on a drifting machine than a long one.
TIMING = ["--passes=3", "--repeat=1"]
ROUNDS_PER_MODEL = 4


@dataclass(frozen=True)
class Round:
    vectors: str
    threads: int
    constants: str


ROUNDS = [
    Round("avx512", 2, "cold"),
    Round("avx2", 1, "cold"),
    Round("avx512", 2, "warm"),
    Round("avx2", 2, "cold"),
    Round("avx512", 2, "cold"),
    Round("avx512", 1, "cold"),
    Round("avx512", 2, "cold"),
    Round("avx2", 1, "warm"),
]


def write_inputs(folder: Path, seed: int) -> list[Path]:
    rng = random.Random(seed)
    models = {
        folder / "wide.onnx": networks.convolutional(rng, is_mobile=False),
        folder / "mobile.onnx": networks.convolutional(rng, is_mobile=True),
        folder / "text.onnx": networks.transformer(rng),
    }
    for path, model in models.items():
        onnx.save(model, path)
    tasks = folder / "operators.tasks"
    tasks.write_text(operators(rng))
    return [*models, tasks]


def measure_round(tune: Path, number: int, model: Path | str, logs: Path) -> None:
    setting = ROUNDS[number % len(ROUNDS)]
    log = logs / f"{setting.vectors}-{setting.threads}-{number}.jsonl"
    if log.exists():
        return
    with tempfile.TemporaryDirectory(dir=logs) as name:
        drawn, liked, timed = (Path(name, it) for it in ["drawn", "liked", "timed"])
        inputs = write_inputs(Path(name), number)
        common = [*inputs, f"--target={TARGETS[setting.vectors]}", f"--threads={setting.threads}"]
        seed, constants = f"--seed={number}", f"--constants={setting.constants}"
        search = ["--estimate", f"--trials-per-task={FAVOURITE_PROGRAMS}", f"--cost-model={model}"]
        run(tune, "sample", *common, seed, f"--count={RANDOM_PROGRAMS}", "-o", drawn)
        run(tune, *common, seed, constants, *search, "--log", liked)
        programs = [f"--log={drawn}", f"--log={liked}"]
        run(tune, "measure", *common, constants, *TIMING, *programs, "-o", timed)
        timed.rename(log)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="of about 40 seconds each")
    parser.add_argument("--tune", type=Path, default=Path("target/release/tune"))
    parser.add_argument(
        "--logs", type=Path, default=Path("target/training"), help="all logs here are trained on"
    )
    parser.add_argument("--output", type=Path, default=SHIPPED)
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)

    def train(model: Path) -> None:
        logs = sorted(options.logs.glob("*.jsonl"))
        print(run(options.tune, "model", "train", *logs, "-o", model), flush=True)

    model: Path | str = "cold"
    for number in range(options.rounds):
        if number and number % ROUNDS_PER_MODEL == 0:
            model = options.logs / f"model-{number}.json"
            if not Path(model).exists():
                train(Path(model))
        measure_round(options.tune, number, model, options.logs)
    trained = options.logs / "model.json"
    train(trained)
    ship(options.output, "cpu", json.loads(trained.read_text())["cpu"])


if __name__ == "__main__":
    main()
