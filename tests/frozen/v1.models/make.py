"""Writes the ONNX models that the logs beside this file were made for."""

import numpy as np
import onnx
from onnx_builder import Model

PADS = [1, 1, 1, 1]


def floats(m):
    x = m(
        "Relu", m("Conv", m.input(1, 3, 24, 24), m.weights(16, 3, 3, 3), strides=[2, 2], pads=PADS)
    )
    y = m("Conv", x, m.weights(16, 16, 3, 3), m.weights(16), pads=PADS)
    y = m("Conv", m("Relu", m("Add", y, x)), m.weights(16, 1, 3, 3), group=16, pads=PADS)
    y = m("MaxPool", m("Clip", y, 0.0, 6.0), kernel_shape=[2, 2], strides=[2, 2])
    tokens = m("Transpose", m("Reshape", y, [1, 16, 36]), perm=[0, 2, 1])
    tokens = m("LayerNormalization", tokens, m.weights(16), m.weights(16))
    keys = m("Transpose", m("MatMul", tokens, m.weights(16, 16)), perm=[0, 2, 1])
    mixed = m("MatMul", m("Softmax", m("MatMul", tokens, keys)), tokens)
    mean = m("ReduceMean", mixed, [1], keepdims=0)
    return [m("Gemm", mean, m.weights(10, 16), m.weights(10), transB=1)]


def qdq(m):
    def rounded(x):
        scale, zero = m.constant(0.05), m.constant(np.uint8(128))
        return m("DequantizeLinear", m("QuantizeLinear", x, scale, zero), scale, zero)

    def weights(*shape):
        values = m.rng.integers(-127, 127, shape, np.int8)
        scales = np.linspace(0.001, 0.002, shape[0], dtype=np.float32)
        return m("DequantizeLinear", values, scales, np.zeros(shape[0], np.int8), axis=0)

    bias = m("DequantizeLinear", np.arange(16, dtype=np.int32), 0.001)
    x = m("Conv", rounded(m.input(1, 8, 12, 12)), weights(16, 8, 3, 3), bias, pads=PADS)
    x = rounded(m("Relu", x))
    y = rounded(m("Add", rounded(m("Conv", x, weights(16, 16, 1, 1))), x))
    y = rounded(m("Flatten", m("GlobalAveragePool", y)))
    return [rounded(m("Gemm", y, weights(10, 16), transB=1))]


for name, build in [("float", floats), ("qdq", qdq)]:
    model = Model(np.random.default_rng(0))
    onnx.save(model.finish(build(model)), f"{name}.onnx")
