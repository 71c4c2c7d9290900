"""A model from AVX-512 with two threads, on AVX2 with one."""

import argparse
import random
import statistics
from collections.abc import Sequence
from pathlib import Path

from ..command import call
from .curves import (
    as_speeds,
    judged_seconds,
    marks_up_to,
    over_networks,
    print_curves,
    run_methods,
)
from .logs import trials_of, write_trials
from .network import Network
from .tables import print_table, spread

# By the names that the training gives its logs.
OLD, NEW = "avx512-2", "avx2-1"
DEVICES = {
    OLD: ["--target=llvm", "--threads=2"],
    NEW: ["--target=llvm -mattr=-avx512f", "--threads=1"],
}
COLD, MOVED = "Cold start", "Moved model"
ADAPTING_TASKS, ADAPTING_RECORDS_EACH, ADAPTATIONS = 4, 8, 10
SCORED_PROGRAMS = 20


def transfer(networks: Sequence[Network], options: argparse.Namespace) -> None:
    logs = {name: sorted(options.training.glob(f"{name}-*.jsonl")) for name in DEVICES}
    if not all(logs.values()):
        raise SystemExit(f"{options.training} has no logs; run `python -m training` first")
    options.folder.mkdir(parents=True, exist_ok=True)

    def train(name: str, *arguments: object) -> Path:
        model: Path = options.folder / f"{name}.json"
        if not (options.reuse_logs and model.exists()):
            call(options.tune, "model", "train", *arguments, "-o", model)
        return model

    seeds = range(options.seeds)
    alone = [train(f"alone-{it}", *logs[OLD], f"--seed={it}") for it in seeds]
    both = [train(f"both-{it}", *logs[OLD], *logs[NEW], f"--seed={it}") for it in seeds]
    adapted = [
        train(f"adapted-{it}", few_records(logs[NEW], it, options.folder), "--cost-model", alone[0])
        for it in range(ADAPTATIONS)
    ]
    on = {name: [network.on(name, *DEVICES[name]) for network in networks] for name in DEVICES}
    scored = {name: list(map(random_programs, on[name])) for name in DEVICES}
    for network, log in zip(networks, scored[OLD], strict=True):
        network.require_unseen(log, both[0])
    race(on[NEW], alone[0], options)

    def row(name: str, models: Sequence[object], device: str) -> list[str]:
        command = ["model", "eval", *scored[device], "--cost-model"]
        scores = [call(options.tune, *command, model) for model in models]
        return [
            name,
            *(spread([it[key] for it in scores]) for key in ("top_1", "top_5", "pairwise")),
        ]

    rows = [
        row("On AVX2: the analytic estimate", ["cold"], NEW),
        row("On AVX2: trained on AVX-512 alone", alone[:1], NEW),
        row("On AVX2: that, adapted on 32 records", adapted, NEW),
        row("On AVX2: trained on both", both, NEW),
        row("On AVX-512: the analytic estimate", ["cold"], OLD),
        row("On AVX-512: trained on it alone", alone, OLD),
        row("On AVX-512: trained on both", both, OLD),
    ]
    print_table(["Model", "Top-1, %", "Top-5, %", "Pairwise, %"], rows)


def race(networks: Sequence[Network], model: Path, options: argparse.Namespace) -> None:
    """Prints speeds as shares of where the cold start ends."""
    methods = {COLD: ["--cost-model=cold"], MOVED: [f"--cost-model={model}"]}
    trials, each = options.cold_trials, []
    for network in networks:
        logs = run_methods(network, methods, trials, options.seeds)
        seconds = judged_seconds(network, logs, dict.fromkeys(methods, marks_up_to(trials)))
        each.append(as_speeds(seconds, statistics.geometric_mean(seconds[COLD][trials])))
    speeds = over_networks(each)
    print_curves(speeds, list(methods))
    enough = [mark for mark, it in speeds[MOVED].items() if statistics.geometric_mean(it) >= 1]
    needed = f"with {enough[0]}" if enough else "with none of these counts"
    print(f"The moved model matches {trials} cold trials a task {needed}.\n")


def few_records(logs: Sequence[Path], seed: int, folder: Path) -> Path:
    rng = random.Random(seed)
    log = rng.choice(logs)
    trials = trials_of(log)
    by_task = [
        [it for it in trials if it["task"] == task]
        for task in sorted({it["task"] for it in trials})
    ]
    tasks = rng.sample([it for it in by_task if len(it) >= ADAPTING_RECORDS_EACH], ADAPTING_TASKS)
    chosen = [trial for task in tasks for trial in rng.sample(task, ADAPTING_RECORDS_EACH)]
    return write_trials(folder / "few.jsonl", chosen, [log])


def random_programs(network: Network) -> Path:
    """Measured programs that no model had a hand in choosing."""
    drawn = network.new_file("drawn.jsonl")
    network.call("sample", flags=[f"--count={SCORED_PROGRAMS}", "-o", drawn])
    return network.measure("scored", drawn)
