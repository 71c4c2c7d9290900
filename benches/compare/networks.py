"""Whole models: checked against a runtime's answers, then timed in turn with the runtimes."""

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .product import Library, Tuner
from .results import Row
from .runtimes import READERS, Shapes

# Of an output's largest value. Integers may differ by one step.
FLOAT_TOLERANCE = 1e-4
# ONNX Runtime's sigmoid is this far off, however small its result.
FLOAT_FLOOR = 2e-7
TURN_SECONDS = 0.4
# Long enough for the threads of the runtime before to stop spinning.
SETTLE_SECONDS = 0.3


def error_over_limit(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        raise RuntimeError(f"{ours.dtype} {ours.shape} should be {theirs.dtype} {theirs.shape}")
    wanted = theirs.astype(np.float64)
    limit = (
        max(FLOAT_TOLERANCE * np.abs(wanted).max(), FLOAT_FLOOR) if theirs.dtype.kind == "f" else 1
    )
    return float(np.nan_to_num(np.abs(ours - wanted).max() / limit, nan=np.inf))


def median_ms(runners: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for name, run in list(runners.items()) * rounds:
        time.sleep(SETTLE_SECONDS)
        run()
        stamps = [time.perf_counter()]
        while stamps[-1] - stamps[0] < TURN_SECONDS:
            run()
            stamps.append(time.perf_counter())
        samples[name].extend(np.diff(stamps) * 1e3)
    return {name: float(statistics.median(times)) for name, times in samples.items()}


def compare_model(
    row: Row, tuner: Tuner, model: Path, shapes: Shapes, seconds: float, rounds: int
) -> None:
    """With no rounds, only checks the answers."""
    reference = READERS[model.suffix.lower()](model, shapes, tuner.threads)
    name = f"{model.stem}_{model.suffix[1:]}"
    built = tuner.make(name, [model, *reference.flags], seconds)
    library = Library(built.build, reference.feed)
    try:
        library.run()
        pairs = zip(library.outputs.values(), reference.outputs, strict=True)
        row.error_over_limit = max(error_over_limit(ours, theirs) for ours, theirs in pairs)
        if row.error_over_limit > 1:
            row.failure = f"the outputs differ by {row.error_over_limit:.3g} times the limit"
        row.add_tuning(built)
        if rounds:
            row.peers_ms = median_ms({"ours": library.run, **reference.runners()}, rounds)
            row.ms = row.peers_ms.pop("ours")
            time.sleep(SETTLE_SECONDS)
            row.add_bench(built, tuner.bench(built, TURN_SECONDS))
    finally:
        library.close()
