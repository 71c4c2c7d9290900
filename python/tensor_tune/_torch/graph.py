"""A graph from TorchDynamo, and what each of its arguments is to a library."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch.fx import GraphModule, Node


class Unsupported(Exception):
    """Why a graph runs in PyTorch, as a clause."""


@dataclass(frozen=True)
class Symbol:
    """An extent that varies."""

    axes: list[tuple[int, int]]
    """Each argument and axis that has it."""
    low: int
    high: int | None

    def value(self, arguments: Sequence[Any]) -> int:
        argument, axis = self.axes[0]
        return int(arguments[argument].shape[axis])


class Graph:
    """A copy that takes all of its tensors as arguments, and its floats as plain numbers."""

    def __init__(self, original: GraphModule) -> None:
        self._attributes: list[torch.Tensor] = []
        self._floats: list[int] = []
        self.module, self.assumptions = self._copy(original), assumptions(original)
        nodes = self.module.graph.find_nodes(op="placeholder")
        used = {n: node.meta.get("example_value") for n, node in enumerate(nodes) if node.users}

        self.tensors = [
            n for n, it in used.items() if torch.is_tensor(it) and n not in self._floats
        ]
        self.symbols = _symbols({n: used[n] for n in self.tensors})
        varying = {argument for symbol in self.symbols.values() for argument, _ in symbol.axes}
        self.weights = [n for n in self.tensors if _is_static(nodes[n]) and n not in varying]
        self.extents = {
            n: self.symbols[str(it)]
            for n, it in used.items()
            if isinstance(it, torch.SymInt) and str(it) in self.symbols
        }
        """The arguments that repeat a tensor's extent."""
        self.numbers = [n for n in used if n not in self.tensors and n not in self.extents]
        """The other numbers. A library is built for their values."""

        if any(isinstance(used[n], torch.ScriptObject) for n in self.numbers):
            raise Unsupported("it takes an object that is neither a tensor nor a number")
        devices = {str(used[n].device) for n in self.tensors}
        if devices not in ({"cpu"}, {"cuda:0"}, set()):
            raise Unsupported(f"it has tensors on {' and '.join(sorted(devices))}")
        self.is_on_gpu = devices == {"cuda:0"}
        if torch.is_autocast_enabled("cuda" if self.is_on_gpu else "cpu"):
            raise Unsupported('autocast is on; ask for options={"precision": "bfloat16"} instead')

    def arguments(self, given: Sequence[Any]) -> list[Any]:
        arguments = [*given, *self._attributes]
        for position in self._floats:
            arguments[position] = arguments[position].item()
        return arguments

    def _copy(self, original: GraphModule) -> GraphModule:
        graph = torch.fx.Graph()
        copies: dict[Node, Node] = {}
        for position, node in enumerate(original.graph.find_nodes(op="placeholder")):
            copies[node] = graph.node_copy(node)
            if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False) and all(
                user.target == "item" for user in node.users
            ):
                self._floats.append(position)
                copies.update(dict.fromkeys(node.users, copies[node]))
        for node in original.graph.find_nodes(op="get_attr"):
            value = reduce(getattr, node.target.split("."), original)
            if torch.is_tensor(value):
                self._attributes.append(value)
                copies[node] = graph.placeholder(node.name)
                copies[node].meta.update(example_value=value, is_attribute=True)
        (output,) = original.graph.find_nodes(op="output")
        for result in output.all_input_nodes:
            if getattr(result.meta.get("example_value"), "requires_grad", False):
                raise Unsupported("it needs gradients; call it under torch.no_grad()")
        graph.output(graph.graph_copy(original.graph, copies))
        module = GraphModule(original, graph)
        if module.state_dict():
            raise Unsupported("it calls a module that TorchDynamo did not look into")
        return module


def assumptions(module: GraphModule) -> list[str]:
    """What tracing has assumed so far of the sizes that vary."""
    for node in module.graph.find_nodes(op="placeholder"):
        for extent in getattr(node.meta.get("val", node.meta.get("example_value")), "shape", ()):
            if isinstance(extent, torch.SymInt):
                return sorted({str(guard.expr) for guard in extent.node.shape_env.guards})
    return []


def _is_static(node: Node) -> bool:
    """Whether it belongs to a module, as a parameter, a buffer or another attribute."""
    return bool(
        node.meta.get("is_attribute")
        or node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    )


def _symbols(tensors: dict[int, torch.Tensor]) -> dict[str, Symbol]:
    symbols: dict[str, Symbol] = {}
    for position, tensor in tensors.items():
        for axis, extent in enumerate(tensor.shape):
            if isinstance(extent, torch.SymInt) and extent.node.expr.free_symbols:
                span = extent.node.shape_env.bound_sympy(extent.node.expr)
                low = int(span.lower) if span.lower.is_Integer else 0
                high = int(span.upper) if span.upper.is_Integer else None
                symbols.setdefault(str(extent), Symbol([], max(low, 0), high)).axes.append(
                    (position, axis)
                )
    return symbols
