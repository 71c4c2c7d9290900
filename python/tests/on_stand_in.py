"""Runs a CUDA library on the stand-in driver's memory, which is the host's under another name."""

import ctypes
import sys
from types import SimpleNamespace

import models
import numpy as np
import pytest
from models import X, assert_dense

import tensor_tune
from tensor_tune import ArgumentError

driver = ctypes.CDLL("libcuda.so.1")
pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
pointer_of.restype, pointer_of.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]


class OnDevice:
    def __init__(self, view, gpu=0):
        self.view, self.gpu, self.streams = view, gpu, []

    @classmethod
    def holding(cls, array):
        address = ctypes.c_void_p()
        assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(array.nbytes)) == 0
        memory = (ctypes.c_char * array.nbytes).from_address(address.value)
        view = np.frombuffer(memory, array.dtype).reshape(array.shape)
        view[...] = array
        return cls(view)

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream):
        self.streams.append(stream)
        capsule = self.view.__dlpack__()
        (ctypes.c_int32 * 2).from_address(pointer_of(capsule, b"dltensor") + 8)[:] = 2, self.gpu
        return capsule

    def reshape(self, shape):
        return type(self)(self.view.reshape(shape))

    def __getitem__(self, part):
        return type(self)(self.view[part])


class LikeCuPy(OnDevice):
    pass


model = tensor_tune.compile(
    models.dense("n"), tune=False, target="nvidia/nvidia-v100", dims="n=1..9"
)
assert_dense(model.run(None, {"x": X}))

context = ctypes.c_void_p()
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert driver.cuCtxPushCurrent_v2(context) == 0
x = OnDevice.holding(X)
out = {
    name: OnDevice.holding(np.zeros((rows, 6), "float32"))
    for name, rows in [("y", 4), ("positive", 9)]
}
outputs = model.run(None, {"x": x}, out=out)
assert outputs[0] is out["y"]
assert_dense([output.view for output in outputs])
model.run(None, {"x": x}, out=out, stream=4096)
assert x.streams == out["y"].streams == [1, 4096]

for given, room, message in [
    (x, None, "pass one with out="),
    (X, out, "is in the host's memory, but another array"),
    (x[::2], out, "must be dense"),
    (OnDevice(x.view, gpu=1), out, "is on GPU 1"),
    (x.reshape((8, 4)), out, r"must be float32 \[1..9, 8\]"),
]:
    with pytest.raises(ArgumentError, match=message):
        model.run(None, {"x": given}, out=room)

# A mock with CuPy's names, whose outputs are made for the caller on its current stream.
sys.modules["cupy"] = SimpleNamespace(
    ndarray=LikeCuPy,
    asarray=lambda it, order: it if it.view.flags.c_contiguous else LikeCuPy.holding(it.view),
    empty=lambda shape, dtype: LikeCuPy.holding(np.empty(shape, dtype)),
    cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=8192)),
)
x = LikeCuPy.holding(X)
assert_dense([output.view for output in model.run(None, {"x": x})])
assert_dense([output.view for output in model.run(None, {"x": x[::2]})], X[::2])
assert x.streams == [8192]
with pytest.raises(ArgumentError, match="current stream"):
    model.run(None, {"x": x}, stream=4096)
