"""Asks the CUDA driver about the GPU, without PyTorch."""

import ctypes
import functools
import os

from ..command import call
from .settings import Failed, Findings, Settings

CAPABILITY_ATTRIBUTES = (75, 76)


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libcuda.so.1")
    if status := library.cuInit(0):
        raise Failed(f"cuInit failed with error {status}")
    return library


def invoke(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise Failed(f"{function} failed with error {status}")


def new_handle(function: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    invoke(function, ctypes.byref(handle), *arguments)
    return handle


def device_name() -> str:
    name = ctypes.create_string_buffer(256)
    invoke("cuDeviceGetName", name, len(name), 0)
    return name.value.decode()


def is_stand_in(name: str) -> bool:
    return name.startswith("Stand-in")


def architecture() -> str:
    major, minor = values = ctypes.c_int(), ctypes.c_int()
    for value, attribute in zip(values, CAPABILITY_ATTRIBUTES, strict=True):
        invoke("cuDeviceGetAttribute", ctypes.byref(value), attribute, 0)
    return f"sm_{major.value}{minor.value}"


def describe(settings: Settings) -> Findings:
    """A machine with no GPU passes, so that it can run the steps that need none."""
    abilities = call(settings.tune, "targets")
    yield {part: abilities[part]["detail"] for part in ("gpu", "cpu", "nvrtc", "linker")}
    yield {"cores": len(os.sched_getaffinity(0))}
    if abilities["gpu"]["available"]:
        yield {"device": device_name()}
