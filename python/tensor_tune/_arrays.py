"""What the extension asks of NumPy, and of the frameworks whose tensors are on a GPU."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ArgumentError


def to_array(value: object, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Python's own numbers have no width, so they take the model's type if it can hold them."""
    array = np.asarray(value)
    if isinstance(value, np.generic) or not isinstance(value, list | tuple | int | float):
        return array
    fitting = {"b": "b", "i": "biu", "u": "biu"}.get(dtype.kind, "biuf")
    if array.size and array.dtype.kind not in fitting:
        return array
    converted = array.astype(dtype)
    if dtype.kind in "iu" and (converted != array).any():
        raise ArgumentError(f"it has a number that {dtype} cannot hold")
    return converted


def leading(array: Any, shape: Sequence[int]) -> Any:
    """A view of a dense array's first elements."""
    return array.reshape(-1)[: math.prod(shape)].reshape(tuple(shape))


class Framework:
    """One that is known only through DLPack, which cannot allocate or name its stream."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def stream(self, given: int | None) -> int:
        return given or 0

    def dense(self, tensor: Any) -> Any:
        return tensor

    def empty(self, name: str, shape: Sequence[int], dtype: str) -> Any:
        kind = type(self.tensor).__name__
        raise ArgumentError(
            f"output {name!r} ({dtype} {list(shape)}) is needed on the GPU, and only PyTorch's and "
            f"CuPy's tensors can be made, not a {kind}; pass one with out={{{name!r}: ...}}"
        )


class OwnStream(Framework):
    """One that frees memory in the order of its current stream, so runs must go on that."""

    def current_stream(self) -> int:
        raise NotImplementedError

    def stream(self, given: int | None) -> int:
        current = self.current_stream()
        if given not in (None, current):
            raise ArgumentError("these tensors run on their current stream; make `stream` that one")
        return current


class Torch(OwnStream):
    def current_stream(self) -> int:
        return int(sys.modules["torch"].cuda.current_stream(self.tensor.device).cuda_stream)

    def dense(self, tensor: Any) -> Any:
        return tensor.contiguous() if isinstance(tensor, sys.modules["torch"].Tensor) else tensor

    def empty(self, name: str, shape: Sequence[int], dtype: str) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self.tensor.device)


class CuPy(OwnStream):
    def current_stream(self) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream().ptr)

    def dense(self, tensor: Any) -> Any:
        cupy = sys.modules["cupy"]
        return cupy.asarray(tensor, order="C") if isinstance(tensor, cupy.ndarray) else tensor

    def empty(self, name: str, shape: Sequence[int], dtype: str) -> Any:
        return sys.modules["cupy"].empty(tuple(shape), dtype)


def framework_of(tensor: Any) -> Framework:
    for module, name, framework in ("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy):
        if isinstance(tensor, getattr(sys.modules.get(module), name, ())):
            return framework(tensor)
    return Framework(tensor)
