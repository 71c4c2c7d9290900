"""Tunes random tasks for AVX-512 and AVX2 on one and two threads, and trains on the logs.

Each round tunes new tasks under the model of the rounds before it, so the model is corrected
where it leads the search astray. Run it from the repository's root, on an idle machine.
"""

import argparse
import json
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import onnx

from . import networks
from .operators import operators

# Turning AVX-512 off, rather than naming an older CPU, keeps this machine's cache sizes.
TARGETS = {"avx512": "llvm", "avx2": "llvm -mattr=-avx512f"}
# Assumed, to share a round's time evenly among its tasks. What is left goes to later rounds.
TRIALS_PER_SECOND = 24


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
    Round("avx512", 1, "cold"),
    Round("avx2", 1, "warm"),
    Round("avx512", 2, "cold"),
    Round("avx512", 2, "cold"),
]


def run(tune: Path, *arguments: object) -> str:
    command = [str(tune), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_inputs(folder: Path, seed: int) -> list[Path]:
    rng = random.Random(seed)
    paths = [folder / name for name in ["images.onnx", "text.onnx", "operators.tasks"]]
    onnx.save(networks.convolutional(rng), paths[0])
    onnx.save(networks.transformer(rng), paths[1])
    paths[2].write_text(operators(rng))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("--minutes", type=float, default=5.0, help="for all of the work")
    parser.add_argument("--rounds", type=int, default=len(ROUNDS))
    parser.add_argument("--seed", type=int, default=0, help="of the first round's tasks")
    parser.add_argument("--tune", type=Path, default=Path("target/release/tune"))
    parser.add_argument(
        "--logs", type=Path, default=Path("target/training"), help="all logs here are trained on"
    )
    parser.add_argument("--output", type=Path, default=Path("crates/search/shipped-model.json"))
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + 60 * options.minutes

    model: object = "cold"
    for number in range(options.rounds):
        seed = options.seed + number
        setting = ROUNDS[seed % len(ROUNDS)]
        inputs = write_inputs(options.logs, seed)
        tasks = len(json.loads(run(options.tune, "tasks", *inputs, "--json")))
        seconds = max(1.0, (deadline - time.monotonic()) / (options.rounds - number))
        flags = {
            "--target": TARGETS[setting.vectors],
            "--threads": setting.threads,
            "--constants": setting.constants,
            "--time": seconds,
            "--trials-per-task": max(8, round(TRIALS_PER_SECOND * seconds / tasks)),
            "--cost-model": model,
            "--seed": seed,
            "--log": options.logs / f"{setting.vectors}-{setting.threads}-{seed}.jsonl",
        }
        run(options.tune, *inputs, *(f"{flag}={value}" for flag, value in flags.items()))
        logs = sorted(options.logs.glob("*.jsonl"))
        is_last = number + 1 == options.rounds
        model = options.output if is_last else options.logs / "model.json"
        print(run(options.tune, "model", "train", *logs, "-o", model))
    print(f"Wrote {options.output}. Build tune again to ship it.")


if __name__ == "__main__":
    main()
