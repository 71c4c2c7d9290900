"""An instance's library: found in the cache or built, and checked against PyTorch."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from .. import _cache
from .._command import BINARY
from .._compile import build
from .._errors import TuneError
from .._model import load
from .._options import SharedOptions, flags
from .export import Instance, input_name
from .graph import Unsupported

# Errors are shares of an output's largest value. These catch a wrong translation, not rounding.
TOLERANCE = 1e-3
HALF_TOLERANCE = 5e-2
LEAST_ERROR = 1e-6
# Rounding may break a tie the other way in so many of an output's integers.
UNEQUAL_SHARE = 0.01
# A check costs a run in PyTorch.
MOST_CHECKED_SIZES = 8


class Library:
    """Takes the graph's arguments, and gives tensors laid out as PyTorch's would be."""

    def __init__(
        self, path: Path, instance: Instance, answers: Sequence[torch.Tensor], is_narrowed: bool
    ) -> None:
        self._model, self._graph, self._is_narrowed = load(path), instance.graph, is_narrowed
        taken = {port.name for port in self._model.get_inputs()}
        self._inputs = [(input_name(n), n) for n in instance.inputs if input_name(n) in taken]
        self._orders = [None if it.is_contiguous() else it.dim_order() for it in answers]
        self._checked: set[tuple[int, ...]] = set()
        if len(self._model.get_outputs()) != len(answers):
            raise Unsupported("its export to ONNX has other outputs than it has")

    def __call__(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        if len(self._checked) < MOST_CHECKED_SIZES and self._sizes(arguments) not in self._checked:
            return self.check(arguments, self._graph.module(*arguments))
        return self._run(arguments)

    def check(
        self, arguments: Sequence[Any], answers: Sequence[torch.Tensor]
    ) -> list[torch.Tensor]:
        """Runs, and refuses outputs that differ from PyTorch's answers."""
        outputs = self._run(arguments)
        for number, (ours, theirs) in enumerate(zip(outputs, answers, strict=True)):
            if difference := _difference(ours, theirs, self._is_narrowed):
                raise Unsupported(f"the library's output {number} {difference}")
        self._checked.add(self._sizes(arguments))
        return outputs

    def _sizes(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        return tuple(symbol.value(arguments) for symbol in self._graph.symbols.values())

    def _run(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        outputs = self._model.run(None, {name: arguments[n].detach() for name, n in self._inputs})
        return [_as_tensor(*pair) for pair in zip(outputs, self._orders, strict=True)]


def _as_tensor(output: Any, order: Sequence[int] | None) -> torch.Tensor:
    tensor = output if torch.is_tensor(output) else torch.from_numpy(output)
    if order is None:
        return tensor
    # Code after the graph may call `.view`, which works only on the layout that it expects.
    like = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return like.copy_(tensor)


def obtain(
    instance: Instance,
    answers: Sequence[torch.Tensor],
    arguments: Sequence[Any],
    weights: Sequence[bytes],
    ranges: Mapping[str, tuple[int, int]],
    options: Mapping[str, Any],
) -> Library:
    def opened(path: Path) -> Library:
        is_narrowed = (
            options.get("precision", "float32") != "float32" or "weight_precision" in options
        )
        library = Library(path, instance, answers, is_narrowed)
        library.check(arguments, answers)
        return library

    log_key = _cache.digest(_describe(instance, arguments, ranges), flags(options, SharedOptions))
    budget = sorted((name, value) for name, value in options.items() if name != "progress")
    tuned = _cache.folder("tuned") / _cache.digest(log_key, budget)
    key = _cache.digest(tuned.name, weights, _release())
    with _cache.locked(log_key):
        # The key holds the names of the functions that the graph calls, but not their code.
        with suppress(TuneError, Unsupported):
            _cache.mark_used(_cache.library(key))
            return opened(_cache.library(key))
        with _cache.scratch() as scratch:
            settings = {**options, "output": scratch / "libgraph.so"}
            settings["dims"] = instance.export(scratch / "model.onnx", ranges)
            log = _cache.log(log_key)
            settings["tune"] = options.get("tune", True) and not (tuned.exists() and log.exists())
            settings["log"] = log if settings["tune"] or log.exists() else None
            try:
                built = build(scratch / "model.onnx", **settings)
            except TuneError as error:
                cause = str(error).replace(f"{scratch / 'model.onnx'}: ", "")
                raise Unsupported(cause.partition("\nhelp:")[0]) from error
            tuned.touch()
            return opened(_cache.keep(built.library, key))


def _describe(
    instance: Instance, arguments: Sequence[Any], ranges: Mapping[str, tuple[int, int]]
) -> list[object]:
    """All that decides the tasks and their times, which the values of weights do not."""
    graph = instance.graph
    shapes: dict[int, list[object]] = {n: list(arguments[n].shape) for n in graph.tensors}
    for name, span in ranges.items():
        for position, axis in graph.symbols[name].axes:
            shapes[position][axis] = name, span
    return [
        [module.code for module in graph.module.modules() if hasattr(module, "code")],
        [(n in instance.constants, arguments[n].dtype, shapes[n]) for n in graph.tensors],
        instance.numbers,
        graph.assumptions,
        torch.get_default_dtype(),
        _processor(),
        torch.cuda.get_device_name(0) if graph.is_on_gpu else None,
    ]


@functools.cache
def _processor() -> list[str]:
    """Machines of several kinds may share a home folder."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return sorted(
        {it for it in lines if it.startswith(("model name", "flags", "CPU part", "Features"))}
    )


@functools.cache
def _release() -> tuple[str, str]:
    return _cache.file_digest(BINARY), str(torch.__version__)


def _difference(ours: torch.Tensor, theirs: torch.Tensor, is_narrowed: bool) -> str | None:
    found, wanted = (f"{it.dtype} {list(it.shape)} on {it.device}" for it in (ours, theirs))
    if found != wanted:
        return f"is {found}, but PyTorch's is {wanted}"
    if is_narrowed or not theirs.numel():
        return None
    if not theirs.is_floating_point():
        unequal = int((ours != theirs).sum())
        is_close = unequal <= UNEQUAL_SHARE * theirs.numel()
        return None if is_close else f"differs from PyTorch's in {unequal} element(s)"
    tolerance = HALF_TOLERANCE if theirs.itemsize == 2 else TOLERANCE
    limit = max(tolerance * float(theirs.nan_to_num(0, 0, 0).abs().max()), LEAST_ERROR)
    if torch.allclose(ours, theirs, rtol=0, atol=limit, equal_nan=True):
        return None
    return f"differs from PyTorch's by more than {limit:.3g}"
