"""Writes ONNX models with ONNX Runtime's outputs.

onnx_cases.py OUT                      seeded models made here
onnx_cases.py OUT MODEL...             these files; an open dimension is 1 if first, else 64
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from cases import case_folder, random_array, write_case
from onnx import TensorProto, helper
from onnx_builder import Model

DRAWS = 25


def window(model, rank):
    def draw(low, high, count=rank):
        return model.rng.integers(low, high + 1, count).tolist()

    return draw(1, 3), {
        "strides": draw(1, 3),
        "dilations": draw(1, 2),
        "pads": draw(0, 2, 2 * rank),
    }


def convolution(m):
    rank, groups, depth, filters, batch = m.rng.integers(1, 4, 5).tolist()
    kernel, attributes = window(m, rank)
    x = m.input(batch, groups * depth, *m.rng.integers(5, 9, rank).tolist())
    weights = m.weights(groups * filters, depth, *kernel)
    return [m("Conv", x, weights, m.weights(groups * filters), group=groups, **attributes)]


def transposed_convolution(m):
    rank, groups, depth, filters = m.rng.integers(1, 4, 4).tolist()
    kernel, attributes = window(m, rank)
    extra = [int(m.rng.integers(stride)) for stride in attributes["strides"]]
    x = m.input(1, groups * depth, *m.rng.integers(5, 8, rank).tolist())
    weights = m.weights(groups * depth, filters, *kernel)
    y = m("ConvTranspose", x, weights, group=groups, output_padding=extra, **attributes)
    return [m("Relu", y)]


def pooling(m):
    rank, ceil, include = m.rng.integers([1, 0, 0], [4, 2, 2]).tolist()
    kernel = m.rng.integers(2, 5, rank).tolist()
    x = m.input(1, 3, *m.rng.integers(5, 10, rank).tolist())
    attributes = {
        "kernel_shape": kernel,
        "strides": m.rng.integers(1, 4, rank).tolist(),
        "pads": [int(m.rng.integers(size)) for size in kernel * 2],
        "ceil_mode": ceil,
    }
    m.opset = 22
    return [
        m("MaxPool", x, **attributes),
        m("AveragePool", x, count_include_pad=include, **attributes),
    ]


def tangle(m):
    """Views, copies and reductions in a random order, with results that are read again."""
    rng, seen = m.rng, [(m.input(2, 6, 4, 6), [2, 6, 4, 6])]
    for _ in range(10):
        x, shape = seen[-1] if rng.random() < 0.8 else seen[rng.integers(len(seen))]
        shape, axis, size = list(shape), int(rng.integers(4)), int(np.prod(shape))
        match rng.integers(10) if size < 3000 else 2:
            case 0:
                order = rng.permutation(4).tolist()
                x, shape = m("Transpose", x, perm=order), [shape[n] for n in order]
            case 1:
                for position in rng.permutation(4):
                    divisors = [n for n in range(1, 13) if size % n == 0]
                    shape[position] = int(rng.choice(divisors))
                    size //= shape[position]
                shape[axis] *= size
                x = m("Reshape", x, shape)
            case 2:
                start, step = int(rng.integers(shape[axis])), int(rng.choice([-1, 1, 2]))
                x = m("Slice", x, [start], [10000 * step], [axis], [step])
                shape[axis] = len(range(shape[axis])[start::step])
            case 3:
                x = m("Concat", x, m("Tanh", x), axis=axis)
                shape[axis] *= 2
            case 4:
                mode = str(rng.choice(["constant", "edge"]))
                x = m("Pad", x, [1, 2], "", [axis], mode=mode)
                shape[axis] += 3
            case 5:
                x = m("Sub", x, m("ReduceMean", m("Abs", x), [axis]))
            case 6:
                x = m("Softmax", x, axis=axis)
            case 7:
                x = m("Conv", x, m.weights(4, shape[1], 3, 1), pads=[1, 0, 1, 0])
                shape[1] = 4
            case 8:
                x = m("MatMul", x, m.weights(shape[3], 6))
                shape[3] = 6
            case _:
                other, _ = next(each for each in seen if each[1] == shape)
                x = m("Mul", m("Add", x, other), m.weights(*shape[axis:]))
        seen.append((x, shape))
    return [seen[-1][0], seen[5][0]]


def winograd(m):
    x = m.input(2, 16, 11, 14)
    y = m("Conv", m("Relu", x), m.weights(16, 16, 3, 3), m.weights(16), pads=[1, 1, 1, 1])
    return [m("Conv", m("Relu", m("Add", y, x)), m.weights(24, 16, 3, 3))]


def winograd_in_other_ranks(m):
    def conv(extents, kernel, **attributes):
        return m("Conv", m.input(1, 16, *extents), m.weights(24, 16, *kernel), **attributes)

    return [
        conv([45], [3], pads=[1, 0]),
        conv([9, 7], [3, 2], pads=[1, 0, 1, 1], strides=[1, 2], dilations=[1, 2]),
        conv([5, 6, 9], [3, 3, 3], pads=[1] * 6, strides=[2, 1, 1]),
        conv([13, 10], [3, 3], pads=[1, 0, 1, 1], strides=[2, 2]),
    ]


def long_attention(m):
    q, k, v = m.input(2, 288, 8), m.input(2, 8, 256), m.input(2, 256, 8)
    return [m("MatMul", m("Softmax", m("MatMul", q, k)), v)]


def attention_with_masked_rows(m):
    """As PyTorch exports it, with zeros in place of the NaN of a row that sees no key."""
    q, k, v = m.input(2, 288, 8), m.input(2, 8, 256), m.input(2, 256, 8)
    mask = np.where(np.arange(288)[:, None] - 20 > np.arange(256), 0, -np.inf).astype(np.float32)
    shares = m("Softmax", m("Add", m("MatMul", q, k), mask))
    return [m("MatMul", m("Where", m("IsNaN", shares), np.float32(0), shares), v)]


def large_products(m):
    x = m.input(1, 192, 384)
    y = m("Relu", m("Add", m("MatMul", x, m.weights(384, 384)), m.weights(384)))
    image = m("Conv", m.input(1, 192, 16, 18), m.weights(192, 192, 1, 1), strides=[2, 2])
    windows = m("Transpose", m.input(1, 2, 5, 2, 5, 192), perm=[0, 1, 3, 2, 4, 5])
    return [m("Add", x, y), image, m("MatMul", windows, m.weights(192, 192))]


def large_product_of_two_samples(m):
    return [m("MatMul", m.input(2, 96, 384), m.weights(384, 384))]


def wide_inverted_residual(m):
    y = m("Relu", m("Conv", m.input(1, 4, 38, 38), m.weights(96, 4, 1, 1), m.weights(96)))
    y = m("Conv", y, m.weights(96, 1, 3, 3), m.weights(96), group=96, pads=[1, 1, 1, 1])
    return [m("Relu", m("Conv", m("Relu", y), m.weights(4, 96, 1, 1)))]


def grouped_block(m):
    y = m("Relu", m("Conv", m.input(1, 8, 6, 6), m.weights(64, 8, 1, 1), m.weights(64)))
    y = m("Conv", y, m.weights(64, 4, 3, 3), m.weights(64), group=16, pads=[1, 1, 1, 1])
    return [m("Conv", m("Relu", y), m.weights(8, 64, 1, 1))]


def large_inverted_residual(m):
    x = m("Conv", m.input(1, 3, 56, 56), m.weights(8, 3, 1, 1))
    y = m("Clip", m("Conv", x, m.weights(48, 8, 1, 1), m.weights(48)), 0.0, 6.0)
    y = m("Conv", y, m.weights(48, 1, 3, 3), m.weights(48), group=48, pads=[1, 1, 1, 1])
    y = m("Add", m("Conv", m("Clip", y, 0.0, 6.0), m.weights(8, 48, 1, 1)), x)
    return [m("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])]


def dense_block(m):
    features = [m("Conv", m.input(1, 3, 6, 6), m.weights(32, 3, 1, 1))]
    for channels in (32, 48, 64):
        statistics = [np.abs(m.weights(channels)) + 0.5 for _ in range(4)]
        y = m("BatchNormalization", m("Concat", *features, axis=1), *statistics)
        features.append(m("Conv", m("Relu", y), m.weights(16, channels, 1, 1)))
    return [m("Concat", *features, axis=1)]


def transformer(m):
    """LayerNorm, GELU and softmax in the elementary operators of old exporters."""
    m.opset, x = 11, m.input(1, 10, 32)
    centred = m("Sub", x, m("ReduceMean", x, axes=[-1]))
    variance = m("ReduceMean", m("Pow", centred, 2.0), axes=[-1])
    y = m("Div", centred, m("Sqrt", m("Add", variance, 1e-5)))
    y = m("Add", m("Mul", y, m.weights(32)), m.weights(32))

    def heads(order):
        projected = m("Add", m("MatMul", y, m.weights(32, 32)), m.weights(32))
        return m("Transpose", m("Reshape", projected, [1, 10, 4, 8]), perm=order)

    scores = m("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
    powers = m("Exp", m("Sub", scores, m("ReduceMax", scores, axes=[-1])))
    shares = m("Div", powers, m("ReduceSum", powers, axes=[-1]))
    mixed = m("Transpose", m("MatMul", shares, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    y = m("MatMul", m("Reshape", mixed, [1, 10, 32]), m.weights(32, 32))
    return [m("Mul", m("Mul", y, 0.5), m("Add", m("Erf", m("Div", y, 2**0.5)), 1.0))]


def recent_operators(m):
    m.opset = 24
    q, k, v = m.input(2, 4, 5, 8), m.input(2, 2, 5, 8), m.input(2, 2, 5, 8)
    flat, angles = (
        m.input(2, 5, 32),
        [m.weights(9, 2), m.weights(9, 2), m.rng.integers(9, size=(2, 5))],
    )
    mask = np.eye(5, dtype=bool) | (m.rng.random((5, 5)) < 0.5)
    return [
        m("Attention", q, k, v, is_causal=1),
        m("Attention", q, k, v, mask, scale=0.2),
        m("Attention", q, k, v, softcap=0.7),
        m("Attention", flat, flat, flat, m.weights(5, 5), q_num_heads=4, kv_num_heads=4),
        m("RotaryEmbedding", q, *angles, rotary_embedding_dim=4),
        m("RotaryEmbedding", flat, *angles, num_heads=8, interleaved=1),
        m("RMSNormalization", q, m.weights(8)),
        m("GroupNormalization", q, m.weights(4), m.weights(4), num_groups=2),
        m("Gelu", q),
        m("Gelu", q, approximate="tanh"),
        m("Swish", q, alpha=0.6),
        *[m("LpNormalization", q, p=power) for power in (1, 2)],
    ]


def half_precision(m):
    x = m.input(3, 8, dtype=np.float16)
    return [m("Cast", m("Relu", x), to=TensorProto.FLOAT), m("Mul", x, np.float16([2]))]


def recurrent(m):
    x, outputs = m.input(5, 2, 3), []
    for operator, gates, results, attributes in [
        ("LSTM", 4, 3, {"clip": 0.8}),
        ("GRU", 3, 2, {"linear_before_reset": 1}),
        ("GRU", 3, 2, {}),
        ("RNN", 1, 2, {"activations": ["Relu", "Tanh"]}),
    ]:
        weights = [m.weights(2, 4 * gates, 3), m.weights(2, 4 * gates, 4), m.weights(2, 8 * gates)]
        attributes |= {"hidden_size": 4, "direction": "bidirectional"}
        outputs += m(operator, x, *weights, "", m.input(2, 2, 4), outputs=results, **attributes)
    return outputs


def long_recurrence(m):
    return [m("RNN", m.input(1100, 1, 2), m.weights(1, 2, 2), m.weights(1, 2, 2), hidden_size=2)]


def branch_on_shape(m):
    x = m.input(3, 4)

    def branch(operator):
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(operator, [x], [operator])], "b", [], [result])

    rows = m("Gather", m("Shape", x), 0)
    branches = {"then_branch": branch("Exp"), "else_branch": branch("Neg")}
    return [m("If", m("Equal", rows, count), **branches) for count in (3, 4)]


def local_function(m):
    node = helper.make_node("LeakyRelu", ["a"], ["b"])
    node.attribute.append(helper.make_attribute_ref("alpha", 1, ref_attr_name="slope"))
    opsets = [helper.make_opsetid("", 18)]
    m.functions.append(
        helper.make_function("local", "Leak", ["a"], ["b"], [node], opsets, ["slope"])
    )
    return [m("Leak", m.input(9), domain="local", slope=0.3)]


def outputs_that_compute_nothing(m):
    x = m.input(2, 3)
    y = m("Relu", x)
    return [m("Identity", x), y, m("Identity", y), m("Shape", x), m("Identity", m.weights(4, 2))]


def upsampling(m):
    x = m("Conv", m.input(1, 3, 5, 7), m.weights(4, 3, 1, 1))
    return [
        m("Resize", x, "", np.float32([1, 1, 2, 3]), mode=mode, coordinate_transformation_mode=way)
        for mode in ("nearest", "linear", "cubic")
        for way in ("half_pixel", "asymmetric", "align_corners")
    ]


def fractional_scales(m):
    x, way = m.input(1, 2, 5, 5), {"coordinate_transformation_mode": "align_corners"}
    return [
        m("Resize", x, "", np.float32([1, 1, *scales]), mode=mode, **way)
        for mode in ("nearest", "linear", "cubic")
        for scales in ([0.5, 1.5], [1.5, 0.7], [1.1, 1])
    ] + [m("Resize", x, "", np.float32([1, 1, 1.1, 1.1]), mode="linear")]


def old_resize(m):
    m.opset, x = 10, m.input(1, 1, 4, 7)
    return [
        m("Resize", x, np.float32([1, 1, *scales]), mode=mode)
        for mode in ("nearest", "linear")
        for scales in ([0.6, 0.6], [1.5, 0.3], [0.75, 2.5])
    ]


def old_upsample(m):
    m.opset, x = 9, m.input(1, 1, 4, 7)
    scales = np.float32([1, 1, 1.5, 2.3])
    return [m("Upsample", x, scales, mode=mode) for mode in ("nearest", "linear")]


def exact_doubled_integers(m):
    images = [m.input(1, 2, 4, 5, dtype=dtype) for dtype in (np.uint8, np.int8)]
    images.append(m("Cast", images[1], to=TensorProto.INT32))
    return [m("Resize", x, "", np.float32([1, 1, 2, 2]), mode="linear") for x in images]


def resized_integers(m):
    x, scales = m.input(1, 2, 7, 9, dtype=np.uint8), np.float32([1, 1, 1.7, 0.6])
    return [m("Resize", x, "", scales, mode="linear", antialias=flag) for flag in (0, 1)]


def backward_slices(m):
    x = m.input(3)
    ranges = [(-10, -20), (-10, -2), (10, -10), (1, 2**63 - 1), (1, 2**31 - 1)]
    return [m("Slice", x, [start], [end], [0], [-1]) for start, end in ranges]


def exact_shifts(m):
    outputs = []
    for dtype in (np.uint8, np.uint32, np.uint64):
        x, amounts = m.input(6, dtype=dtype), m.input(6, dtype=dtype)
        m.inputs[x] = dtype([200] * 6)
        m.inputs[amounts] = dtype([0, 7, 8, 32, 64, np.iinfo(dtype).max])
        for by in (amounts, m.inputs[amounts], dtype(3), dtype(64)):
            outputs += [m("BitShift", x, by, direction=way) for way in ("LEFT", "RIGHT")]
    return outputs


def exact_casts_like_half(m):
    x, half = m.input(3), m.input(3, dtype=np.float16)
    m.inputs[x] = np.float32([2049, 4099, 0.1])
    others = [half, np.float16([1]), m("Relu", half), m("Cast", x, to=TensorProto.FLOAT16)]
    others += [m("Where", m("Less", x, x), half, half), m("Cast", half, to=TensorProto.FLOAT)]
    casts = [m("CastLike", each, other) for other in others for each in (x, np.int32([2049]))]
    # Integers are compared exactly.
    return [m("Cast", each, to=TensorProto.INT32) for each in casts]


def gemm_without_bias(m):
    bias = m.input(2)
    m.inputs[bias] = np.float32([np.nan, np.inf])
    return [m("Gemm", m.input(3, 4), m.weights(4, 2), bias, beta=0.0)]


def unsorted_nodes(m):
    x = m("Relu", m.input(3, 4))
    result = helper.make_tensor_value_info("b", TensorProto.FLOAT, None)
    branch = helper.make_graph([helper.make_node("Neg", [x], ["b"])], "branch", [], [result])
    y = m("Exp", m("If", np.bool_(True), then_branch=branch, else_branch=branch))
    m.nodes.reverse()
    return [y]


def empty_past(m):
    """A decoder's first step, whose cache has an extent of 0."""
    keys = m("Concat", m.input(2, 0, 4), m.input(2, 3, 4), axis=1)
    return [m("MatMul", m.input(2, 1, 3), keys)]


