"""The process of one step. It is given a pickle of the work, and a file for its findings."""

import json
import os
import pickle
import signal
import sys
import threading
import traceback
from pathlib import Path

from . import session
from .settings import Failed, Findings, Skipped


def end_with_parent() -> None:
    """The parent holds the other end of stdin, so no step outlives one that is killed outright."""
    os.read(sys.stdin.fileno(), 1)
    session.send(os.getpid(), signal.SIGKILL)
    os._exit(1)


def with_status(work: Path) -> Findings:
    try:
        yield from pickle.loads(work.read_bytes())()
        yield {"status": "passed"}
    except Skipped as reason:
        yield {"status": "skipped", "reason": str(reason)}
    except Failed as reason:
        yield {"status": "failed", "reason": str(reason)}
    except Exception as error:
        traceback.print_exc()
        yield {"status": "failed", "reason": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    threading.Thread(target=end_with_parent, daemon=True).start()
    work, findings = map(Path, sys.argv[1:])
    with findings.open("w") as file:
        for finding in with_status(work):
            print(json.dumps(finding), file=file, flush=True)
