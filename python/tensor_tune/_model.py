"""A loaded library, shaped like ONNX Runtime's session."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import ArgumentError
from ._native import Session

ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class Port:
    """An input, a constant or an output. Its name, type and shape are as in ONNX Runtime."""

    name: str
    dtype: str
    """As NumPy names it."""
    shape: list[int | str]
    """An extent that varies is its name."""
    min_shape: list[int]
    max_shape: list[int]
    quantization: tuple[float, int] | None
    """The scale and the zero point: `real = scale * (integer - zero_point)`."""

    @property
    def type(self) -> str:
        return f"tensor({ONNX_NAMES.get(self.dtype, self.dtype)})"


@dataclass(frozen=True)
class Built:
    """A library, and how it was made."""

    library: Path
    report: dict[str, Any]
    """What `tune build --json` printed."""
    tuning: dict[str, Any] | None
    """What `tune --json` printed, if there was tuning."""


class Model(Session):
    """A library that `load` or `compile` has loaded. Any thread may run it."""

    path: Path
    built: Built | None
    """Set by `compile`."""
    _arguments: tuple[Path, int | None, int | None]

    def __new__(
        cls, path: str | os.PathLike[str], threads: int | None = None, task: int | None = None
    ) -> Model:
        for name, number in ("threads", threads), ("task", task):
            if number is not None and number < 0:
                raise ArgumentError(f"{name} cannot be {number}")
        model = super().__new__(cls, path, threads, task)
        model.path, model.built = Path(path).absolute(), None
        model._arguments = model.path, threads, task
        return model

    def get_inputs(self) -> list[Port]:
        return self._described(0)

    def get_constants(self) -> list[Port]:
        """Only a library of tasks has any."""
        return self._described(1)

    def get_outputs(self) -> list[Port]:
        return self._described(2)

    def _described(self, role: int) -> list[Port]:
        ports = []
        for name, dtype, largest, varying, quantization in self._ports()[role]:
            axes = [axis or (high, high) for axis, high in zip(varying, largest, strict=True)]
            shape, smallest = [extent for extent, _ in axes], [low for _, low in axes]
            ports.append(Port(name, dtype, shape, smallest, largest, quantization))
        return ports

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the same file, and starts with no state or constants."""
        return type(self), self._arguments

    def __repr__(self) -> str:
        return f"<tensor_tune.Model {str(self.path)!r} for {self.target}>"


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, task: int | None = None
) -> Model:
    """Loads a shared library that `tune build` made. That runs its code, so it must be trusted.

    Without `threads`, it uses those that it was built for. `task` chooses among several tasks.
    """
    return Model(path, threads, task)
