import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from typing_extensions import Self, disjoint_base

__all__ = ["Session", "VERSION"]

_Described: TypeAlias = tuple[
    str, str, list[int], list[tuple[str, int] | None], tuple[float, int] | None
]

VERSION: str

@disjoint_base
class Session:
    def __new__(
        cls, path: str | os.PathLike[str], threads: int | None, task: int | None
    ) -> Self: ...
    @property
    def target(self) -> str: ...
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
        *,
        out: Mapping[str, Any] | None = None,
        stream: int | None = None,
    ) -> list[Any]:
        """Runs the model on arrays by name, and returns the named outputs, or all for None.

        Outputs are new NumPy arrays, or tensors on the GPU if the inputs are there. `out` gives
        arrays to write them to instead, and `stream` the CUDA stream to enqueue the run on.
        """

    def set_constants(self, constants: Mapping[str, Any]) -> None:
        """Copies and packs a task's constants. Call it before the first run."""

    def reset(self) -> None:
        """Returns the state to its start."""

    def _ports(self) -> list[list[_Described]]: ...
