"""Builds the folder that the many_cores step times: networks, and CPU libraries of them.

The machine that times them needs no LLVM. Every library holds its weights, so the weights repeat
and the files are compressed, which makes the folder small enough to send anywhere.
"""

import argparse
import json
import lzma
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from ..command import call
from . import networks
from .many_cores import MANIFEST
from .settings import ROOT

# A prime, so that no two nearby rows or channels get the same weights.
WEIGHT_PERIOD = 1021
# The lowest whose dictionary, of 4 MiB, spans a period of packed weights.
XZ_PRESET = 3


def repeat_weights(model: torch.nn.Module) -> None:
    """Keeps each tensor's spread of values, and so the size of the activations."""
    for weights in model.parameters():
        flat = weights.detach().view(-1)
        if len(flat) > WEIGHT_PERIOD:
            period = flat[:WEIGHT_PERIOD] - flat[:WEIGHT_PERIOD].mean()
            flat.copy_(period.repeat(len(flat) // WEIGHT_PERIOD + 1)[: len(flat)])


def compress(file: Path, folder: Path) -> None:
    with file.open("rb") as plain:
        with lzma.open(folder / f"{file.name}.xz", "wb", preset=XZ_PRESET) as compressed:
            shutil.copyfileobj(plain, compressed)


def build(options: argparse.Namespace, source: Path, threads: int) -> dict[str, Any]:
    common = [source, "--target", options.target, "--threads", threads]
    if options.seconds:
        common += ["--log", source.with_suffix(f".{threads}.jsonl")]
        call(options.tune, *common, "--estimate", "--time", f"{options.seconds}s")
    library = source.with_name(f"lib{source.stem}_{threads}.so")
    built = call(options.tune, "build", *common, "-o", library)
    compress(library, options.folder)
    library.unlink()
    return {"model": source.name, "threads": threads, "built": built | {"library": library.name}}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.gpu_steps.cpu_libraries", None, __doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--tune", type=Path, default=ROOT / "target/release/tune", help="the binary")
    add("--target", default="llvm", help="the processor that will run them; this one by default")
    add("--threads", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    add("--models", nargs="+", default=["resnet50"], help="torchvision's names, or `small`")
    add("--seconds", type=float, default=20, help="of search on the cost model for each library")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    libraries = []
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.models:
            model, source = networks.create(name), Path(temporary, f"{name}.onnx")
            repeat_weights(model)
            networks.export(name, model, source)
            compress(source, options.folder)
            libraries += [build(options, source, threads) for threads in options.threads]
    (options.folder / MANIFEST).write_text(json.dumps(libraries))
    size = sum(file.stat().st_size for file in options.folder.iterdir())
    print(f"{options.folder} holds {len(libraries)} libraries in {size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
