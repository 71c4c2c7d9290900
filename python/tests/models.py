"""Small ONNX models, and what they should give."""

import numpy as np
from onnx import helper, numpy_helper

RNG = np.random.default_rng(0)
W = RNG.standard_normal((8, 6), "float32")
X = RNG.standard_normal((4, 8), "float32")
node = helper.make_node


def model(nodes, inputs, outputs, **constants):
    def ports(described):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, (t, shape) in described.items()
        ]

    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "test", ports(inputs), ports(outputs), weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def dense(rows=4, weights=W):
    return model(
        [node("MatMul", ["x", "w"], ["y"]), node("Relu", ["y"], ["positive"])],
        {"x": ("float32", [rows, 8])},
        {"y": ("float32", [rows, 6]), "positive": ("float32", [rows, 6])},
        w=weights,
    )


def assert_dense(outputs, x=X, weights=W):
    y, positive = outputs
    assert (y.shape, y.dtype) == ((len(x), 6), "float32")
    np.testing.assert_allclose(y, x @ weights, atol=1e-5)
    np.testing.assert_allclose(positive, np.maximum(x @ weights, 0), atol=1e-5)


def summing():
    """With `next` as the next run's `total`, `y` is the sum of every `x` so far."""
    one = ("int64", [1])
    nodes = [node("Add", ["x", "total"], ["next"]), node("Identity", ["next"], ["y"])]
    return model(nodes, {"x": one, "total": one}, {"y": one, "next": one})


def slow():
    """It gives back its input, slowly enough for a thread to be caught in the middle."""
    nodes = [node("MatMul", [f"x{n or ''}", "w"], [f"x{n + 1}"]) for n in range(8)]
    square = ("float32", [384, 384])
    return model(nodes, {"x": square}, {"x8": square}, w=np.eye(384, dtype="float32")[::-1].copy())


def reversing(dtypes):
    """It reverses a pair of each type."""
    names = [np.dtype(dtype).name for dtype in dtypes]
    return model(
        [node("Gather", [name, "order"], [f"{name} reversed"]) for name in names],
        {name: (dtype, [2]) for name, dtype in zip(names, dtypes, strict=True)},
        {f"{name} reversed": (dtype, [2]) for name, dtype in zip(names, dtypes, strict=True)},
        order=np.array([1, 0]),
    )
