"""Writes small, valid inputs for each parser into corpus/. Absent sources are left out."""

import io
import itertools
import json
import pickletools
import subprocess
import sys
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared/data"
LARGEST = 16384
NUMBERS = itertools.count()

DARKNET_LAYERS = [
    "[convolutional] batch_normalize=1 filters=6 size=3 stride=1 pad=1 groups=3 dilation=1 "
    "activation=leaky [maxpool] size=2 stride=2 padding=1 [upsample] stride=2 scale=2 "
    "[shortcut] from=-3 [route] layers=-1,0 groups=1 group_id=0 "
    "[yolo] mask=0,1 anchors=1,2,3,4 classes=1 num=2 new_coords=1",
    "[reorg] stride=2 [conv] filters=7 size=1 padding=0 stride_x=1 "
    "[region] anchors=1,2 num=1 classes=2 coords=4 softmax=1",
    "[crop] crop_width=4 crop_height=4 [avgpool] [scale_channels] from=-2 "
    "[connected] output=4 batch_normalize=1 [softmax] groups=2 temperature=2 spatial=0",
]
FLAGS = [
    "llvm -mtriple=aarch64-linux-gnu -mcpu=carmel -mattr=+dotprod,-sve -num-cores=8",
    "llvm -keys=cpu -mcpu=znver4 -mattr=-avx512f,+fma",
    "nvidia/nvidia-v100 -arch=sm_70 -max_num_threads=512 -registers_per_block=32768",
    "aws/cpu/c5.large",
    "in:0:[1,3,8] 'b':(2,),c:1x3",
]


def seed(parser, content):
    content = content.encode() if isinstance(content, str) else content
    if len(content) <= LARGEST:
        folder = ROOT / "tests/fuzz/corpus" / parser
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"seed{next(NUMBERS)}").write_bytes(content)


def dumps():
    """A node table for each mix of node kinds, and the shortest in a pickle."""
    tables = {}
    for path in SHARED.glob("dumps/**/*.task.pkl"):
        for _, text, _ in pickletools.genops(path.read_bytes()):
            if isinstance(text, str) and "ComputeOp" in text:
                table = json.loads(text)
                kinds = frozenset(node["type_key"] for node in table["nodes"])
                compact = json.dumps(table, separators=(",", ":")).encode()
                tables[kinds] = min(tables.get(kinds, compact), compact, key=len)
    for table in tables.values():
        seed("nodes", table)
    table = min(tables.values(), key=len, default=b"{}")
    task = (
        b"\x8c\x03tvm\x94\x8c\x0aSearchTask\x93)\x81}(\x8c\x0cworkload_key\x8c\x01k\x8c\x04desch\x00"
        b"\x8c\x0bcompute_dagct\nComputeDAG\n)R}\x8c\x07tensorsX%b%bsbubq\x01"
    ) % (len(table).to_bytes(4, "little"), table)
    seed("pickle", b"\x80\x04](" + task + b"h\x01e](K\x02J\x03\x00\x00\x00e\x86.")
    seed("pickle", b"\x80\x02]" + task + b"a.")


def tasks():
    for path in [*ROOT.glob("examples/*.tasks"), *ROOT.glob("tests/frozen/*.tasks")]:
        for task in path.read_text().split("\ntask ")[1:9]:
            seed("tasks", f"task {task}")
            seed("schedules", f"task {task}")
            definition = f"task {task}".encode()
            # The request `Define`, with an empty program.
            length = [len(definition) & 127 | 128, len(definition) >> 7 & 127]
            seed("frame", bytes([2, 0, *length]) + definition + bytes(16))
    seed("tasks", "task t flops 2 output y[] = 1 << 2 task u output y[] = 1.5 group 2: [0] or [1]")


