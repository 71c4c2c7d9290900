"""An ONNX graph that grows node by node, with ONNX Runtime's values and bounds on their errors.

Two right implementations round differently, so each element gets its own bound: the operator's own
rounding, plus how far ONNX Runtime's result moves when the operands move within their bounds.
A node that this shows to be ill-conditioned is left out, so no bound grows loose.
"""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper
from onnx_cases import session
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

OPSET = 24
# No bound is above this share of its element, or of 1 if the element is smaller.
LOOSEST = 1e-3
MAX_ELEMENTS = 3000
# On both sides of the vector widths.
EXTENTS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]
# After the extremes come where exp overflows, where curves flatten, and halves that round to even.
MAGNITUDES = [0, np.inf, 3.4e38, 1e30, 1e22, 1e8, 1e4, 1e-8, 1e-20, 1e-38, 1e-44]
MAGNITUDES += [104, 89, 88, 20, 6, 3, 1, 0.5, 1.5, 2.5, 2049, 65520]
SPECIAL_FLOATS = [np.nan] * 4 + [sign * float(n) for n in MAGNITUDES for sign in (1, -1)]


class Unsuitable(Exception):
    """The node would make the comparison unsound or empty."""


@dataclass(eq=False)
class Value:
    name: str
    array: np.ndarray
    # For each element, how far a right answer may be from it.
    error: np.ndarray
    # Whether the signs of its zeros are defined, as after a transpose but not after a maximum.
    has_signed_zeros: bool

    @property
    def shape(self):
        return list(self.array.shape)

    @property
    def dtype(self):
        return self.array.dtype

    @property
    def rank(self):
        return self.array.ndim

    def differences(self, got):
        """Where `got` is wrong."""
        right = self.array
        if right.dtype.kind != "f":
            return got != right
        with np.errstate(all="ignore"):
            is_near = np.abs(np.float64(got) - right) <= self.error
        agrees = is_near | (got == right) | (np.isnan(got) & np.isnan(right))
        if self.has_signed_zeros:
            agrees &= (right != 0) | (np.signbit(got) == np.signbit(right))
        return ~agrees


def port(name, array):
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, code, array.shape)


def model_of(nodes, inputs, outputs, constants=()):
    graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=11)


