"""A tuning run's progress bar, in a terminal or a notebook."""

import sys
from typing import Any

BOUNDED = "Tuning {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
UNBOUNDED = "Tuning until gains dry up: {elapsed}{postfix}"


class Bar:
    """It appears with the first trial. Unless told, it is shown only where a person watches."""

    def __init__(self, is_shown: bool | None) -> None:
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        is_watched = hasattr(shell, "kernel") or bool(sys.stderr and sys.stderr.isatty())
        self._is_shown = is_watched if is_shown is None else is_shown
        self._bar: Any = None

    def show(self, progress: dict[str, Any]) -> None:
        if not self._is_shown:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            is_bounded = progress["share"] is not None
            form = BOUNDED if is_bounded else UNBOUNDED
            self._bar = tqdm(total=1.0 if is_bounded else None, bar_format=form)
        self._bar.n = progress["share"] or 0
        self._bar.set_postfix_str(progress["status"])

    def finish(self, summary: dict[str, Any]) -> None:
        kind = "estimated total" if summary["estimated"] else "total"
        status = f"{summary['trials']} trial(s), {kind} {summary['total_ms']:.4g} ms"
        if self._bar is not None:
            self.show({"share": self._bar.total, "status": status})

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
