"""`torch.compile(module, backend="tune")`: picks a library for each call, or runs it in PyTorch."""

import importlib.util
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._errors import ArgumentError, TuneError, TuneWarning
from .._options import checked
from .export import Instance
from .graph import Graph, Symbol, Unsupported
from .library import Library, obtain
from .weights import Watch

# Options that name a model's parts or its files. The back end decides those.
RESERVED = """weights input_shapes dims input_values model_inputs model_outputs state calibration
    max_error log output task tasks strict""".split()
# Past so many sets of weights for one graph, those that differ become inputs of one library.
MOST_WEIGHT_SETS = 4
# Past so many libraries for one set of weights, other sizes and numbers run in PyTorch.
MOST_LIBRARIES = 8
# An extent's own bound is used up to this. Otherwise the bound follows the sizes that come.
LARGEST_TAKEN_BOUND = 4096
LEAST_BOUND = 16

# Exporting changes PyTorch's global state, and two tuning runs would disturb each other's times.
_building = threading.RLock()


def _forget_other_threads() -> None:
    global _building
    _building = threading.RLock()


os.register_at_fork(after_in_child=_forget_other_threads)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are the keywords of `tensor_tune.compile`, and `frozen`."""
    given = checked(options or {}, more=["frozen"])
    if mode is not None:
        raise ArgumentError('the back end has no modes; give a budget with options={"time": "60s"}')
    if reserved := [name for name in RESERVED if name in given]:
        raise ArgumentError(f"torch.compile does not take the option {reserved[0]!r}")
    if not importlib.util.find_spec("onnxscript"):
        raise TuneError(
            "PyTorch's ONNX exporter needs onnxscript: pip install 'tensor-tune[torch]'"
        )
    try:
        return Dispatcher(module, given)
    except Unsupported as cause:
        _warn(cause)
        return module.forward  # type: ignore[no-any-return]


def _warn(cause: object) -> None:
    warnings.warn(f"a graph runs in PyTorch and is not tuned: {cause}", TuneWarning, stacklevel=1)


class TooManySizes(Unsupported):
    """The libraries that there are go on serving their sizes."""


class Dispatcher:
    """TorchDynamo calls it for every module of a class, whatever that module's weights hold."""

    def __init__(self, original: GraphModule, options: dict[str, Any]) -> None:
        self._original, self._graph = original, Graph(original)
        self._watch = Watch(is_frozen=bool(options.pop("frozen", False)))
        default = (
            {"target": "cuda"} if self._graph.is_on_gpu else {"threads": torch.get_num_threads()}
        )
        self._options = default | options
        self._constants = self._graph.weights
        self._shapes_vary = bool(self._graph.symbols)
        self._bounds: dict[str, int] = {}
        # By the weights' digests, and then by the sizes and numbers.
        self._libraries: dict[tuple[bytes, ...], dict[tuple[Any, ...], Library]] = {}
        self._has_given_up = False

    def __call__(self, *given: Any) -> Any:
        arguments = self._graph.arguments(given)
        try:
            if library := self._find(arguments) or self._find_or_add(arguments):
                return library(arguments)
        except (Unsupported, TuneError) as cause:
            is_first, self._has_given_up = not self._has_given_up, True
            if not isinstance(cause, TooManySizes):
                self._libraries = {}
            if is_first:
                _warn(cause)
        return self._original(*given)

    def _find(self, arguments: Sequence[Any]) -> Library | None:
        if not self._libraries:
            return None
        return self._libraries.get(self._weights(arguments), {}).get(self._sizes(arguments))

    def _weights(self, arguments: Sequence[Any]) -> tuple[bytes, ...]:
        return self._watch.digests([arguments[position] for position in self._constants])

    def _sizes(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        extents = {name: it.value(arguments) for name, it in self._graph.symbols.items()}
        if self._shapes_vary:
            extents = {name: max(it, self._bounds.get(name, 0)) for name, it in extents.items()}
        # `repr` tells 0.0 from -0.0, and finds a NaN again.
        return *extents.values(), *(repr(arguments[n]) for n in self._graph.numbers)

    def _find_or_add(self, arguments: Sequence[Any]) -> Library | None:
        if self._has_given_up:
            return None
        with _building, torch.inference_mode(False), torch.no_grad():
            return self._find(arguments) or self._add(arguments)

    def _add(self, arguments: Sequence[Any]) -> Library:
        weights = self._weights(arguments)
        if weights not in self._libraries and len(self._libraries) == MOST_WEIGHT_SETS:
            values = zip(self._constants, weights, *self._libraries, strict=True)
            self._constants = [position for position, *seen in values if len(set(seen)) == 1]
            self._libraries = {}
            weights = self._weights(arguments)
        if len(self._libraries.get(weights, {})) == MOST_LIBRARIES:
            raise TooManySizes(
                f"it is called with more than {MOST_LIBRARIES} sets of sizes and numbers"
            )

        instance = Instance(self._graph, arguments, self._constants)
        answers = instance.answers()
        try:
            library = obtain(
                instance, answers, arguments, weights, self._ranges(arguments), self._options
            )
        except Unsupported:
            if not self._shapes_vary:
                raise
            self._shapes_vary, self._libraries = False, {}
            library = obtain(instance, answers, arguments, weights, {}, self._options)
        self._libraries.setdefault(weights, {})[self._sizes(arguments)] = library
        return library

    def _ranges(self, arguments: Sequence[Any]) -> dict[str, tuple[int, int]]:
        symbols = self._graph.symbols if self._shapes_vary else {}
        for name, symbol in symbols.items():
            if symbol.value(arguments) > self._bounds.get(name, -1):
                self._bounds[name] = _bound(symbol, symbol.value(arguments))
                self._libraries = {}
        return {name: (symbol.low, self._bounds[name]) for name, symbol in symbols.items()}


def _bound(symbol: Symbol, extent: int) -> int:
    if symbol.high is not None and symbol.high <= LARGEST_TAKEN_BOUND:
        return symbol.high
    roomy = max(LEAST_BOUND, 1 << (2 * extent - 1).bit_length())
    return min(roomy, symbol.high or roomy)
