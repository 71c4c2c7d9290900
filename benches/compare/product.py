"""The `tune` command, and the libraries that it builds."""

import ctypes
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..command import call

Arrays = dict[str, NDArray[Any]]


class Library:
    """A built library, called through its C interface as a user's program would call it."""

    def __init__(self, built: Mapping[str, Any], feed: Arrays) -> None:
        self.path = Path(built["library"]).resolve()
        self._code = ctypes.CDLL(str(self.path))
        self._name = built["name"]
        (entry,) = built["entries"]
        self._input_names = [port["name"] for port in entry["inputs"]]
        self.outputs: Arrays = {
            port["name"]: np.empty(port["shape"], port["dtype"]) for port in entry["outputs"]
        }
        self._handle = ctypes.c_void_p(self._function("create", ctypes.c_void_p)(0))
        if not self._handle:
            raise RuntimeError(self._error())
        self._run = self._function("run", ctypes.c_int)
        self._outputs = addresses(list(self.outputs.values()))
        if feed:
            self._take(feed)

    def run(self) -> None:
        self._check(self._run(self._handle, self._addresses, self._outputs))

    def _take(self, feed: Arrays) -> None:
        self._inputs = [np.ascontiguousarray(feed[name]) for name in self._input_names]
        self._addresses = addresses(self._inputs)

    def _check(self, status: int) -> None:
        if status:
            raise RuntimeError(self._error())

    def close(self) -> None:
        self._function("destroy", None)(self._handle)

    def _function(self, name: str, returns: Any) -> Any:
        function = getattr(self._code, f"{self._name}_{name}")
        function.restype = returns
        return function

    def _error(self) -> str:
        return str(self._function("error", ctypes.c_char_p)(self._handle).decode())


class VaryingLibrary(Library):
    """One with varying shapes, branches or state."""

    def __init__(self, built: Mapping[str, Any]) -> None:
        super().__init__(built, {})
        self._set_shapes = self._function("set_shapes", ctypes.c_int)
        self._output_shape = self._function("output_shape", ctypes.POINTER(ctypes.c_int64))

    def feed(self, feed: Arrays) -> None:
        self._take(feed)
        shapes = [np.array(array.shape, np.int64) for array in self._inputs]
        self._check(self._set_shapes(self._handle, addresses(shapes)))

    def __call__(self, feed: Arrays) -> list[NDArray[Any]]:
        """The outputs at their actual shapes. The next run overwrites them."""
        self.feed(feed)
        self.run()
        return [
            np.ndarray(self._output_shape(self._handle, number)[: room.ndim], room.dtype, room.data)
            for number, room in enumerate(self.outputs.values())
        ]

    def reset(self) -> None:
        self._check(self._function("reset", ctypes.c_int)(self._handle))


def addresses(arrays: Sequence[NDArray[Any]]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


@dataclass(frozen=True)
class Built:
    """What `tune build` printed, and what the tuning before it did, if there was any."""

    build: dict[str, Any]
    tuning: dict[str, Any] | None


@dataclass(frozen=True)
class Tuner:
    binary: Path
    folder: Path
    threads: int
    target: str | None
    reuse_logs: bool

    @property
    def is_wasm(self) -> bool:
        return (self.target or "").startswith("wasm")

    def command(self, *arguments: object) -> Any:
        return call(self.binary, *arguments)

    def make(
        self, name: str, source: Sequence[object], seconds: float, task: int | None = None
    ) -> Built:
        """Tunes from an empty log, unless an old one is reused, and builds the best."""
        common = [*source, "--threads", self.threads]
        if self.target:
            common += ["--target", self.target]
        log, summary = self.folder / f"{name}.jsonl", self.folder / f"{name}.tuning.json"
        tuning = None
        if seconds:
            common += ["--log", log]
            if not (self.reuse_logs and summary.exists()):
                log.unlink(missing_ok=True)
                only = [] if task is None else ["--tasks", task]
                summary.write_text(json.dumps(self.command(*common, *only, "--time", seconds)))
            tuning = json.loads(summary.read_text())
        only = [] if task is None else ["--task", task]
        library = self.folder / (f"{name}.mjs" if self.is_wasm else f"lib{name}.so")
        return Built(self.command("build", *common, *only, "-o", library), tuning)

    def bench(self, built: Built, seconds: float) -> dict[str, Any]:
        return dict(self.command("bench", built.build["library"], "--time", seconds))
