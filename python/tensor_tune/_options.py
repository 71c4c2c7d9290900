"""Keywords, as the flags of `tune` and `tune build` with the same names."""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

File: TypeAlias = str | os.PathLike[str]
Time: TypeAlias = str | float
Texts: TypeAlias = str | Sequence[str]
Extent: TypeAlias = int | str | tuple[int, int]
"""A number, or a range with both ends, as `(1, 512)` or `"1..512"`."""


class SharedOptions(TypedDict, total=False):
    weights: File
    input_shapes: str | Mapping[str, Sequence[Extent]]
    dims: str | Mapping[str, Extent]
    input_values: str | Mapping[str, Any]
    model_inputs: Texts
    model_outputs: Texts
    state: str | Mapping[str, str]
    max_extent: int
    precision: Literal["float32", "bfloat16", "float16", "int8"]
    weight_precision: Literal["float16", "int8", "int4"]
    calibration: File | Mapping[str, Any]
    max_error: str | float
    target: str
    target_host: str
    threads: int
    llvm: File
    nvrtc: File
    compile_on: Texts
    compile_workers: int
    local_compile_workers: int


class TuningOptions(TypedDict, total=False):
    fresh: bool
    only_new: bool
    time: Time
    trials: int
    trials_per_task: int
    early_stopping: int
    tasks: str | int
    strategy: Literal["evolve", "random", "grid", "propose"]
    space: Literal["full", "ansor"]
    cost_model: File
    from_: File | Sequence[File]
    estimate: bool
    seed: int
    device: Texts
    worker_path: str
    copy_worker: bool | File
    workers: int
    reconnect_for: Time
    number: int
    repeat: int
    min_repeat_ms: int
    timeout: Time
    flush_cache: bool
    constants: str


class BuildOptions(TypedDict, total=False):
    task: int
    strict: bool
    cross_compiler: File
    cross_compiler_options: str


class Options(SharedOptions, TuningOptions, BuildOptions, total=False):
    """The keywords of `compile` and `build`. `tune --help` and `tune build --help` explain them."""

    log: File
    output: File
    tune: bool
    progress: bool


def checked(options: Mapping[str, Any], more: Iterable[str] = ()) -> dict[str, Any]:
    """The options that are not None."""
    known = [*Options.__annotations__, *more]
    for name in options:
        if name not in known:
            close = "".join(
                f"; did you mean {it!r}?" for it in difflib.get_close_matches(name, known, 1)
            )
            raise TypeError(f"there is no option {name!r}{close}")
    return {name: value for name, value in options.items() if value is not None}


def flags(options: Mapping[str, Any], *groups: type) -> list[str]:
    """The options of these groups. A value follows its `=`, so it is never taken for a flag."""
    words = []
    for name in (name for group in groups for name in group.__annotations__ if name in options):
        flag, value = "--" + name.rstrip("_").replace("_", "-"), options[name]
        if isinstance(value, bool):
            words += [flag] * value
        elif isinstance(value, Mapping):
            words += [f"{flag}={_pairs(name, value)}"] * bool(value)
        else:
            values = value if isinstance(value, list | tuple) else [value]
            words += [
                f"{flag}={os.fspath(it) if isinstance(it, os.PathLike) else it}" for it in values
            ]
    return words


def _pairs(option: str, values: Mapping[str, Any]) -> str:
    if option == "input_shapes":
        return " ".join(
            f"{name}:[{','.join(map(_extent, shape))}]" for name, shape in values.items()
        )
    spell = {"dims": _extent, "input_values": _value}.get(option, str)
    return ",".join(f"{name}={spell(value)}" for name, value in values.items())


def _extent(extent: Any) -> str:
    return "..".join(map(str, extent)) if isinstance(extent, tuple | list) else str(extent)


def _value(value: Any) -> str:
    import numpy as np

    array = np.asarray(value)
    elements = ",".join(str(element).lower() for element in array.ravel().tolist())
    return f"[{elements}]" if array.ndim else elements
