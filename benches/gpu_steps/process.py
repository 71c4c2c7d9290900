"""Starts a step in a session of its own, reads what it found, and ends all that it started."""

import json
import os
import pickle
import subprocess
import sys
from functools import partial
from typing import Any

from . import session
from .plan import Step
from .settings import ROOT, Settings

KEPT_OUTPUT_CHARACTERS = 20_000


class StepProcess:
    def __init__(self, step: Step, settings: Settings) -> None:
        work, self._findings, self._output = (
            settings.folder / f"{step.name}.{kind}" for kind in ("work", "findings", "output")
        )
        work.write_bytes(pickle.dumps(partial(step.work, settings)))
        self._findings.touch()
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with self._output.open("w") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", f"{__package__}.child", work, self._findings],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONPATH": path, "PYTHONFAULTHANDLER": "1"},
                start_new_session=True,
            )

    def exit_status(self) -> int | None:
        return self._process.poll()

    def findings(self) -> dict[str, Any]:
        found = {"output": self._output.read_text(errors="replace")[-KEPT_OUTPUT_CHARACTERS:]}
        *whole_lines, _ = self._findings.read_text().split("\n")
        for line in whole_lines:
            found |= json.loads(line)
        return found

    def stop(self) -> None:
        session.end(self._process.pid)
        self._process.poll()
