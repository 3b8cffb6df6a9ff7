"""Sees the writes that no Tensor method makes: `out=`, in-place functions, NumPy, TorchScript, C++.

A trace function looks at the saved tensors before and after a line. That is too slow for every
line, so it is done for those that name a writing function, and for any other the first few times
that it runs while tensors are saved.
"""

from __future__ import annotations

import inspect
import math
import sys
import threading
from types import CodeType, FrameType
from typing import Any, Callable

from gradcase.guest.tracer.compat import bytecode, compiling, memory, python
from gradcase.guest.tracer.watch.frames import Owner, outside_torch, owner_of
from gradcase.guest.tracer.watch.operands import Call
from gradcase.guest.tracer.watch.origins import Origins
from gradcase.guest.tracer.watch.watchlist import Turn, Watchlist

# The bytes of saved contents to compare around a line, at its first, second, ... run.
_BUDGETS = {Owner.USER: [32 << 20] + [2 << 20] * 9, Owner.LIBRARY: [2 << 20, 0, 0]}
_ORIGIN_RUNS = 10  # how often a line of the user's is searched for the views that it made
_HOT_RUNS = 1000  # after which a function goes untraced for as long as nothing is saved
_TORCH = Owner.TORCH  # quicker to look up

TraceFunction = Callable[[FrameType, str, Any], Any]


