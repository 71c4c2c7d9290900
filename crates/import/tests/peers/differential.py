"""Builds seeded random ONNX graphs into libraries, and compares them with ONNX Runtime.

differential.py target/release/tune --seeds 0..3000
differential.py target/release/tune --target "llvm -mcpu=haswell"
differential.py target/release/tune --target nvidia/nvidia-v100 --device emulate
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import onnx
from onnx import printer
from random_operators import random_graph
from run_built import Failure, Tune
from side_by_side import Part, command_line, ranges, run_together

SEEDS_IN_A_LIBRARY = 50
SHOWN = 4


def describe(graph, value, got):
    """What is wrong with a value, if anything."""
    node = next(node for node in graph.nodes if value.name in node.output)
    lines = [printer.to_text(node).strip()]
    if (got.dtype, got.shape) != (value.dtype, value.array.shape):
        return f"{lines[0]}\n  is {got.dtype} {got.shape}, not {value.dtype} {value.array.shape}"
    places = [tuple(place.tolist()) for place in np.argwhere(value.differences(got))]
    if not places:
        return None
    known = {each.name: each for each in graph.inputs + graph.constants + graph.results}
    operands = [known[name] for name in node.input if name]
    for x in operands:
        listed = x.array.tolist() if x.array.size <= 12 else x.shape
        lines.append(f"  {x.name}: {x.dtype} {listed}")
    for place in places[:SHOWN]:
        alike = [f"{x.name} is {x.array[place]!s}" for x in operands if x.shape == value.shape]
        right = f"{value.array[place]!s} within {value.error[place]:.1g}"
        lines.append("; ".join([f"  at {list(place)}: {got[place]!s}, not {right}", *alike]))
    return "\n".join([*lines, f"  {len(places)} of {got.size} elements differ"])


def part_of(graph, outputs):
    part = Part(*graph.finish(outputs))
    for port in part.model.graph.input:
        if port.name in graph.declared:
            port.CopyFrom(graph.declared[port.name])
    return part


def with_ranges(tune, graph):
    """Gives ranges to the extents that can have one: a convolution's channels, for one, cannot.

    Equal extents mostly share a name, as the batch does in a real model.
    """
    model, rng = graph.finish(graph.results)[0], np.random.default_rng(len(graph.nodes))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        for port in model.graph.input:
            for dim in port.type.tensor_type.shape.dim:
                if (extent := dim.dim_value) > 1 and rng.random() < 0.6:
                    dim.dim_param = f"{rng.choice(list('aaab'))}{extent}"
                    onnx.save(model, file.name)
                    try:
                        tune("tasks", file.name, *ranges(model))
                    except Failure as failure:
                        # Anything but a refusal stays, to be reported.
                        if "node `" in str(failure):
                            dim.dim_value = extent
    graph.declared = {port.name: port for port in model.graph.input}
    return graph


def faults(tune, graphs, outputs):
    """For each graph, the first of its `outputs(graph)` that is wrong, if any."""

    def first(graph, results):
        if isinstance(results, Failure):
            return str(results)
        found = map(partial(describe, graph), outputs(graph), results)
        return next(filter(None, found), None)

    parts = [part_of(graph, outputs(graph)) for graph in graphs]
    return list(map(first, graphs, run_together(tune, parts))) if parts else []


def check(tune, only, varies, seeds):
    """The reports of the seeds that fail, and the operators of all."""
    graphs = [random_graph(seed, only) for seed in seeds]
    graphs = [with_ranges(tune, graph) if varies else graph for graph in graphs]
    # Only the last values are outputs at first, so that the others fuse as in a real model.
    fused = faults(tune, graphs, lambda graph: graph.leaves())
    found = zip(seeds, graphs, fused, strict=True)
    failed = [(seed, graph, fault) for seed, graph, fault in found if fault]
    causes = faults(tune, [graph for _, graph, _ in failed], lambda graph: graph.results)
    reports = [
        f"seed {seed}: {cause or 'only when fused: ' + fault}"
        for (seed, _, fault), cause in zip(failed, causes, strict=True)
    ]
    return reports, [node.op_type for graph in graphs for node in graph.nodes]


def seed_range(text):
    first, end = text.split("..")
    return range(int(first), int(end))


def main():
    parser = command_line(__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0..200", metavar="FIRST..END")
    parser.add_argument("--only", default="", help="a pattern that the operators' names must have")
    parser.add_argument("--at-least", type=int, default=1, help="how many operators must occur")
    parser.add_argument("--varying", action="store_true", help="give extents ranges")
    options = parser.parse_args()
    tune, seeds = Tune(options.tune, options.target, options.device), options.seeds
    size = max(1, min(SEEDS_IN_A_LIBRARY, -(-len(seeds) // options.jobs)))
    batches = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    failed, operators = 0, []
    with ProcessPoolExecutor(options.jobs) as pool:
        for reports, used in pool.map(partial(check, tune, options.only, options.varying), batches):
            failed, operators = failed + len(reports), operators + used
            for report in reports:
                print(report, flush=True)
    kinds = len(set(operators))
    print(f"{failed} of {len(seeds)} seeds fail; {len(operators)} nodes of {kinds} operators")
    return failed > 0 or kinds < options.at_least


if __name__ == "__main__":
    sys.exit(main())
