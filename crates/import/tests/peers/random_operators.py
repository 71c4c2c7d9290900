"""The operators of random graphs: how to draw each, and how it may round.

A recipe adds one operator to a graph. What a recipe leaves out has its reason beside it.
"""

import re
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper
from random_graph import RandomGraph, Unsuitable, anything

FLOAT = [np.float32]
FLOATS = [np.float32] * 5 + [np.float64]
WIDE = [np.int32, np.int64]
SIGNED = [np.int8, np.int16, *WIDE]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
NUMBERS = FLOATS * 2 + SIGNED + UNSIGNED
EVERY_TYPE = [*NUMBERS, np.bool_]
NODES = 8
# Kernels may flush results below the normal range to zero.
TINY = 3e-38


@dataclass(frozen=True)
class Rule:
    """How far a right result may be from ONNX Runtime's, for the same operands."""

    relative: float = 0
    absolute: float = 0
    # It compares, rounds or picks, so its operands must be exact.
    is_stepwise: bool = False
    keeps_zero_signs: bool = False

    def answers(self, run, arrays):
        return run(arrays)

    def error(self, run, arrays, result):
        if result.dtype.kind != "f":
            return 0
        return self.relative * np.abs(np.float64(result)) + self.absolute


class Sum(Rule):
    """Its error follows the size of its terms, whatever their order."""

    def error(self, run, arrays, result):
        if result.dtype.kind != "f":
            return 0
        sizes = [
            np.where(np.isfinite(x), np.abs(x), 0) if x.dtype.kind == "f" else x for x in arrays
        ]
        total = np.abs(np.float64(run(sizes)[0]))
        if not (total < 3e38).all():
            raise Unsuitable("the order of the terms decides whether the sum overflows")
        return self.relative * total + self.absolute


@dataclass(frozen=True)
class Extreme(Rule):
    """A NaN wins a maximum or minimum. ONNX Runtime keeps or drops it by its position."""

    direction: int = 1

    def answers(self, run, arrays):
        x, *rest = arrays
        if x.dtype.kind != "f":
            return run(arrays)
        (marks,) = run([(np.isnan(x) * self.direction).astype(x.dtype), *rest])
        (result,) = run([np.where(np.isnan(x), 0, x), *rest])
        return [np.where(marks == self.direction, np.nan, result)]


MOVE = Rule(keeps_zero_signs=True)
EXACT = Rule()
STEP = Rule(is_stepwise=True)
# A fused multiply-add skips a rounding, so even these are not exact.
ARITHMETIC = Rule(3e-7, TINY)
FUNCTION = Rule(1e-5, TINY)
# ONNX Runtime's polynomials, and differences such as exp(x) - 1, have an absolute error.
CURVE = Rule(1e-5, 1e-6)
SUM = Sum(1e-5, TINY)
NORMALISED = Rule(1e-4, 1e-4)


def no_nan(x):
    return ~np.isnan(x)


def finite(x):
    return np.isfinite(x)


def below(limit):
    return lambda x: np.abs(np.float64(x)) < limit


def below_or_not_finite(limit):
    return lambda x: below(limit)(x) | ~np.isfinite(x)


def small_if_integer(x):
    """ONNX leaves the overflow of a sum of integers open."""
    return anything(x) if x.dtype.kind == "f" else below(200)(x)


def divisor(x):
    """ONNX Runtime traps on an integer division by 0, or of the lowest integer by -1."""
    return anything(x) if x.dtype.kind == "f" else (x != 0) & (np.float64(x) != -1)


RECIPES = []


def recipe(*operators):
    """Lists a function of a graph and an operator's name, once for each name."""

    def register(function):
        RECIPES.extend((name, function) for names in operators for name in names.split())
        return function

    return register


def unary(names, rule, dtypes=FLOATS, allows=anything, **options):
    """`options` gives the choices for each attribute."""

    @recipe(names)
    def add(g, operator):
        attributes = {name: g.choice(each) for name, each in options.items() if g.chance(0.7)}
        g.add(operator, [g.pick(dtypes, allows=allows)], rule, **attributes)


