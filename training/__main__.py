"""Tunes random networks for AVX-512 and AVX2, in several types, and trains on the logs.

Half of a task's programs are random, so that the model sees bad schedules too. The others come from
a search that the model so far guides, so that it is corrected where it would lead one astray.
Run it from the repository's root, on an idle machine. It goes on where it stopped.
"""

import argparse
import json
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from . import networks
from .operators import operators
from .shipping import SHIPPED, run, ship

# Turning AVX-512 off, rather than naming an older CPU, keeps this machine's cache sizes.
TARGETS = {"avx512": "llvm", "avx2": "llvm -mattr=-avx512f"}
RANDOM_PROGRAMS = 9
SEARCHED_PROGRAMS = 12
ROUNDS_PER_MODEL = 4


@dataclass(frozen=True)
class Round:
    vectors: str
    threads: int
    precision: str = "float32"


ROUNDS = [
    Round("avx512", 2),
    Round("avx2", 2),
    Round("avx512", 2, "int8"),
    Round("avx512", 1),
    Round("avx512", 2, "bfloat16"),
    Round("avx512", 2),
    Round("avx2", 1),
    Round("avx2", 2, "int8"),
    Round("avx512", 2),
]


def write_network(path: Path, model: onnx.ModelProto, precision: str) -> list[object]:
    """Returns the arguments that name it."""
    onnx.save(model, path)
    if precision != "int8":
        return [path, f"--precision={precision}"]
    shape = [it.dim_value for it in model.graph.input[0].type.tensor_type.shape.dim]
    samples = path.with_suffix(".npz")
    np.savez(samples, x=np.random.default_rng(0).standard_normal([1, *shape], np.float32))
    return [path, "--precision=int8", f"--calibration={samples}"]


def write_inputs(folder: Path, seed: int, precision: str) -> list[list[object]]:
    """A network's tasks are timed in their places in it, and single operators on their own."""
    rng = random.Random(seed)
    models = {
        "wide": networks.convolutional(rng, is_mobile=False),
        "mobile": networks.convolutional(rng, is_mobile=True),
        "text": networks.transformer(rng),
    }
    if seed % 2:
        models["temporal"] = networks.temporal(rng)
    inputs = [write_network(folder / f"{name}.onnx", it, precision) for name, it in models.items()]
    if precision == "float32":
        tasks = folder / "operators.tasks"
        tasks.write_text(operators(rng))
        inputs.append([tasks, f"--constants={rng.choice(['warm', 'warm', 'cold'])}"])
    return inputs


def measure_round(tune: Path, number: int, model: Path | str, logs: Path) -> None:
    setting = ROUNDS[number % len(ROUNDS)]
    log = logs / f"{setting.vectors}-{setting.threads}-{setting.precision}-{number}.jsonl"
    if log.exists():
        return
    with tempfile.TemporaryDirectory(dir=logs) as name:
        machine = [f"--target={TARGETS[setting.vectors]}", f"--threads={setting.threads}"]
        texts = []
        for position, source in enumerate(write_inputs(Path(name), number, setting.precision)):
            own = Path(name, f"{position}.jsonl")
            common = [*source, *machine, f"--seed={number}", f"--log={own}"]
            common.append(f"--cost-model={model}")
            run(tune, *common, "--strategy=random", f"--trials-per-task={RANDOM_PROGRAMS}")
            run(tune, *common, f"--trials-per-task={SEARCHED_PROGRAMS}")
            texts.append(own.read_text())
        log.write_text("".join(texts))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("--rounds", type=int, default=18, help="of about a minute each")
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

    model: Path | str = "shipped"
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