def bilinear_form(m):
    x, y = m.input(1, 6, 16), m.input(1, 5, 16)
    return [m("Einsum", x, m.weights(3, 16, 16), y, equation="bxi,oij,byj->boxy")]


def matrix_chain(m):
    """From the left it takes 16 times the multiplies that it takes from the right."""
    return [m("Einsum", m.input(31, 32), m.input(32, 33), m.input(33), equation="ij,jk,k->i")]


def many_factors(m):
    shapes = [(2, 3), (3, 4), (4, 5), (5, 2), (2, 3), (3, 3), (3, 4)]
    batched = [m.input(2, 3, 4), m.input(1, 4, 5), m.input(2, 5, 1)]
    return [
        m("Einsum", *[m.input(*shape) for shape in shapes], equation="ab,bc,cd,de,ef,ff,fg->ga"),
        m("Einsum", *batched, equation="...ij,...jk,...kl"),
        m("Einsum", m.input(3, 1), m.input(4, 5), m.input(5, 4), equation="ij,jk,kj->i"),
    ]


RANDOM = [convolution, transposed_convolution, pooling, tangle]
FIXED = [
    winograd,
    winograd_in_other_ranks,
    large_products,
    large_product_of_two_samples,
    long_attention,
    attention_with_masked_rows,
    wide_inverted_residual,
    grouped_block,
    large_inverted_residual,
    dense_block,
    transformer,
    recent_operators,
    half_precision,
    recurrent,
    long_recurrence,
    branch_on_shape,
    local_function,
    outputs_that_compute_nothing,
    upsampling,
    fractional_scales,
    old_resize,
    old_upsample,
    exact_doubled_integers,
    resized_integers,
    backward_slices,
    exact_shifts,
    exact_casts_like_half,
    gemm_without_bias,
    unsorted_nodes,
    empty_past,
    bilinear_form,
    matrix_chain,
    many_factors,
]


