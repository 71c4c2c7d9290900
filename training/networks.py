"""Random networks, so that training sees tasks as the importers make them.

No image is 7, 14, 28, 56 or 112 wide, no sequence is 128 long and no classifier has 1000 classes,
so none of the tasks is in ResNet-50, MobileNetV2 or BERT-base.
"""

import random
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

IMAGE_SIZES = [144, 160, 176, 192, 208, 240, 272]
SEQUENCE_LENGTHS = [40, 64, 77, 96, 150]
HIDDEN_SIZES = [192, 256, 320, 448, 512, 640]


class Graph:
    """An ONNX graph with one input, under construction."""

    def __init__(self, shape: list[int]) -> None:
        self.input = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, values: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def weights(self, *shape: int) -> str:
        return self.constant(np.random.default_rng(len(self.constants)).random(shape, np.float32))

    def conv(
        self, x: str, channels: tuple[int, int], size: int, stride: int = 1, groups: int = 1
    ) -> str:
        before, after = channels
        filters = self.weights(after, before // groups, size, size)
        geometry = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": groups}
        return self.node("Conv", x, filters, self.weights(after), **geometry)

    def dense(self, x: str, before: int, after: int) -> str:
        product = self.node("MatMul", x, self.weights(before, after))
        return self.node("Add", product, self.weights(after))

    def model(self, output: str, shape: list[int]) -> onnx.ModelProto:
        result = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "training", [self.input], [result], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def block(graph: Graph, x: str, channels: tuple[int, int], stride: int, rng: random.Random) -> str:
    """A plain, bottleneck, grouped or inverted block, with a shortcut where the shapes allow."""
    before, after = channels
    kind = rng.choice(["plain", "bottleneck", "bottleneck", "grouped", "inverted", "inverted"])
    if kind == "plain" and after <= 256:
        y = graph.conv(x, channels, 3, stride)
    else:
        if kind == "inverted":
            middle = groups = before * rng.choice([2, 3, 4, 6] if before <= 160 else [1, 2])
        else:
            middle = max(32, after // rng.choice([64, 128]) * 32)
            groups = 8 if kind == "grouped" else 1
        size = rng.choice([3, 3, 5]) if kind == "inverted" else 3
        y = graph.node("Relu", graph.conv(x, (before, middle), 1))
        y = graph.conv(y, (middle, middle), size, stride, groups)
        y = graph.conv(graph.node(rng.choice(["Relu", "Relu", "HardSwish"]), y), (middle, after), 1)
    return graph.node("Relu", graph.node("Add", x, y) if before == after and stride == 1 else y)


def convolutional(rng: random.Random) -> onnx.ModelProto:
    size, channels = rng.choice(IMAGE_SIZES), rng.choice([16, 24, 32, 48])
    graph = Graph([1, 3, size, size])
    x = graph.node("Relu", graph.conv("x", (3, channels), rng.choice([3, 3, 5, 7]), 2))
    pools = rng.random() < 0.5
    if pools:
        x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(4):
        wider = rng.choice([24, 40, 64, 96, 128, 160]) << stage
        x = block(graph, x, (channels, wider), 1 if pools and stage == 0 else 2, rng)
        x = block(graph, x, (wider, wider), 1, rng)
        channels = wider
    classes = rng.choice([100, 365, 600, 1500])
    x = graph.node("Flatten", graph.node("GlobalAveragePool", x))
    return graph.model(graph.dense(x, channels, classes), [1, classes])


def transformer(rng: random.Random) -> onnx.ModelProto:
    length, hidden = rng.choice(SEQUENCE_LENGTHS), rng.choice(HIDDEN_SIZES)
    graph = Graph([1, length, hidden])
    split = graph.constant([1, length, -1, rng.choice([32, 64])])

    def heads(order: list[int]) -> str:
        projected = graph.node("Reshape", graph.dense("x", hidden, hidden), split)
        return graph.node("Transpose", projected, perm=order)

    def add_and_normalise(a: str, b: str) -> str:
        total = graph.node("Add", a, b)
        return graph.node("LayerNormalization", total, graph.weights(hidden), graph.weights(hidden))

    scores = graph.node("Softmax", graph.node("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])))
    mixed = graph.node("MatMul", scores, heads([0, 2, 1, 3]))
    mixed = graph.node("Transpose", mixed, perm=[0, 2, 1, 3])
    mixed = graph.node("Reshape", mixed, graph.constant([1, length, hidden]))
    x = add_and_normalise("x", graph.dense(mixed, hidden, hidden))
    wide = graph.node("Gelu", graph.dense(x, hidden, 4 * hidden))
    x = add_and_normalise(x, graph.dense(wide, 4 * hidden, hidden))
    return graph.model(x, [1, length, hidden])
