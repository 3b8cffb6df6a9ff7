"""Hands what the tracer sees to each check, and keeps their failures from the program."""

from __future__ import annotations

import functools
from types import FrameType
from typing import Any, Callable, Iterable, NamedTuple, TypeVar

import torch

from gradcase.guest.checks import arguments, overlap
from gradcase.guest.checks.datasets import Datasets
from gradcase.guest.checks.findings import Write
from gradcase.guest.checks.keeping import keeping_in, returns_a_state
from gradcase.guest.checks.kept import KeptValues
from gradcase.guest.checks.lost import LostWrites
from gradcase.guest.checks.recomputation import Recomputations, Region
from gradcase.guest.observe import statements, syntax
from gradcase.guest.observe.frames import Owner, outside_torch, owner_of, place_of
from gradcase.guest.observe.methods import Afterwards, WriteCall
from gradcase.guest.observe.saving import Saver
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.values import shares_memory, value_of
from gradcase.guest.observe.watchlist import Watched, Watchlist
from gradcase.guest.torch_api import checkpoints, compiling, memory, modules, python
from gradcase.guest.torch_api.patches import Patches
from gradcase.wire.findings import Finding
from gradcase.wire.session import Sessions

_UNDECIDED = (
    "whether the __getitem__ at {} changes its stored data for good, since no sample was fetched twice"
)

Result = TypeVar("Result")


class _Waiting(NamedTuple):
    statement: Statement
    actions: dict[str, Callable[[], None]]


