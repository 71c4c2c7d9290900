"""The one file that a run leaves: results.json, and the tuning logs under logs/."""

import io
import json
import os
import tarfile
import time
from pathlib import Path
from typing import Any


def write(path: Path, results: dict[str, Any], logs: Path) -> None:
    """Replaces the archive in one step, so that a kill leaves the last whole one."""
    files = {"results.json": json.dumps(results, indent=2).encode()}
    for log in sorted(logs.glob("*.jsonl")):
        # `tune` may be in the middle of a line.
        text = log.read_bytes()
        whole_lines = text[: text.rfind(b"\n") + 1]
        if b'"outcome"' in whole_lines:
            files[f"logs/{log.name}"] = whole_lines
    unfinished = path.with_name(f"{path.name}.part")
    with tarfile.open(unfinished, "w:gz", compresslevel=4) as archive:
        for name, contents in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(contents), int(time.time())
            archive.addfile(entry, io.BytesIO(contents))
    os.replace(unfinished, path)
