"""Random networks, so that training sees tasks as the importers make them.

No image is 7, 14, 28, 56 or 112 wide, no sequence is 128 long and no classifier has 1000 classes,
so that the usual networks stay unseen, and can judge the model.
"""

import random
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

IMAGE_SIZES = [128, 144, 160, 176, 192, 240, 272]
SEQUENCE_LENGTHS = [40, 64, 77, 96, 150, 400]
HIDDEN_SIZES = [192, 256, 320, 448, 512, 640, 896]
WIDEST_PLAIN = 384
STEPS = 30
# Four layers of this width have 64 MiB of float32 weights.
BALLAST_WIDTH = 2048

# Before and after a layer or a block.
Channels = tuple[int, int]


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
        """Small and of both signs, so that activations stay finite for calibration."""
        values = np.random.default_rng(len(self.constants)).standard_normal(shape, np.float32)
        return self.constant(values / np.float32(np.sqrt(values.size / min(shape[0], shape[-1]))))

    def conv(self, x: str, channels: Channels, size: int, stride: int = 1, groups: int = 1) -> str:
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


def activation(graph: Graph, x: str, rng: random.Random) -> str:
    operator = rng.choice(["Relu", "Relu", "Clip", "HardSwish"])
    bounds = [graph.constant(np.float32(it)) for it in (0, 6)] if operator == "Clip" else []
    return graph.node(operator, x, *bounds)


def plain(graph: Graph, x: str, channels: Channels, stride: int, rng: random.Random) -> str:
    if channels[1] > WIDEST_PLAIN:
        return bottleneck(graph, x, channels, stride, rng)
    return graph.conv(x, channels, 3, stride)


def bottleneck(graph: Graph, x: str, channels: Channels, stride: int, rng: random.Random) -> str:
    before, after = channels
    middle = max(32, after // rng.choice([64, 128]) * 32)
    x = graph.node("Relu", graph.conv(x, (before, middle), 1))
    x = graph.conv(x, (middle, middle), 3, stride, rng.choice([1, 1, 8, 16]))
    return graph.conv(graph.node("Relu", x), (middle, after), 1)


def concatenating(graph: Graph, x: str, channels: Channels, stride: int, rng: random.Random) -> str:
    before, after = channels
    growth = rng.choice([16, 32, 48])
    grown = graph.node("Concat", x, graph.conv(x, (before, growth), 3), axis=1)
    return graph.conv(graph.node("Relu", grown), (before + growth, after), 1, stride)


def separable(graph: Graph, x: str, channels: Channels, stride: int, rng: random.Random) -> str:
    before, _ = channels
    x = graph.conv(x, (before, before), rng.choice([3, 3, 3, 5]), stride, before)
    x = activation(graph, x, rng)
    if rng.random() < 0.2:
        squeezed = graph.conv(graph.node("GlobalAveragePool", x), (before, before // 4), 1)
        gate = graph.conv(graph.node("Relu", squeezed), (before // 4, before), 1)
        x = graph.node("Mul", x, graph.node("HardSigmoid", gate))
    return graph.conv(x, channels, 1)


def inverted(graph: Graph, x: str, channels: Channels, stride: int, rng: random.Random) -> str:
    before, after = channels
    middle = before * rng.choice([3, 4, 6])
    x = activation(graph, graph.conv(x, (before, middle), 1), rng)
    return separable(graph, x, (middle, after), stride, rng)


def convolutional(rng: random.Random, is_mobile: bool) -> onnx.ModelProto:
    """A stem, four stages of two blocks with shortcuts where the shapes allow, and a classifier."""
    blocks, widths = (
        ([inverted, inverted, inverted, separable], [16, 16, 24, 32, 40])
        if is_mobile
        else ([plain, bottleneck, bottleneck, concatenating], [40, 64, 96, 128, 160, 192])
    )
    size, channels = rng.choice(IMAGE_SIZES), rng.choice([16, 24, 32, 48])
    graph = Graph([1, 3, size, size])
    x = activation(graph, graph.conv("x", (3, channels), rng.choice([3, 3, 5, 7]), 2), rng)
    pools = not is_mobile and rng.random() < 0.7
    if pools:
        x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(4):
        wider = rng.choice(widths) << stage
        x = rng.choice(blocks)(graph, x, (channels, wider), 1 if pools and stage == 0 else 2, rng)
        x = x if is_mobile else graph.node("Relu", x)
        x = graph.node("Add", x, rng.choice(blocks)(graph, x, (wider, wider), 1, rng))
        x = x if is_mobile else graph.node("Relu", x)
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

    scores = graph.node("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
    scores = graph.node("Softmax", graph.node("Mul", scores, graph.constant(np.float32(0.125))))
    mixed = graph.node("MatMul", scores, heads([0, 2, 1, 3]))
    mixed = graph.node("Transpose", mixed, perm=[0, 2, 1, 3])
    mixed = graph.node("Reshape", mixed, graph.constant([1, length, hidden]))
    x = add_and_normalise("x", graph.dense(mixed, hidden, hidden))
    wide = graph.node("Gelu", graph.dense(x, hidden, 4 * hidden))
    x = add_and_normalise(x, graph.dense(wide, 4 * hidden, hidden))
    return graph.model(x, [1, length, hidden])


def temporal(rng: random.Random) -> onnx.ModelProto:
    """Convolutions over a clip or a signal, and a recurrent layer."""
    extents = rng.choice([[6, 20, 20], [4, 36, 36], [900], [2400]])
    before, hidden = rng.choice([32, 48, 96]), rng.choice([96, 192, 320])
    graph, x, rank = Graph([1, before, *extents]), "x", len(extents)
    for stride in [1, 2, 1]:
        filters = graph.weights(before * stride, before, *[3] * rank)
        geometry = {"pads": [1] * 2 * rank, "strides": [stride] * rank}
        x, before = graph.node("Relu", graph.node("Conv", x, filters, **geometry)), before * stride
    steps = graph.node("Reshape", x, graph.constant([1, before, -1]))
    steps = graph.node("Slice", steps, *(graph.constant([it]) for it in (0, STEPS, 2)))
    steps = graph.node("Transpose", steps, perm=[2, 0, 1])
    gates = [graph.weights(1, 4 * hidden, width) for width in (before, hidden)]
    return graph.model(graph.node("LSTM", steps, *gates, hidden_size=hidden), [STEPS, 1, 1, hidden])


def add_ballast(model: onnx.ModelProto) -> None:
    """Adds another output, whose weights push all others out of the caches."""
    graph, rng, x = model.graph, np.random.default_rng(0), "ballast"
    graph.initializer.append(
        numpy_helper.from_array(np.ones((1, BALLAST_WIDTH), np.float32), "row")
    )
    graph.node.append(helper.make_node("ReduceMax", ["x"], ["peak"], keepdims=0))
    graph.node.append(helper.make_node("Mul", ["peak", "row"], [x]))
    for layer in range(4):
        values = rng.standard_normal([BALLAST_WIDTH] * 2, np.float32) / np.float32(BALLAST_WIDTH)
        graph.initializer.append(numpy_helper.from_array(values, f"{x}.weights"))
        graph.node.append(helper.make_node("MatMul", [x, f"{x}.weights"], [x := f"ballast{layer}"]))
    graph.output.append(
        helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, BALLAST_WIDTH])
    )
