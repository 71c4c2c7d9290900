"""Tuning runs, and the network speeds that their logs lead to."""

import json
import math
import statistics
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Line = dict[str, Any]
# A task's label and the text of its steps.
Program = tuple[str, str]
# Each task's best program at some point of a run.
Winners = list[Program]


def read_log(log: Path) -> list[Line]:
    return [json.loads(line) for line in log.read_text().splitlines()]


def trials_of(log: Path) -> list[Line]:
    return [line for line in read_log(log) if line["kind"] == "trial"]


def program_of(trial: Line) -> Program:
    return trial["task"], json.dumps(trial["steps"])


def winners(log: Path, trials_per_task: int | None = None) -> Winners:
    """What a run that ended after so many trials of each task would have chosen."""
    times: dict[str, dict[Program, float]] = {}
    for trial in trials_of(log):
        known, program = times.setdefault(trial["task"], {}), program_of(trial)
        if trials_per_task is None or len(known) < trials_per_task or program in known:
            known[program] = trial.get("seconds", math.inf)
    return [min(known, key=known.__getitem__) for known in times.values()]


@dataclass(frozen=True)
class Setting:
    """The tasks and the device that runs are compared on."""

    tune: Path
    folder: Path
    input: Path
    flags: Sequence[str]
    reuse_logs: bool

    def call(self, *arguments: object) -> Any:
        command = [str(self.tune), *map(str, arguments), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"{' '.join(command)}\n{done.stderr}")
        return json.loads(done.stdout)

    def new_file(self, name: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / name
        path.unlink(missing_ok=True)
        return path

    def run(self, name: str, *flags: object) -> Path:
        log = self.folder / f"{name}.jsonl"
        if not (self.reuse_logs and log.exists()):
            self.call(self.input, *self.flags, *flags, "--log", self.new_file(log.name))
        return log

    def judge(self, logs: Sequence[Path], chosen: Iterable[Winners], passes: int) -> "Judge":
        """Times the chosen programs afresh and side by side.

        The times in a run's own log flatter it, since it keeps its luckiest, and runs at different
        moments meet different noise.
        """
        wanted = {program for choice in chosen for program in choice}
        lines = [line for log in logs for line in read_log(log)]
        trials = {program_of(line): line for line in lines if line["kind"] == "trial"}
        kept = [line for line in lines if line["kind"] in ("task", "device")]
        kept += [trials[program] for program in sorted(wanted)]
        programs = self.new_file("programs.jsonl")
        programs.write_text("".join(json.dumps(it, separators=(",", ":")) + "\n" for it in kept))
        samples: dict[Program, list[float]] = {program: [] for program in wanted}
        for _ in range(passes):
            timed = self.new_file("timed.jsonl")
            self.call(
                "measure", self.input, *self.flags, "--log", programs, "--repeat=5", "-o", timed
            )
            for trial in trials_of(timed):
                samples[program_of(trial)].append(trial["seconds"])
        workload = next(line["workload"] for line in lines if line["kind"] == "run")
        return Judge({it: statistics.median(times) for it, times in samples.items()}, workload)


@dataclass(frozen=True)
class Judge:
    seconds: dict[Program, float]
    # The network's tasks and groups, as a log's `run` line lists them.
    workload: Line

    def total(self, choice: Winners) -> float:
        """The network's seconds, over the groups whose tasks were tuned."""
        by_label = {program[0]: self.seconds[program] for program in choice}
        times = [by_label.get(label, math.inf) for label, _ in self.workload["tasks"]]
        groups: list[float] = [
            weight * min(sum(times[task] for task in tasks) for tasks in alternatives)
            for weight, alternatives in self.workload["groups"]
        ]
        return sum(filter(math.isfinite, groups))