def logs():
    for path in ROOT.glob("tests/frozen/*.jsonl"):
        # One trial at a time, since each costs a lowering.
        lines = path.read_text().splitlines(keepends=True)
        trials = [line for line in lines if '"kind":"trial"' in line]
        for trial in trials:
            labels = [json.loads(trial)[field] for field in ["task", "device"]]
            needed = [it for it in lines if it not in trials and any(x in it for x in labels)]
            seed("log", "".join([*needed, trial]))
    for path in SHARED.glob("logs/*/*matmul*.json"):
        for line in [it for it in path.read_text().splitlines() if it.startswith("{")][:4]:
            record = json.loads(line)
            if "i" in record and isinstance(record["i"][0], list):
                record["i"][0][0] = "matmul"
            seed("ansor", json.dumps(record) + "\n")
    # The public logs are of other sizes, so these are the ones that replay.
    binding = [["FU", 2, [0, 1]], ["SP", 2, 0, 262144, [64], 1], ["AN", 2, 0, 5], ["AN", 2, 1, 6]]
    for steps in [
        [["CHW", 2, "local"], ["SP", 2, 0, 512, [4, 8], 1], ["FSP", 3, 0, 1, 1], ["CA", 2, 3, 0]],
        [["SP", 2, 2, 512, [16], 1], ["RF", 2, 3, 2], ["PR", 2, 0, "auto_unroll_max_step$16"]],
        [["RE", 2, [0, 2, 1]], ["SP", 2, 2, 512, [16], 1], ["AN", 2, 3, 2], ["AN", 2, 0, 3]],
        [["CHR", 1, "local", [2]], ["CA", 2, 3, 1], ["SA", 2, 0, 8, 1], ["PF", 3, 1, 0, 2]],
        [["PK", 1, 2, [[1, 16, 32], [0, 1, 512], [1, 1, 16]]], ["SPC"], ["CR", 2]],
        [*binding, ["CHR", 0, "shared", [2]], ["CA", 1, 3, 2], ["FFSP", 1, 0, [1], 0, 1]],
    ]:
        target = "cuda -arch=sm_70" if steps[:4] == binding else "llvm -mcpu=skx"
        head = ["matmul", target, [8, 64, 64, 0, 0, 0, 0, 0], "", 2, []]
        seed("ansor", json.dumps({"i": [head, [[], steps]], "r": [[0.1], 0, 1, 2], "v": "v0.6"}))


def with_plain_integers(tensor):
    if tensor.data_type == onnx.TensorProto.INT64:
        values = numpy_helper.to_array(tensor).ravel().tolist()
        return helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, values)
    return tensor


def onnx_node_tests():
    """Each as it is, and with its later inputs as constants, which may then decide shapes."""
    for case in collect_testcases():
        model, ((inputs, _),) = case.model, case.data_sets
        seed("onnx", model.SerializeToString())
        for port, value in list(zip(model.graph.input, inputs, strict=True))[1:]:
            if isinstance(value, np.ndarray | np.generic):
                tensor = numpy_helper.from_array(np.asarray(value), port.name)
                model.graph.initializer.append(with_plain_integers(tensor))
        if model.graph.initializer:
            seed("onnx", model.SerializeToString())


def tflite_outputs(content):
    """A model of its own for each output, since changes to a large model mostly break it early."""
    for output in schema.ModelT.InitFromPackedBuf(content).subgraphs[0].outputs:
        model = schema.ModelT.InitFromPackedBuf(content)
        graph, needed, operators = model.subgraphs[0], {output}, []
        for operator in reversed(graph.operators):
            if needed & set(operator.outputs):
                needed |= {*operator.inputs, *operator.outputs}
                operators.insert(0, operator)
        kept = sorted(needed - {-1})
        moved = {-1: -1} | {old: new for new, old in enumerate(kept)}
        graph.tensors, graph.operators = [graph.tensors[old] for old in kept], operators
        graph.inputs = [moved[old] for old in graph.inputs if old in moved]
        graph.outputs = [moved[output]]
        model.buffers = [model.buffers[tensor.buffer] for tensor in graph.tensors]
        model.operatorCodes = [model.operatorCodes[it.opcodeIndex] for it in operators]
        for number, tensor in enumerate(graph.tensors):
            tensor.buffer = number
        for number, operator in enumerate(operators):
            operator.opcodeIndex = number
            operator.inputs = [moved[old] for old in operator.inputs]
            operator.outputs = [moved[old] for old in operator.outputs]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        yield bytes(builder.Output())


def models():
    for parser, split in [("onnx", lambda whole: [whole]), ("tflite", tflite_outputs)]:
        with tempfile.TemporaryDirectory() as folder:
            script = ROOT / f"crates/import/tests/peers/{parser}_cases.py"
            subprocess.run([sys.executable, "-B", script, folder], check=True)
            for path in Path(folder).glob(f"*/model.{parser}"):
                for content in split(path.read_bytes()):
                    seed(parser, content)
    for layers in DARKNET_LAYERS:
        seed("darknet", "\n".join(f"[net] width=4 height=4 channels=3 {layers}".split()))


def arrays():
    for array in [np.ones([2, 3], "<i2"), np.ones([3, 2], ">i2").T]:
        file = io.BytesIO()
        np.save(file, array)
        seed("npy", file.getvalue())


def cost_model():
    """The shipped one, with one small tree."""
    model = json.loads((ROOT / "crates/search/shipped-model.json").read_text())
    part = model["cpu"]
    part["trained_on"] = []
    part["trees"] = [{"depth": 1, "splits": [[3, 0.5]], "leaves": [0.1, -0.1]}]
    part["proposer"] = []
    seed("model", json.dumps({**model, "gpu": None}, separators=(",", ":")))


for write in [dumps, tasks, logs, onnx_node_tests, models, arrays, cost_model]:
    write()
for flag in FLAGS:
    seed("flags", flag)
