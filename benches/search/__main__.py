"""Prints Markdown tables. Run it from the repository's root, on an idle machine.

speed     trials a second, the first result's delay, the search's share, and memory
curves    speed against trials for each strategy and model, beside one long run
transfer  a model from AVX-512 with two threads on AVX2 with one; needs `python -m training`'s logs
"""

import argparse
import dataclasses
import math
import resource
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from .runs import Setting, trials_of, winners

METHODS = {
    "random": ["--strategy=random", "--cost-model=none"],
    "grid": ["--strategy=grid", "--cost-model=none"],
    "no-model": ["--cost-model=none"],
    "cold": ["--cost-model=cold"],
    "shipped": ["--cost-model=shipped"],
    "proposer": ["--strategy=propose", "--cost-model=shipped"],
}
# A method's speed after so many trials of each task, for each seed.
Curve = dict[int, list[float]]


def print_table(heading: Sequence[object], rows: Sequence[Sequence[object]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def speed(setting: Setting, options: argparse.Namespace) -> None:
    log = setting.new_file("speed.jsonl")
    result = setting.call(setting.input, *setting.flags, f"--time={options.seconds}", "--log", log)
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


def compare(
    setting: Setting,
    options: argparse.Namespace,
    methods: Mapping[str, Sequence[str]],
    long_run: Path | None,
) -> dict[str, Curve]:
    """Prints speeds as shares of the long run's, or else of the first method's last."""
    marks = [mark for mark in (1, 2, 3, 5, 10, 20, 30, 60, 100) if mark < options.trials]
    marks.append(options.trials)
    budget = f"--trials-per-task={options.trials}"
    logs = {
        (name, seed): setting.run(f"{name}-{seed}", *flags, budget, f"--seed={seed}")
        for seed in range(options.seeds)
        for name, flags in methods.items()
    }
    chosen = {(*key, mark): winners(log, mark) for key, log in logs.items() for mark in marks}
    bases = [log for (name, _), log in logs.items() if name == next(iter(methods))]
    bases = [long_run] if long_run else bases
    standards = [winners(log) for log in bases]
    judge = setting.judge([*logs.values(), *bases], [*chosen.values(), *standards], options.passes)
    standard = statistics.mean(map(judge.total, standards))

    curves: dict[str, Curve] = {name: {mark: [] for mark in marks} for name in methods}
    for (name, _, mark), choice in chosen.items():
        curves[name][mark].append(standard / judge.total(choice))
    rows = [
        [
            name,
            *(f"{statistics.mean(it):.1%} ± {statistics.pstdev(it):.1%}" for it in curve.values()),
        ]
        for name, curve in curves.items()
    ]
    print(f"100% is {standard * 1e3:.3f} ms. The first trial is the default schedule.\n")
    print_table(["Trials a task", *marks], rows)
    return curves


def curves(setting: Setting, options: argparse.Namespace) -> None:
    seconds = options.long_run_seconds
    long_run = setting.run("long", f"--time={seconds}", "--seed=1000") if seconds else None
    compare(setting, options, {name: METHODS[name] for name in options.methods}, long_run)


def transfer(setting: Setting, options: argparse.Namespace) -> None:
    first, second = (
        sorted(options.training.glob(f"{it}-*.jsonl")) for it in ("avx512-2", "avx2-1")
    )
    if not (first and second):
        raise SystemExit(f"{options.training} has no logs; run `python -m training` first")
    old, new = (
        dataclasses.replace(setting, folder=setting.folder / name, flags=[*setting.flags, *flags])
        for name, flags in [
            ("avx512", ["--target=llvm", "--threads=2"]),
            ("avx2", ["--target=llvm -mattr=-avx512f", "--threads=1"]),
        ]
    )
    alone, both, adapted = (setting.new_file(f"{it}.json") for it in ("alone", "both", "adapted"))
    setting.call("model", "train", *first, "-o", alone)
    setting.call("model", "train", *first, *second, "-o", both)

    methods = {"cold": METHODS["cold"], "moved": [f"--cost-model={alone}"]}
    moved = compare(new, options, methods, None)["moved"]
    needed = next((mark for mark, it in moved.items() if statistics.mean(it) >= 1), math.inf)
    print(f"The moved model needs {needed} trials a task to match {options.trials} cold ones.\n")

    few = new.new_file("few.jsonl")
    operators = options.training / "operators.tasks"
    flags = [flag for flag in new.flags if not flag.startswith("--tasks")]
    new.call(
        operators, *flags, "--tasks=0-3", "--trials-per-task=8", *methods["moved"], "--log", few
    )
    setting.call("model", "train", few, "--cost-model", alone, "-o", adapted)
    on_new = sorted(new.folder.glob("cold-*.jsonl"))
    on_old = [old.run("cold", *METHODS["cold"], f"--trials-per-task={options.trials}")]
    rows = []
    for name, model, logs in [
        ("AVX-512 alone, on AVX2", alone, on_new),
        ("Adapted on 32 records, on AVX2", adapted, on_new),
        ("AVX-512 alone, on AVX-512", alone, on_old),
        ("Both devices, on AVX-512", both, on_old),
    ]:
        scores = setting.call("model", "eval", *logs, "--cost-model", model)
        rows.append([name, *(f"{scores[it]:.1%}" for it in ("top_1", "top_5", "pairwise"))])
    print_table(["Model", "Top-1", "Top-5", "Pairwise"], rows)


def main() -> None:
    cases = {case.__name__: case for case in (speed, curves, transfer)}
    parser = argparse.ArgumentParser(
        prog="python -m benches.search",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--input", type=Path, default=Path("examples/resnet50.tasks"))
    parser.add_argument("--tasks", help="only these of the input's tasks, such as 0,3-5")
    parser.add_argument("--seconds", type=float, default=60, help="of the speed run")
    parser.add_argument("--long-run-seconds", type=float, default=240, help="0 for no such run")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--trials", type=int, default=30, help="for each task")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--passes", type=int, default=3, help="of timing the winners again")
    parser.add_argument("--reuse-logs", action="store_true", help="skip the runs that have a log")
    parser.add_argument("--tune", type=Path, default=Path("target/release/tune"))
    parser.add_argument("--training", type=Path, default=Path("target/training"))
    parser.add_argument("--folder", type=Path, default=Path("target/search"))
    options = parser.parse_args()
    flags = [f"--tasks={options.tasks}"] if options.tasks else []
    setting = Setting(options.tune, options.folder, options.input, flags, options.reuse_logs)
    for case in options.cases:
        cases[case](setting, options)


if __name__ == "__main__":
    main()