def binary(names, rule, dtypes=NUMBERS, allows=anything, **options):
    """`allows` limits the second operand."""

    @recipe(names)
    def add(g, operator):
        x = g.pick(dtypes, exact=rule.is_stepwise)
        attributes = {name: g.choice(each) for name, each in options.items()}
        g.add(operator, [x, g.beside(x, allows)], rule, **attributes)


def axis_of(g, x):
    return g.between(-x.rank, x.rank - 1)


def some_axes(g, x):
    axes = g.rng.permutation(x.rank)[: g.between(1, x.rank)]
    return [int(axis) - x.rank * g.between(0, 1) for axis in axes]


def weights(g, *shape):
    return g.given(np.float32(g.rng.uniform(-1, 1, shape)), g.chance(0.8))


# Elementwise operators.

unary("Abs Neg", MOVE, FLOATS + SIGNED)
unary("Identity Dropout", MOVE, FLOAT)
unary("Relu", EXACT, FLOATS + [np.int8, np.int32])
unary("Sign", STEP, NUMBERS)
unary("Floor Ceil Round IsNaN", STEP)
unary("IsInf", STEP, detect_negative=[0, 1], detect_positive=[0, 1])
unary("Not", EXACT, [np.bool_])
unary("BitwiseNot", EXACT, SIGNED + UNSIGNED)
unary("Sqrt Reciprocal", Rule(1e-6, TINY))
unary("Exp Softsign Sinh Cosh Asin Atan Asinh Atanh", FUNCTION)
unary("Log Acos Acosh Sigmoid Tanh Erf Softplus Mish HardSwish", CURVE)
unary("Sin Cos Tan", CURVE)
unary("Gelu", Rule(1e-5, 3e-6), approximate=["none", "tanh"])
unary("Elu Celu Selu Swish", CURVE, FLOAT, alpha=[0.5, 2.0])
unary("LeakyRelu", ARITHMETIC, alpha=[0.0, 0.2, 1.5, -0.5])
unary("HardSigmoid", CURVE, alpha=[0.5, -1.0], beta=[0.0, 0.25])
unary("ThresholdedRelu", STEP, FLOAT, alpha=[0.5, -1.0])
# ONNX Runtime shrinks float64 in float32.
unary("Shrink", replace(ARITHMETIC, is_stepwise=True), FLOAT, bias=[0.25, 1.5], lambd=[1.5])
binary("Add Sub Mul", ARITHMETIC)
binary("Div", ARITHMETIC, allows=divisor)
binary("PRelu", ARITHMETIC, FLOAT)
binary("Equal Less LessOrEqual Greater GreaterOrEqual", STEP)
binary("And Or Xor", EXACT, [np.bool_])
binary("BitwiseAnd BitwiseOr BitwiseXor", EXACT, SIGNED + UNSIGNED)
binary("BitShift", EXACT, UNSIGNED, direction=["LEFT", "RIGHT"])


@recipe("Max Min Sum Mean")
def variadic(g, operator):
    is_sum = operator in ("Sum", "Mean")
    x = g.pick(FLOATS if is_sum else NUMBERS)
    g.add(operator, [x, *[g.beside(x) for _ in range(g.between(1, 2))]], SUM if is_sum else EXACT)


@recipe("Mod")
def modulo(g, operator):
    x = g.pick(NUMBERS, exact=True)
    g.add(operator, [x, g.beside(x, divisor)], STEP, fmod=int(x.dtype.kind == "f"))


@recipe("Pow")
def power(g, operator):
    x = g.pick(FLOATS)
    exponent = x.dtype.type(g.choice([2, 3, 0.5, -1, 0, 1, 1.5]))
    g.add(operator, [x, exponent if g.chance() else g.beside(x)], Rule(1e-4, TINY))


