"""Runs the node tests of the installed `onnx` through built libraries.

A test must pass within its own tolerance, unless it needs an operator, a type or an option that
docs/operators.md and docs/models.md do not claim.
"""

import re
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx_cases import session
from run_built import Failure, Tune
from side_by_side import Part, command_line, run_together

PAGE = Path(__file__).resolve().parents[4] / "docs/operators.md"
ONNX_TABLE = PAGE.read_text().split("\n## ONNX\n")[1].split("\n## ")[0]
LIMITS = dict(re.findall(r"^\| `(\w+)` \| (.*) \|$", ONNX_TABLE, re.MULTILINE))
TYPE_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE"
TYPES = {getattr(TensorProto, name) for name in TYPE_NAMES.split()}
# A refusal that matches the pattern is right if its operator's limits have the words.
EXCUSES = {
    "nonpad_kv_seqlen": "nonpad_kv_seqlen",
    "blocks": "blocks",
    "reduction `mean`": "mean",
    "tf_crop_and_resize": "tf_crop_and_resize",
    "the attribute `(left|right)_window_size`": "window",
    "the output `": "output",
    "training mode": "training mode",
    "the number of its turns": "a bound on the turns",
    "opset 8": "From opset 9",
    "unique slices": "An axis only",
}
# These are held to ONNX Runtime's outputs in place of their own.
DISPUTED = {
    # It takes the indices as those of a smaller output, unlike ONNX Runtime and PyTorch.
    "test_maxunpool_export_with_output_shape",
    # It counts what ceil_mode adds as padding, which neither ONNX Runtime nor PyTorch does.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}
PARTS_IN_A_LIBRARY = 250


def all_cases():
    # The scripts divide by zero and overflow on purpose.
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        return collect_testcases()


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def is_claimed(graph):
    """Whether the docs list all of its operators and types."""

    def is_listed(node):
        branches = [each.g for each in node.attribute if each.HasField("g")]
        types = [each.i for each in node.attribute if each.name == "to"]
        is_known = node.domain in ("", "ai.onnx") and node.op_type in LIMITS
        return is_known and TYPES.issuperset(types) and all(map(has_listed_nodes, branches))

    def has_listed_nodes(graph):
        return all(map(is_listed, graph.node))

    types = [port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]]
    return TYPES.issuperset(types) and has_listed_nodes(graph)


def is_documented(refusal):
    operators = re.findall(r"` \((\w+)\): ", refusal)
    limits = LIMITS.get(operators[-1], "") if operators else ""
    return any(re.search(cause, refusal) and words in limits for cause, words in EXCUSES.items())


def prepare(tune, case):
    """The case with each input that decides a shape as a constant, or why it is refused."""
    model, ((values, _),) = onnx.ModelProto(), case.data_sets
    model.CopyFrom(case.model)
    graph = model.graph
    inputs = {port.name: array(value) for port, value in zip(graph.input, values, strict=True)}
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        while True:
            onnx.save(model, file.name)
            try:
                tune("tasks", file.name, *tune.flags)
                return Part(model, inputs)
            except Failure as failure:
                needed = re.search(r"depends on the input `(.*)`", str(failure))
                if not needed:
                    # Beside other models it has some outputs to compute.
                    is_empty = not any(array(each).size for each in case.data_sets[0][1])
                    return (
                        Part(model, inputs)
                        if is_empty and "node `" not in str(failure)
                        else failure
                    )
            name = needed[1]
            graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
            graph.input.remove(next(port for port in graph.input if port.name == name))


def mismatch(case, outputs):
    if isinstance(outputs, Failure):
        return str(outputs)
    inputs, expected = (map(array, values) for values in case.data_sets[0])
    if case.name in DISPUTED:
        feed = dict(zip([port.name for port in case.model.graph.input], inputs, strict=True))
        expected = session(case.model.SerializeToString()).run(None, feed)
    for number, (got, right) in enumerate(zip(outputs, expected, strict=True)):
        if (got.dtype, got.shape) != (right.dtype, right.shape):
            return f"output {number} is {got.dtype} {got.shape}, not {right.dtype} {right.shape}"
        agree = got == right
        if got.dtype.kind == "f":
            # A float16 model rounds its activations, and the tests allow only one last place.
            rtol = max(case.rtol, 2e-3) if got.dtype == np.float16 else case.rtol
            # What should be zero there has the rounding of a float32 transform.
            atol = 1e-6 if case.name.startswith("test_dft_inverse") else case.atol
            agree = np.isclose(np.float64(got), right, rtol, atol, equal_nan=True)
        if case.name.startswith("test_bernoulli"):
            # The expected draws are NumPy's.
            agree = np.isin(got, [0, 1])
        if not agree.all():
            return f"output {number} has {got[~agree][:5]} for {right[~agree][:5]}"
    return None


def main():
    parser = command_line(__doc__)
    parser.add_argument("--only", default="", help="a pattern that the tests' names must have")
    parser.add_argument("--at-least", type=int, default=1, help="how many tests must pass")
    parser.add_argument(
        "--expanded", action="store_true", help="also the tests of operators' function bodies"
    )
    parser.add_argument("--max-extent", help="leave sizes to be read from inputs, up to this")
    options = parser.parse_args()
    flags = [f"--max-extent={options.max_extent}"] if options.max_extent else []
    tune = Tune(options.tune, options.target, options.device, flags)
    cases = [case for case in all_cases() if re.search(options.only, case.name)]
    cases = [case for case in cases if options.expanded or "_expanded" not in case.name]
    claimed = [case for case in cases if is_claimed(case.model.graph)]

    def judge(batch):
        results = run_together(tune, [part for _, part in batch])
        return [(case, mismatch(case, got)) for (case, _), got in zip(batch, results, strict=True)]

    with ThreadPoolExecutor(options.jobs) as pool:
        prepared = list(pool.map(lambda case: (case, prepare(tune, case)), claimed))
        read = [(case, part) for case, part in prepared if isinstance(part, Part)]
        size = PARTS_IN_A_LIBRARY
        batches = [read[start : start + size] for start in range(0, len(read), size)]
        verdicts = [verdict for batch in pool.map(judge, batches) for verdict in batch]
    refusals = [(case, str(why)) for case, why in prepared if isinstance(why, Failure)]
    verdicts += [(case, why) for case, why in refusals if not is_documented(why)]
    faults = [f"{case.name}: {fault}" for case, fault in verdicts if fault]
    passed = len(verdicts) - len(faults)
    print(*faults, sep="\n")
    print(
        f"onnx {onnx.__version__} has {len(cases)} tests: {passed} pass, {len(faults)} fail, "
        f"{len(claimed) - len(verdicts)} are past an operator's limits, and "
        f"{len(cases) - len(claimed)} need other operators or types"
    )
    return bool(faults) or passed < options.at_least


if __name__ == "__main__":
    sys.exit(main())
