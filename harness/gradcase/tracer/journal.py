"""The file through which traced processes report to `gradcase explain`.

Each event is one appended line, written at once: many processes share the file, and any may be killed.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from typing import Any, NamedTuple

from gradcase.tracer.findings import Finding
from gradcase.tracer.session import Session

SETTINGS_VARIABLE = "GRADCASE_EXPLAIN"


class Settings(NamedTuple):
    journal: str
    content_checks: bool
    steps: int | None


class JournalSession(Session):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def write(self, event: str, value: Any = None) -> None:
        # A child may outlive the command, and with it the journal's folder.
        with contextlib.suppress(FileNotFoundError), open(self._settings.journal, "ab", buffering=0) as file:
            file.write(json.dumps([event, value]).encode() + b"\n")

    def add(self, finding: Finding) -> None:
        if not self.knows(finding.identity):
            self.write("finding", finding.as_json())
        super().add(finding)

    def admit(self, blind_spot: str) -> None:
        if blind_spot not in self.unseen:
            self.write("unseen", blind_spot)
        super().admit(blind_spot)

    def count_backward(self) -> None:
        steps = self._settings.steps
        if steps is not None and self.backward_passes >= steps:
            # The script caught the request to stop, or it ended only a thread.
            sys.stdout.flush()
            os._exit(0)
        super().count_backward()
        self.write("backward")
        if self.backward_passes == steps:
            self.write("stopped")
            raise SystemExit(0)


class Run(Session):
    """All the processes' events together."""

    def __init__(self, journal: str) -> None:
        super().__init__()
        self.started = False
        self.stopped = False
        self.torch: str | None = None
        with open(journal, "rb") as file:
            for line in file:
                if line.endswith(b"\n"):  # else a child that still runs is writing it
                    self._read(*json.loads(line))

    def _read(self, event: str, value: Any) -> None:
        if event == "finding":
            self.add(Finding.from_json(value))
        elif event == "unseen":
            self.admit(value)
        elif event == "backward":
            self.count_backward()
        elif event == "torch":
            self.torch = value
        self.started |= event == "started"
        self.stopped |= event == "stopped"
