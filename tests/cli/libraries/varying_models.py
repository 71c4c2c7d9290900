"""Writes the models and arrays that varying.rs needs, by name: varying_models.py NAME..."""

import sys

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

RNG = np.random.default_rng(0)


def write(name, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> {name} {text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, f"{name}.onnx")
    return f"{name}.onnx"


def floats(*shape):
    return np.float32(RNG.standard_normal(shape) / shape[0] ** 0.5)


def dense():
    text = """(float[rows, 32] x, float gain) => (float[rows, 16] y, float[rows, 32] next) {
        h = MatMul(x, w)  y = Mul(h, gain)  next = Relu(x)
    }"""
    feed = {"x": floats(5, 32), "gain": np.array(2, np.float32)}
    y, following = onnxruntime.InferenceSession(write("dense", text, w=floats(32, 16))).run(
        None, feed
    )
    np.savez("in", **feed)
    np.savez("want", y=y, next=following)
    np.savez("shorter", y=y[:4], next=following)
    np.savez("samples", x=floats(4, 7, 32), gain=np.ones(4, np.float32))


def refused():
    write("refused", "(float[2, 2] x) => (float y) { a = Relu(x)  b = Sigmoid(a)  y = Det(b) }")


def noise():
    text = """(float[n] x) => (float[n] normal, float[n] uniform) {
        normal = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
        uniform = RandomUniformLike<low = -1.0, high = 3.0>(x)
    }"""
    write("noise", text)
    np.save("x", floats(50_000))


def language():
    """With tied embeddings of 2 MiB. It also prints the tokens that follow 5, 6 and 7."""
    text = """(int64[1, new] tokens, float[1, 1, past, 128] past_0, float[1, 1, past, 128] past_1)
        => (float[1, 1, 1, 4096] logits, float[] present_0, float[] present_1) {
        rows = Gather(table, tokens)  x = Unsqueeze(rows, one)  k = MatMul(x, w)  v = MatMul(k, w)
        y, present_0, present_1 = Attention<is_causal = 1>(x, k, v, "", past_0, past_1)
        last = Slice(y, minus, end, two)  columns = Transpose(table)  logits = MatMul(last, columns)
    }"""
    numbers = {"one": [1], "two": [2], "minus": [-1], "end": [1 << 40]}
    weights = {"table": floats(4096, 128) * 150, "w": floats(128, 128)}
    path = write("language", text, **weights, **{k: np.array(v) for k, v in numbers.items()})
    session, tokens = onnxruntime.InferenceSession(path), np.array([[5, 6, 7]])
    cache = [np.zeros((1, 1, 0, 128), np.float32)] * 2
    for _ in range(12):
        logits, *cache = session.run(
            None, {"tokens": tokens, "past_0": cache[0], "past_1": cache[1]}
        )
        print((tokens := logits.argmax().reshape(1, 1)).item())


for name in sys.argv[1:]:
    globals()[name]()
