"""Operators at the edges of their ranges, side by side: models.py GROUP...

Writes cases.onnx, its inputs as in.npz, and the right outputs as right.npz.
"""

import sys

import numpy as np
import onnx
from onnx_builder import Model

NAN, INF = np.nan, np.inf


class Cases(Model):
    def __init__(self):
        super().__init__(np.random.default_rng(0), opset=23)
        self.right = {}

    def given(self, values, dtype=np.float32):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = np.asarray(values, dtype)
        return name

    def expect(self, output, values, dtype=np.float32):
        self.right[output] = np.asarray(values, dtype)


def rounding(m):
    m.expect(m("Gelu", m.given([-1e4, -1e8, 1e8])), [0, 0, 1e8])
    m.expect(m("Gelu", m.given([-1e4, -1e8, 1e8]), approximate="tanh"), [0, 0, 1e8])
    for function in ("Erf", "Tanh"):
        m.expect(m("Floor", m("Abs", m(function, m.given([-12, 12, INF])))), [1, 1, 1])
    m.expect(m("Log", m("Softplus", m.given([-20, -60, 0]))), [-20, -60, np.log(np.log(2))])
    m.expect(
        m("LogSoftmax", m.given([0, -12, -12])), np.array([0, -12, -12]) - np.log1p(2 * np.exp(-12))
    )
    huge = m("Mul", m.given([[1.1e12, 3.3e12, 2.2e12]] * 17), m.given([[0.7]] * 17))
    m.expect(m("Softmax", huge), [[0, 1, 0]] * 17)
    m.expect(m("Mish", m.given([1e22, -1e22, 3e38])), [1e22, 0, 3e38])
    m.expect(m("Floor", m("ReduceMean", m.given(np.ones(41)))), [1])
    ones = m.given(np.ones((1, 2, 5, 11)))
    m.expect(m("Floor", m("GlobalAveragePool", ones)), np.ones((1, 2, 1, 1)))
    m.expect(m("Floor", m("AveragePool", ones, kernel_shape=[5, 11])), np.ones((1, 2, 1, 1)))
    for dtype, value in [(np.int32, 2**30), (np.float16, 6e4)]:
        m.expect(m("ReduceMean", m.given([value] * 4, dtype)), [value], dtype)
    wide, scale = m.given([[-400, 400]], np.float16), np.ones(2, np.float16)
    for norm in ("LayerNormalization", "RMSNormalization"):
        m.expect(m(norm, wide, scale), [[-1, 1]], np.float16)
    for fmod, rest in [(0, 1), (1, -2)]:
        for x in (np.float32([1e20, -1e20]), m.given([1e20, -1e20])):
            m.expect(m("Mod", x, 3.0, fmod=fmod), [2, rest])


def special_values(m):
    x = m.given([NAN, -2, 7] * 7)
    for output, right in [
        (m("Relu", x), [0, 7]),
        (m("Clip", x, 0.0, 6.0), [0, 6]),
        (m("HardSigmoid", x), [0.1, 1]),
        (m("HardSwish", x), [-1 / 3, 7]),
        (m("Celu", x), [np.expm1(-2), 7]),
        (m("LeakyRelu", x, alpha=0.5), [-1, 7]),
        (m("Sign", x), [-1, 1]),
        (m("Mul", x, 0.0), [0, 0]),
        (m("Max", x, m.given(np.zeros(21))), [0, 7]),
        (m("Min", m.given(np.zeros(21)), x), [-2, 0]),
        (m("Min", 0.0, x), [-2, 0]),
    ]:
        m.expect(output, [NAN, *right] * 7)
    m.expect(m("Pow", m.given([-INF, -1, 4]), 0.5), [INF, NAN, 2])
    m.expect(m("LeakyRelu", m.given([INF, -1]), alpha=0.0), [INF, 0])
    holes = m.given(np.where(np.eye(41, 40), NAN, 1))
    for reduction in ("ReduceMax", "ReduceMin"):
        m.expect(m(reduction, holes, [1], keepdims=0), [NAN] * 40 + [1])
    pooled = m("MaxPool", m.given([[[NAN, 1, 1, NAN, 1, 2]]]), kernel_shape=[2], strides=[2])
    m.expect(pooled, [[[NAN, NAN, 2]]])
    rows = m.given([[1, NAN, 3, 2], [NAN, 1, 3, 2]])
    m.expect(m("ArgMax", rows, axis=1, keepdims=0), [2, 0], np.int64)
    rows = m.given([[-INF, -INF], [0, INF], [-INF, 2], [NAN, 1]])
    m.expect(m("ReduceLogSumExp", rows, [1], keepdims=0), [-INF, INF, 2, NAN])
    tokens = m.given([[[[1, 2], [3, 4]]]])
    for mask in (m.given([[0, 1], [0, 1]], bool), m.given([[-INF, 0], [-INF, 0]])):
        m.expect(m("Attention", tokens, tokens, tokens, mask, is_causal=1), [[[[0, 0], [3, 4]]]])
    classes = m.given([2**32 + 1, -(2**32) + 1, -1, 1], np.int64)
    m.expect(m("OneHot", classes, 2, np.float32([0, 1])), [[0, 0], [0, 0], [0, 1], [0, 1]])


