"""Ends a step's processes. They are found by session, as `tune` gives each worker its own group."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 0.05
# After SIGTERM, `tune` has this long to log the trials that it has in hand.
GRACE_SECONDS = 3


def other_members(leader: int) -> list[int]:
    members = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError, ValueError):
            stat = Path(f"/proc/{pid}/stat").read_bytes()
            state, _, _, session, *_ = stat.rpartition(b")")[2].split()
            if int(session) == leader and state != b"Z" and pid != os.getpid():
                members.append(pid)
    return members


def send(leader: int, request: signal.Signals) -> None:
    for member in other_members(leader):
        with suppress(ProcessLookupError):
            os.kill(member, request)


def end(leader: int) -> None:
    """Waits only so long, because a process that is stuck in a driver may not die at all."""
    for request in (signal.SIGTERM, signal.SIGKILL):
        send(leader, request)
        deadline = time.monotonic() + GRACE_SECONDS
        while other_members(leader) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
