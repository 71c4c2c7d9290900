"""Runs the wheel's `tune` command, and turns what it prints into results, warnings and errors."""

import json
import logging
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._errors import ArgumentError, TuneError, TuneWarning

BINARY = Path(__file__).parent / "bundle" / "bin" / "tune"
BAD_USAGE = 2

logger = logging.getLogger("tensor_tune")


def call(
    arguments: Sequence[str],
    aliases: Mapping[str, str],
    show: Callable[[dict[str, Any]], None] = lambda _: None,
) -> dict[str, Any]:
    """The command's JSON. `aliases` say what to call the files that the user has never seen."""
    with tempfile.TemporaryFile() as result:
        # In a session of its own it gets one SIGINT for each Ctrl-C, from us, wherever we run.
        process = subprocess.Popen(
            [BINARY, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=result,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        try:
            said = _listen(process, aliases, show)
        except BaseException:
            _stop(process)
            raise
        if process.returncode:
            raise _failure(process.returncode, said)
        result.seek(0)
        return dict(json.load(result))


def _listen(
    process: subprocess.Popen[str],
    aliases: Mapping[str, str],
    show: Callable[[dict[str, Any]], None],
) -> list[str]:
    assert process.stderr
    said = []
    for line in process.stderr:
        if line.startswith('{"progress":'):
            show(json.loads(line)["progress"])
            continue
        for path, alias in aliases.items():
            line = line.replace(path, alias)
        said.append(line.rstrip("\n"))
        if line.startswith("warning: "):
            warnings.warn(said[-1].removeprefix("warning: "), TuneWarning, stacklevel=1)
        else:
            logger.info("%s", said[-1])
    process.wait()
    process.stderr.close()
    return said


def _stop(process: subprocess.Popen[str]) -> None:
    """The first signal lets a run finish its log, and a second ends it at once."""
    while process.returncode is None:
        try:
            process.send_signal(signal.SIGINT)
            process.communicate()
        except KeyboardInterrupt:
            continue


def _failure(status: int, said: list[str]) -> TuneError:
    first = next((n for n, line in enumerate(said) if line.startswith("error: ")), None)
    if first is None:
        how = (
            f"was killed by {signal.Signals(-status).name}"
            if status < 0
            else f"exited with {status}"
        )
        return TuneError("\n".join([f"tune {how}", *said[-10:]]))
    # The parser of flags follows its message with a blank line and advice for a shell.
    message = "\n".join(said[first:]).removeprefix("error: ")
    if status == BAD_USAGE:
        return ArgumentError(message.partition("\n\nUsage:")[0].partition("\n\nFor more")[0])
    return TuneError(message)