@recipe("Clip")
def clip(g, operator):
    x = g.pick(NUMBERS)
    # ONNX does not say what a bound of NaN means.
    bounds = [g.fresh([], x.dtype, no_nan) for _ in range(2)]
    # With a bound absent, ONNX's reference keeps an infinity and ONNX Runtime makes it finite.
    if not np.isinf(x.array).any() and not np.isinf([each.array for each in bounds]).any():
        bounds = [each if g.chance(0.7) else None for each in bounds]
    g.add(operator, [x, *bounds], EXACT)


@recipe("Where")
def where(g, operator):
    x = g.pick(NUMBERS)
    g.add(operator, [g.beside(x, dtype=np.bool_), x, g.beside(x)], EXACT)


@recipe("Cast Cast CastLike")
def cast(g, operator):
    dtype = np.dtype(g.choice([*EVERY_TYPE, *[np.float16] * 5]))

    def fits(x):
        """ONNX leaves a float outside an integer's range undefined."""
        if x.dtype.kind != "f" or dtype.kind in "fb":
            return anything(x)
        return (np.float64(x) >= np.iinfo(dtype).min) & (np.float64(x) < np.iinfo(dtype).max)

    x = g.pick([*EVERY_TYPE, np.float16], allows=fits, exact=True)
    if operator == "CastLike":
        y = g.add(operator, [x, g.fresh([1], dtype)], STEP)
    else:
        y = g.add(operator, [x], STEP, to=helper.np_dtype_to_tensor_dtype(dtype))
    if dtype == np.float16:
        g.add("Cast", [y], STEP, to=helper.np_dtype_to_tensor_dtype(np.dtype(np.float32)))


@recipe("QuantizeLinear DequantizeLinear")
def quantize(g, operator):
    dtype = g.choice([np.int8, np.uint8])
    # ONNX gives NaN no integer.
    x = g.pick(FLOAT if operator == "QuantizeLinear" else [dtype], allows=no_nan, exact=True)
    axis = axis_of(g, x)
    shape = [x.shape[axis]] if g.chance() else []
    # With powers of two, dividing and multiplying by the reciprocal meet the same halves.
    scale = np.float32(2.0 ** g.rng.integers(-5, 2, shape))
    zero = g.numbers(shape, dtype, anything)
    g.add(operator, [x, scale, zero], STEP, axis=axis)


# Reductions, searches and scans.


def reduction(names, rule, dtypes=FLOATS, allows=anything):
    @recipe(names)
    def add(g, operator):
        x = g.pick(dtypes, allows=allows)
        axes = some_axes(g, x) if g.chance(0.85) else None
        g.add(operator, [x, axes], rule, keepdims=g.between(0, 1))


reduction("ReduceSum ReduceL1", SUM, FLOATS + WIDE, small_if_integer)
reduction("ReduceMean", SUM, FLOATS + [np.int32])
# Kernels may scale before they square, so squares stay in range.
reduction("ReduceSumSquare ReduceL2", Sum(1e-5, 1e-18), allows=below_or_not_finite(1e15))
reduction("ReduceMax", Extreme(), FLOATS + WIDE + [np.int8, np.uint8])
reduction("ReduceMin", Extreme(direction=-1), FLOATS + WIDE + [np.int8, np.uint8])
# ONNX Runtime lets infinity hide a NaN, but only when it reduces every axis.
reduction(
    "ReduceLogSumExp", Rule(1e-5, 1e-5), allows=lambda x: ~(np.isposinf(x) & np.isnan(x).any())
)
# Terms of one sign cannot cancel under the logarithm.
reduction(
    "ReduceLogSum", Rule(1e-5, 1e-5), allows=lambda x: ~(x < 0) & below_or_not_finite(1e31)(x)
)


@recipe("ReduceProd")
def product(g, operator):
    # The order decides whether a product overflows on its way, so there are few and modest factors.
    x = g.pick(allows=lambda x: ~finite(x) | (x == 0) | below(10)(x) & ~below(0.1)(x))
    g.add(operator, [x, [int(np.argmin(x.shape))]], FUNCTION, keepdims=g.between(0, 1))