def session(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def write_seeded(out, build, seed):
    folder = case_folder(out, build.__name__ + (f"_{seed}" if build in RANDOM else ""))
    model = Model(np.random.default_rng(seed))
    (folder / "model.onnx").write_bytes(model.finish(build(model)).SerializeToString())
    write_case(folder, model.inputs, session(folder / "model.onnx").run(None, model.inputs))


def write_file(out, path):
    folder, rng, runtime = case_folder(out, path.stem), np.random.default_rng(0), session(path)
    (folder / "model.onnx").symlink_to(path.resolve())
    for data in path.parent.glob(path.name + ".data"):
        (folder / data.name).symlink_to(data.resolve())
    inputs = {}
    for port in runtime.get_inputs():
        shape = [
            n if isinstance(n, int) else 64 if axis else 1 for axis, n in enumerate(port.shape)
        ]
        if port.type == "tensor(int64)":
            inputs[port.name] = rng.integers(1000 if port.name == "input_ids" else 2, size=shape)
        else:
            inputs[port.name] = random_array(rng, shape)
    write_case(folder, inputs, runtime.run(None, inputs))


if __name__ == "__main__":
    out, *files = map(Path, sys.argv[1:])
    for path in files:
        write_file(out, path)
    for build in [] if files else RANDOM + FIXED:
        for seed in range(DRAWS if build in RANDOM else 1):
            write_seeded(out, build, seed)
