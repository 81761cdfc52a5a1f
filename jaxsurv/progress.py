"""Times the stages of a fit, and shows them on standard error."""

import logging
import time
from collections import defaultdict
from types import TracebackType
from typing import Any

logger = logging.getLogger("jaxsurv")

INTERRUPTED = "it was interrupted"


class Stages:
    """A live line on a terminal or in a notebook; elsewhere, a line for each note."""

    def __init__(self, show: bool = False) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._start = self._since = time.perf_counter()
        self._stage = "set-up"
        self._console: Any = None
        self._status: Any = None
        if show:
            from rich.console import Console

            self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
            if self._console.is_terminal or self._console.is_jupyter:
                self._status = self._console.status("")

    def __enter__(self) -> "Stages":
        if self._status:
            self._status.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._charge()
        if self._status:
            self._status.stop()

    def _charge(self) -> None:
        now = time.perf_counter()
        self.seconds[self._stage] += now - self._since
        self._since = now

    def enter(self, stage: str, detail: str = "") -> None:
        self._charge()
        if stage not in self.seconds and not self._status:
            self.note(stage)
        self._stage = stage
        if self._status:
            self._status.update(f"{stage}: {detail}" if detail else stage)

    def note(self, text: str) -> None:
        logger.info("%s", text)
        if self._console:
            self._console.print(f"[{time.perf_counter() - self._start:6.1f} s] {text}", style="dim")
