"""Attaches the tracer to a process of `gradcase explain` at the moment when it imports torch.

Importing torch any sooner would get ahead of scripts that first set its environment variables.
"""

from __future__ import annotations

import atexit
import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any

import gradcase.tracer.frames  # noqa: F401 (it notes the starting directory)
from gradcase.tracer.journal import SETTINGS_VARIABLE, JournalSession, Settings


def wait_for_torch() -> None:
    settings = Settings(*json.loads(os.environ[SETTINGS_VARIABLE]))
    session = JournalSession(settings)
    session.write("started")
    sys.meta_path.insert(0, _TorchFinder(session, settings))


class _TorchFinder:
    def __init__(self, session: JournalSession, settings: Settings) -> None:
        self._session = session
        self._settings = settings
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
        from gradcase.tracer.attachment import attach, detach, examine

        attach(self._session, content_checks=self._settings.content_checks)
        self._session.write("torch", str(torch.__version__))
        atexit.register(detach, self._session)
        print_exception = sys.excepthook

        def examine_first(
            kind: type[BaseException], error: BaseException, traceback: TracebackType | None
        ) -> None:
            examine(error)
            print_exception(kind, error, traceback)

        sys.excepthook = examine_first