class _Function:
    """What is known of one code object."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.owner = owner_of(code.co_filename)
        self.writing_lines = bytecode.writing_lines(code)
        self.assigned_names = bytecode.assigned_names(code) if self.owner is Owner.USER else {}
        self.runs: dict[int, int] = {}
        self.runs_while_saved: dict[int, int] = {}
        self.is_hot = False


class LineTracer:
    def __init__(
        self,
        watchlist: Watchlist,
        origins: Origins,
        on_exception: Callable[[BaseException], None],
        on_compile: Callable[[], None],
    ) -> None:
        self._watchlist = watchlist
        self._origins = origins
        self._on_exception = on_exception
        self._on_compile = on_compile
        self._functions: dict[int, _Function] = {}  # by identity: hashing a code object is slow
        self._binding: dict[int, tuple[FrameType, int, list[str]]] = {}  # by thread
        self._calls: dict[FrameType, Call] = {}
        self._worn: set[tuple[int, int]] = set()  # lines of hot loops, which get the shortest path
        self._running = True

    def enter_thread(self) -> bool:
        """Start to trace this thread, unless a debugger or a coverage tool does so already."""
        if sys.gettrace() is not None:
            if sys.getprofile() is None:
                sys.setprofile(self._on_profile)
            return False
        self._watchlist.turns[threading.get_ident()] = None
        sys.settrace(self._on_call)
        self._trace_stack(python.frame(), Owner.USER)
        return True

    def leave_thread(self) -> None:
        if sys.getprofile() == self._on_profile:
            sys.setprofile(None)
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
            frame: FrameType | None = python.frame()
            while frame is not None:
                frame.f_trace, frame.f_trace_lines = None, True
                frame = frame.f_back
        self._watchlist.turns.pop(threading.get_ident(), None)
        self._binding.pop(threading.get_ident(), None)

    def stop(self) -> None:
        """Threads that outlive the session leave at their next call."""
        self._running = False

    def refresh(self) -> None:
        """Treat every line as new again."""
        self._worn.clear()
        for function in list(self._functions.values()):
            function.runs.clear()
            function.runs_while_saved.clear()

    def untraced(self, hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Run a hook out of sight of tensor subclasses and of the trace function, which doubles its cost."""
        on_call, turns = self._on_call, self._watchlist.turns

        def run(argument: Any) -> Any:
            is_traced = sys.gettrace() == on_call
            if not is_traced:  # a debugger may have taken over since
                turns.pop(threading.get_ident(), None)
            elif python.PAUSING_IS_CHEAP:
                sys.settrace(None)
            try:
                with memory.unobserved():
                    return hook(argument)
            finally:
                if is_traced and python.PAUSING_IS_CHEAP:
                    sys.settrace(on_call)

        return run

    def wake(self) -> None:
        """The first tensor is being saved: trace the functions that began while there was none."""
        turns = self._watchlist.turns
        this_thread = threading.get_ident()
        if len(turns) > 1:
            for thread, innermost in python.frames_by_thread().items():
                if thread in turns and thread != this_thread:
                    self._trace_stack(innermost, Owner.LIBRARY)
        if this_thread in turns:
            self._trace_stack(python.frame(), Owner.LIBRARY)
            turns[this_thread] = self._resume(python.frame())

    def _trace_stack(self, frame: FrameType | None, lowest: Owner) -> None:
        while frame is not None:
            if owner_of(frame.f_code.co_filename) >= lowest:
                frame.f_trace, frame.f_trace_lines = self._on_line, True
            frame = frame.f_back

    def _function(self, code: CodeType) -> _Function:
        function = self._functions.get(id(code))
        if function is None:
            function = self._functions[id(code)] = compiling.uncompiled(_Function, code)
            if compiling.starts_compiling(code):
                self._on_compile()
        return function

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> TraceFunction | None:
        code = frame.f_code
        owner = owner_of(code.co_filename)
        if not owner:  # the tracer's own
            return None
        if not self._running:
            self.leave_thread()
        elif owner is _TORCH:
            function = self._functions.get(id(code)) or self._function(code)
            if function.writing_lines and (self._watchlist.alive or "inplace" in code.co_varnames):
                return self._on_torch_line
        elif owner is Owner.PLUMBING:
            if code.co_filename == threading.__file__ and code.co_name in ("wait", "join"):
                self._note_waiting()
        elif python.is_generated_method(code):
            return None
        elif self._watchlist.alive or (owner is Owner.USER and not self._function(code).is_hot):
            return self._on_line
        return None

    def _note_waiting(self) -> None:
        """Whatever changes while a line waits is the work of a thread, perhaps one that is not traced."""
        turn = self._watchlist.turns.get(threading.get_ident())
        if turn is not None:
            turn.start = math.inf

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "exception":
            self._on_exception(argument[1].with_traceback(argument[2]))
            return
        watchlist = self._watchlist
        thread = threading.get_ident()
        if event == "line" and (id(frame.f_code), frame.f_lineno) in self._worn:
            is_wanted = watchlist.turns.get(thread) or watchlist.doubted or thread in self._binding
            if watchlist.alive and not is_wanted:
                return
        if thread in self._binding and self._binding[thread][0] is frame:
            self._origins.note_variables(*self._binding.pop(thread))
        elif python.LOCALS_GO_STALE and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            frame.f_locals  # noqa: B018 (reading it drops what the last copy kept alive)
        if event == "line":
            upcoming = self._begin(frame, thread)
        else:
            upcoming = self._resume(frame.f_back) if watchlist.alive else None
        finished = watchlist.turns.get(thread)
        if (finished or upcoming) and watchlist.alive:
            with memory.unobserved():
                watchlist.look(finished, upcoming)
        watchlist.turns[thread] = upcoming

    def _begin(self, frame: FrameType, thread: int) -> Turn | None:
        function, line = self._function(frame.f_code), frame.f_lineno
        runs = function.runs[line] = function.runs.get(line, 0) + 1
        if runs <= _ORIGIN_RUNS and line in function.assigned_names:
            self._binding[thread] = (frame, line, function.assigned_names[line])
        if self._watchlist.alive:
            function.runs_while_saved[line] = function.runs_while_saved.get(line, 0) + 1
            turn = self._turn(frame, function)
            if turn is None and runs > _HOT_RUNS:
                self._worn.add((id(frame.f_code), line))
            return turn
        if runs > _HOT_RUNS:
            function.is_hot, frame.f_trace_lines = True, False
        return None

    def _resume(self, inner: FrameType | None) -> Turn | None:
        """The rest of the line that called `inner`."""
        frame = outside_torch(inner)
        return frame and self._turn(frame, self._function(frame.f_code))

    def _turn(self, frame: FrameType, function: _Function) -> Turn | None:
        budgets = _BUDGETS[function.owner]
        runs = function.runs_while_saved.get(frame.f_lineno, 1)
        names_a_writer = frame.f_lineno in function.writing_lines
        if runs > len(budgets) and not names_a_writer and not self._watchlist.doubted:
            return None
        budget = budgets[runs - 1] if runs <= len(budgets) else 0
        return Turn(frame, self._watchlist.now(), budget=budget, names_a_writer=names_a_writer)

    def _on_torch_line(self, frame: FrameType, event: str, argument: Any) -> None:
        if frame in self._calls:
            self._calls.pop(frame).finish()
        if event == "line" and frame.f_lineno in self._function(frame.f_code).writing_lines:
            self._calls[frame] = Call(frame, self._watchlist, self._origins)

    def _on_profile(self, frame: FrameType, event: str, argument: Any) -> None:
        """The lesser route, without line events: look around the calls that name a writing function."""
        if not self._running:
            self.leave_thread()
        elif event == "c_call":
            code = frame.f_code
            if (
                owner_of(code.co_filename) >= Owner.TORCH
                and frame.f_lineno in self._function(code).writing_lines
            ):
                self._calls[frame] = Call(frame, self._watchlist, self._origins)
        elif event in ("c_return", "c_exception") and frame in self._calls:
            self._calls.pop(frame).finish()
