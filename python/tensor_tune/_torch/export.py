"""A graph with its weights and numbers filled in: its run in PyTorch, and its export to ONNX."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from .graph import Graph, Unsupported, assumptions


def input_name(position: int) -> str:
    return f"input_{position}"


class Instance(torch.nn.Module):  # type: ignore[misc]
    """It works on copies, so that trying a graph changes nothing of the caller's."""

    def __init__(self, graph: Graph, arguments: Sequence[Any], constants: Sequence[int]) -> None:
        super().__init__()
        self.graph, self.constants = graph, constants
        self.inputs = [n for n in graph.tensors if n not in constants]
        self.numbers = [it if n in graph.numbers else None for n, it in enumerate(arguments)]
        self.examples = tuple(_copy(arguments[n]) for n in self.inputs)
        for position in constants:
            self.register_buffer(f"weight_{position}", _copy(arguments[position]))
        self.inner = graph.module
        self.training = False

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arguments: list[Any] = list(self.numbers)
        for position, tensor in zip(self.inputs, inputs, strict=True):
            arguments[position] = tensor
        for position in self.constants:
            arguments[position] = self.get_buffer(f"weight_{position}")
        for position, symbol in self.graph.extents.items():
            argument, axis = symbol.axes[0]
            arguments[position] = arguments[argument].shape[axis]
        return tuple(self.inner(*arguments))

    def answers(self) -> tuple[torch.Tensor, ...]:
        """Runs it, and refuses a graph that does more than compute its results."""
        given = [*self.examples, *self.buffers()]
        before = [tensor._version for tensor in given]
        with torch.random.fork_rng([0] if self.graph.is_on_gpu else []):
            state = self._random_state()
            results = self.forward(*self.examples)
            if not torch.equal(state, self._random_state()):
                raise Unsupported("it draws random numbers; a module with dropout needs .eval()")
        if before != [tensor._version for tensor in given]:
            raise Unsupported("it changes an input or a buffer in place; a module may need .eval()")
        if not results or not all(map(torch.is_tensor, results)):
            raise Unsupported("it gives no result, or one that is not a tensor")
        storages = [id(tensor.untyped_storage()) for tensor in (*given, *results)]
        if len(set(storages)) < len(storages):
            raise Unsupported("a result shares its memory with an input or with another result")
        return results

    def _random_state(self) -> torch.Tensor:
        return torch.cuda.get_rng_state() if self.graph.is_on_gpu else torch.get_rng_state()

    def export(self, path: Path, ranges: Mapping[str, tuple[int, int]]) -> dict[str, Any]:
        """Writes the model, and returns the range of each dimension that it names."""
        axes = {
            axis: span for name, span in ranges.items() for axis in self.graph.symbols[name].axes
        }
        varying = tuple(
            {axis: torch.export.Dim.DYNAMIC for position, axis in axes if position == n}
            for n in self.inputs
        )
        try:
            with _quiet():
                shapes = (varying,) if axes else None
                program = torch.export.export(
                    self, self.examples, dynamic_shapes=shapes, strict=False
                )
                assumed = assumptions(program.graph_module)
                names = list(map(input_name, self.inputs))
                exported = torch.onnx.export(program, input_names=names, verbose=False)
                exported.save(path, external_data=True)
        except Exception as error:
            raise Unsupported(f"PyTorch cannot export it to ONNX: {_root_cause(error)}") from error
        # Decomposing may assume more, as it does for adaptive pooling, and nothing guards that.
        if assumptions(program.graph_module) != assumed:
            raise Unsupported("its export to ONNX holds only for some sizes")
        ports = dict(zip(self.inputs, exported.model.graph.inputs, strict=True))
        return {str(ports[position].shape[axis]): span for (position, axis), span in axes.items()}


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone()


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about a call that the user did not write."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
