"""Where logs and libraries are kept when the caller names no file for them."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from ._errors import TuneError

DEFAULT_GIGABYTES = 10.0


def digest(*parts: object) -> str:
    """Of values whose `repr` says all about them."""
    return str(xxhash.xxh3_128_hexdigest(ascii(parts).encode()))


def file_digest(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return str(hasher.hexdigest())


def folder(name: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(os.environ.get("TUNE_CACHE") or Path(home, "tensor-tune"), name).absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as cause:
        raise TuneError(
            f"{path}: {cause.strerror}\nhelp: TUNE_CACHE names another folder"
        ) from None
    return path


def log(key: str) -> Path:
    return folder("logs") / f"{key}.jsonl"


def library(key: str) -> Path:
    return folder("libraries") / f"{key}.so"


@contextmanager
def locked(key: str) -> Iterator[None]:
    """Makes other processes wait, so that they find the result and disturb no timing."""
    with (folder("locks") / key).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough if a child that was forked meanwhile has the file too.
            fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def scratch() -> Iterator[Path]:
    """On the cache's disk, since a model may not fit in /tmp, and libraries move by renaming."""
    with tempfile.TemporaryDirectory(dir=folder("scratch")) as path:
        yield Path(path)


def keep(built: Path, key: str) -> Path:
    """Moves a library into the cache, and deletes those longest unused if it is now too full."""
    limit = os.environ.get("TUNE_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        room = float(limit) * 1e9
    except ValueError:
        raise TuneError(f"TUNE_CACHE_GB is {limit!r}, but must be a number of gigabytes") from None
    kept = built.replace(library(key))
    found = []
    for path in kept.parent.glob("*.so"):
        with suppress(FileNotFoundError):
            status = path.stat()
            found.append((path == kept, status.st_mtime, status.st_size, path))
    for is_new, _, size, path in sorted(found, reverse=True):
        room -= size
        if room < 0 and not is_new:
            path.unlink(missing_ok=True)
    return kept


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)
