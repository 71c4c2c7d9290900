"""Writes hostile.onnx, whose tensors' names mean something in JavaScript, and names.json."""

import json
from pathlib import Path

import onnx
from onnx import helper

x, y, total = "__proto__", "*/\n\"'`${process.exit(9)}\u2028</script>;\n\\", "then"
node, port = helper.make_node, helper.make_tensor_value_info
nodes = [node("Neg", [x], [y], name=y), node("Add", [x, "bias"], [total])]
inputs = [port(x, 1, ["rows", "columns"]), port("bias", 1, ["columns"])]
graph = helper.make_graph(nodes, "g", inputs, [port(name, 1, None) for name in (y, total)])
onnx.save(helper.make_model(graph), "hostile.onnx")
Path("names.json").write_text(json.dumps([x, y, total]))
