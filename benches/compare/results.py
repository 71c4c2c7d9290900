"""One row for each case, and the table of them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .product import Built
from .runtimes import OPENVINO_DEFAULTS
from .web import WEB_DEFAULTS


@dataclass
class Row:
    suite: str
    case: str
    ms: float | None = None
    peers_ms: dict[str, float] = field(default_factory=dict)
    # The operations that the library does, over the multiply-add peak measured beside it.
    share_of_peak: float | None = None
    # The weighted sum of the tasks' times in tuning, over the library's time.
    tuned_over_measured: float | None = None
    tuning_seconds: float | None = None
    trials: int | None = None
    # The largest difference from the reference, over what is allowed.
    error_over_limit: float | None = None
    # In narrow types, that difference as a share of the largest value, and the peers' own.
    is_narrow: bool = False
    error: float | None = None
    peers_errors: dict[str, float] = field(default_factory=dict)
    library_over_file: float | None = None
    # Of a JavaScript module and its WebAssembly, without the weights.
    code_bytes: int | None = None
    failure: str | None = None
    notes: str = ""

    @property
    def speed(self) -> float | None:
        """Our speed, as a multiple of that of the fastest peer with our types and threads."""
        peers = self.peers_ms.items()
        unlike = [WEB_DEFAULTS] if self.is_narrow else [WEB_DEFAULTS, OPENVINO_DEFAULTS]
        alike = [ms for peer, ms in peers if peer not in unlike]
        return min(alike) / self.ms if self.ms and alike else None

    def add_bench(self, built: Built, bench: Mapping[str, Any]) -> None:
        self.share_of_peak = bench["gflops"] / bench["peak_gflops"]
        if bench["tuned_ms"]:
            self.tuned_over_measured = bench["tuned_ms"] / bench["median_ms"]
        self.add_tuning(built)

    def add_tuning(self, built: Built) -> None:
        if built.tuning:
            self.tuning_seconds, self.trials = built.tuning["seconds"], built.tuning["trials"]


HEADING = """\
| Case | Tuning | Ours, ms | Peers, ms | Speed | Of FMA peak | Tasks' sum | Error / limit |
|---|---|---|---|---|---|---|---|"""


def line(row: Row, has_shares: bool = True) -> str:
    def show(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    shares = [row.share_of_peak, row.tuned_over_measured]
    cells = [
        row.case,
        "none" if row.trials is None else f"{row.tuning_seconds:.0f} s, {row.trials} trials",
        show(row.ms, ".4g"),
        ", ".join(f"{peer} {ms:.4g}" for peer, ms in row.peers_ms.items()),
        show(row.speed, ".2f"),
        *(show(share, ".0%") for share in shares if has_shares),
        "FAILED" if row.failure else show(row.error_over_limit, ".2g"),
    ]
    return f"| {' | '.join(cells)} |"


def summary(rows: Sequence[Row]) -> str:
    lines = []
    for suite in dict.fromkeys(row.suite for row in rows):
        speeds = [row.speed for row in rows if row.suite == suite and row.speed]
        if speeds:
            mean = statistics.geometric_mean(speeds)
            lines.append(
                f"{suite}: a geometric mean of {mean:.2f} times the fastest peer's speed "
                f"over {len(speeds)} cases, and {min(speeds):.2f} at the lowest"
            )
    lines += [
        f"{row.case}: {row.code_bytes / 1e6:.2f} MB of code" for row in rows if row.code_bytes
    ]
    return "\n".join(lines + [f"{row.case}: {row.failure}" for row in rows if row.failure])
