"""Writes small models that are easy to run slowly, for `benches.compare`: awkward.py FOLDER"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

RNG = np.random.default_rng(0)
# A name, the nodes, the shapes of the inputs, and the constants.
Case = tuple[str, Sequence[onnx.NodeProto], dict[str, list[int]], dict[str, NDArray[Any]]]


def weights(*shape: int) -> NDArray[np.float32]:
    return (0.05 * RNG.standard_normal(shape)).astype(np.float32)


def cases() -> Iterator[Case]:
    node = helper.make_node
    pooled = [
        node("Conv", ["x", "w"], ["sums"]),
        node("GlobalMaxPool", ["sums"], ["peaks"]),
        node("LayerNormalization", ["peaks", "scale"], ["y"], axis=1),
    ]
    constants = {"w": weights(512, 256, 5), "scale": weights(512, 1)}
    yield "pooled_convolution", pooled, {"x": [1, 256, 512]}, constants
    selection = node("TopK", ["x", "k"], ["y", "positions"])
    yield "top_k", [selection], {"x": [1, 50257]}, {"k": np.array([50])}
    scan = node("CumSum", ["x", "axis"], ["y"])
    yield "cumulative_sum", [scan], {"x": [1, 48000]}, {"axis": np.array(1)}
    bilinear = node("Einsum", ["a", "w", "b"], ["y"], equation="bxi,oij,byj->boxy")
    rows = [1, 64, 128]
    yield "bilinear", [bilinear], {"a": rows, "b": rows}, {"w": weights(8, 128, 128)}
    wide = node("Conv", ["x", "w", "b"], ["y"], pads=[1] * 4)
    constants = {"w": weights(64, 3, 3, 3), "b": weights(64)}
    yield "large_image", [wide], {"x": [1, 3, 1024, 1024]}, constants


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, nodes, shapes, constants in cases():
        inputs = [helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in shapes.items()]
        outputs = [helper.make_empty_tensor_value_info(output) for output in nodes[-1].output]
        stored = [numpy_helper.from_array(array, key) for key, array in constants.items()]
        graph = helper.make_graph(nodes, name, inputs, outputs, stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
