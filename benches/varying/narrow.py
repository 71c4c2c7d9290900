"""SmolLM2 with int8 and int4 weights, beside llama.cpp's Q8_0 and Q4_0."""

import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compare.networks import file_bytes
from ..compare.product import Tuner
from ..compare.results import Row
from .generation import CONTEXT, GENERATED, PROMPT, Decoder, build, our_decoder, timed
from .trial import Trial, download

PEER_TYPES = {"int8": "Q8_0", "int4": "Q4_0"}
WEIGHT_BYTES = {"int8": 1, "int4": 0.5 + 4 / 32}
CHUNKS = 4
BANDWIDTH_BYTES = 1 << 29


@dataclass(frozen=True)
class Llama:
    programs: Path
    model: Path
    tuner: Tuner

    def _call(self, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.programs / f"llama-{program}"), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    def quantised(self, kind: str) -> Path:
        file = self.tuner.folder / f"smollm2_{kind}.gguf"
        self._call("quantize", self.model, file, kind)
        return file

    def milliseconds(self, file: Path, *work: object) -> float:
        flags = ["-m", file, "-t", self.tuner.threads, "-o", "json", *work]
        (test,) = json.loads(self._call("bench", *flags).stdout)
        return float(statistics.median(test["samples_ns"])) / 1e6

    def perplexity(self, file: Path, text: Path) -> float:
        flags = ["-m", file, "-f", text, "-c", CONTEXT, "--chunks", CHUNKS, "--no-escape"]
        done = self._call("perplexity", *flags, "-t", self.tuner.threads)
        return float(re.findall(r"PPL = ([\d.]+)", done.stdout + done.stderr)[-1])


def perplexity(decoder: Decoder, tokens: NDArray[Any]) -> float:
    """Over the second half of each chunk, as llama.cpp has it."""
    losses = []
    for chunk in tokens[: CHUNKS * CONTEXT].reshape(CHUNKS, CONTEXT):
        logits = decoder.begin(chunk)[CONTEXT // 2 : -1].astype(np.float64)
        right = logits[np.arange(len(logits)), chunk[CONTEXT // 2 + 1 :]]
        losses.append(np.log(np.exp(logits - right[:, None]).sum(1)))
    return float(np.exp(np.mean(losses)))


def bytes_a_second(threads: int) -> float:
    """The best of several reads of memory that no cache holds, on all the threads at once."""
    parts = [np.ones(BANDWIDTH_BYTES // threads // 4, np.int32) for _ in range(threads)]
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    return BANDWIDTH_BYTES / min(seconds)


def compare(trial: Trial, model: Path, peer: Llama, text: Path) -> Iterator[Row]:
    from tokenizers import Tokenizer

    vocabulary = download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    tokens = np.array(Tokenizer.from_file(str(vocabulary)).encode(text.read_text()).ids)
    exact = peer.perplexity(peer.model, text)
    for weights, kind in PEER_TYPES.items():
        (built, library), file = build(trial, model, weights), peer.quantised(kind)
        decoder, name = our_decoder(library), f"llama.cpp {kind}"
        reading, each = timed(trial, f"SmolLM2 {weights}", built, None, {"ours": decoder})
        reading.notes = (
            f"perplexity {perplexity(decoder, tokens):.2f}; {kind} has "
            f"{peer.perplexity(file, text):.2f}, and float32 {exact:.2f}"
        )
        if each.ms:
            reading.peers_ms[name] = peer.milliseconds(file, "-p", PROMPT, "-n", 0)
            whole = peer.milliseconds(file, "-p", 0, "-n", GENERATED, "-d", PROMPT)
            each.peers_ms[name] = whole / GENERATED
            read = file_bytes(model) / 4 * WEIGHT_BYTES[weights] / (each.ms / 1e3)
            most = bytes_a_second(trial.tuner.threads)
            each.notes = (
                f"weights read at {read / most:.0%} of {most / 1e9:.1f} GB/s; "
                f"a library of {library.path.stat().st_size / 1e6:.0f} MB"
            )
        yield from (reading, each)
        library.close()
