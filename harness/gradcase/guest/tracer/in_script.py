"""The instrument of `gradcase explain`: it attaches the tracer at the moment when a script imports torch.

Importing torch any sooner would get ahead of scripts that first set its environment variables.
"""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any

import gradcase.guest.tracer.compat.python  # noqa: F401 (it notes the starting directory)
from gradcase.guest.journal import Journal
from gradcase.guest.tracer.findings import Finding
from gradcase.guest.tracer.session import Session


def start(journal: Journal, content_checks: bool, steps: int | None) -> None:
    sys.meta_path.insert(0, _TorchFinder(journal, _JournalSession(journal, steps), content_checks))


class _JournalSession(Session):
    def __init__(self, journal: Journal, steps: int | None) -> None:
        super().__init__()
        self._journal = journal
        self._steps = steps

    def add(self, finding: Finding) -> None:
        if not self.knows(finding.identity):
            self._journal.write("finding", finding.as_json())
        super().add(finding)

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


class _TorchFinder:
    def __init__(self, journal: Journal, session: Session, content_checks: bool) -> None:
        self._journal = journal
        self._session = session
        self._content_checks = content_checks
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.origin is not None:
            self._attach_after(spec.loader)
        return spec

    def _attach_after(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_attach(torch: ModuleType) -> None:
            del loader.exec_module
            execute(torch)
            sys.meta_path.remove(self)
            self._attach(torch)

        loader.exec_module = execute_and_attach

    def _attach(self, torch: ModuleType) -> None:
        from gradcase.guest.tracer.attachment import attach, detach, examine

        attach(self._session, content_checks=self._content_checks)
        self._journal.write("torch", str(torch.__version__))
        atexit.register(detach, self._session)
        print_exception = sys.excepthook

        def examine_first(
            kind: type[BaseException], error: BaseException, traceback: TracebackType | None
        ) -> None:
            examine(error)
            print_exception(kind, error, traceback)

        sys.excepthook = examine_first
