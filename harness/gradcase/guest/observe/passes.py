"""Knows when a backward pass begins and ends, however it was called."""

from __future__ import annotations

import threading
from typing import Any, Callable, Protocol, Sequence

from gradcase.guest.observe.frames import Stack, capture
from gradcase.guest.torch_api import python
from gradcase.guest.torch_api.engine import Engine, is_in_a_pass


class Pass:
    def __init__(self, stack: Stack, roots: Sequence[Any], inputs: Sequence[Any]) -> None:
        self.stack = stack
        self.roots = roots
        self.inputs = inputs
        self.savers: dict[Any, Any] | None = None  # filled in when first needed


class Listener(Protocol):
    def before_pass(self, backward: Pass) -> None: ...

    def on_failed_pass(self, backward: Pass, error: RuntimeError) -> None: ...

    def after_pass(self) -> None:
        """Not for a pass within another."""


class Passes(Engine):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._running: list[tuple[int, Pass]] = []

    def current(self) -> Pass | None:
        """This thread's innermost pass or, in a thread of the engine, the latest."""
        return self._in_this_thread() or next((each for _, each in self._running[::-1]), None)

    def run_pass(
        self, roots: Sequence[Any], inputs: Sequence[Any], accumulates: bool, run: Callable[[], Any]
    ) -> Any:
        outer = self.current() if is_in_a_pass() else self._in_this_thread()
        stack = outer.stack if outer else capture(python.frame())
        this = Pass(stack, roots, inputs)
        entry = (threading.get_ident(), this)
        self._running.append(entry)
        try:
            self._listener.before_pass(this)
            gradients = run()
        except RuntimeError as error:
            self._listener.on_failed_pass(this, error)
            raise
        finally:
            self._running.remove(entry)
        if outer is None:
            self._listener.after_pass()
        return gradients

    def _in_this_thread(self) -> Pass | None:
        return next((each for thread, each in self._running[::-1] if thread == threading.get_ident()), None)
