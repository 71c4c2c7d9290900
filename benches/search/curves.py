"""Speed against trials for each strategy and model, as a share of a long run's."""

import argparse
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from .logs import build_after
from .network import Network
from .tables import print_table, spread

Methods = Mapping[str, Sequence[str]]
METHODS: Methods = {
    "Random": ["--strategy=random", "--cost-model=none"],
    "Grid": ["--strategy=grid", "--cost-model=none"],
    "Evolution, no model": ["--cost-model=none"],
    "Evolution, cold model": ["--cost-model=cold"],
    "Evolution, shipped model": [],
    "Proposer": ["--strategy=propose"],
}
MARKS = [0, 1, 3, 5, 10, 20, 30, 60, 100]
SHORT_RUN, SHORT_TRIALS = "A run of 10 trials", 10
# By method and by trials of each task, a figure for each seed.
Curves = dict[str, dict[int, list[float]]]


def run_methods(
    network: Network, methods: Methods, trials: int, seeds: int
) -> dict[str, list[Path]]:
    """Methods take turns, so that they meet like noise."""
    logs: dict[str, list[Path]] = {name: [] for name in methods}
    for seed in range(seeds):
        for name, flags in methods.items():
            budget = f"--trials-per-task={trials}"
            logs[name].append(network.run(f"{name}, {seed}", *flags, budget, f"--seed={seed}"))
    return logs


def judged_seconds(
    network: Network, logs: Mapping[str, Sequence[Path]], marks: Mapping[str, Sequence[int]]
) -> Curves:
    builds = {
        (name, mark): [build_after(log, mark) for log in logs[name]]
        for name in logs
        for mark in marks[name]
    }
    every_log = [log for of_method in logs.values() for log in of_method]
    seconds = network.judge(every_log, [build for it in builds.values() for build in it])
    return {
        name: {mark: list(map(seconds, builds[name, mark])) for mark in marks[name]}
        for name in logs
    }


def as_speeds(seconds: Curves, standard: float) -> Curves:
    return {
        name: {mark: [standard / it for it in seeds] for mark, seeds in curve.items()}
        for name, curve in seconds.items()
    }


def over_networks(speeds: Sequence[Curves]) -> Curves:
    """For each seed, the geometric mean of the networks."""

    def mean(name: str, mark: int) -> list[float]:
        by_seed = zip(*(curves[name][mark] for curves in speeds), strict=True)
        return list(map(statistics.geometric_mean, by_seed))

    return {name: {mark: mean(name, mark) for mark in curve} for name, curve in speeds[0].items()}


def marks_up_to(trials: int) -> list[int]:
    return [*(mark for mark in MARKS if mark < trials), trials]


def print_curves(speeds: Curves, names: Sequence[str]) -> None:
    rows = [[name, *map(spread, speeds[name].values())] for name in names]
    print_table(["Trials a task", *speeds[names[0]]], rows)


def curves(networks: Sequence[Network], options: argparse.Namespace) -> None:
    speeds, rows, whole = [], [], 10**9
    for network in networks:
        logs = run_methods(network, {SHORT_RUN: []}, SHORT_TRIALS, options.seeds)
        network.require_unseen(logs[SHORT_RUN][0], "shipped")
        logs["long"] = [network.run("long", f"--time={options.long_run_seconds}", "--seed=1000")]
        logs |= run_methods(network, METHODS, options.trials, options.seeds)
        marks = dict.fromkeys(METHODS, marks_up_to(options.trials))
        seconds = judged_seconds(
            network, logs, marks | {SHORT_RUN: [0, SHORT_TRIALS], "long": [whole]}
        )
        (standard,) = seconds["long"][whole]
        speeds.append(as_speeds(seconds, standard))
        short = speeds[-1][SHORT_RUN]
        default = f"{100 * short[0][0]:.1f}"
        rows.append(
            [network.input.stem, f"{standard * 1e3:.2f}", default, spread(short[SHORT_TRIALS])]
        )
    print_table(["Network", "Long run, ms", "No trials, %", f"{SHORT_RUN} a task, %"], rows)
    print_curves(over_networks(speeds), list(METHODS))
