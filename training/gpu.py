"""Trains the shipped model's GPU part, and leaves its CPU part as it is.

A folder holds Ansor's logs as NAME.json.xz, each beside its NAME.tasks. An archive is one that
benches/gpu.py left. Run it from the repository's root.
"""

import argparse
import json
import lzma
import sys
import tarfile
import tempfile
from pathlib import Path

from .shipping import SHIPPED, run, ship


def unpack_ansor_logs(folder: Path, scratch: Path) -> list[object]:
    """The logs, and the arguments that define their tasks."""
    arguments: list[object] = []
    for packed in sorted(folder.glob("*.json.xz")):
        log = scratch / packed.stem
        log.write_bytes(lzma.decompress(packed.read_bytes()))
        arguments += [log, f"--input={folder / log.stem}.tasks"]
    if not arguments:
        sys.exit(f"{folder}: it has no NAME.json.xz")
    return arguments


def unpack_own_logs(archive: Path, scratch: Path) -> list[Path]:
    with tarfile.open(archive) as opened:
        opened.extractall(scratch, filter="data")
    if json.loads((scratch / "results.json").read_text())["stand_in"]:
        sys.exit(f"{archive}: its times were made up by the stand-in driver")
    return sorted(scratch.glob("logs/*.jsonl"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.gpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="Ansor's logs")
    parser.add_argument("archives", type=Path, nargs="*")
    parser.add_argument("--tune", type=Path, default=Path("target/release/tune"))
    parser.add_argument("--output", type=Path, default=SHIPPED)
    parser.add_argument("--eval", action="store_true", help="only score held-out tasks")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        scratch, own = Path(name), []
        data = unpack_ansor_logs(options.folder, scratch)
        for number, archive in enumerate(options.archives):
            own += unpack_own_logs(archive, scratch / str(number))
        if own:
            # With any --input, only the inputs' tasks count.
            data += [*own, f"--input={define_tasks(own, scratch / 'own.tasks')}"]
        if options.eval:
            print(run(options.tune, "model", "eval", *data))
            return
        print(run(options.tune, "model", "train", *data, "-o", scratch / "model.json"))
        part = json.loads((scratch / "model.json").read_text())["gpu"]
    ship(options.output, "gpu", part)


def define_tasks(logs: list[Path], path: Path) -> Path:
    texts = {}
    for line in (line for log in logs for line in log.read_text().splitlines()):
        # A run that was killed may have torn its last line.
        if '"kind":"task"' in line and line.endswith("}"):
            entry = json.loads(line)
            texts[entry["task"]] = entry["text"]
    path.write_text("\n".join(texts.values()))
    return path


if __name__ == "__main__":
    main()
