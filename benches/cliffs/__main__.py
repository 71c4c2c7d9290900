"""Builds models untuned, and lists each task that is both far from its roofline and costly.

A task's roofline is the longer of two times: its operations at the CPU's measured peak, and its
arguments' bytes at the measured speed of a large copy. Routines count one operation an element.
"""

import argparse
import math
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from ..command import call

ROOT = Path(__file__).resolve().parents[2]
COPIED_BYTES = 64 << 20


def bytes_per_ms(threads: int) -> float:
    """Read and written together, at best."""
    pairs = [np.ones((2, COPIED_BYTES), np.uint8) for _ in range(threads)]
    least = math.inf
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(lambda pair: np.copyto(pair[0], pair[1]), pairs))
            least = min(least, time.perf_counter() - start)
    return 2 * COPIED_BYTES * threads / least / 1e3


def argument_bytes(task: dict[str, Any]) -> int:
    ports = task["inputs"] + task["outputs"]
    return sum(math.prod(port["shape"]) * np.dtype(port["dtype"]).itemsize for port in ports)


def report(model: Path, options: argparse.Namespace, bandwidth: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "libmodel.so"
        call(options.tune, "build", model, "--threads", options.threads, "-o", library)
        profile = call(options.tune, "bench", library, "--profile", "--time", options.seconds)
    sizes = {task["index"]: argument_bytes(task) for task in call(options.tune, "tasks", model)}
    by_task = defaultdict(list)
    for layer in profile["layers"]:
        by_task[layer["task"]].append(layer)
    total = sum(layer["median_ms"] for layer in profile["layers"])
    print(f"| {model.stem} | | {total:.2f} | | |", flush=True)
    for task, layers in by_task.items():
        ms = sum(layer["median_ms"] for layer in layers)
        arithmetic = layers[0]["flops"] / profile["best_peak_gflops"] / 1e6
        slowdown = ms / len(layers) / max(arithmetic, sizes.get(task, 0) / bandwidth, 1e-6)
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
    bandwidth = bytes_per_ms(options.threads)
    print(f"A copy moves {bandwidth / 1e6:.0f} GB/s.\n")
    print("| Network | Task | ms | Share | Times its roofline |\n|---|---|--:|--:|--:|")
    for model in options.models:
        report(model, options, bandwidth)


if __name__ == "__main__":
    main()
