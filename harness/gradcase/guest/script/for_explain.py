"""The instrument of `gradcase explain`: the tracer, attached to a whole script."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import os
import sys
from types import TracebackType
from typing import Any

import gradcase.guest.torch_api.python  # noqa: F401 (it notes the starting directory)
from gradcase.guest.after_import import after_import
from gradcase.wire.findings import Finding
from gradcase.wire.journal import Journal
from gradcase.wire.session import Session


def start(journal: Journal, content_checks: bool, steps: int | None) -> None:
    after_import(
        "torch", functools.partial(_attach, journal, _JournalSession(journal, steps), content_checks)
    )


class _JournalSession(Session):
    def __init__(self, journal: Journal, steps: int | None) -> None:
        super().__init__()
        self._journal = journal
        self._steps = steps

    def add(self, finding: Finding) -> bool:
        if is_new := super().add(finding):
            self._journal.write("finding", dataclasses.asdict(finding))
        return is_new

    def admit(self, blind_spot: str) -> None:
        if blind_spot not in self.unseen:
            self._journal.write("unseen", blind_spot)
        super().admit(blind_spot)

    def count_backward(self) -> None:
        if self._steps is not None and self.backward_passes >= self._steps:
            # The script caught the request to stop, or it ended only a thread.
            sys.stdout.flush()
            os._exit(0)
        super().count_backward()
        self._journal.write("backward")
        if self.backward_passes == self._steps:
            self._journal.write("stopped")
            raise SystemExit(0)


def _attach(journal: Journal, session: Session, content_checks: bool, torch: Any) -> None:
    from gradcase.guest.tracer.attachment import attach, detach, examine

    attach(session, content_checks=content_checks)
    journal.write("torch", str(torch.__version__))
    journal.write("engine", session.engine)
    atexit.register(detach, session)
    print_exception = sys.excepthook

    def examine_first(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        examine(error)
        print_exception(kind, error, traceback)

    sys.excepthook = examine_first
