"""TFLite models with branches, loops, variables and detection, each with a stream of calls."""

from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers
from streams import RESET
from tflite_builder import Model, fill
from varying_onnx import RNG, x


@dataclass
class Case:
    file: bytes
    flags: str
    calls: list
    suffix = "tflite"

    def content(self):
        return self.file

    def peer(self):
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        runtime = Interpreter(model_content=self.file, experimental_op_resolver_type=plain)
        runtime.allocate_tensors()

        def run(feed):
            for port in runtime.get_input_details():
                runtime.set_tensor(port["index"], feed[port["name"]])
            runtime.invoke()
            return {
                it["name"]: runtime.get_tensor(it["index"]) for it in runtime.get_output_details()
            }

        return run


def is_below(m, value, limit):
    return m.declare(m("LESS", [value, m.constant([limit], np.float32)], dtype=np.bool_), [1], None)


def control():
    m = Model(RNG, np.float32)
    value, level = m.input(3), m.input(1)
    with m.subgraph() as low:
        low.outputs = [m.declare(m("EXP", [m.input(3)]), [3], None)]
    with m.subgraph() as high:
        high.outputs = [m.declare(m("NEG", [m.input(3)]), [3], None)]
    with m.subgraph() as test:
        m.input(3)
        test.outputs = [is_below(m, m.input(1), 3)]
    with m.subgraph() as body:
        carried, count = m.input(3), m.input(1)
        body.outputs = [m("ADD", [carried, count]), m("ADD", [count, m.constant([1], np.float32)])]
    picked = m("IF", [is_below(m, level, 0), value], "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    last = m("WHILE", [picked, level], "While", count=2, condSubgraphIndex=3, bodySubgraphIndex=4)
    calls = [{"t0": x(3), "t1": np.float32([level])} for level in [-2.5, 7, 1]]
    return Case(m.finish(last), "", calls)


def variables():
    m = Model(RNG, np.float32)

    def handle():
        tensor = m("VAR_HANDLE", [], "VarHandle", container="", sharedName="sum")
        m.graph.tensors[tensor].type = schema.TensorType.RESOURCE
        return tensor

    value = m.input(4)
    with m.subgraph() as first:
        m("ASSIGN_VARIABLE", [handle(), m.floats(4)], count=0)
        first.outputs = []
    m("CALL_ONCE", [], "CallOnce", count=0, initSubgraphIndex=1)
    kept = handle()
    total = m("ADD", [m.declare(m("READ_VARIABLE", [kept]), [4], None), value])
    m("ASSIGN_VARIABLE", [kept, total], count=0)
    calls = [{"t0": x(4)} for _ in range(5)]
    return Case(m.finish([m("TANH", [total])]), "", [*calls[:3], RESET, *calls[3:]])


def fused_lstm():
    m = Model(RNG, np.float32)
    value, state = m.input(1, 2, 3), [m.tensor([1, 4], np.float32) for _ in range(2)]
    for tensor in state:
        m.graph.tensors[tensor].isVariable = True
    weights = [m.floats(4, columns) for columns in [3] * 4 + [4] * 4]
    inputs = [value, *weights, -1, -1, -1, *(m.floats(4) for _ in range(4)), -1, -1, *state]
    tanh = schema.ActivationFunctionType.TANH
    kinds = "UNIDIRECTIONAL_SEQUENCE_LSTM", [*inputs, -1, -1, -1, -1], "UnidirectionalSequenceLSTM"
    y = m(*kinds, fusedActivationFunction=tanh)
    calls = [{"t0": x(1, 2, 3)} for _ in range(4)]
    return Case(m.finish([y]), "--state variables", [*calls[:3], RESET, calls[3]])


def detection(is_by_class):
    m, count = Model(RNG, np.float32), 60
    anchors = m.constant(RNG.uniform(0.2, 0.8, (count, 4)), np.float32)
    outputs = m("CUSTOM", [m.input(1, count, 4), m.input(1, count, 4), anchors], count=4)
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4, "detections_per_class": 3}
    options |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    options["use_regular_nms"] = is_by_class
    m.codes[-1].customCode = "TFLite_Detection_PostProcess"
    fill(m.graph.operators[-1], customOptions=list(flexbuffers.Dumps(options)))
    calls = [{"t1": x(1, count, 4), "t2": x(1, count, 4)} for _ in range(3)]
    return Case(m.finish(outputs), "", calls)


def fast_detection():
    return detection(False)


def regular_detection():
    return detection(True)


def published(path):
    ports = Interpreter(str(path)).get_input_details()

    def feed(step):
        levels = (RNG.normal(60 * np.sin(step / 7) - 40, 25, it["shape"]) for it in ports)
        arrays = zip(ports, levels, strict=True)
        return {it["name"]: array.clip(-128, 127).astype(it["dtype"]) for it, array in arrays}

    calls = [feed(step) for step in range(120)]
    return Case(path.read_bytes(), "", [*calls[:90], RESET, *calls[90:]])


CASES = [control, variables, fused_lstm, fast_detection, regular_detection]
