"""One round of measuring random tasks' programs.

Half of a task's programs are random, so that the model sees bad schedules too. The others are
chosen by the model so far, so that it is corrected where it would lead a search astray.
"""

import random
import tempfile
from pathlib import Path

import numpy as np
import onnx

from . import networks
from .operators import operators
from .shipping import run

# Turning AVX-512 off, rather than naming an older CPU, keeps this machine's cache sizes.
AVX512, AVX2 = "--target=llvm", "--target=llvm -mattr=-avx512f"

# The target, the threads and the constants.
LONE_ROUNDS = [
    (AVX512, 2, "cold"),
    (AVX2, 1, "cold"),
    (AVX512, 2, "warm"),
    (AVX2, 2, "cold"),
    (AVX512, 2, "cold"),
    (AVX512, 1, "cold"),
    (AVX512, 2, "cold"),
    (AVX2, 1, "warm"),
]
LONE_PROGRAMS = 14
# Several short timings at different moments say more on a drifting machine than a long one.
LONE_TIMING = ["--passes=3", "--repeat=1"]

# The target, the threads and the precision.
NETWORK_ROUNDS = [
    (AVX512, 2, "float32"),
    (AVX2, 2, "float32"),
    (AVX512, 2, "int8"),
    (AVX512, 1, "float32"),
    (AVX512, 2, "bfloat16"),
    (AVX512, 2, "float32"),
    (AVX2, 1, "float32"),
    (AVX2, 2, "int8"),
    (AVX512, 2, "float32"),
]
RANDOM_PROGRAMS = 9
SEARCHED_PROGRAMS = 12
# Random networks fit the last cache, and many real ones do not. So later rounds add a large layer.
FIRST_ROUND_WITH_BALLAST = 18


def draw_networks(rng: random.Random) -> dict[str, onnx.ModelProto]:
    return {
        "wide.onnx": networks.convolutional(rng, is_mobile=False),
        "mobile.onnx": networks.convolutional(rng, is_mobile=True),
        "text.onnx": networks.transformer(rng),
    }


def measure_alone(tune: Path, number: int, model: Path | str, log: Path) -> None:
    (target, threads, warmth), rng = LONE_ROUNDS[number % len(LONE_ROUNDS)], random.Random(number)
    with tempfile.TemporaryDirectory(dir=log.parent) as folder:
        for name, network in draw_networks(rng).items():
            onnx.save(network, Path(folder, name))
        Path(folder, "operators.tasks").write_text(operators(rng))
        common = [*sorted(Path(folder).iterdir()), target, f"--threads={threads}"]
        drawn, liked, timed = (Path(folder, it) for it in ["drawn", "liked", "timed"])
        seed, constants = f"--seed={number}", f"--constants={warmth}"
        search = ["--estimate", f"--trials-per-task={LONE_PROGRAMS}", f"--cost-model={model}"]
        run(tune, "sample", *common, seed, f"--count={LONE_PROGRAMS}", "-o", drawn)
        run(tune, *common, seed, constants, *search, "--log", liked)
        programs = [f"--log={drawn}", f"--log={liked}"]
        run(tune, "measure", *common, constants, *LONE_TIMING, *programs, "-o", timed)
        timed.rename(log)


def save(network: onnx.ModelProto, path: Path, precision: str) -> list[object]:
    """Returns the arguments that name the network in that precision."""
    onnx.save(network, path)
    if precision != "int8":
        return [path, f"--precision={precision}"]
    shape = [it.dim_value for it in network.graph.input[0].type.tensor_type.shape.dim]
    samples = path.with_suffix(".npz")
    np.savez(samples, x=np.random.default_rng(0).standard_normal([1, *shape], np.float32))
    return [path, "--precision=int8", f"--calibration={samples}"]


def tune_in_networks(tune: Path, number: int, model: Path | str, log: Path) -> None:
    target, threads, precision = NETWORK_ROUNDS[number % len(NETWORK_ROUNDS)]
    rng, texts = random.Random(number), []
    drawn = draw_networks(rng) | ({"temporal.onnx": networks.temporal(rng)} if number % 2 else {})
    with tempfile.TemporaryDirectory(dir=log.parent) as folder:
        for name, network in drawn.items():
            if number >= FIRST_ROUND_WITH_BALLAST:
                networks.add_ballast(network)
            own = Path(folder, f"{name}.jsonl")
            common = [*save(network, Path(folder, name), precision), target, f"--threads={threads}"]
            common += [f"--seed={number}", f"--cost-model={model}", f"--log={own}"]
            run(tune, *common, "--strategy=random", f"--trials-per-task={RANDOM_PROGRAMS}")
            run(tune, *common, f"--trials-per-task={SEARCHED_PROGRAMS}")
            texts.append(own.read_text())
    log.write_text("".join(texts))