@recipe("ArgMax ArgMin Hardmax TopK")
def search(g, operator):
    # Where ONNX Runtime ranks a NaN depends on its position.
    x = g.pick(FLOAT if operator == "Hardmax" else FLOATS + WIDE, allows=no_nan, exact=True)
    axis, flags = axis_of(g, x), g.between(0, 1, 2)
    if operator == "TopK":
        g.add(operator, [x, [g.between(1, x.shape[axis])]], STEP, 2, axis=axis, largest=flags[0])
    elif operator == "Hardmax":
        g.add(operator, [x], STEP, axis=axis)
    else:
        g.add(operator, [x], STEP, axis=axis, keepdims=flags[0], select_last_index=flags[1])


@recipe("CumSum")
def cumulative_sum(g, operator):
    x, flags = g.pick(FLOATS + WIDE, allows=small_if_integer), g.between(0, 1, 2)
    g.add(operator, [x, axis_of(g, x)], SUM, exclusive=flags[0], reverse=flags[1])


# Products and windows.


def window(g, x):
    extents = x.shape[2:]
    kernel = [g.between(1, min(3, n)) for n in extents]
    pads = [g.between(0, size - 1) for size in kernel * 2]
    return {"kernel_shape": kernel, "pads": pads, "strides": g.between(1, 2, len(kernel))}


