"""Prints Markdown tables. Run it from the repository's root, on an idle machine.

speed     trials a second, the first result's delay, the search's share, and memory
curves    speed against trials for each strategy and model, beside one long run
transfer  a model from AVX-512 with two threads on AVX2 with one; needs `python -m training`'s logs
carry     programs from a V100, or from the proposer, on a Xavier; needs no GPU
"""

import argparse
from pathlib import Path

from .carry import carry
from .curves import curves
from .network import Network
from .speed import speed
from .transfer import transfer


def main() -> None:
    cases = {case.__name__: case for case in (speed, curves, transfer, carry)}
    parser = argparse.ArgumentParser(
        prog="python -m benches.search",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--inputs", nargs="+", type=Path, default=[Path("examples/resnet50.tasks")])
    parser.add_argument("--seconds", type=float, default=60, help="of the speed run")
    parser.add_argument("--long-run-seconds", type=float, default=240)
    parser.add_argument("--trials", type=int, default=20, help="for each task, in the curves")
    parser.add_argument("--cold-trials", type=int, default=30, help="the same in the transfer")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--reuse-logs", action="store_true", help="go on where it stopped")
    parser.add_argument("--tune", type=Path, default=Path("target/release/tune"))
    parser.add_argument("--training", type=Path, default=Path("target/training"))
    parser.add_argument("--folder", type=Path, default=Path("target/search"))
    options = parser.parse_args()
    networks = [
        Network(options.tune, path, options.folder / path.stem, options.reuse_logs)
        for path in options.inputs
    ]
    for case in options.cases:
        cases[case](networks, options)


if __name__ == "__main__":
    main()
