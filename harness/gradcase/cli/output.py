"""Terminal output that several commands share. No text is read as markup."""

from __future__ import annotations

import contextlib
import sys
import threading
from typing import Any, Iterator

import msgspec
from rich.console import Console
from rich.filesize import decimal

from gradcase import storage
from gradcase.environments.protocol import Advance


def make_console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 160
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


notices = make_console(stderr=True)


def notice(text: str, style: str | None = None) -> None:
    notices.print(text, style=style, soft_wrap=True)


def print_json(**fields: Any) -> None:
    document = msgspec.json.encode({"format": storage.FORMAT, **fields})
    sys.stdout.buffer.write(msgspec.json.format(document) + b"\n")
    sys.stdout.flush()


class Meter:
    """Progress bars on a terminal, and a line for each installation in a log."""

    def __init__(self) -> None:
        from rich import progress  # slow to import

        self._bars = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=notices,
            transient=True,
            redirect_stdout=False,
            disable=not notices.is_terminal,
        )
        self._guard = threading.Lock()

    @contextlib.contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Advance]:
        with self._guard:
            self._bars.start()
            task = self._bars.add_task(label, total=total)
        try:
            yield lambda count: self._bars.advance(task, count)
        finally:
            with self._guard:
                self._bars.remove_task(task)
                if not self._bars.tasks and not self._bars.disable:
                    self._bars.stop()

    @contextlib.contextmanager
    def installing(self, label: str, size: int) -> Iterator[Advance]:
        notice(f"Installing {label}" + (f" ({decimal(size)})" if size else ""), "dim")
        with self.bar(label[:50], size or None) as advance:
            yield advance
