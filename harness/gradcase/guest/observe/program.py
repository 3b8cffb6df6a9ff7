"""Turns what the trace function and the stand-ins see of the program into events."""

from __future__ import annotations

import ast
import functools
from types import CodeType, FrameType
from typing import Any, Callable

import torch

from gradcase.guest.observe import events, statements, syntax, values
from gradcase.guest.observe.attention import NEW
from gradcase.guest.observe.frames import Owner, outside_torch, owner_of
from gradcase.guest.observe.methods import Afterwards, WriteCall
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import compiling, memory, modules, python
from gradcase.guest.torch_api.patches import Patches

_SUBJECT = "the program's own values"


class Program:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.is_enabled = False
        self._begun: dict[int, Statement] = {}  # by frame
        self._given_tensors: dict[int, CodeType] = {}  # a library's functions, by identity

    def install(self, patches: Patches, *, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        if is_enabled:
            for owner in (torch.nn.Module, torch.optim.Optimizer):
                patches.replace(owner, "state_dict", self._waking(owner.state_dict))
            loader = torch.utils.data.DataLoader
            patches.replace(loader, "__iter__", self._waking(loader.__iter__, events.Epoch()))
            if hasattr(torch.utils, "swap_tensors"):  # from torch 2.3
                patches.replace(torch.utils, "swap_tensors", self._letting_go(torch.utils.swap_tensors))

    def finish(self) -> None:
        self._begun.clear()
        self._stream.send(events.Finish())
        self._stream.forget()

    @property
    def is_busy(self) -> bool:
        return bool(self._stream.waiting) or self._follows_a_suspect()

    def prepare_for_rest(self) -> bool:
        """A statement that has run for so long is one such as `results.append(train())`."""
        if self._follows_a_suspect():
            return False
        self._stream.waiting.clear()
        self._begun.clear()
        return True

    def on_call(self, frame: FrameType) -> bool:
        if not self.is_enabled:
            return False
        stream, code = self._stream, frame.f_code
        if code.co_name == "step":
            self.on_torch_call(frame)
        if code.co_name == "__getitem__" or stream.kept.suspects:
            stream.send(events.Call(frame))
        if stream.attention.is_new(id(code)) and stream.guarded(_SUBJECT, _is_given_tensors, frame):
            self._given_tensors[id(code)] = code
            return True
        return self._needs_lines() or stream.kept.may_be_read_in(code)

    def on_torch_call(self, frame: FrameType) -> None:
        """Of a function that `modules.TOLD_OF` names."""
        if not self.is_enabled or not frame.f_code.co_argcount:
            return
        first, name = python.first_argument(frame), frame.f_code.co_name
        if name == modules.CALL:
            self._stream.send(events.LayerCall(first, frame))
        elif name == "step" and values.is_a(first, torch.optim.Optimizer):
            self._stream.send(events.Step(first, frame.f_back or frame))
        elif name != "step" and values.is_a(first, torch.Tensor):
            self._stream.guarded(_SUBJECT, self._write_in_torch, frame, first, "function")

    def on_torch_write(self, frame: FrameType) -> None:
        if self.is_enabled and (tensor := modules.written_input(frame)) is not None:
            self._stream.guarded(_SUBJECT, self._write_in_torch, frame, tensor, "layer")

    def on_event(self, frame: FrameType, event: str, argument: Any, is_new: bool) -> None:
        stream, code = self._stream, frame.f_code
        if event != "exception" and self._needs_lines():
            stream.send(events.Line(frame, event, argument))
        if frame in stream.waiting:
            stream.end_waiting(frame, event, argument)
        if event != "line":
            self._begun.pop(id(frame), None)
        elif self.is_enabled:
            is_new = is_new and (id(code) in self._given_tensors or owner_of(code.co_filename) is Owner.USER)
            if is_new or stream.kept.may_be_read_in(code):
                stream.guarded(_SUBJECT, self._begin_statement, frame, is_new)

    def before_write(self, call: WriteCall) -> Afterwards:
        filename = call.frame.f_code.co_filename
        is_direct = owner_of(filename) > Owner.TORCH
        if not self.is_enabled or not (is_direct or filename.endswith(modules.INIT_FILE)):
            return None
        actions = self._stream.guarded(_SUBJECT, self._write_by_method, call, is_direct)

        def afterwards() -> None:
            for action in actions or ():
                self._stream.guarded(_SUBJECT, action)

        return afterwards if actions else None

    def resume(self, frame: FrameType) -> None:
        """The trace function may have missed the start of the frame's statement."""
        if self.is_enabled and frame not in self._stream.waiting:
            self._stream.guarded(_SUBJECT, self._resume, frame)

    def _resume(self, frame: FrameType) -> None:
        if statement := statements.running_in(frame):
            self._stream.send(events.Begin(statement, frame))

    def _needs_lines(self) -> bool:
        return any(needs() for needs in self._stream.needs_lines) if self._stream.needs_lines else False

    def _follows_a_suspect(self) -> bool:
        return bool(self._stream.kept.suspects) or self._needs_lines()

    def _begin_statement(self, frame: FrameType, is_new: bool) -> None:
        statement = statements.running_in(frame)
        if statement is None or self._begun.get(id(frame)) is statement:
            return
        self._begun.pop(id(frame), None)
        if syntax.is_entered_repeatedly(statement):
            self._begun[id(frame)] = statement
        self._stream.kept.on_statement(statement, frame)
        self._stream.send(events.Begin(statement, frame))
        if is_new and (target := syntax.target_of(statement, None)) is not None:
            self._write_without_a_method(target, statement, frame)

    def _write_without_a_method(self, target: ast.expr, statement: Statement, frame: FrameType) -> None:
        value = values.nearest_value(target, frame)
        is_array = values.is_array(value)
        if is_array or (values.is_a(value, torch.Tensor) and syntax.writes_by_a_function(statement)):
            for tensor in values.tensors_within(value):
                by: Any = "array" if is_array else "function"
                self._stream.send(events.Write(frame, statement, target, tensor, by, None, []))

    def _write_in_torch(self, inner: FrameType, tensor: Any, by: Any) -> None:
        if frame := outside_torch(inner):
            self._stream.send(events.Write(frame, statements.running_in(frame), None, tensor, by, None, []))

    def _write_by_method(self, call: WriteCall, is_direct: bool) -> list[Callable[[], None]]:
        frame = outside_torch(call.frame) or call.frame
        statement = statements.running_in(frame)
        # An initialiser may write to scratch of its own.
        is_named = is_direct or values.shares_memory(
            call.frame.f_locals.get("tensor"), memory.address_of(call.tensor)
        )
        target = (
            syntax.target_of(statement, call.method if is_direct else None)
            if statement and is_named
            else None
        )
        write = events.Write(
            frame, statement, target, call.tensor, "method" if is_direct else "initialiser", call, []
        )
        self._stream.send(write)
        actions = list(write.afterwards)
        write.afterwards.clear()  # or a cycle would keep the tensor alive
        return actions

    def _waking(self, original: Callable[..., Any], event: object = None) -> Callable[..., Any]:
        """A call from a new site wakes the trace function, and lets it see the rest of that statement."""

        @functools.wraps(original)
        def wake_and_call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not compiling.is_compiling():
                self._stream.guarded(_SUBJECT, self._wake, event)
            return original(owner, *args, **kwargs)

        return wake_and_call

    def _wake(self, event: object) -> None:
        self._stream.send(event)
        frame = outside_torch(python.frame())
        if frame is not None and self._stream.attention.meet((id(frame.f_code), frame.f_lasti)) <= NEW:
            self.resume(frame)

    def _letting_go(self, swap: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(swap)
        def let_go_and_swap(*tensors: Any, **named: Any) -> Any:
            self._stream.kept.let_go([*tensors, *named.values()])
            return swap(*tensors, **named)

        return let_go_and_swap


def _is_given_tensors(frame: FrameType) -> bool:
    """An optimizer's methods count too."""
    if owner_of(frame.f_code.co_filename) is not Owner.LIBRARY or not frame.f_code.co_argcount:
        return False
    given = list(frame.f_locals.values())
    return values.is_a(python.first_argument(frame), torch.optim.Optimizer) or any(
        True for value in given for _ in values.tensors_within(value, 2)
    )
