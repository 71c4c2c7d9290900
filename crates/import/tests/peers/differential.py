"""Builds seeded random ONNX graphs into libraries, and compares them with ONNX Runtime.

differential.py target/release/tune --seeds 0..3000
differential.py target/release/tune --target "llvm -mcpu=haswell"
differential.py target/release/tune --target nvidia/nvidia-v100 --device emulate
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from onnx import printer
from random_operators import random_graph
from run_built import Failure, Tune
from side_by_side import Part, command_line, run_together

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


def faults(tune, graphs, outputs):
    """For each graph, the first of its `outputs(graph)` that is wrong, if any."""

    def first(graph, results):
        if isinstance(results, Failure):
            return str(results)
        found = map(partial(describe, graph), outputs(graph), results)
        return next(filter(None, found), None)

    parts = [Part(*graph.finish(outputs(graph))) for graph in graphs]
    return list(map(first, graphs, run_together(tune, parts))) if parts else []


def check(tune, only, seeds):
    """The reports of the seeds that fail, and the operators of all."""
    graphs = [random_graph(seed, only) for seed in seeds]
    # Only the last values are outputs at first, so that the others fuse as in a real model.
    found = zip(seeds, graphs, faults(tune, graphs, lambda graph: graph.leaves()), strict=True)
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
    options = parser.parse_args()
    tune, seeds = Tune(options.tune, options.target, options.device), options.seeds
    size = max(1, min(SEEDS_IN_A_LIBRARY, -(-len(seeds) // options.jobs)))
    batches = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    failed, operators = 0, []
    with ProcessPoolExecutor(options.jobs) as pool:
        for reports, used in pool.map(partial(check, tune, options.only), batches):
            failed, operators = failed + len(reports), operators + used
            for report in reports:
                print(report, flush=True)
    kinds = len(set(operators))
    print(f"{failed} of {len(seeds)} seeds fail; {len(operators)} nodes of {kinds} operators")
    return failed > 0 or kinds < options.at_least


if __name__ == "__main__":
    sys.exit(main())
