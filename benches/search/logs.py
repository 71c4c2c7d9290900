"""Reads and writes tuning logs, and finds the programs that a build would take from one."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Line = dict[str, Any]
# A task's identity and the text of its steps.
Program = tuple[str, str]
# A network's programs, each with how often it runs.
Build = Counter[Program]


def read_log(log: Path) -> list[Line]:
    return [json.loads(line) for line in log.read_text().splitlines()]


def trials_of(log: Path) -> list[Line]:
    return [line for line in read_log(log) if line["kind"] == "trial"]


def write_trials(path: Path, trials: Iterable[Line], sources: Iterable[Path]) -> Path:
    """A log of `trials`, which come from the logs in `sources`."""
    lines = [line for log in sources for line in read_log(log)]
    definitions = [line for line in lines if line["kind"] in ("task", "device")]
    path.write_text("".join(json.dumps(line) + "\n" for line in [*definitions, *trials]))
    return path


def program_of(trial: Line) -> Program:
    return trial["task"], json.dumps(trial["steps"])


def build_after(log: Path, trials_per_task: float = math.inf) -> Build:
    """The build after a run's first trials of each task. With none, the model's guesses decide."""
    lines = read_log(log)
    field = "seconds" if trials_per_task else "predicted"
    times: dict[str, dict[Program, float]] = {}
    for trial in (line for line in lines if line["kind"] == "trial"):
        known, program = times.setdefault(trial["task"], {}), program_of(trial)
        if len(known) < max(trials_per_task, 1) or program in known:
            known[program] = trial.get(field, math.inf)

    workload = next(line["workload"] for line in lines if line["kind"] == "run")
    best = [min(times[task].items(), key=lambda it: it[1]) for task, _ in workload["tasks"]]
    build = Build()
    for weight, alternatives in workload["groups"]:
        for task in min(alternatives, key=lambda tasks: sum(best[task][1] for task in tasks)):
            build[best[task][0]] += weight
    return build
