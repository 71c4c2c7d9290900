"""Tuning runs of one network on one device, and the speeds of the builds that they lead to."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..command import call
from .logs import Build, Program, program_of, trials_of, write_trials

# Each round times every task's programs in turn, several times over.
JUDGING_ROUNDS = 2
JUDGING = ["--passes=4", "--repeat=1"]


@dataclass(frozen=True)
class Network:
    tune: Path
    input: Path
    folder: Path
    reuse_logs: bool
    device: Sequence[str] = ()

    def on(self, name: str, *device: str) -> "Network":
        return Network(self.tune, self.input, self.folder / name, self.reuse_logs, device)

    def new_file(self, name: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / name
        path.unlink(missing_ok=True)
        return path

    def call(self, *command: str, flags: Sequence[object]) -> Any:
        return call(self.tune, *command, self.input, *self.device, *flags)

    def run(self, name: str, *flags: object) -> Path:
        return self._log(name, lambda log: self.call(flags=[*flags, "--log", log]))

    def measure(self, name: str, programs: Path) -> Path:
        flags = [*JUDGING, "--log", programs, "-o"]
        return self._log(name, lambda log: self.call("measure", flags=[*flags, log]))

    def judge(self, logs: Sequence[Path], builds: Iterable[Build]) -> Callable[[Build], float]:
        """Times the builds' programs afresh and side by side, and gives any build's seconds.

        The times in a run's own log flatter it, since it keeps its luckiest, and runs at different
        moments meet different noise.
        """
        trials = {program_of(trial): trial for log in logs for trial in trials_of(log)}
        samples: dict[Program, list[float]] = {it: [] for build in builds for it in build}
        programs = write_trials(
            self.new_file("programs.jsonl"), map(trials.__getitem__, samples), logs
        )
        for number in range(JUDGING_ROUNDS):
            for trial in trials_of(self.measure(f"judged-{number}", programs)):
                samples.get(program_of(trial), []).append(trial["seconds"])
        seconds = {program: statistics.geometric_mean(it) for program, it in samples.items()}
        return lambda build: sum(runs * seconds[program] for program, runs in build.items())

    def require_unseen(self, log: Path, model: object) -> None:
        sources = call(self.tune, "model", "show", model)["trained_on"]
        known = {task for source in sources for task in source["tasks"]}
        if seen := known & {trial["task"] for trial in trials_of(log)}:
            raise SystemExit(f"the model was trained on {len(seen)} of {self.input}'s tasks")

    def _log(self, name: str, write: Callable[[Path], object]) -> Path:
        log = self.folder / f"{name}.jsonl"
        if not (self.reuse_logs and log.exists()):
            unfinished = self.new_file("unfinished.jsonl")
            write(unfinished)
            unfinished.rename(log)
        return log
