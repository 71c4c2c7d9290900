"""Whole models: checked against a runtime's answers, then timed in turn with the runtimes."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .product import Library, Tuner
from .results import Row
from .runtimes import READERS, Shapes
from .web import Module

# Of an output's largest value. Integers may differ by one step.
FLOAT_TOLERANCE = 1e-4
# ONNX Runtime's sigmoid is this far off, however small its result.
FLOAT_FLOOR = 2e-7
# In narrow types one rounding that goes the other way changes others, so no two runtimes agree.
# Our error may be this multiple of that of the nearest peer that rounds too. A narrow file may also
# be off by this share.
NARROW_ERROR_RATIO = 2
NARROW_TOLERANCE = 0.03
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


def largest_error(found: Any, wanted: Sequence[NDArray[Any]]) -> float:
    """As a share of the output's largest value."""
    pairs = ((ours, theirs.astype(np.float64)) for ours, theirs in zip(found, wanted, strict=True))
    errors = [np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs]
    return float(np.nan_to_num(errors, nan=np.inf).max())


def narrow_limit(peers_errors: Iterable[float]) -> float:
    rounded = [error for error in peers_errors if error > FLOAT_TOLERANCE]
    return NARROW_ERROR_RATIO * min(rounded) if rounded else NARROW_TOLERANCE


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


def file_bytes(model: Path) -> int:
    """With its weights, where those are in a file beside it."""
    files = [model, model.with_name(f"{model.name}.data"), model.with_suffix(".weights")]
    return sum(file.stat().st_size for file in files if file.exists())


def compare_model(
    row: Row,
    tuner: Tuner,
    model: Path,
    shapes: Shapes,
    seconds: float,
    rounds: int,
    precision: str | None = None,
) -> None:
    """With no rounds, only checks the answers."""
    reference = READERS[model.suffix.lower()](model, shapes, tuner.threads)
    name = f"{model.stem}_{model.suffix[1:]}"
    flags = ["--precision", precision] if precision else []
    built = tuner.make(name + (precision or ""), [model, *reference.flags, *flags], seconds)
    row.is_narrow = reference.is_narrow or bool(precision)
    feed = reference.feed
    library = Module(built.build, feed, tuner) if tuner.is_wasm else Library(built.build, feed)
    try:
        library.run()
        row.library_over_file = library.path.stat().st_size / file_bytes(model)
        if row.is_narrow:
            answers = ((peer, run()) for peer, run in reference.runners().items())
            row.peers_errors = {peer: largest_error(y, reference.outputs) for peer, y in answers}
            row.error = largest_error(library.outputs.values(), reference.outputs)
            limit = narrow_limit(row.peers_errors.values())
            row.error_over_limit = row.error / (
                limit if precision else max(limit, NARROW_TOLERANCE)
            )
        else:
            pairs = zip(library.outputs.values(), reference.outputs, strict=True)
            row.error_over_limit = max(error_over_limit(ours, theirs) for ours, theirs in pairs)
        if row.error_over_limit > 1:
            row.failure = f"the outputs differ by {row.error_over_limit:.3g} times the limit"
        row.add_tuning(built)
        if rounds:
            if isinstance(library, Module):
                row.code_bytes, runners = library.code_bytes(), library.runners(model)
            else:
                runners = {"ours": library.run, **reference.runners()}
            row.peers_ms = median_ms(runners, rounds)
            row.ms = row.peers_ms.pop("ours")
            time.sleep(SETTLE_SECONDS)
            row.add_bench(built, tuner.bench(built, TURN_SECONDS))
    finally:
        library.close()
