"""Tunes and builds, by running `tune` and `tune build`."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from . import _cache
from ._command import call
from ._model import Built, Model, load
from ._options import BuildOptions, File, Options, SharedOptions, TuningOptions, checked, flags
from ._progress import Bar

if TYPE_CHECKING:
    from typing_extensions import Unpack


class OnnxModel(Protocol):
    def SerializeToString(self) -> bytes: ...


Source: TypeAlias = File | bytes | OnnxModel


def compile(model: Source, **options: Unpack[Options]) -> Model:
    """Tunes a model, builds it and loads it. The model is a file, or an ONNX model in memory.

    Keywords are the flags of `tune` and `tune build`, as in `time="60s"` or `dims={"n": (1, 8)}`.
    With no budget it tunes until gains dry up, and with `tune=False` it only builds. Without `log`
    and `output`, those files go to the cache. Ctrl-C stops it, and the log keeps every trial.
    """
    built = build(model, **options)
    loaded = load(built.library, task=options.get("task"))
    loaded.built = built
    return loaded


def build(model: Source, **options: Unpack[Options]) -> Built:
    """As `compile`, but does not load the library, which may be for another machine."""
    given = checked(options)
    with _cache.scratch() as scratch:
        source, identity = _as_file(model, scratch)
        aliases = {str(scratch / "model.onnx"): "the model"}
        if isinstance(given.get("calibration"), Mapping):
            given["calibration"] = _save_arrays(given["calibration"], scratch / "samples.npz")
            aliases[str(given["calibration"])] = "calibration"

        tuning, logs = None, [given["log"]] if "log" in given else []
        if given.get("tune", True):
            log = logs[0] if logs else _cache.log(_cache.digest(identity, _settings(given)))
            tuning = _tune(source, log, given, aliases)
            # New records go beside a log of Ansor's. A model with no tasks has none at all.
            logs = [path for path in (tuning["log"], log) if Path(path).exists()][:1]

        output = given.get("output", scratch / "libmodel.so")
        words = flags(given, SharedOptions, BuildOptions) + [
            f"--log={os.fspath(it)}" for it in logs
        ]
        report = call(["build", "--json", f"--output={os.fspath(output)}", *words, source], aliases)
        if "output" not in given:
            output = _cache.keep(output, _cache.file_digest(output))
            report.update(library=str(output), header=None)
    return Built(Path(output).absolute(), report, tuning)


def _tune(
    source: str, log: File, options: dict[str, Any], aliases: dict[str, str]
) -> dict[str, Any]:
    only = {"tasks": options["task"]} if "task" in options else {}
    words = flags(only | options, SharedOptions, TuningOptions)
    with closing(Bar(options.get("progress"))) as bar:
        arguments = [source, "--json", "--progress=json", f"--log={os.fspath(log)}", *words]
        summary = call(arguments, aliases, bar.show)
        bar.finish(summary)
    return summary


def _as_file(model: Source, scratch: Path) -> tuple[str, str]:
    """A path that no command takes for a flag or a command, and what the model's log is kept by."""
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        is_ambiguous = name.startswith("-") or name.isalpha() or not name
        return os.path.join(".", name) if is_ambiguous else name, os.path.realpath(name)
    if not isinstance(model, bytes) and not hasattr(model, "SerializeToString"):
        raise TypeError(
            f"a model is a path, an ONNX ModelProto or its bytes, not a {type(model).__name__}; "
            'for a PyTorch module, use torch.compile(module, backend="tune")'
        )
    path = scratch / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return str(path), _cache.file_digest(path)


def _settings(options: Mapping[str, Any]) -> list[str]:
    """A log lends its flags to later runs, so runs share a cached one only if theirs agree."""
    stable = {**options, "calibration": "calibration" in options}
    return flags(stable, SharedOptions) + flags(
        {"device": options.get("device", ())}, TuningOptions
    )


def _save_arrays(arrays: Mapping[str, Any], path: Path) -> Path:
    """`numpy.savez` would take an array named `file` for its own argument."""
    import numpy as np

    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, np.asarray(array), allow_pickle=False)
    return path