class Checks:
    def __init__(
        self,
        sessions: Sessions,
        watchlist: Watchlist,
        pay_attention: Callable[[], None],
        follow: Callable[[FrameType], bool],
        saver_of: Callable[[Watched], Saver | None],
    ) -> None:
        self._sessions, self._pay_attention, self._follow = sessions, pay_attention, follow
        self._enabled = False
        self._waiting: dict[FrameType, _Waiting] = {}
        self._begun: dict[int, Statement] = {}  # by frame
        self._result: Any = None  # of the function whose last statement has just ended
        self._woken_for: set[object] = set()
        self._lost = LostWrites(sessions.report, functools.partial(self._after, "lost"))
        self._kept = KeptValues(watchlist, sessions.report)
        self._datasets = Datasets(sessions.report)
        self._recomputations = Recomputations(
            watchlist, sessions.report, saver_of, functools.partial(self._guarded, "checkpoints")
        )

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting) or self._follows_a_suspect()

    def prepare_for_rest(self) -> bool:
        """A statement that has run for so long is one such as `results.append(train())`."""
        if self._follows_a_suspect():
            return False
        self._waiting.clear()
        self._begun.clear()
        return True

    def install(self, patches: Patches, *, enabled: bool) -> None:
        self._enabled = enabled
        if enabled:
            self._recomputations.install(patches)
            loader = torch.utils.data.DataLoader
            for owner, name in (
                (torch.nn.Module, "state_dict"),
                (torch.optim.Optimizer, "state_dict"),
                (loader, "__iter__"),
            ):
                patches.replace(owner, name, self._waking(getattr(owner, name)))
            if hasattr(torch.utils, "swap_tensors"):  # from torch 2.3
                patches.replace(torch.utils, "swap_tensors", self._letting_go(torch.utils.swap_tensors))

    def refresh(self) -> None:
        self._woken_for.clear()
        self._kept.refresh()

    def finish(self) -> None:
        self._waiting.clear()
        self._begun.clear()
        self._datasets.fetches.clear()
        for dataset in list(self._datasets.suspects.values()):
            if not dataset.second_looks:
                self._sessions.admit(_UNDECIDED.format(dataset.line))

    def before_write(self, call: WriteCall) -> Afterwards:
        filename = call.frame.f_code.co_filename
        is_direct = owner_of(filename) > Owner.TORCH
        if not self._enabled or not (is_direct or filename.endswith(modules.INIT_FILE)):
            return None
        verdict = self._guarded("overlapping and lost writes", lambda: self._check_write(call, is_direct))
        return verdict and functools.partial(
            self._guarded, "overlapping writes", lambda: self._report(verdict())
        )

    def on_torch_write(self, frame: FrameType) -> None:
        if self._enabled and (tensor := modules.written_input(frame)) is not None:
            self._guarded("kept values", lambda: self._check_layer(frame, tensor))

    def on_call(self, frame: FrameType) -> bool:
        if self._enabled and frame.f_code.co_name == "__getitem__":
            self._guarded("datasets", lambda: self._datasets.on_call(frame))
        return bool(self._datasets.fetches)

    def on_event(self, frame: FrameType, event: str, argument: Any, is_fresh: bool) -> None:
        if self._datasets.fetches and event != "exception":
            self._guarded("datasets", lambda: self._datasets.on_event(frame, event, argument))
        if frame in self._waiting:
            self._guarded("lost writes and kept values", lambda: self._end_waiting(frame, event, argument))
        if event != "line":
            self._begun.pop(id(frame), None)
        elif (
            self._enabled
            and (is_fresh or self._kept.changed)
            and owner_of(frame.f_code.co_filename) is Owner.USER
        ):
            self._guarded("kept values", lambda: self._begin_statement(frame))

    def on_checkpoint(self) -> Region | None:
        begin = self._recomputations.begin
        return self._guarded("checkpoints", lambda: begin(checkpoints.function_in_progress(python.frame())))

    def after_pass(self) -> None:
        self._kept.after_pass()
        if self._recomputations.differing:
            self._guarded("checkpoints", self._recomputations.after_pass)

    def _follows_a_suspect(self) -> bool:
        return bool(self._kept.changed or self._datasets.fetches or self._datasets.suspects)

    def _guarded(self, what: str, check: Callable[[], Result]) -> Result | None:
        try:
            with memory.unobserved():
                if not memory.is_jit_tracing():  # which would record even the reading of a shape
                    return compiling.uncompiled(check)
        except Exception as failure:
            self._sessions.admit_failure(what, failure)
        return None

    def _report(self, finding: Finding | None) -> None:
        if finding is not None:
            self._sessions.report(finding)

    def _waking(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """The first call from a line wakes the trace function, and lets it see the rest of that statement."""

        @functools.wraps(original)
        def wake_and_call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not compiling.is_compiling():
                self._guarded("kept values", lambda: self._wake(original.__name__ == "__iter__"))
            return original(owner, *args, **kwargs)

        return wake_and_call

    def _letting_go(self, swap: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(swap)
        def let_go_and_swap(*tensors: Any, **named: Any) -> Any:
            self._kept.let_go([*tensors, *named.values()])
            return swap(*tensors, **named)

        return let_go_and_swap

    def _wake(self, is_an_epoch: bool) -> None:
        if is_an_epoch and self._datasets.begin_epoch():
            self._pay_attention()
        frame = outside_torch(python.frame())
        if frame is not None and (site := (id(frame.f_code), frame.f_lasti)) not in self._woken_for:
            self._woken_for.add(site)
            self._pay_attention()
            self.resume(frame)

    def resume(self, frame: FrameType) -> None:
        """The trace function may have missed the start of the frame's statement."""
        if self._enabled and frame not in self._waiting and owner_of(frame.f_code.co_filename) is Owner.USER:
            self._guarded("kept values", lambda: self._await_keeping(statements.running_in(frame), frame))

    def _check_write(self, call: WriteCall, is_direct: bool) -> overlap.Verdict | None:
        verdict = overlap.check_target(call)
        frame = outside_torch(call.frame)
        statement = statements.running_in(frame) if frame else None
        if frame is None or statement is None or not memory.address_of(call.tensor):
            return verdict
        if not is_direct and not shares_memory(
            call.frame.f_locals.get("tensor"), memory.address_of(call.tensor)
        ):
            return verdict  # an initialiser's own scratch
        method = call.method if is_direct else None
        write = Write(frame, statement, syntax.target_of(statement, method), call.tensor, method)
        if write.target is None:
            return verdict
        self._lost.check(write)
        if method and method != "data":
            self._keep(arguments.victims_of(write, by_a_layer=False))
        return verdict or overlap.check_whole(write)

    def _check_layer(self, layer: FrameType, tensor: Any) -> None:
        frame = outside_torch(layer)
        if frame is not None and (statement := statements.running_in(frame)):
            self._keep(arguments.victims_of(Write(frame, statement, None, tensor, None), by_a_layer=True))

    def _keep(self, victims: Iterable[arguments.Victim], through: str | None = None) -> None:
        for holder, frame, statement in victims:
            place = place_of(frame, statement.lines.start)
            if self._kept.wants(place, "conversion" if through else "argument") and self._follow(frame):
                tensor = value_of(holder, frame)
                self._kept.keep_tensor(holder, frame, tensor, "argument", place, statement, through)
                if syntax.uses_after_a_call(statement, holder.id):
                    self._after(
                        holder.id,
                        frame,
                        statement,
                        functools.partial(self._kept.on_use_in, holder, frame),
                    )

    def _begin_statement(self, frame: FrameType) -> None:
        statement = statements.running_in(frame)
        if statement is None or self._begun.get(id(frame)) is statement:
            return
        self._begun.pop(id(frame), None)
        if syntax.is_entered_repeatedly(statement):
            self._begun[id(frame)] = statement
        self._kept.on_statement(statement, frame)
        self._await_keeping(statement, frame)
        name, victims = arguments.victims_of_conversion(statement, frame)
        self._keep(victims, through=name)

    def _await_keeping(self, statement: Statement | None, frame: FrameType) -> None:
        if frame.f_code.co_name in statements.COMPREHENSIONS:  # the statement ends in the frame around it
            return
        if statement and returns_a_state(statement):
            self._after(
                "keep", frame, statement, lambda: self._kept.keep_result(self._result, statement, frame)
            )
        elif statement and (keeping := keeping_in(statement, frame)):
            place = place_of(frame, statement.lines.start)
            if self._kept.wants(place, keeping.reason):
                self._after(
                    "keep", frame, statement, lambda: self._kept.keep(keeping, statement, frame, place)
                )

    def _after(
        self, purpose: str, frame: FrameType, statement: Statement, action: Callable[[], None]
    ) -> None:
        """A later action for the same purpose replaces an earlier one."""
        if self._follow(frame):
            self._waiting.setdefault(frame, _Waiting(statement, {})).actions[purpose] = action

    def _end_waiting(self, frame: FrameType, event: str, argument: Any) -> None:
        statement, actions = self._waiting[frame]
        if event == "line" and syntax.is_entered_repeatedly(statement) and frame.f_lineno in statement.lines:
            return
        del self._waiting[frame]
        self._result = argument if event == "return" else None
        try:
            for action in actions.values() if event != "exception" else ():
                action()
        finally:
            self._result = None
