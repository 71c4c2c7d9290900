"""How fast a tuning run works."""

import argparse
import resource
from collections.abc import Sequence

from .logs import trials_of
from .network import Network
from .tables import print_table


def speed(networks: Sequence[Network], options: argparse.Namespace) -> None:
    for network in networks:
        log = network.new_file("speed.jsonl")
        result = network.call(flags=[f"--time={options.seconds}", "--log", log])
        first = trials_of(log)[0]
        figures = {
            "Trials a second": f"{result['trials'] / result['seconds']:.1f}",
            "Failed": result["failed"],
            "First result": f"{first['time'] - first['run']:.2f} s",
            "Run": f"{result['seconds']:.1f} s of {options.seconds:g}",
            "Search's share": f"{result['search_seconds'] / result['seconds']:.0%}",
            "Largest process": f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10} MB",
            "Total": f"{result['total_ms']:.2f} ms",
        }
        print_table(list(figures), [list(figures.values())])
