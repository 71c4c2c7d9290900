"""What every case does: build, check against a peer's answers, and time in turn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..compare.networks import error_over_limit, median_ms
from ..compare.product import Arrays, Built, Tuner, VaryingLibrary
from ..compare.results import Row

Outputs = Sequence[NDArray[Any]]
Runners = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class Trial:
    tuner: Tuner
    seconds: float
    rounds: int

    def build(self, name: str, *source: object) -> tuple[Built, VaryingLibrary]:
        built = self.tuner.make(name, source, self.seconds)
        return built, VaryingLibrary(built.build)

    def row(
        self,
        suite: str,
        case: str,
        built: Built,
        error: float | None,
        runners: Mapping[str, Callable[[], object]],
    ) -> Row:
        """`runners` has "ours" and the peers."""
        row = Row(suite, case, error_over_limit=error)
        row.add_tuning(built)
        if error is not None and error > 1:
            row.failure = f"the outputs differ by {error:.3g} times the limit"
        if self.rounds and runners:
            row.peers_ms = median_ms(runners, self.rounds)
            row.ms = row.peers_ms.pop("ours")
        return row


def beside_onnx_runtime(library: VaryingLibrary, session: Any, feed: Arrays) -> Runners:
    """The library runs on what it was last given."""
    return {"ours": library.run, "ONNX Runtime": partial(session.run, None, feed)}


def worst_error(pairs: Iterable[tuple[Outputs, Outputs]]) -> float:
    """Of our outputs against the peer's, over the limit."""
    return max(error_over_limit(*pair) for runs in pairs for pair in zip(*runs, strict=True))


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))
