"""Tunes, checks and times models with varying shapes, branches or state, beside their peers.

cases, each with an optional =FILE:
  minilm        sentences of any length and number, beside ONNX Runtime; downloaded
  smollm2=FILE  reading a prompt and generating, beside ONNX Runtime
  narrow=FILE   the same with int8 and int4 weights, beside llama.cpp
  ssdlite=FILE  a detector with its post-processing
  silero        voice activity over a stream; from the silero-vad package
  piper         speech synthesis with its noise at zero; downloaded
  wake=FILE     a TFLite model with variables, over a stream, beside LiteRT
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from ..compare.__main__ import ROOT
from ..compare.product import Tuner
from ..compare.results import Row, line, summary
from . import audio, detection, generation, narrow, sentences
from .trial import Trial

HEADING = """\
| Case | Tuning | Ours, ms | Peers, ms | Speed | Error / limit | Notes |
|---|---|---|---|---|---|---|"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benches.varying",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="+", metavar="CASE")
    add("--tune", type=Path, default=ROOT / "target/release/tune", help="the binary")
    add("--folder", type=Path, default=ROOT / "target/varying", help="for logs and libraries")
    add("--threads", type=int, default=2)
    add("--seconds", type=float, default=60, help="of tuning each; 0 for none")
    add("--reuse-logs", action="store_true", help="do not tune what the folder has a log for")
    add("--rounds", type=int, default=5, help="turns at being timed; 0 only checks the answers")
    add("--each-size", action="store_true", help="also tune MiniLM for each size that is timed")
    add("--llama", type=Path, help="the folder of llama.cpp's programs")
    add("--gguf", type=Path, help="SmolLM2 as llama.cpp's converter writes it")
    add("--text", type=Path, default=ROOT / "docs/tuning.md", help="for the perplexity")
    return parser.parse_args()


def rows_of(case: str, trial: Trial, options: argparse.Namespace) -> Iterator[Row]:
    name, _, file = case.partition("=")
    model = Path(file) if file else None
    match name, model:
        case "minilm", _:
            return sentences.compare(trial, model, options.each_size)
        case "silero", _:
            return audio.voice_activity(trial, model)
        case "piper", _:
            return audio.speech(trial, model)
        case "wake", Path():
            return audio.wake_word(trial, Path(file))
        case "ssdlite", Path():
            return detection.compare(trial, Path(file))
        case "smollm2", Path():
            return generation.compare(trial, Path(file))
        case "narrow", Path() if options.llama and options.gguf:
            peer = narrow.Llama(options.llama, options.gguf, trial.tuner)
            return narrow.compare(trial, Path(file), peer, options.text)
    sys.exit(f"{case} is not a case, or lacks a file: see --help")


def main() -> int:
    options = parse_arguments()
    options.folder.mkdir(parents=True, exist_ok=True)
    tuner = Tuner(options.tune.resolve(), options.folder, options.threads, None, options.reuse_logs)
    trial, rows = Trial(tuner, options.seconds, options.rounds), []
    print(HEADING, flush=True)
    for case in [rows_of(case, trial, options) for case in options.cases]:
        for row in case:
            rows.append(row)
            print(f"{line(row, has_shares=False)} {row.notes} |", flush=True)
    print(f"\n{summary(rows)}")
    return int(any(row.failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