def top_k(m, x, count, axis, largest, source=None):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable")
    positions = np.take(order, range(count), axis)
    source = source or m.given(x, x.dtype)
    outputs = m("TopK", source, [count], axis=axis, largest=largest, outputs=2)
    m.expect(outputs[0], np.take_along_axis(x, positions, axis), x.dtype)
    m.expect(outputs[1], positions, np.int64)


def running_sum(m, x, axis, exclusive, reverse, source=None):
    turned = np.flip(x, axis) if reverse else x
    sums = np.cumsum(turned, axis, x.dtype) - (turned if exclusive else 0)
    source = source or m.given(x, x.dtype)
    output = m("CumSum", source, axis, exclusive=exclusive, reverse=reverse)
    m.expect(output, np.flip(sums, axis) if reverse else sums, x.dtype)


def routines(m):
    def draw(dtype, *shape):
        if np.issubdtype(dtype, np.integer):
            return m.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        return m.rng.integers(-9, 9, shape).astype(dtype)

    for largest in (0, 1):
        top_k(m, np.float32([1, 9, NAN, 5, 7, -0.0, 0, -INF, INF, NAN]), 7, 0, largest)
    top_k(m, np.arange(1500, dtype=np.float32), 50, 0, 1)
    top_k(m, draw(np.float16, 2, 77), 77, 1, 1)
    top_k(m, draw(np.int64, 5, 8), 2, 1, 1)
    top_k(m, draw(np.int8, 33, 2), 9, 0, 0)
    top_k(m, draw(np.uint32, 17), 1, 0, 1)
    running_sum(m, draw(np.float32, 2, 1100), 1, 0, 0)
    running_sum(m, draw(np.int32, 2, 35, 70), 1, 1, 1)
    running_sum(m, draw(np.int64, 3, 5), 0, 1, 0)
    running_sum(m, draw(np.int64, 70001), 0, 1, 1)
    running_sum(m, draw(np.float16, 40), 0, 0, 1)
    x = draw(np.float32, 3, 4, 5)
    turned = m("Transpose", m("Neg", m.given(-x.transpose(1, 2, 0))), perm=[2, 0, 1])
    for source in (turned, m.constant(x)):
        top_k(m, x, 2, 1, 1, source)
        running_sum(m, x, 2, 0, 1, source)


def indices(m):
    """Seven of the indices are out of range."""
    table = np.float32([10, 11, 12])
    ids = m.given([2**31, 2**32 + 1, -(2**40), 999_999, -3, 2], np.int64)
    m.expect(m("Gather", table, ids), [12, 12, 10, 12, 10, 12])
    # The index that is sliced away does not count.
    some = m("Slice", m.given([7, 1, 3], np.int32), [1], [3])
    m.expect(m("GatherElements", m.given(table), some), [11, 12])
    pairs = m.given([[2, 2], [1, 2], [-1, -4]], np.int64)
    m.expect(m("GatherND", np.float32([[0, 1, 2], [3, 4, 5]]), pairs), [5, 5, 3])


def only_a_routine(m):
    running_sum(m, np.float32([1, 2, 3]), 0, 0, 0)


def one_table(m):
    m.expect(m("Gather", np.float32([10, 11, 12]), m.given([1, 2], np.int64)), [11, 12])


def constant_outside(m):
    m.expect(m("GatherElements", m.input(3), [0, 2**32 + 1]), [])


def pooled_convolution(m):
    pooled = m("GlobalMaxPool", m("Conv", m.input(1, 256, 512), m.weights(512, 256, 5)))
    m.expect(m("LayerNormalization", m("Flatten", pooled), m.weights(512)), [])


def long_attention(m):
    q, k, v = (m.rng.standard_normal((12, 1500, 32)).astype(np.float32) for _ in range(3))
    powers = np.exp(q @ k.mT / 8)
    scores = m("MatMul", m.given(q / 8), m("Transpose", m.given(k), perm=[0, 2, 1]))
    m.expect(m("MatMul", m("Softmax", scores), m.given(v)), powers @ v / powers.sum(-1)[..., None])


def doubles(m):
    m.expect(m("ReduceMean", m.given([2**62] * 4, np.int64)), [2**62], np.int64)
    top_k(m, np.float64(m.rng.integers(-9, 9, (2, 19, 3))) / 3, 5, 1, 0)


def revised(m):
    """The first release's log for this model is in tests/frozen/v1.models."""
    rows = m("Gather", m.weights(50, 24), m.given([1, 2, 3, 4, 5], np.int64))
    rows = m("LayerNormalization", rows, m.weights(24))
    rows = m(
        "Softplus", m("MatMul", m("Mish", m("MatMul", rows, m.weights(24, 41))), m.weights(41, 9))
    )
    values, _ = m("TopK", m("MatMul", rows, m.weights(9, 12)), [3], outputs=2)
    m.expect(m("Sign", m("CumSum", values, 1)), [])


if __name__ == "__main__":
    cases = Cases()
    for group in sys.argv[1:]:
        globals()[group](cases)
    onnx.save(cases.finish(cases.right), "cases.onnx")
    np.savez("in.npz", **cases.inputs)
    np.savez("right.npz", **cases.right)