@recipe("Conv Conv ConvTranspose")
def convolution(g, operator):
    x = g.pick(ranks=[3, 4, 4, 5])
    channels, filters, attributes = x.shape[1], g.choice([1, 2, 5, 16]), window(g, x)
    groups = g.choice([1, 1, *[n for n in range(2, channels + 1) if channels % n == 0]])
    first = [groups * filters, channels // groups] if operator == "Conv" else [channels, filters]
    if operator == "ConvTranspose":
        attributes["pads"] = [min(pad, 1) * g.between(0, 1) for pad in attributes["pads"]]
        # A stride that does not divide the kernel adds weights of 0, which spread an infinity.
        if not finite(x.array).all():
            attributes["strides"] = [g.choice([1, n]) for n in attributes["kernel_shape"]]
    bias = weights(g, groups * filters) if g.chance() else None
    operands = [x, weights(g, *first, *attributes["kernel_shape"]), bias]
    g.add(operator, operands, SUM, group=groups, **attributes)


@recipe("MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool")
def pool(g, operator):
    # ONNX Runtime starts a window at the lowest finite number, and squares must stay in range.
    limits = {"MaxPool": lambda x: x != -np.inf, "LpPool": below_or_not_finite(1e15)}
    x = g.pick(ranks=[3, 4, 4, 5], allows=limits.get(operator.removeprefix("Global"), anything))
    attributes = {} if operator.startswith("Global") else window(g, x)
    if operator in ("MaxPool", "AveragePool"):
        attributes["ceil_mode"] = g.between(0, 1)
    if operator == "AveragePool":
        attributes["count_include_pad"] = g.between(0, 1)
    g.add(operator, [x], Extreme() if "Max" in operator else Sum(1e-5, 1e-18), **attributes)


@recipe("MatMul MatMul")
def matmul(g, operator):
    x = g.pick(FLOATS + [np.int32], allows=small_if_integer)
    shape = [*g.choice([[], x.shape[-3:-2]]), x.shape[-1], g.choice([1, 3, 8, 17])]
    shape = [x.shape[-1]] if g.chance(0.1) else shape
    g.add(operator, [x, g.fresh(shape, x.dtype, small_if_integer)], SUM)


@recipe("Gemm")
def gemm(g, operator):
    # A kernel may scale the terms or their sum, so neither is near overflow.
    x, flags = g.pick(ranks=[2], allows=below_or_not_finite(1e31)), g.between(0, 1, 2)
    shape = [x.shape[1 - flags[0]], columns := g.choice([1, 3, 17])]
    operands = [x, weights(g, *shape[:: 1 - 2 * flags[1]]), g.fresh([columns])]
    scales = {"alpha": g.choice([1.0, 0.5]), "beta": g.choice([1.0, 0.0, 0.25])}
    g.add(operator, operands, SUM, transA=flags[0], transB=flags[1], **scales)


@recipe("MatMulInteger ConvInteger")
def integer_product(g, operator):
    # Both are unsigned, since ONNX Runtime's AVX2 kernel saturates pairs of mixed products.
    is_matmul = operator == "MatMulInteger"
    x = g.pick([np.uint8], [2, 3] if is_matmul else [4])
    attributes = {} if is_matmul else window(g, x)
    shape = [x.shape[-1], 5] if is_matmul else [3, x.shape[1], *attributes["kernel_shape"]]
    others = [g.fresh(each, np.uint8) for each in (shape, [], [])]
    g.add(operator, [x, *others], EXACT, **attributes)


@recipe("Einsum Einsum")
def einsum(g, operator):
    # The order of the contractions decides where an infinity meets a zero or its opposite.
    x = g.pick(ranks=[1, 2, 3], allows=below(1e9))
    extents = dict(zip("abcde", x.shape + g.between(1, 4, 5), strict=False))
    terms = ["abc"[: x.rank]]
    terms += [
        "".join(g.rng.permutation(list("abcde"))[: g.between(1, 3)]) for _ in range(g.between(0, 3))
    ]
    used = g.rng.permutation(sorted(set("".join(terms))))
    equation = ",".join(terms) + "->" + "".join(used[: g.between(0, 3)])
    others = [weights(g, *[extents[letter] for letter in term]) for term in terms[1:]]
    g.add(operator, [x, *others], SUM, equation=equation)


@recipe("Resize Resize")
def resize(g, operator):
    mode = g.choice(["nearest", "linear", "cubic"])
    # Whether a tap of weight 0 is read decides if its infinity spreads.
    x = g.pick(ranks=[4], allows=anything if mode == "nearest" else below(10))
    ways = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    attributes = {"mode": mode, "coordinate_transformation_mode": g.choice(ways)}
    if mode == "nearest":
        attributes["nearest_mode"] = g.choice(
            ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        )
    scales = [1, 1, *[g.choice([1, 2, 1.5, 0.5, 0.75, 2.25]) for _ in range(2)]]
    sizes = [int(n * scale) for n, scale in zip(x.shape, scales, strict=True)]
    if 0 in sizes:
        raise Unsuitable("it is empty")
    operands = [x, None, np.float32(scales)] if g.chance() else [x, None, None, sizes]
    g.add(operator, operands, MOVE if mode == "nearest" else Rule(0, 2e-4), **attributes)


# Normalisations.


def modest(x):
    """ONNX Runtime takes a variance as a difference of squares, which cancel for large values."""
    return below(10)(x) | np.isnan(x)


@recipe("Softmax LogSoftmax")
def softmax(g, operator):
    # ONNX Runtime's LogSoftmax of float64 makes ordinary numbers of a row with a NaN.
    x = g.pick(FLOATS if operator == "Softmax" else FLOAT)
    rule = Rule(1e-4, 1e-30) if operator == "Softmax" else Rule(1e-5, 1e-5)
    g.add(operator, [x], rule, axis=axis_of(g, x))


@recipe("LayerNormalization RMSNormalization")
def layer_norm(g, operator):
    x = g.pick(allows=modest)
    axis = axis_of(g, x)
    count = 2 if operator == "LayerNormalization" and g.chance() else 1
    operands = [x, *[weights(g, *x.shape[axis:]) for _ in range(count)]]
    g.add(operator, operands, NORMALISED, axis=axis, epsilon=0.1)


@recipe("InstanceNormalization GroupNormalization BatchNormalization")
def channel_norm(g, operator):
    x = g.pick(ranks=[3, 4], allows=modest)
    channels, attributes = x.shape[1], {"epsilon": 0.1}
    operands = [x, weights(g, channels), weights(g, channels)]
    if operator == "BatchNormalization":
        operands += [weights(g, channels), np.float32(g.rng.random(channels))]
    if operator == "GroupNormalization":
        attributes["num_groups"] = g.choice(
            [n for n in range(1, channels + 1) if channels % n == 0]
        )
    g.add(operator, operands, NORMALISED, **attributes)


@recipe("LpNormalization")
def lp_norm(g, operator):
    # The squares of tiny numbers vanish in some kernels only.
    x = g.pick(allows=lambda x: (x == 0) | below(1e15)(x) & ~below(1e-15)(x))
    g.add(operator, [x], FUNCTION, axis=axis_of(g, x), p=g.between(1, 2))


@recipe("LRN")
def local_response_norm(g, operator):
    # ONNX Runtime slides a running sum, which a huge value or a NaN spoils for later channels.
    g.add(operator, [g.pick(ranks=[4], allows=below(10))], NORMALISED, size=3, alpha=0.1)


@recipe("Attention")
def attention(g, operator):
    # Huge scores make the softmax a step.
    q = g.pick(ranks=[4], allows=below(10))
    batch, heads, length, width = q.shape
    shared, keys = g.choice([1, heads]), g.choice([length, 1, 5])
    operands = [q, weights(g, batch, shared, keys, width), weights(g, batch, shared, keys, 3)]
    if g.chance(0.7):
        visible = g.rng.random((length, keys)) < 0.6
        mask = visible if g.chance() else np.float32(np.where(visible, 0.5, -np.inf))
        operands.append(g.given(mask, g.chance()))
    g.add(operator, operands, NORMALISED, is_causal=int(keys == length and g.chance()))


@recipe("LSTM GRU RNN")
def recurrent(g, operator):
    # Each step is unrolled, and a few show as much as many.
    x = g.fresh([g.between(1, 3), g.between(1, 2), 3], allows=below(10))
    rows = 4 * {"LSTM": 4, "GRU": 3, "RNN": 1}[operator]
    operands = [x, weights(g, 1, rows, 3), weights(g, 1, rows, 4), weights(g, 1, 2 * rows)]
    direction = g.choice(["forward", "reverse"])
    g.add(operator, operands, Rule(0, 2e-5), 2, hidden_size=4, direction=direction)


# Operators that move elements.


@recipe("Transpose Transpose Reshape Reshape Flatten Squeeze Unsqueeze Expand Tile")
def view(g, operator):
    x, operand, attributes = g.pick(EVERY_TYPE), [], {}
    match operator:
        case "Transpose":
            attributes["perm"] = g.rng.permutation(x.rank).tolist()
        case "Reshape":
            shape, rest = [], x.array.size
            for _ in range(g.between(0, 3)):
                shape.append(g.choice([n for n in range(1, 34) if rest % n == 0]))
                rest //= shape[-1]
            operand = [g.rng.permutation([*shape, -1])]
        case "Flatten":
            attributes["axis"] = g.between(-x.rank, x.rank)
        case "Unsqueeze":
            operand = [[g.between(-x.rank - 1, x.rank)]]
        case "Expand":
            operand = [[g.between(1, 3) if n == 1 else 1 for n in [1, *x.shape]]]
        case "Tile":
            operand = [g.between(1, 2, x.rank)]
    g.add(operator, [x, *operand], MOVE, **attributes)


@recipe("Slice Slice")
def slice_(g, operator):
    x = g.pick(EVERY_TYPE)
    axes = some_axes(g, x)[:2]

    def ends(axis, step):
        extent = x.shape[axis]
        low, high = sorted(g.between(0, extent - 1, 2))
        low = g.choice([low, low - extent, -extent - 3, -(2**63)])
        high = g.choice([high + 1, high - extent, extent + 3, 2**63 - 1])
        return [low, high] if step > 0 else [high, low] if g.chance(0.8) else [low, -(2**63)]

    steps = [g.choice([1, 1, 2, 3, -1, -2]) for _ in axes]
    g.add(operator, [x, *zip(*map(ends, axes, steps), strict=True), axes, steps], MOVE)


@recipe("Concat Split")
def join_or_split(g, operator):
    x = g.pick(EVERY_TYPE)
    axis, shape = axis_of(g, x), x.shape
    if operator == "Split":
        cut = g.between(0, shape[axis])
        g.add(operator, [x, [cut, shape[axis] - cut]], MOVE, 2, axis=axis)
    else:
        shape[axis] = g.between(1, 5)
        g.add(operator, [x, g.fresh(shape, x.dtype), x][g.between(0, 1) :], MOVE, axis=axis)


@recipe("Pad Pad")
def pad(g, operator):
    x, mode = g.pick(NUMBERS), g.choice(["constant", "edge", "reflect", "wrap"])
    # ONNX does not say whether a cut comes before a copy of the edge, or how to reflect twice.
    least = -1 if mode == "constant" else 0
    pads = [g.between(max(least, -(n // 3)), min(2, n - 1)) for n in x.shape * 2]
    fill = g.fresh([], x.dtype) if mode == "constant" and g.chance() else None
    g.add(operator, [x, pads, fill], EXACT, mode=mode)


@recipe("DepthToSpace SpaceToDepth")
def blocks(g, operator):
    x = g.fresh([1, 4 * g.between(1, 3), 2 * g.between(1, 3), 2 * g.between(1, 5)])
    attributes = {"mode": g.choice(["DCR", "CRD"])} if operator == "DepthToSpace" else {}
    g.add(operator, [x], MOVE, blocksize=2, **attributes)


@recipe("Trilu")
def triangle(g, operator):
    x = g.pick(FLOATS + WIDE, [2, 3, 4])
    g.add(operator, [x, g.given(g.between(-3, 3), g.chance())], MOVE, upper=g.between(0, 1))


@recipe("Gather Gather GatherElements GatherND")
def gather(g, operator):
    x = g.pick(EVERY_TYPE)
    axis, shape = 0 if operator == "GatherND" else axis_of(g, x), x.shape
    shape[axis] = g.between(1, 4)
    shapes = {"Gather": g.between(1, 3, g.between(0, 2)), "GatherND": [3, 1]}
    # ONNX Runtime refuses an index that is out of range.
    indices = g.rng.integers(-x.shape[axis], x.shape[axis], shapes.get(operator, shape))
    attributes = {} if operator == "GatherND" else {"axis": axis}
    g.add(operator, [x, g.given(indices, g.chance())], MOVE, **attributes)


@recipe("ScatterND ScatterElements")
def scatter(g, operator):
    x = g.pick(NUMBERS)
    # ONNX leaves the order of writes to one place open.
    rows = g.rng.permutation(x.shape[0])[: g.between(1, 3)]
    updates = g.fresh([len(rows), *x.shape[1:]], x.dtype)
    spread = np.broadcast_to(rows.reshape([-1] + [1] * (x.rank - 1)), updates.shape).copy()
    g.add(operator, [x, rows[:, None] if operator == "ScatterND" else spread, updates], MOVE)


@recipe("OneHot")
def one_hot(g, operator):
    x = g.pick([np.int64], [1, 2])
    g.add(operator, [x, g.between(2, 9), np.float32([-1, 3])], EXACT, axis=axis_of(g, x))


def random_graph(seed, only=""):
    """Consecutive seeds start from consecutive recipes, so a short range tries many."""
    g, recipes = RandomGraph(seed), [each for each in RECIPES if re.search(only, each[0])]
    for attempt in range(10 * NODES):
        is_first = not g.nodes and attempt < NODES
        operator, add = recipes[seed % len(recipes)] if is_first else g.choice(recipes)
        try:
            add(g, operator)
        except Unsuitable:
            continue
        if len(g.nodes) >= NODES:
            break
    return g
