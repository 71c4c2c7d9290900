"""Builds and runs cases with `tune`, and compares their outputs: run_built.py TUNE CASE...

A CASE is a folder that one of the *_cases.py scripts wrote, or one of ONNX's node tests. Models
that the importer refuses are counted and passed over.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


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


def verdict(tune, case, scratch):
    def run(*arguments):
        return subprocess.run([tune, *arguments], capture_output=True, text=True)

    model = next(file for file in case.glob("model.*") if file.suffix not in (".weights", ".data"))
    options = [f"--weights={file}" for file in case.glob("model.weights")]
    if (case / "inputs.txt").exists():
        names = (case / "inputs.txt").read_text().splitlines()
        shapes = [json.dumps(array.shape).replace(" ", "") for array in tensors(case, "input")]
        if model.suffix == ".onnx":
            options += ["--input-shapes", " ".join(map("{}:{}".format, names, shapes))]
    else:
        names = [port.name for port in onnx.load(model).graph.input]
    library, inputs, outputs = scratch / "libcase.so", scratch / "in.npz", scratch / "out.npz"
    built = run("build", model, *options, "-o", library)
    if "not supported" in built.stderr or "known at build time" in built.stderr:
        return "refused"
    np.savez(inputs, **dict(zip(names, tensors(case, "input"), strict=True)))
    ran = (
        built if built.returncode else run("run", library, "--inputs", inputs, "--outputs", outputs)
    )
    if ran.returncode:
        return f"failed: {ran.stderr.strip()}"
    # OpenCV's region layer zeroes the scores of overlapping boxes.
    ignores_zeros = model.suffix == ".cfg" and "[region]" in model.read_text()
    pairs = zip(np.load(outputs).values(), tensors(case, "output"), strict=True)
    wrong = [number for number, pair in enumerate(pairs) if not agrees(*pair, ignores_zeros)]
    return f"failed: outputs {wrong} differ" if wrong else "passed"


if __name__ == "__main__":
    counts = {"passed": 0, "refused": 0, "failed": 0}
    for case in map(Path, sys.argv[2:]):
        with tempfile.TemporaryDirectory() as scratch:
            result = verdict(sys.argv[1], case, Path(scratch))
        counts[result.split(":")[0]] += 1
        if result.startswith("failed"):
            print(case.name, result, flush=True)
    print(counts)
    sys.exit(counts["failed"] > 0)
