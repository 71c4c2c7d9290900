"""Builds and runs cases with `tune`, and compares their outputs: run_built.py TUNE CASE...

A CASE is a folder that one of the *_cases.py scripts wrote.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from modules import Failure, Module
from onnx import numpy_helper


@dataclass
class Tune:
    program: str
    target: str | None = None
    device: str | None = None
    # For every model.
    flags: Sequence[str] = ()

    @property
    def library(self):
        return "model.mjs" if (self.target or "").startswith(("wasm", "webgpu")) else "libmodel.so"

    def __call__(self, *arguments):
        ran = subprocess.run([self.program, *arguments], capture_output=True, text=True)
        if ran.returncode:
            raise Failure(ran.stderr.strip() or f"exit status {ran.returncode}")

    def outputs(self, model, inputs, *options):
        """Builds a model's file into a library, and runs that on arrays given by name."""
        target = [f"--target={self.target}"] if self.target else []
        device = [f"--device={self.device}"] if self.device else []
        with tempfile.TemporaryDirectory() as scratch:
            library, given, got = (Path(scratch, n) for n in (self.library, "in.npz", "out.npz"))
            np.savez(given, **inputs)
            self("build", model, *options, *self.flags, *target, "-o", library)
            if self.target == "webgpu":
                return list(Module(library, self.target)(inputs).values())
            self("run", library, *device, "--inputs", given, "--outputs", got)
            with np.load(got) as arrays:
                return list(arrays.values())


def tensors(case, kind):
    files = sorted(
        case.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda file: int(file.stem.split("_")[1])
    )
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def agrees(got, expected, ignores_zeros):
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    if ignores_zeros:
        got = np.where(expected == 0, 0, got)
    if not np.issubdtype(got.dtype, np.floating):
        return np.allclose(got.astype(float), expected.astype(float), 0, got.dtype != bool)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    share = 1e-3 if got.dtype == np.float16 else 1e-4
    return np.allclose(got, expected, 0, share * largest + 1e-7, equal_nan=True)


def fault(tune, case):
    model = next(file for file in case.glob("model.*") if file.suffix not in (".weights", ".data"))
    options = [f"--weights={file}" for file in case.glob("model.weights")]
    names = (case / "inputs.txt").read_text().splitlines()
    inputs = dict(zip(names, tensors(case, "input"), strict=True))
    if model.suffix == ".onnx" and inputs:
        shapes = [json.dumps(array.shape).replace(" ", "") for array in inputs.values()]
        options += ["--input-shapes", " ".join(map("{}:{}".format, names, shapes))]
    try:
        outputs = tune.outputs(model, inputs, *options)
    except Failure as failure:
        return str(failure)
    # OpenCV's region layer zeroes the scores of overlapping boxes.
    ignores_zeros = model.suffix == ".cfg" and "[region]" in model.read_text()
    pairs = zip(outputs, tensors(case, "output"), strict=True)
    wrong = [number for number, pair in enumerate(pairs) if not agrees(*pair, ignores_zeros)]
    return f"outputs {wrong} differ" if wrong else None


if __name__ == "__main__":
    cases, failed = [Path(each) for each in sys.argv[2:]], 0
    for case in cases:
        if found := fault(Tune(sys.argv[1]), case):
            failed += 1
            print(f"{case.name}: {found}", flush=True)
    print(f"{len(cases) - failed} passed, {failed} failed")
    sys.exit(failed > 0)
