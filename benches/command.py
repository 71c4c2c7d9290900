"""Calls `tune` as a script would."""

import json
import subprocess
from pathlib import Path
from typing import Any


def call(tune: Path, *arguments: object) -> Any:
    """The command's JSON result."""
    command = [str(tune), *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return json.loads(done.stdout)
