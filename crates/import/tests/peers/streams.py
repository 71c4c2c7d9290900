"""Runs one handle of a built library over a stream of calls, beside a runtime's answers."""

import ctypes
import json
import subprocess
from dataclasses import dataclass

import numpy as np
from modules import Module
from run_built import Failure, agrees

GUARD_BYTES, GUARD = 256, 0xA5
RESET = "reset"


@dataclass
class Refused:
    """A call that must fail with these words, and change nothing."""

    feed: dict
    words: str


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def build(tune, model, flags):
    """Gives a function from a feed to the outputs by name, which can also be reset."""
    target = [f"--target={tune.target}"] if tune.target else []
    library = model.with_name(tune.library)
    command = [tune.program, "build", model, *flags, *target, "-o", library, "--json"]
    built = subprocess.run(command, capture_output=True, text=True)
    if built.returncode:
        raise Failure(built.stderr.strip())
    (entry,) = json.loads(built.stdout)["entries"]
    return Module(library, tune.target) if library.suffix == ".mjs" else Handle(library, entry)


class Handle:
    def __init__(self, library, entry):
        self.entry = entry
        self.code = code = ctypes.CDLL(str(library))
        code.model_create.restype, code.model_error.restype = ctypes.c_void_p, ctypes.c_char_p
        self.handle = ctypes.c_void_p(code.model_create(0))
        self.check(not self.handle)

    def check(self, status):
        if status:
            raise Failure(self.code.model_error(self.handle).decode())

    def reset(self):
        self.check(self.code.model_reset(self.handle))

    def __call__(self, feed):
        inputs = [np.array(feed[port["name"]], order="C") for port in self.entry["inputs"]]
        ports = self.entry["outputs"]
        sizes = [np.dtype(port["dtype"]).itemsize * int(np.prod(port["shape"])) for port in ports]
        rooms = [np.full(size + GUARD_BYTES, GUARD, np.uint8) for size in sizes]
        shapes = [np.array(array.shape, np.int64) for array in inputs]
        is_dynamic = hasattr(self.code, "model_set_shapes")
        if is_dynamic:
            self.check(self.code.model_set_shapes(self.handle, pointers(shapes)))
        status = self.code.model_run(self.handle, pointers(inputs), pointers(rooms))
        assert all((room[-GUARD_BYTES:] == GUARD).all() for room in rooms), "written out of bounds"
        self.check(status)
        shapes = [port["shape"] for port in ports]
        if is_dynamic:
            shape_of = self.code.model_output_shape
            shape_of.restype = ctypes.POINTER(ctypes.c_int64)
            shapes = [shape_of(self.handle, n)[: len(most)] for n, most in enumerate(shapes)]
        outputs = zip(ports, shapes, rooms, strict=True)
        return {it["name"]: np.ndarray(shape, it["dtype"], room) for it, shape, room in outputs}


def follow(ours, peer, calls):
    """`peer()` makes a new function from a feed to its outputs by name."""
    theirs = peer()
    for number, call in enumerate(calls):
        if call is RESET:
            ours.reset()
            theirs = peer()
        elif isinstance(call, Refused):
            try:
                ours(call.feed)
            except Failure as failure:
                assert call.words in str(failure), f"call {number} says: {failure}"
            else:
                raise AssertionError(f"call {number} did not fail")
        else:
            right, got = theirs(call), ours(call)
            assert got, "there is no output"
            for name, array in got.items():
                is_right = agrees(array, right[name], False)
                assert is_right, f"call {number}: {name} is\n{array}\nnot\n{right[name]}"
