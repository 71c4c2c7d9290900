"""A detector, from an image to its boxes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..compare.networks import FLOAT_TOLERANCE
from ..compare.results import Row
from ..compare.runtimes import onnx_session
from .trial import Outputs, Trial, beside_onnx_runtime, worst_error

IMAGES = 3


def in_their_order(ours: Outputs, theirs: Outputs) -> Outputs:
    """Scores that differ only by rounding may be sorted either way."""
    (boxes, scores, labels), (their_boxes, their_scores, their_labels) = ours, theirs
    if len(scores) != len(their_scores):
        return ours
    distances = np.abs(their_boxes[:, None] - boxes).max(2)
    is_tied = np.abs(their_scores[:, None] - scores) <= FLOAT_TOLERANCE * their_scores.max()
    order = np.where(is_tied & (their_labels[:, None] == labels), distances, np.inf).argmin(1)
    return [output[order] for output in ours]


def compare(trial: Trial, model: Path) -> Iterator[Row]:
    built, library = trial.build("ssdlite", model)
    session, rng = onnx_session(model, trial.tuner.threads), np.random.default_rng(0)
    (port,), errors = session.get_inputs(), []
    for _ in range(IMAGES):
        feed = {port.name: rng.random(port.shape, np.float32)}
        theirs = session.run(None, feed)
        errors.append(worst_error([(in_their_order(library(feed), theirs), theirs)]))
    runners = beside_onnx_runtime(library, session, feed)
    yield trial.row("others", "SSDLite", built, max(errors), runners)
    library.close()
