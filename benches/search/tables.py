"""Markdown tables."""

import statistics
from collections.abc import Sequence


def print_table(heading: Sequence[object], rows: Sequence[Sequence[object]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def spread(shares: Sequence[float]) -> str:
    """The mean and the standard deviation, in per cent."""
    return f"{100 * statistics.mean(shares):.1f} ± {100 * statistics.pstdev(shares):.1f}"
