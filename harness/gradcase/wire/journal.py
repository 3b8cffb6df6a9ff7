"""The file through which an instrument in a user's script reports to the host.

Each event is one appended line, written at once: many processes share the file, and any may be killed.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
from typing import Any, Mapping

VARIABLE = "GRADCASE_GUEST"


class Journal:
    def __init__(self, path: str) -> None:
        self.path = path

    def write(self, event: str, value: Any = None) -> None:
        line = json.dumps([event, value], ensure_ascii=False).encode(errors="replace")
        # A child may outlive the command, and with it the journal's folder.
        with contextlib.suppress(FileNotFoundError), open(self.path, "ab", buffering=0) as file:
            file.write(line + b"\n")

    def read(self) -> list[tuple[str, Any]]:
        events = []
        with open(self.path, "rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, TypeError):  # a child that still runs is writing it
                    event, value = json.loads(line)
                    events.append((event, value))
        return events


def settings(journal: str, instrument: str, options: Mapping[str, Any]) -> dict[str, str]:
    """The variable that makes a guest call `start(journal, **options)` of the module `instrument`."""
    return {VARIABLE: json.dumps([journal, instrument, options])}


def start_instrument() -> None:
    path, instrument, options = json.loads(os.environ[VARIABLE])
    journal = Journal(path)
    journal.write("started")
    importlib.import_module(instrument).start(journal, **options)