def anything(array):
    return np.ones(array.shape, bool)


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.constants, self.results, self.nodes = [], [], [], []
        # The inputs that have named dimensions, as ONNX declares them.
        self.declared = {}

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high, count=None):
        return self.rng.integers(low, high, count, endpoint=True).tolist()

    def chance(self, share=0.5):
        return bool(self.rng.random() < share)

    def shape(self, rank):
        while np.prod(shape := [self.choice(EXTENTS) for _ in range(rank)]) > MAX_ELEMENTS / 4:
            pass
        return shape

    def numbers(self, shape, dtype, allows):
        """Ordinary numbers or many equal ones, mostly with special values among them."""
        dtype, rng = np.dtype(dtype), self.rng
        if dtype.kind == "b":
            return rng.random(shape) < 0.5
        if dtype.kind == "f":
            ordinary, special = rng.standard_normal(256) * 2, SPECIAL_FLOATS
            ordinary = np.round(ordinary * 2) / 2 if self.chance(0.25) else ordinary
        else:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            ordinary = rng.integers(max(low, -9), 10, 256)
            special = [low, low + 1, high, high - 1, high // 2 + 1, 0, 1, 7, 8, 32, 64, 100]
            special += [n for n in (2**24 + 1, 2**31, 2**32 + 1, 2**53 + 1) if n < high]
        with np.errstate(over="ignore"):
            pools = [np.array(pool, dtype) for pool in (ordinary, special)]
        ordinary, special = (rng.choice(pool[allows(pool)], shape) for pool in pools)
        return np.where(rng.random(shape) < self.choice([0, 0.02, 0.1, 0.4]), special, ordinary)

    def given(self, array, is_constant=True):
        array, known = np.asarray(array), self.constants if is_constant else self.inputs
        name = f"{'c' if is_constant else 'x'}{len(known)}"
        known.append(Value(name, array, np.zeros(array.shape), True))
        return known[-1]

    def fresh(self, shape, dtype=np.float32, allows=anything):
        """An input, or at times a constant, which the importer folds."""
        return self.given(self.numbers(shape, dtype, allows), self.chance(0.15))

    def pick(self, dtypes=(np.float32,), ranks=range(1, 5), allows=anything, exact=False):
        """An operand: mostly the latest result that suits, so that nodes form chains and fuse."""
        suitable = [
            value
            for value in self.results
            if value.dtype in dtypes
            and value.rank in ranks
            and allows(value.array).all()
            and not (exact and value.error.any())
        ]
        if suitable and self.chance(0.8):
            return suitable[-1] if self.chance(0.7) else self.choice(suitable)
        return self.fresh(self.shape(self.choice(ranks)), self.choice(dtypes), allows)

    def beside(self, x, allows=anything, dtype=None):
        """An operand that broadcasts to `x`."""
        dtype = dtype or x.dtype
        alike = [each for each in self.results if (each.shape, each.dtype) == (x.shape, dtype)]
        alike = [each for each in alike if allows(each.array).all()]
        if alike and self.chance(0.4):
            return self.choice(alike)
        shape = [n if self.chance(0.8) else 1 for n in x.shape][self.choice([0, 0, 1, 9]) :]
        return self.fresh(shape, dtype, allows)

    def add(self, operator, operands, rule, outputs=1, **attributes):
        """Adds a node, and gives its first result. Operands other than values become constants."""
        operands = [x if x is None or isinstance(x, Value) else self.given(x) for x in operands]
        present = [x for x in operands if x is not None]
        names = [f"{operator}{len(self.nodes)}_{number}" for number in range(outputs)]
        read = [x.name if x else "" for x in operands]
        if rule.is_stepwise and any(x.error.any() for x in present):
            raise Unsuitable("a rounding error could cross a step")
        run = runner(operator, operands, names, attributes)
        arrays = [x.array for x in present]
        with np.errstate(all="ignore"):
            results = rule.answers(run, arrays)
            moved = [rule.answers(run, each) for each in self.nearby(present)]
            errors = [
                spread(result, [each[number] for each in moved]) + rule.error(run, arrays, result)
                for number, result in enumerate(results)
            ]
        values = []
        for name, result, error in zip(names, results, errors, strict=True):
            if not 0 < result.size <= MAX_ELEMENTS:
                raise Unsuitable("it is empty or large")
            error = np.where(np.isfinite(result), error, 0)
            if not (error <= LOOSEST * np.fmax(np.abs(np.float64(result)), 1)).all():
                raise Unsuitable("it magnifies rounding errors, as when huge values cancel")
            is_signed = rule.keeps_zero_signs and all(x.has_signed_zeros for x in present)
            values.append(Value(name, result, error, is_signed or result.dtype.kind != "f"))
        self.nodes.append(helper.make_node(operator, read, names, **attributes))
        self.results += values
        return values[0]

    def nearby(self, operands):
        """Other arrays that a right implementation may have for these values."""
        if all(x.has_signed_zeros and not x.error.any() for x in operands):
            return

        def moved(x, direction):
            if x.dtype.kind != "f":
                return x.array
            signs = direction or self.rng.choice([-1, 1], x.shape)
            array = np.where(x.error > 0, x.array + signs * x.error, x.array)
            if not x.has_signed_zeros:
                array = np.where(array == 0, signs * 0.0, array)
            return np.asarray(array, x.dtype)

        for direction in (1, -1, None, None, None):
            yield [moved(x, direction) for x in operands]

    def leaves(self):
        read = {name for node in self.nodes for name in node.input}
        return [value for value in self.results if value.name not in read]

    def finish(self, outputs):
        """The model with these values as its outputs, and its inputs' arrays."""
        read = {name for node in self.nodes for name in node.input}
        inputs = {x.name: x.array for x in self.inputs if x.name in read}
        constants = [
            numpy_helper.from_array(c.array, c.name) for c in self.constants if c.name in read
        ]
        ports = [port(*each) for each in inputs.items()], [port(y.name, y.array) for y in outputs]
        return model_of(self.nodes, *ports, constants), inputs


def runner(operator, operands, outputs, attributes):
    """ONNX Runtime's kernel, as a function from the arrays of the operands that are present."""
    names = [f"operand{number}" if x else "" for number, x in enumerate(operands)]
    ports = [port(name, x.array) for name, x in zip(names, operands, strict=True) if x]
    node = helper.make_node(operator, names, outputs, **attributes)
    model = model_of([node], ports, [helper.make_empty_tensor_value_info(y) for y in outputs])
    try:
        runtime = session(model.SerializeToString())
    except NoKernel:
        raise Unsuitable("ONNX Runtime lacks it for this type") from None
    return lambda arrays: runtime.run(
        None, {each.name: np.asarray(array) for each, array in zip(ports, arrays, strict=True)}
    )


def spread(result, others):
    """Twice the furthest that the others are from the result, since they are only samples."""
    distance = np.zeros(result.shape)
    for other in others:
        is_same = (other == result) | (np.isnan(other) & np.isnan(result))
        gap = np.where(is_same, 0, np.abs(np.float64(other) - result))
        if not np.isfinite(gap).all() or result.dtype.kind != "f" and not is_same.all():
            raise Unsuitable("a rounding error decides an overflow, a NaN or an integer")
        distance = np.maximum(distance, gap)
    return 2 * distance
