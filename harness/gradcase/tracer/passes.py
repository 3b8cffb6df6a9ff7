"""Knows when a backward pass begins and ends, however it was called."""

from __future__ import annotations

import sys
import threading
from typing import Any, Callable, Sequence

import torch

from gradcase.tracer.frames import Stack, capture
from gradcase.tracer.patches import Patches

# On a GPU the engine has threads of its own, where a pass within a pass begins.
_current_task = getattr(torch._C, "_current_graph_task_id", lambda: -1)


class Pass:
    def __init__(self, stack: Stack, roots: Sequence[Any], inputs: Sequence[Any]) -> None:
        self.stack = stack
        self.roots = roots
        self.inputs = inputs
        self.savers: dict[Any, Any] | None = None  # filled in when first needed


class Passes:
    """Stands in for autograd's engine, which `backward` and `grad` both look up at each call."""

    def __init__(self, on_done: Callable[[], None], on_failed: Callable[[Pass, RuntimeError], None]) -> None:
        self._engine = torch.autograd.Variable._execution_engine
        self._on_done = on_done
        self._on_failed = on_failed
        self._running: list[tuple[int, Pass]] = []

    def install(self, patches: Patches) -> None:
        patches.replace(torch.autograd.Variable, "_execution_engine", self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def current(self) -> Pass | None:
        """This thread's innermost pass or, in a thread of the engine, the latest."""
        return self._in_this_thread() or next((each for _, each in self._running[::-1]), None)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        outer = self.current() if _current_task() != -1 else self._in_this_thread()
        stack = outer.stack if outer else capture(sys._getframe())
        this = Pass(stack, args[0], args[4] if len(args) > 4 else ())
        entry = (threading.get_ident(), this)
        self._running.append(entry)
        try:
            gradients = self._engine.run_backward(*args, **kwargs)
        except RuntimeError as error:
            self._on_failed(this, error)
            raise
        finally:
            self._running.remove(entry)
        if outer is None:
            self._on_done()
        return gradients

    def _in_this_thread(self) -> Pass | None:
        return next((each for thread, each in self._running[::-1] if thread == threading.get_ident()), None)
