"""The step that times CPU libraries, built beforehand, beside ONNX Runtime on as many threads."""

import json
import lzma
import os
from pathlib import Path
from typing import Any

from .settings import Failed, Findings, Settings, Skipped

MANIFEST = "libraries.json"
ROUNDS = 3


def unpack(name: str, source: Path, folder: Path) -> Path:
    path = folder / name
    if not path.exists():
        path.write_bytes(lzma.decompress((source / f"{name}.xz").read_bytes()))
    return path


def compare_one(model: Path, built: Any, threads: int, rounds: int) -> dict[str, Any]:
    # Imported here, so that the other steps do without numpy.
    import numpy as np

    from ..compare.networks import error_over_limit, median_ms
    from ..compare.product import Library
    from ..compare.runtimes import example, onnx_session

    session, rng = onnx_session(model, threads), np.random.default_rng(0)
    feed = {
        port["name"]: example(port["name"], port["shape"], port["dtype"], rng)
        for port in built["entries"][0]["inputs"]
    }
    library = Library(built, feed)
    try:
        library.run()
        pairs = zip(library.outputs.values(), session.run(None, feed), strict=True)
        error = max(error_over_limit(ours, theirs) for ours, theirs in pairs)
        if error > 1:
            reason = f"the outputs differ by {error:.3g} times the limit"
            return {"status": "failed", "reason": reason, "wrong_answer": True}
        runners = {"ours": library.run, "onnx_runtime": lambda: session.run(None, feed)}
        times = median_ms(runners, rounds)
        return {"status": "passed", "error_over_limit": error, "milliseconds": times}
    finally:
        library.close()


def compare(settings: Settings) -> Findings:
    source, cores = settings.cpu_libraries, len(os.sched_getaffinity(0))
    if not source:
        raise Skipped("--cpu-libraries names no folder")
    rows: list[dict[str, Any]] = []
    for entry in json.loads((source / MANIFEST).read_text()):
        threads, built = entry["threads"], entry["built"]
        row = {"model": entry["model"], "threads": threads, "target": built["target"]}
        if threads > cores:
            row |= {"status": "skipped", "reason": f"this machine has {cores} cores"}
        else:
            try:
                model = unpack(entry["model"], source, settings.folder)
                built["library"] = unpack(built["library"], source, settings.folder)
                row |= compare_one(model, built, threads, 1 if settings.small else ROUNDS)
            except (RuntimeError, OSError, lzma.LZMAError) as error:
                row |= {"status": "failed", "reason": str(error)}
        rows.append(row)
        yield {"libraries": rows, "wrong_answer": any("wrong_answer" in row for row in rows)}
    if reasons := [row["reason"] for row in rows if row["status"] == "failed"]:
        raise Failed(reasons[0])
    if all(row["status"] == "skipped" for row in rows):
        raise Skipped(f"every library has more threads than this machine's {cores} cores")
