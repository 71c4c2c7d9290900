"""Writes binary inputs that are past a limit, and lists each with the parts of its error."""

import json
import sys
from pathlib import Path

import flatbuffers
import numpy as np
from onnx import helper

sys.path.append(str(Path(__file__).parents[3] / "crates/import/tests/peers"))
import onnx_builder  # noqa: E402

CASES = []


def write(name, content, *parts):
    Path(name).write_bytes(content)
    CASES.append([name, *parts])


def text(string):
    return b"X" + len(string).to_bytes(4, "little") + string.encode()


def search_task(key="k", rank=0, levels=0, doubles=False):
    """Of one output, whose value is 1 under `levels` of negations, or of sums if it `doubles`."""

    def node(kind, **fields):
        nodes.append({"type_key": kind, "attrs": {k: str(v) for k, v in fields.items()}})
        return len(nodes) - 1

    def array(*items):
        nodes.append({"type_key": "Array", "data": items})
        return len(nodes) - 1

    nodes = [{"type_key": ""}]
    body = node("IntImm", dtype="int32", value=1)
    for _ in range(levels):
        body = node("tir.Add" if doubles else "tir.Not", dtype="int32", a=body, b=body)
    compute = node("ComputeOp", name="y", attrs=0, axis=array(*[0] * rank), body=array(body))
    table = json.dumps({"root": array(node("Tensor", op=compute)), "nodes": nodes})
    dag = b"ct\nComputeDAG\n)R}" + text("tensors") + text(table) + b"sb"
    fields = text("workload_key") + text(key) + text("compute_dag") + dag
    return b"ct\nSearchTask\n)R}(" + fields + b"ub"


def dump(name, tasks, *parts):
    write(f"{name}.pkl", b"\x80\x03](" + tasks + b"e.", *parts)


dump("objects", b"(" * 20_000_000, "at byte", "more than 10000000 objects")
dump("tasks", search_task() + b"q\0" + b"h\0" * 100_000, "more than 100000 tasks")
dump("key", search_task(key="k" * 4097), "task 0", "longer than 4096 bytes")
dump("rank", search_task(rank=17), "task 0", "`y`", "more than 16 axes")
dump("depth", search_task(levels=256), "task 0", "`y`", "more than 256 deep")
dump("nodes", search_task(levels=60, doubles=True), "task 0", "`y`", "more than 100000 nodes")
dump("shared", search_task(levels=15, doubles=True) * 500, "task ", "than the dump has bytes")


def model(name, build, *parts):
    """Shapes are not inferred, since that would expand what `tune` must refuse."""
    m = onnx_builder.Model(np.random.default_rng(0))
    output = helper.make_empty_tensor_value_info(build(m, m.input(1)))
    x = helper.make_tensor_value_info("x0", 1, [1])
    graph = helper.make_graph(m.nodes, "test", [x], [output], m.initializers)
    write(
        f"{name}.onnx", helper.make_model(graph, functions=m.functions).SerializeToString(), *parts
    )


def calls(levels, repeats, innermost):
    """Each function calls the one below it `repeats` times."""

    def build(m, x):
        for level in range(levels):
            inner = {"op_type": f"f{level - 1}", "domain": "local"} if level else innermost
            nodes = [
                helper.make_node(inputs=[f"v{n}"], outputs=[f"v{n + 1}"], **inner)
                for n in range(repeats)
            ]
            m.functions.append(
                helper.make_function("local", f"f{level}", ["v0"], [f"v{repeats}"], nodes, [])
            )
        return m(f"f{levels - 1}", x, domain="local")

    return build


def constant_chain(m, x):
    value = m.constant(m.weights(100_000))
    for _ in range(20_000):
        value = m("Tanh", value)
    return m("Add", x, value)


model("rank", lambda m, x: m("Reshape", x, [1] * 17), "`Reshape0`", "the limit is 16")
model("extent", lambda m, x: m("Expand", x, [1 << 31]), "`Expand0`", "2147483647 elements")
model("nesting", calls(33, 1, {"op_type": "Relu"}), "`f320`", "nest over 32 deep")
model("calls", calls(9, 10, {"op_type": "Identity"}), "`f80`", "over 1000000 nodes")
model("expressions", calls(9, 10, {"op_type": "Relu"}), "`f80`", "over 500000 tensor expressions")
model(
    "sizes",
    lambda m, x: m("Reshape", x, m("Cast", m("Expand", x, [1025]), to=7)),
    "`Reshape2`",
    "the limit is 1024",
)
model("constants", constant_chain, "`Add20000`", "over 1024 tensors")
model(
    "window",
    lambda m, x: m("MaxPool", m("Reshape", x, [1, 1, 1]), kernel_shape=[(1 << 24) + 1]),
    "`MaxPool1`",
    "from 1 to 16777216",
)
model(
    "list",
    lambda m, x: m("Reshape", x, m("Range", 0, 99_000_000, 1)),
    "`Reshape1`",
    "the limit is 1048576",
)
model(
    "indices",
    lambda m, x: m("Gather", x, m("Range", 0, 100_000_001, 1)),
    "`Gather1`",
    "over 100000000 steps",
)
model(
    "table",
    lambda m, x: m("Resize", x, "", "", [(1 << 24) + 1]),
    "`Resize0`",
    "cannot resize [1] to [16777217]",
)
model("empty", lambda m, x: m("Slice", x, [0], [0]), "nothing to compute")
model("message", lambda m, x: m("Add", x, "y" * 10_000_000), "`Add0`", "makes the value", " ... ")


def shared_names():
    """A TFLite model of many custom operator codes, which are all one table with a long name."""
    builder = flatbuffers.Builder()

    def table(offsets, code=0):
        builder.StartObject(5)
        builder.PrependInt32Slot(3, code, 0)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        return builder.EndObject()

    def vector(offset, count):
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    codes = vector(table({1: builder.CreateString("n" * 1_000_000)}, code=32), 10_000)
    builder.Finish(table({1: codes, 2: vector(table({}), 1)}), b"TFL3")
    return bytes(builder.Output())


write("shared.tflite", shared_names(), "over 16 times its size")
print(json.dumps(CASES))
