"""Voice activity, a wake word and speech synthesis."""

from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compare.networks import largest_error
from ..compare.results import Row
from ..compare.runtimes import onnx_session
from .trial import Trial, beside_onnx_runtime, download, worst_error

RATE = 16_000
# Silero reads each 512 samples with the 64 before them.
HOP, WINDOW = 512, 576
STEPS = 300
MOST_PHONEMES, MOST_FRAMES = 256, 2048
# The vocoder magnifies rounding: ONNX Runtime with and without its optimiser differs by 2.5e-4.
SPEECH_TOLERANCE = 1e-3


def babble(samples: int) -> NDArray[Any]:
    """Harmonics of a gliding pitch in bursts, over noise, so that the answers rise and fall."""
    time = np.arange(samples) / RATE
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(5 * time)) / RATE
    voice = sum(np.sin(number * phase) / number for number in range(1, 20))
    noise = np.random.default_rng(0).standard_normal(samples)
    return np.asarray(0.2 * voice * np.maximum(np.sin(9 * time), 0) + 0.003 * noise, np.float32)


def voice_activity(trial: Trial, model: Path | None) -> Iterator[Row]:
    packaged = "silero_vad/data/silero_vad.onnx"
    model = model or Path(str(distribution("silero-vad").locate_file(packaged)))
    shapes = ["--input-shapes", f"input:[1,{WINDOW}] state:[2,1,128]"]
    flags = [*shapes, "--input-values", f"sr={RATE}", "--state", "stateN=state"]
    built, library = trial.build("silero", model, *flags)
    session, sound = onnx_session(model, trial.tuner.threads), babble(HOP * STEPS + WINDOW)
    feed = {"state": np.zeros((2, 1, 128), np.float32), "sr": np.array(RATE)}
    ours, theirs = [], []
    for step in range(STEPS):
        feed["input"] = sound[None, step * HOP :][:, :WINDOW]
        probability, feed["state"] = session.run(None, feed)
        ours.append(library(feed)[0].copy())
        theirs.append(probability)
    error = worst_error([([np.stack(ours)], [np.stack(theirs)])])
    runners = beside_onnx_runtime(library, session, feed)
    yield trial.row("others", "Silero VAD, one step", built, error, runners)
    library.close()


def wake_word(trial: Trial, model: Path) -> Iterator[Row]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    built, library = trial.build("wake_word", model)
    plain = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    usual = Interpreter(str(model), num_threads=trial.tuner.threads)
    plain.allocate_tensors()
    usual.allocate_tensors()
    (port,), rng = plain.get_input_details(), np.random.default_rng(0)
    pairs = []
    for step in range(STEPS):
        level = 60 * np.sin(step / 7) - 40
        features = rng.normal(level, 25, port["shape"]).clip(-128, 127).astype(port["dtype"])
        plain.set_tensor(port["index"], features)
        plain.invoke()
        theirs = [plain.get_tensor(output["index"]) for output in plain.get_output_details()]
        pairs.append(([output.copy() for output in library({port["name"]: features})], theirs))
    runners = {"ours": library.run, "LiteRT": usual.invoke}
    yield trial.row("others", f"{model.stem}, one step", built, worst_error(pairs), runners)
    library.close()


def speech(trial: Trial, model: Path | None) -> Iterator[Row]:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = model or download("rhasspy/piper-voices", voice)
    flags = ["--dims", f"batch_size=1,phonemes=1..{MOST_PHONEMES}", "--max-extent", MOST_FRAMES]
    built, library = trial.build("piper", model, *flags, "--input-values", "scales=[0,1,0]")
    session, rng = onnx_session(model, trial.tuner.threads), np.random.default_rng(0)
    for phonemes in [21, 111]:
        # Piper puts a zero after each phoneme.
        ids = rng.integers(14, 39, (1, phonemes)) * (np.arange(phonemes) % 2 == 0)
        scales = np.array([0, 1, 0], np.float32)
        feed = {"input": ids, "input_lengths": np.array([phonemes]), "scales": scales}
        error = largest_error(library(feed), session.run(None, feed)) / SPEECH_TOLERANCE
        runners = beside_onnx_runtime(library, session, feed)
        yield trial.row("others", f"Piper, {phonemes} ids", built, error, runners)
    library.close()
