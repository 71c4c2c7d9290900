"""Small TFLite models, written operator by operator."""

from contextlib import contextmanager

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from cases import random_array


def fill(table, **fields):
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


class Model:
    """Its activations are of `dtype`, and get random scales if that is an integer."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.is_quantized = rng, dtype, dtype != np.float32
        self.graph = fill(schema.SubGraphT(), tensors=[], inputs=[], operators=[])
        self.graphs, self.buffers, self.codes = [self.graph], [schema.BufferT()], []

    @contextmanager
    def subgraph(self):
        """Operators go into the next subgraph meanwhile."""
        outer, self.graph = (
            self.graph,
            fill(schema.SubGraphT(), tensors=[], inputs=[], operators=[]),
        )
        self.graphs.append(self.graph)
        yield self.graph
        self.graph = outer

    def tensor(self, shape, dtype, mapping=None, data=None):
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        name = f"t{len(self.graph.tensors)}"
        tensor = fill(schema.TensorT(), type=kind, name=name)
        if data is not None:
            tensor.buffer = len(self.buffers)
            self.buffers.append(fill(schema.BufferT(), data=np.frombuffer(data.tobytes(), "u1")))
        self.graph.tensors.append(tensor)
        return self.declare(len(self.graph.tensors) - 1, shape, mapping)

    def declare(self, tensor, shape, mapping):
        """Gives a tensor its shape, and its scales, zero points and their axis."""
        self.graph.tensors[tensor].shape = list(shape)
        if mapping:
            scales, zeros, axis = np.atleast_1d(mapping[0]), mapping[1], sum(mapping[2:])
            self.graph.tensors[tensor].quantization = fill(
                schema.QuantizationParametersT(),
                scale=scales.tolist(),
                zeroPoint=np.broadcast_to(zeros, scales.shape).tolist(),
                quantizedDimension=axis,
            )
        return tensor

    def mapping(self, tensor=None):
        """A tensor's scale and zero point, or new ones."""
        if not self.is_quantized:
            return None
        if tensor is None:
            middle = 128 if self.dtype == np.uint8 else 0
            return self.rng.uniform(0.02, 0.05), middle + int(self.rng.integers(-20, 20))
        known = self.graph.tensors[tensor].quantization
        return known.scale[0], known.zeroPoint[0]

    def input(self, *shape):
        self.graph.inputs.append(self.tensor(shape, self.dtype, self.mapping()))
        return self.graph.inputs[-1]

    def constant(self, value, dtype=np.int32):
        value = np.asarray(value, dtype)
        return self.tensor(value.shape, dtype, data=value)

    def floats(self, *shape):
        return self.constant(random_array(self.rng, shape) * 0.3, np.float32)

    def weights_and_bias(self, x, shape, axis=0):
        count, spread = shape[axis], (shape[axis] / np.prod(shape)) ** 0.5
        if not self.is_quantized:
            return self.floats(*shape), self.floats(count)
        is_signed = self.dtype == np.int8
        scales = self.rng.uniform(0.5, 1, count if is_signed else 1) * spread / 128
        data = np.maximum(random_array(self.rng, shape, self.dtype), -127 if is_signed else 0)
        weights = self.tensor(shape, self.dtype, (scales, 0 if is_signed else 119, axis), data)
        bias = self.rng.integers(-5000, 5000, count, np.int32)
        return weights, self.tensor([count], np.int32, (scales * self.mapping(x)[0], 0), bias)

    def __call__(self, operator, inputs, options=None, like=None, dtype=None, count=1, **fields):
        """Adds an operator. Its results have the scale of the tensor `like`, or that pair."""
        code = getattr(schema.BuiltinOperator, operator)
        self.codes.append(
            fill(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )
        self.codes[-1].version = 2 if operator == "BROADCAST_TO" else 1
        mapping = like if isinstance(like, tuple) and self.is_quantized else self.mapping(like)
        mapping = None if dtype else mapping
        outputs = [self.tensor([], dtype or self.dtype, mapping) for _ in range(count)]
        inputs = [self.constant(each) if isinstance(each, list) else each for each in inputs]
        node = fill(schema.OperatorT(), opcodeIndex=len(self.codes) - 1)
        node.inputs, node.outputs = inputs, outputs
        if options:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, options + "Options")
            node.builtinOptions = fill(getattr(schema, options + "OptionsT")(), **fields)
        self.graph.operators.append(node)
        return outputs[0] if count == 1 else outputs

    def finish(self, outputs):
        self.graph.outputs = outputs
        model = fill(schema.ModelT(), version=3, subgraphs=self.graphs, buffers=self.buffers)
        model.operatorCodes = self.codes
        return pack(model)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def with_float_weights(content):
    """The model with its int8 weights dequantised, if its activations are floats."""
    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    if graph.tensors[graph.inputs[0]].type != schema.TensorType.FLOAT32:
        return content
    for tensor in graph.tensors:
        buffer = model.buffers[tensor.buffer]
        if tensor.type == schema.TensorType.INT8 and buffer.data is not None:
            axis = tensor.quantization.quantizedDimension
            scales = tensor.quantization.scale.reshape([-1] + [1] * (len(tensor.shape) - axis - 1))
            reals = buffer.data.view(np.int8).reshape(tensor.shape) * scales
            buffer.data = np.float32(reals).ravel().view(np.uint8)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    return pack(model)
