"""Writes TFLite models with the outputs of LiteRT's reference kernels.

tflite_cases.py OUT                    seeded models made here, which use every operator
tflite_cases.py OUT MODEL...           these files
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from cases import case_folder, random_array, write_case
from tflite_builder import Model, fill, with_float_weights

SAME, VALID = 0, 1
RELU, RELU6, TANH = 1, 3, 4


def exact_layers(m):
    x, outputs = m.input(1, 9, 8, 4), []
    for padding, stride, dilation, activation in [(SAME, 2, 1, 0), (VALID, 1, 2, RELU6)]:
        window = {"padding": padding, "strideW": stride, "strideH": 1}
        fused = window | {"fusedActivationFunction": activation}
        dilated = fused | {"dilationHFactor": dilation}
        dense, depthwise = (
            m.weights_and_bias(x, [6, 3, 2, 4]),
            m.weights_and_bias(x, [1, 3, 3, 8], 3),
        )
        outputs += [
            m("CONV_2D", [x, *dense], "Conv2D", **dilated),
            m(
                "DEPTHWISE_CONV_2D",
                [x, *depthwise],
                "DepthwiseConv2D",
                depthMultiplier=2,
                **dilated,
            ),
        ]
        for pool in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
            outputs.append(m(pool, [x], "Pool2D", like=x, filterWidth=2, filterHeight=3, **fused))
    return outputs


def dense_layers(m):
    x = m.input(1, 9, 8, 4)
    outputs = [m("FULLY_CONNECTED", [x, *m.weights_and_bias(x, [50, 32])], "FullyConnected")]
    weights, bias = m.weights_and_bias(x, [5, 3, 4, 4])
    for padding, shape in [(SAME, [1, 18, 24, 5]), (VALID, [1, 19, 25, 5])]:
        window = {"padding": padding, "strideH": 2, "strideW": 3}
        outputs.append(m("TRANSPOSE_CONV", [shape, weights, x, bias], "TransposeConv", **window))
    return outputs


def exact_arithmetic(m):
    x, y = m.input(2, 7, 9, 16), m.input(9, 16)
    return [
        m("ADD", [x, y], "Add"),
        m("ADD", [y, x], "Add", fusedActivationFunction=RELU),
        m("SUB", [x, y], "Sub"),
        m("MUL", [x, y], "Mul"),
        m("LEAKY_RELU", [x], "LeakyRelu", alpha=0.2),
        m("MEAN", [x, [1, 2]], "Reducer"),
        *[m(name, [x]) for name in ("RELU", "RELU6", "RELU_N1_TO_1", "QUANTIZE")],
    ]


def curves(m):
    x, lowest = m.input(4, 6, 6, 8), int(np.iinfo(m.dtype).min)
    return [
        m("SOFTMAX", [x], "Softmax", like=(1 / 256, lowest), beta=0.7),
        m("LOGISTIC", [x], like=(1 / 256, lowest)),
        m("TANH", [x], like=(1 / 128, lowest + 128)),
        m("HARD_SWISH", [x]),
        m("PRELU", [x, m.input(8)]),
        m("DEQUANTIZE", [x], dtype=np.float32),
        m("RESIZE_BILINEAR", [x, [9, 12]], "ResizeBilinear", like=x, halfPixelCenters=True),
    ]


def exact_moves(m):
    x, around = m.input(2, 6, 4, 8), [[0, 0], [1, 2], [2, 0], [0, 1]]

    def move(operator, inputs, options=None, **fields):
        return m(operator, inputs, options, like=x, **fields)

    blocks = move("SPACE_TO_BATCH_ND", [x, [2, 3], [[1, 1], [0, 2]]])
    flipped = move("REVERSE_V2", [x, [1]])
    return [
        blocks,
        move("BATCH_TO_SPACE_ND", [blocks, [3, 2], [[1, 0], [1, 1]]]),
        move("BROADCAST_TO", [x, [3, 2, 6, 4, 8]]),
        move("CONCATENATION", [x, flipped], "Concatenation", axis=-1),
        move("DEPTH_TO_SPACE", [x], "DepthToSpace", blockSize=2),
        move("EXPAND_DIMS", [x, [-2]]),
        move("GATHER", [x, [[3, 0], [1, 1]]], "Gather", axis=2),
        move("GATHER_ND", [x, [[1, 5], [0, 2]]]),
        move("MAXIMUM", [x, flipped]),
        move("MINIMUM", [x, flipped]),
        *[move("MIRROR_PAD", [x, around], "MirrorPad", mode=mode) for mode in (0, 1)],
        move("PACK", [x, flipped], "Pack", valuesCount=2, axis=1),
        move("PAD", [x, around]),
        move("REDUCE_MAX", [x, [1]], "Reducer", keepDims=True),
        move("REDUCE_MIN", [x, [0, -1]], "Reducer"),
        move("SQUEEZE", [move("RESHAPE", [x, [-1, 1, 3]])], "Squeeze"),
        move("RESIZE_NEAREST_NEIGHBOR", [x, [9, 8]], "ResizeNearestNeighbor", alignCorners=True),
        move(
            "RESIZE_NEAREST_NEIGHBOR", [x, [4, 8]], "ResizeNearestNeighbor", halfPixelCenters=True
        ),
        move("SLICE", [x, [0, 1, 2, 3], [-1, 2, -1, 4]]),
        move("SPACE_TO_DEPTH", [x], "SpaceToDepth", blockSize=2),
        *move("SPLIT", [m.constant(1), x], "Split", count=3, numSplits=3),
        *move("SPLIT_V", [x, [3, -1], m.constant(3)], "SplitV", count=2, numSplits=2),
        move(
            "STRIDED_SLICE",
            [x, [1, 0, 0, -2], [2, 0, 0, 0], [1, 1, 1, -2]],
            "StridedSlice",
            shrinkAxisMask=1,
            newAxisMask=2,
            ellipsisMask=4,
            endMask=8,
        ),
        move("TILE", [x, [1, 2, 1, 2]]),
        move("TRANSPOSE", [x, [2, 0, 3, 1]]),
        *move("UNPACK", [x], "Unpack", count=2, num=2),
    ]


def float_math(m):
    x, y = m.input(3, 4, 5), m.input(3, 4, 5)
    size = m("ABS", [x])
    tests = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
    tests = [m(name, [m("CEIL", [x]), m("CEIL", [y])], dtype=bool) for name in tests.split()]
    unary = "COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU_0_TO_1 ROUND SIGN SIN SQUARE ZEROS_LIKE"
    binary = "ADD_N FLOOR_DIV FLOOR_MOD PRELU SQUARED_DIFFERENCE"
    # The reference kernel's window is one short, which a radius over all channels hides.
    image, sums = (
        m("RESHAPE", [x, [1, 3, 4, 5]]),
        {"radius": 5, "bias": 1, "alpha": 0.3, "beta": 0.6},
    )
    return [
        *tests,
        *[m(name, [x]) for name in unary.split()],
        *[m(name, [size]) for name in ("LOG", "SQRT", "RSQRT", "LOG_SOFTMAX")],
        *[m(name, [x, y]) for name in binary.split()],
        *[m(name, tests[3:5], dtype=bool) for name in ("LOGICAL_AND", "LOGICAL_OR")],
        *[m(name, [tests[2], x, y]) for name in ("SELECT", "SELECT_V2")],
        *[m(name, [tests[3], [1]], "Reducer", dtype=bool) for name in ("REDUCE_ALL", "REDUCE_ANY")],
        *[m(name, [x, [1]], "Reducer") for name in ("SUM", "REDUCE_PROD")],
        *[m("GELU", [x], "Gelu", approximate=rough) for rough in (False, True)],
        m("ARG_MAX", [x, [1]], "ArgMax", dtype=np.int32, outputType=2),
        m("ARG_MIN", [x, [2]], "ArgMin", dtype=np.int64, outputType=4),
        m("BATCH_MATMUL", [x, y], "BatchMatMul", adjY=True),
        m("CAST", [x], dtype=np.int32),
        m("CUMSUM", [x, m.constant(1)], "Cumsum", reverse=True),
        m("DIV", [y, size], "Div"),
        m("EMBEDDING_LOOKUP", [[2, 0], x]),
        m("FILL", [m("SHAPE", [x], "Shape", dtype=np.int32, outType=2), m.floats()]),
        m("L2_NORMALIZATION", [x], "L2Norm"),
        m("LOCAL_RESPONSE_NORMALIZATION", [image], "LocalResponseNormalization", **sums),
        m("LOGICAL_NOT", [tests[0]], dtype=bool),
        m("PADV2", [x, [[0, 1], [1, 0], [2, 2]], m.floats()]),
        m("POW", [size, y]),
        m("RESIZE_BILINEAR", [image, [7, 3]], "ResizeBilinear", alignCorners=True),
        *top_two(m, x),
    ]


def top_two(m, x):
    values, positions = m("TOPK_V2", [x, m.constant(2)], count=2)
    m.graph.tensors[positions].type = schema.TensorType.INT32
    return values, positions


def sparse_weights(m):
    """Rows of blocks of 1 x 2."""
    weights = m.floats(6)
    tensor, level = m.graph.tensors[weights], schema.DimensionMetadataT
    compressed = fill(level(), format=1, arraySegmentsType=1, arrayIndicesType=3)
    compressed.arraySegments = fill(schema.Int32VectorT(), values=[0, 2, 2, 3])
    compressed.arrayIndices = fill(schema.Uint8VectorT(), values=[0, 2, 1])
    levels = [fill(level(), denseSize=3), compressed, fill(level(), denseSize=2)]
    tensor.shape = [3, 6]
    tensor.sparsity = fill(
        schema.SparsityParametersT(), traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels
    )
    return [m("MUL", [m.input(3, 6), m("DENSIFY", [weights])], "Mul")]


def exact_scales_along_an_axis(m):
    x, outputs = m.input(2, 3, 4), []
    for dtype, mapping in [
        (np.int8, ([0.01, 0.02], 0, 0)),
        (np.uint8, ([0.01, 0.05, 0.02], [100, 128, 7], 1)),
        (np.int16, ([1e-4, 2e-4, 3e-3, 1e-2], 0, 2)),
    ]:
        stored = m.declare(m("QUANTIZE", [x], dtype=dtype), [2, 3, 4], mapping)
        outputs += [stored] if dtype == np.int16 else [stored, m("DEQUANTIZE", [stored])]
    for operator, operands, shape, mapping in [
        ("TRANSPOSE", [[2, 0, 1]], [4, 2, 3], ([0.01, 0.02], 0, 1)),
        ("REVERSE_V2", [[0]], [2, 3, 4], ([0.02, 0.01], 0, 0)),
        ("TILE", [[2, 1, 1]], [4, 3, 4], ([0.01, 0.02] * 2, 0, 0)),
        ("RESHAPE", [[2, 12]], [2, 12], ([0.01, 0.02], 0, 0)),
        ("PAD", [[[0, 0], [1, 0], [0, 2]]], [2, 4, 6], ([0.01, 0.02], 0, 0)),
    ]:
        moved = m.declare(m(operator, [outputs[0], *operands], dtype=np.int8), shape, mapping)
        outputs += [moved, m("DEQUANTIZE", [moved])]
    return outputs


def exact_computed_weights(m):
    """Weights with a scale for each channel, which come from QUANTIZE and from TRANSPOSE."""
    x, shape, scales = m.input(1, 5, 5, 4), [3, 2, 2, 4], [0.002, 0.004, 0.003]
    quantized = m.declare(m("QUANTIZE", [m.floats(*shape)]), shape, (scales, 0, 0))
    data = m.rng.integers(-127, 128, [2, 2, 4, 3], np.int8)
    last = m.tensor(data.shape, np.int8, (scales, 0, 3), data)
    transposed = m.declare(m("TRANSPOSE", [last, [3, 0, 1, 2]]), shape, (scales, 0, 0))
    bias = m.tensor([3], np.int32, (np.multiply(scales, m.mapping(x)[0]), 0), np.int32([9, 0, -70]))
    window = {"padding": SAME, "strideW": 1, "strideH": 1}
    return [m("CONV_2D", [x, each, bias], "Conv2D", **window) for each in (quantized, transposed)]


def exact_raw_sums(m):
    x, y = m.input(2, 3, 5), m.input(2, 4, 5)
    bare, scaled = (
        m("BATCH_MATMUL", [x, y], "BatchMatMul", dtype=np.int32, adjY=True) for _ in "ab"
    )
    return [bare, m.declare(scaled, [2, 3, 4], (0.01, 0))]


def exact_backward_slices(m):
    """Unlike in ONNX, a start before the first element gives nothing."""
    x = m.input(3)
    ranges = [(-10, -20), (10, -20), (-3, -20), (1, 2**31 - 1)]
    return [m("STRIDED_SLICE", [x, [start], [end], [-1]], "StridedSlice") for start, end in ranges]


def exact_wide_pooling(m):
    x = m.declare(m.input(1, 4, 4, 2), [1, 4, 4, 2], (3e-4, 0))
    window = {"padding": VALID, "strideW": 1, "strideH": 1, "filterWidth": 2, "filterHeight": 2}
    return [
        m("MAX_POOL_2D", [x], "Pool2D", like=x, fusedActivationFunction=activation, **window)
        for activation in (0, RELU, RELU6)
    ]


def unscaled_image(m):
    m.is_quantized = False
    return [m("RESIZE_BILINEAR", [m.input(1, 3, 4, 2), [7, 5]], "ResizeBilinear")]


def lstm_states(m):
    """The second layer starts from the states that the first leaves."""
    states = [m.tensor([2, 4], np.float32) for _ in range(2)]
    for state in states:
        m.graph.tensors[state].isVariable = True

    def layer():
        weights = [m.floats(4, depth) for depth in (3, 4) for _ in range(4)]
        biases = [m.floats(4) for _ in range(4)]
        inputs = [m.input(2, 5, 3), *weights, *[-1] * 3, *biases, -1, -1, *states, *[-1] * 4]
        options = "UnidirectionalSequenceLSTM"
        return m("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, options, fusedActivationFunction=TANH)

    return [layer(), *[m("NEG", [state]) for state in states], layer(), *states]


EVERY_TYPE = [np.float32, np.int8, np.uint8]
BUILDS = {
    exact_layers: EVERY_TYPE,
    dense_layers: EVERY_TYPE,
    exact_arithmetic: [np.int8, np.uint8],
    curves: [np.int8, np.uint8],
    exact_moves: [np.float32, np.int8],
    float_math: [np.float32],
    sparse_weights: [np.float32],
    exact_scales_along_an_axis: [np.float32],
    exact_computed_weights: [np.int8],
    exact_raw_sums: [np.int8],
    exact_backward_slices: [np.float32],
    exact_wide_pooling: [np.int16],
    unscaled_image: [np.uint8, np.int8],
    lstm_states: [np.float32],
}


def write_model(out, name, content):
    folder, rng = case_folder(out, name), np.random.default_rng(0)
    (folder / "model.tflite").write_bytes(content)
    interpreter = Interpreter(
        model_content=with_float_weights(content),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    inputs = {}
    for port in interpreter.get_input_details():
        inputs[port["name"]] = random_array(rng, port["shape"], port["dtype"])
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    interpreter.invoke()
    ports = interpreter.get_output_details()
    write_case(folder, inputs, [interpreter.get_tensor(port["index"]) for port in ports])


if __name__ == "__main__":
    out, *files = map(Path, sys.argv[1:])
    for path in files:
        write_model(out, path.stem, path.read_bytes())
    for build, dtypes in {} if files else BUILDS.items():
        for dtype in dtypes:
            model = Model(np.random.default_rng(0), dtype)
            write_model(out, f"{build.__name__}_{dtype.__name__}", model.finish(build(model)))
