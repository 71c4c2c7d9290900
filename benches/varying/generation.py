"""SmolLM2 from one library: reading a prompt, and generating with its cache in the handle."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compare.networks import file_bytes
from ..compare.product import Arrays, Built, VaryingLibrary
from ..compare.results import Row
from ..compare.runtimes import onnx_session
from .trial import Trial, worst_error

PROMPT, GENERATED = 128, 128
CONTEXT = 512
CHECKED_STEPS = [PROMPT, 1, 1, 7, 1, 33, 1]


class Decoder:
    """Gives the logits of tokens that follow those it has read."""

    def __init__(self, run: Callable[[Arrays], NDArray[Any]], forget: Callable[[], None]) -> None:
        self._run, self._forget, self._length = run, forget, 0

    def read(self, tokens: NDArray[Any]) -> NDArray[Any]:
        positions = np.arange(self._length, self._length + len(tokens))[None]
        self._length += len(tokens)
        mask = np.ones((1, self._length), np.int64)
        feed = {"input_ids": tokens[None], "attention_mask": mask, "position_ids": positions}
        return np.asarray(self._run(feed)[0])

    def begin(self, tokens: NDArray[Any]) -> NDArray[Any]:
        self._forget()
        self._length = 0
        return self.read(tokens)

    def generate(self, prompt: NDArray[Any]) -> None:
        logits = self.begin(prompt)
        for _ in range(GENERATED):
            logits = self.read(logits[-1:].argmax(1))


def our_decoder(library: VaryingLibrary) -> Decoder:
    return Decoder(lambda feed: library(feed)[0], library.reset)


def onnx_decoder(model: Path, threads: int) -> Decoder:
    """Its outputs go back in as they are, with no copy in Python."""
    session = onnx_session(model, threads)
    ports = [port for port in session.get_inputs() if port.name.startswith("past")]
    shapes = [[extent if isinstance(extent, int) else 0 for extent in it.shape] for it in ports]
    empty = {it.name: np.zeros(shape, np.float32) for it, shape in zip(ports, shapes, strict=True)}
    cache = dict(empty)

    def run(feed: Arrays) -> NDArray[Any]:
        logits, *present = session.run(None, feed | cache)
        cache.update(zip(empty, present, strict=True))
        return np.asarray(logits)

    return Decoder(run, partial(cache.update, empty))


def build(trial: Trial, model: Path, weights: str | None) -> tuple[Built, VaryingLibrary]:
    flags = ["--dims", f"seq=1..{CONTEXT},past=0..{CONTEXT},total=1..{CONTEXT}"]
    flags += ["--state", "present.*=past_key_values.*"]
    flags += ["--weight-precision", weights] if weights else []
    return trial.build(f"smollm2_{weights or 'float32'}", model, *flags)


def prompt() -> NDArray[Any]:
    return np.random.default_rng(0).integers(1000, 40_000, PROMPT)


def timed(
    trial: Trial, name: str, built: Built, error: float | None, decoders: dict[str, Decoder]
) -> tuple[Row, Row]:
    """The time to read the prompt, and the time for each token after it."""
    runners = {peer: partial(it.begin, prompt()) for peer, it in decoders.items()}
    reading = trial.row(name, f"{name}, reading {PROMPT} tokens", built, error, runners)
    whole = {peer: partial(it.generate, prompt()) for peer, it in decoders.items()}
    each = trial.row(name, f"{name}, each of {GENERATED} more", built, error, whole)
    if each.ms and reading.ms:
        each.ms = (each.ms - reading.ms) / GENERATED
        for peer, ms in reading.peers_ms.items():
            each.peers_ms[peer] = (each.peers_ms[peer] - ms) / GENERATED
    return reading, each


def compare(trial: Trial, model: Path) -> Iterator[Row]:
    built, library = build(trial, model, None)
    ours, theirs = our_decoder(library), onnx_decoder(model, trial.tuner.threads)
    steps = (np.random.default_rng(count).integers(49_000, size=count) for count in CHECKED_STEPS)
    error = worst_error(([ours.read(tokens)], [theirs.read(tokens)]) for tokens in steps)
    reading, each = timed(trial, "SmolLM2", built, error, {"ours": ours, "ONNX Runtime": theirs})
    reading.notes = f"{library.path.stat().st_size / file_bytes(model):.2f} times the file"
    yield from (reading, each)
    library.close()
