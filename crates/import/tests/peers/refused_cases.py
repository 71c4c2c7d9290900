"""Writes bad models, each with the lines that its error must contain: refused_cases.py OUT"""

import sys
from pathlib import Path

import numpy as np
import onnx_builder
import tflite_builder
from cases import case_folder
from onnx import TensorProto

OUT = Path(sys.argv[1])
RNG = np.random.default_rng(0)


def write(name, file, content, *expected):
    folder = case_folder(OUT, name)
    (folder / file).write_bytes(content)
    (folder / "error.txt").write_text("\n".join(expected))
    return folder


def onnx_case(name, build, *expected, declared=None):
    model = onnx_builder.Model(RNG)
    output = build(model, model.input(2, 3))
    content = model.finish([output], declared).SerializeToString()
    return write(name, "model.onnx", content, *expected)


def long_cycle(m, x):
    """Each node reads the next, so finding the cycle must neither recurse nor take square time."""
    for number in range(1, 30_000):
        m("Neg", f"Neg{number}_0")
    return m("Neg", "Neg0_0")


def external(location, offset=0):
    def build(m, x):
        tensor = TensorProto(name="w", dims=[3], data_type=1, data_location=TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value=location)
        tensor.external_data.add(key="offset", value=str(offset))
        m.initializers.append(tensor)
        return m("Add", x, "w")

    return build


onnx_case(
    "unsupported",
    lambda m, x: m("Fancy", m("Det", m("Det", x)), domain="local"),
    "Det: `Det0`, `Det1`",
    "local.Fancy: `Fancy2`",
)
onnx_case(
    "open",
    lambda m, x: m("Relu", x),
    "input `x0` has the shape [batch, 3]",
    declared={"x0": ["batch", 3]},
)
onnx_case(
    "shape_from_data",
    lambda m, x: m("Reshape", x, m.input(2, dtype=np.int64)),
    "node `Reshape0` (Reshape): shape: an element of `shape` depends on the input `x1`",
    "no bound",
)
onnx_case("types", lambda m, x: m("Add", x, [1, 2, 3]), "`Add0`", "float32", "int64")
onnx_case("shapes", lambda m, x: m("MatMul", x, x), "cannot multiply [2, 3] by [2, 3]")
onnx_case("attribute", lambda m, x: m("Relu", x, slope=2), "attribute `slope` is not supported")
onnx_case("undefined", lambda m, x: m("Add", x, "y"), "nothing makes the value `y`")
onnx_case(
    "cycle",
    lambda m, x: m("Relu", m("Add", x, "Relu1_0")),
    "the nodes form a cycle: `Relu1` reads a result of `Add0`",
)
onnx_case("long_cycle", long_cycle, "`Neg29999` reads a result of `Neg0`")

outside = OUT / "outside.bin"
outside.write_bytes(bytes(12))
onnx_case("parent", external("../outside.bin"), "outside the model's folder")
onnx_case("absolute", external(str(outside)), "outside the model's folder")
(onnx_case("link", external("w"), "link to outside the model's folder") / "w").symlink_to(outside)
(onnx_case("short", external("w", 4), "byte 16, but `w` has only 12") / "w").write_bytes(bytes(12))
onnx_case("missing", external("w.data"), "initializer `w`: external data `w.data`")

model = tflite_builder.Model(RNG, np.float32)
content = model.finish([model("SKIP_GRAM", [model("SVDF", [model.input(4)])])])
write("tflite_unsupported", "model.tflite", content, "SVDF: `t1`", "SKIP_GRAM: `t2`")
for name, scales, expected in [
    ("no_scale", None, "its int8 result has no scale"),
    ("scales", ([0.1, 0.2], 0, 1), "2 scales do not fit axis 1 of [2, 3]"),
]:
    model = tflite_builder.Model(RNG, np.float32)
    stored = model("QUANTIZE", [model.input(2, 3)], dtype=np.int8)
    bad = model.finish([model.declare(stored, [2, 3], scales)])
    write(f"tflite_{name}", "model.tflite", bad, "node `t1` (QUANTIZE)", expected)
write("tflite_cut", "model.tflite", content[:200], "cut short", "200 bytes")
write("tflite_other", "model.tflite", b"<!DOCTYPE html>", "not a TFLite model")
write("onnx_other", "model.onnx", b"<!DOCTYPE html>", "not an ONNX model")
