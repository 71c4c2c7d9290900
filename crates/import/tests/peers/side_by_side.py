"""Runs many small ONNX models as one library, since linking takes longer than compiling them."""

import argparse
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import helper
from run_built import Failure, Tune


@dataclass
class Part:
    model: onnx.ModelProto
    # Arrays by name.
    inputs: dict


def command_line(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tune", help="the program to test")
    parser.add_argument("--target", help="for `tune build`")
    parser.add_argument("--device", help="for `tune run`; `emulate` runs CUDA without a GPU")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--jobs", type=int, default=cores, help="libraries to build at once")
    return parser


def declare(known, ports, letter):
    """Adds ports under new names, and gives those."""
    names = [f"{letter}{len(known) + number}" for number in range(len(ports))]
    known.extend(map(helper.make_value_info, names, [port.type for port in ports]))
    return names


def merged(parts):
    """Each part becomes a function, so it keeps its own opset and its own names."""
    graph, functions, inputs = helper.make_graph([], "parts", [], []), [], {}
    for number, part in enumerate(parts):
        own, name = part.model.graph, f"part{number}"
        formal = [[port.name for port in ports] for ports in (own.input, own.output)]
        actual = [declare(graph.input, own.input, "x"), declare(graph.output, own.output, "y")]
        inputs |= zip(actual[0], [part.inputs[each] for each in formal[0]], strict=True)
        nodes = [
            helper.make_node("Constant", [], [each.name], value=each) for each in own.initializer
        ]
        opsets = part.model.opset_import
        functions.append(helper.make_function("parts", name, *formal, [*nodes, *own.node], opsets))
        graph.node.append(helper.make_node(name, *actual, name, domain="parts"))
    return helper.make_model(graph, functions=functions), inputs


def ranges(model):
    """Each named dimension is called by a letter and its extent, and gets a range around that."""
    dims = (dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim)
    extents = {dim.dim_param: int(dim.dim_param[1:]) for dim in dims if dim.dim_param}
    return [f"--dims={name}=1..{extent + extent % 3}" for name, extent in extents.items()]


def run_together(tune: Tune, parts):
    """Each part's outputs, or its Failure. Halving finds the parts that spoil a library."""
    model, inputs = merged(parts)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            onnx.save(model, path := Path(scratch, "parts.onnx"))
            outputs = iter(tune.outputs(path, inputs, *ranges(model)))
    except Failure as failure:
        if len(parts) == 1:
            return [failure]
        half = len(parts) // 2
        results = run_together(tune, parts[:half]) + run_together(tune, parts[half:])
        if any(isinstance(result, Failure) for result in results):
            return results
        return [Failure(f"only beside other models: {failure}")] * len(parts)
    return [[next(outputs) for _ in part.model.graph.output] for part in parts]
