"""Builds models untuned, and lists each task that is both far from its roofline and costly.

A task's roofline is the longer of two times: its operations at the CPU's measured peak, and its
arguments' bytes at the measured speed of a copy. Routines count one operation an element.
"""

import argparse
import math
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..command import call

ROOT = Path(__file__).resolve().parents[2]
LARGEST_COPY = 128 << 20


@cache
def bytes_per_ms(size: int, threads: int) -> float:
    """The best speed of a copy that reads and writes `size` bytes in all."""
    pairs = [np.ones((2, size // 2 // threads), np.uint8) for _ in range(threads)]
    repeats, least = LARGEST_COPY // size, math.inf

    def copy(pair: NDArray[np.uint8]) -> None:
        for _ in range(repeats):
            np.copyto(pair[0], pair[1])

    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(copy, pairs))
            least = min(least, time.perf_counter() - start)
    return LARGEST_COPY / least / 1e3


def traffic_ms(task: dict[str, Any], threads: int) -> float:
    """Constants come from memory, and activations from whichever cache holds them."""
    sizes = {True: 0, False: 0}
    for port in task["inputs"] + task["outputs"]:
        size = math.prod(port["shape"]) * np.dtype(port["dtype"]).itemsize
        sizes[port.get("constant", False)] += size
    like = min(max(1 << sizes[False].bit_length(), 1 << 20), LARGEST_COPY)
    from_memory = sizes[True] / bytes_per_ms(LARGEST_COPY, threads)
    return from_memory + sizes[False] / bytes_per_ms(like, threads)


def report(model: Path, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "libmodel.so"
        call(options.tune, "build", model, "--threads", options.threads, "-o", library)
        profile = call(options.tune, "bench", library, "--profile", "--time", options.seconds)
    tasks = call(options.tune, "tasks", model)
    by_task = defaultdict(list)
    for layer in profile["layers"]:
        by_task[layer["task"]].append(layer)
    total = sum(layer["median_ms"] for layer in profile["layers"])
    print(f"| {model.stem} | | {total:.2f} | | |", flush=True)
    for task, layers in by_task.items():
        ms = sum(layer["median_ms"] for layer in layers)
        arithmetic = layers[0]["flops"] / profile["best_peak_gflops"] / 1e6
        traffic = traffic_ms(tasks[task], options.threads) if task < len(tasks) else 0
        slowdown = ms / len(layers) / max(arithmetic, traffic, 1e-6)
        if slowdown > options.slowdown and ms > options.share / 100 * total:
            name = f"{task} {layers[0]['task_name']} x {len(layers)}"
            print(f"| | {name} | {ms:.2f} | {ms / total:.1%} | {slowdown:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.cliffs", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODEL")
    add("--tune", type=Path, default=ROOT / "target/release/tune", help="the binary")
    add("--threads", type=int, default=2)
    add("--seconds", type=float, default=1, help="of timing each")
    add("--slowdown", type=float, default=5, help="the least multiple of the roofline to list")
    add("--share", type=float, default=3, help="the least percentage of the network to list")
    options = parser.parse_args()
    print("| Network | Task | ms | Share | Times its roofline |\n|---|---|--:|--:|--:|")
    for model in options.models:
        report(model, options)


if __name__ == "__main__":
    main()
