"""MiniLM from one library, at sizes that tuning did not visit."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..compare.networks import file_bytes
from ..compare.product import Arrays, Library
from ..compare.results import Row
from ..compare.runtimes import onnx_session
from .trial import Trial, beside_onnx_runtime, download, worst_error

MOST_SENTENCES, MOST_TOKENS = 8, 256
CHECKED_SIZES = 50
TIMED_SIZES = [(1, 5), (1, 23), (1, 77), (1, 201), (3, 9), (2, 45), (5, 101), (7, 233)]
FIXED = "a library for this size"


def sentences(count: int, tokens: int, rng: np.random.Generator) -> Arrays:
    """The first has all the tokens, and the others are padded."""
    lengths = np.append(tokens, rng.integers(1, tokens + 1, count - 1))
    return {
        "input_ids": rng.integers(30_000, size=(count, tokens)),
        "attention_mask": (np.arange(tokens) < lengths[:, None]).astype(np.int64),
        "token_type_ids": rng.integers(2, size=(count, tokens)),
    }


def compare(trial: Trial, model: Path | None, builds_each_size: bool) -> Iterator[Row]:
    model = model or download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ranges = f"batch_size=1..{MOST_SENTENCES},sequence_length=1..{MOST_TOKENS}"
    built, library = trial.build("minilm", model, "--dims", ranges)
    session, rng = onnx_session(model, trial.tuner.threads), np.random.default_rng(0)

    def error(feed: Arrays) -> float:
        return worst_error([(library(feed), session.run(None, feed))])

    drawn = rng.integers(1, [MOST_SENTENCES + 1, MOST_TOKENS + 1], (CHECKED_SIZES, 2)).tolist()
    sizes = [*drawn, (1, 1), (MOST_SENTENCES, MOST_TOKENS)]
    worst = max(error(sentences(count, tokens, rng)) for count, tokens in sizes)
    checked = trial.row("MiniLM", f"MiniLM at {len(sizes)} sizes", built, worst, {})
    checked.notes = f"{library.path.stat().st_size / file_bytes(model):.2f} times the file"
    yield checked
    shares = []
    for count, tokens in TIMED_SIZES if trial.rounds else []:
        feed = sentences(count, tokens, rng)
        runners = beside_onnx_runtime(library, session, feed)
        if builds_each_size:
            source = [model, "--dims", f"batch_size={count},sequence_length={tokens}"]
            fixed = trial.tuner.make(f"minilm_{count}x{tokens}", source, trial.seconds)
            runners[FIXED] = Library(fixed.build, feed).run
        row = trial.row("MiniLM", f"MiniLM {count} x {tokens}", built, error(feed), runners)
        if builds_each_size and row.ms:
            shares.append(row.peers_ms.pop(FIXED) / row.ms)
            row.notes = f"{shares[-1]:.0%} of the speed of {FIXED}"
            if len(shares) == len(TIMED_SIZES):
                row.notes += f"; the geometric mean is {statistics.geometric_mean(shares):.0%}"
        yield row
    library.close()
