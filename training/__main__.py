"""Trains the CPU part of the shipped model, for AVX-512 and AVX2 on one and two threads.

A base model learns from programs that are timed on their own, which has little noise. It is then
adapted to programs that are timed in their networks, in several types. Run it from the repository's
root, on an idle machine. It goes on where it stopped.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from .rounds import measure_alone, tune_in_networks
from .shipping import SHIPPED, run, ship

ROUNDS_PER_MODEL = 4

# Given the binary, the round's number, the model that picks programs, and the log to write.
Round = Callable[[Path, int, Path | str, Path], None]


def train(tune: Path, base: Path | None, measure: Round, rounds: int, folder: Path) -> Path:
    """Runs the rounds that have no log in the folder yet, and trains on all that have."""
    folder.mkdir(parents=True, exist_ok=True)

    def fit(model: Path) -> Path:
        adapting = [f"--cost-model={base}"] if base else []
        logs = sorted(folder.glob("*.jsonl"))
        print(run(tune, "model", "train", *logs, *adapting, "-o", model), flush=True)
        return model

    model: Path | str = base or "cold"
    for number in range(rounds):
        if number and number % ROUNDS_PER_MODEL == 0:
            later = folder / f"model-{number}.json"
            model = later if later.exists() else fit(later)
        if not (log := folder / f"round-{number}.jsonl").exists():
            measure(tune, number, model, log)
    return fit(folder / "model.json")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=20, help="for the base model, of about 40 seconds each")
    add("--network-rounds", type=int, default=25, help="for adapting it, of about a minute each")
    add("--base", type=Path, help="a base model to adapt, in place of training one")
    add("--tune", type=Path, default=Path("target/release/tune"))
    add("--logs", type=Path, default=Path("target/training"), help="all logs here are trained on")
    add("--output", type=Path, default=SHIPPED)
    options = parser.parse_args()
    tune, logs = options.tune, options.logs
    base = options.base or train(tune, None, measure_alone, options.rounds, logs / "alone")
    adapted = train(tune, base, tune_in_networks, options.network_rounds, logs / "in-network")
    part = json.loads(adapted.read_text())["cpu"]
    # As base trees they count for half on an instruction set that they were not trained on.
    part["trees"], part["adapted"] = part["trees"] + part["adapted"], []
    ship(options.output, "cpu", part)


if __name__ == "__main__":
    main()
