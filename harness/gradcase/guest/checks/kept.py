"""Follows a value that was kept without a copy: to the write that changes it, and on to its next use."""

from __future__ import annotations

import ast
import collections
import dataclasses
from types import FrameType
from typing import Any, Callable, Hashable, Sequence

from gradcase.base.places import Place
from gradcase.guest.checks import uses
from gradcase.guest.checks.findings import spoilt_values
from gradcase.guest.checks.keeping import OF_THE_PAST, Keeping, Reason, value_kept
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.frames import Stack, capture, outside_torch, place_of
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.watchlist import Turn, Watched, Watchlist
from gradcase.guest.torch_api import memory, modules
from gradcase.guest.torch_api.tensors import Lifeline
from gradcase.wire.findings import Finding

_TENSORS_OF_A_VALUE, _ELEMENTS_OF_A_TENSOR, _MOST_KEPT = 6, 1 << 20, 400
_ELEMENTS_AT_EACH_LINE = 1 << 14
_PASSES_WATCHED = 10  # after which a value that is still unchanged is let go
_RUNS_WATCHED = {"hook": 64, "argument": 64, "snapshot": 16}  # of one line, unless what it keeps gets changed
_HARMLESS_ROUNDS = 3  # in which a value is used intact and then replaced, before its line is let go
_SUMMARIES = {
    "hook": "`{}` was kept by a forward hook without a copy, and was overwritten before it was used",
    "argument": "`{}` was overwritten here, and is used again as though it had not been",
    "item": "`{}` holds this very tensor and not a copy, so its earlier items have been overwritten",
}
_SUMMARY = "`{}` was kept without a copy, and was overwritten before it was used"
_FOR_STATE = "Keep copy.deepcopy(x.state_dict()). A state_dict() holds the live tensors, even after .copy()."
_FOR_VALUE = (
    "Keep a copy, with .clone(). After .detach(), .data, .cpu() or .numpy() the memory is still shared."
)
_FOR_ARGUMENT = "Do not write in place here (inplace=False, or a = a + b), or pass a clone."


@dataclasses.dataclass(eq=False)
class _Kept:
    slot: Hashable
    name: str
    reason: Reason
    place: Place
    loop: ast.stmt | None
    original: Lifeline
    watched: Watched
    layout: object
    is_trained: bool
    since: int
    keys: frozenset[object]  # under which the holder has it, if that is a hook's dict
    write: Stack | None = None
    is_repeated: bool = False
    through: set[str] | None = None  # the only names by which a write counts

    @property
    def is_suspect(self) -> bool:
        return self.write is not None and (self.reason not in ("item", "result") or self.is_repeated)


class KeptValues:
    def __init__(self, watchlist: Watchlist, report: Callable[[Finding, int], None]) -> None:
        self._watchlist, self._report = watchlist, report
        self._all: dict[_Kept, None] = {}
        self.changed: dict[_Kept, None] = {}
        self._runs: dict[Place, int] = collections.Counter()
        self._changing: set[Place] = set()  # lines that have kept something which was then changed
        self._used_intact: set[Place] = set()
        self._harmless: dict[Place, int] = collections.Counter()
        self._passes = 0

    def refresh(self) -> None:
        for counts in (self._runs, self._harmless):
            counts.clear()

    def wants(self, place: Place, reason: str) -> bool:
        self._runs[place] += 1
        is_fresh = self._runs[place] <= _RUNS_WATCHED.get(reason, 4) or place in self._changing
        return is_fresh and self._harmless[place] < _HARMLESS_ROUNDS

    def keep(self, keeping: Keeping, statement: Statement, frame: FrameType, place: Place) -> None:
        for tensor in _some_tensors_of(value_kept(keeping, frame)):
            self.keep_tensor(keeping.holder, frame, tensor, keeping.reason, place, statement)

    def keep_result(self, result: Any, statement: Statement, frame: FrameType) -> None:
        """Whoever holds it, it is suspect once the function has given out the same memory again."""
        place = place_of(frame, statement.lines.start)
        for tensor in _some_tensors_of(result) if self.wants(place, "result") else ():
            self.keep_tensor(None, frame, tensor, "result", place, statement)

    def keep_tensor(
        self,
        holder: ast.expr | None,
        frame: FrameType,
        tensor: Any,
        reason: Reason,
        place: Place,
        statement: Statement,
        through: str | None = None,
    ) -> None:
        if not memory.is_readable(tensor) or len(self._all) >= _MOST_KEPT:
            return
        slot, layout = _slot(holder, frame) if holder else place, _layout(tensor)
        for earlier in [each for each in list(self._all) if (each.slot, each.layout) == (slot, layout)]:
            if earlier.write is None:
                earlier.through = {*earlier.through, through} if through and earlier.through else None
                return
            if reason == "result":
                earlier.is_repeated = not earlier.original.is_of(tensor)
            elif reason == "item":
                held = filter(memory.address_of, values.tensors_within(values.value_of(holder, frame)))
                earlier.is_repeated = sum(_layout(each) == layout for each in held) > 1
                if earlier.is_repeated:
                    return
                self._drop(earlier)
        alias = memory.unversioned(tensor)
        if alias.numel() > _ELEMENTS_OF_A_TENSOR and alias.is_contiguous():
            with memory.out_of_sight():
                alias = memory.unversioned(alias.view(-1)[:_ELEMENTS_OF_A_TENSOR])
        watched = Watched(alias, capture(frame), memory.address_of(tensor))
        loop = statement.loops[0] if statement.loops else None
        original = Lifeline(tensor, lambda: self._drop(kept))
        name, is_trained = syntax.last_name(holder), tensor.requires_grad
        keys = uses.keys_of(tensor, values.value_of(holder, frame) if reason == "hook" else None)
        kept = _Kept(
            slot, name, reason, place, loop, original, watched, layout, is_trained, self._passes, keys
        )
        kept.through = {through} if through else None
        watched.on_hidden_write = lambda turn: self._on_write(kept, turn)
        self._all[kept] = None
        self._watchlist.add(watched, with_contents=True)
        if alias.numel() <= _ELEMENTS_AT_EACH_LINE or memory.is_borrowed(tensor):
            self._watchlist.share([watched])

    def on_statement(self, statement: Statement, frame: FrameType) -> None:
        """It is about to run."""
        if not self._all:
            return
        names = {kept.name for kept in list(self._all)}
        results = [kept for kept in list(self.changed) if kept.reason == "result" and kept.is_repeated]
        for read in syntax.reads(statement):
            for kept in results:
                if kept in self._all and self._uses_the_change(kept, read, statement, frame):
                    kept.name = syntax.root_name(read) or ""
                    self._warn(kept, place_of(frame))
            for holder in syntax.chain(read):
                if isinstance(holder, (ast.Name, ast.Attribute)) and syntax.last_name(holder) in names:
                    self._on_use(holder, read, statement, frame)
        for node in statement.walk():
            is_bound = isinstance(node, (ast.Name, ast.Attribute)) and not isinstance(node.ctx, ast.Load)
            if is_bound and syntax.last_name(node) in names and not isinstance(statement.node, ast.AugAssign):
                assert isinstance(node, ast.expr)
                self._on_rebinding(_slot(node, frame))

    def on_use_in(self, holder: ast.expr, frame: FrameType) -> None:
        """The statement that caused the write has used the variable afterwards."""
        for kept in [each for each in list(self.changed) if each.slot == _slot(holder, frame)]:
            self._warn(kept, kept.place)

    def let_go(self, tensors: Sequence[Any]) -> None:
        for kept in [each for each in list(self._all) if any(map(each.original.is_of, tensors))]:
            self._drop(kept)

    def after_pass(self) -> None:
        self._passes += 1
        for kept in list(self._all):
            if self._passes - kept.since > _PASSES_WATCHED and not self._is_worth_waiting_for(kept):
                self._drop(kept)

    def _is_worth_waiting_for(self, kept: _Kept) -> bool:
        """A use or, if it was added to a list in the very loop that writes it, the next addition."""
        if kept.write is None or kept.reason == "alias":
            return False
        if kept.reason == "result" and "state_dict" in kept.place.source:
            return True
        lines = [kept.write.outside_torch, *kept.write.callers]
        loop = range(kept.loop.lineno, (kept.loop.end_lineno or 0) + 1) if kept.loop else ()
        return kept.is_suspect or any(each.file == kept.place.file and each.line in loop for each in lines)

    def _on_write(self, kept: _Kept, turn: Turn | None) -> None:
        watched = kept.watched
        stack = watched.hidden_write and watched.hidden_write.stack
        self._watchlist.remove(watched)
        if not stack or not turn or _is_meant_for(kept, turn):
            self._drop(kept)
            return
        kept.write, kept.since = stack, self._passes
        # An in-place activation needs no second addition to show that it has spoilt a list of features.
        kept.is_repeated = kept.reason == "item" and modules.written_input(turn.frame) is not None
        self.changed[kept] = None
        if kept.reason in ("snapshot", "hook", "state"):
            self._changing.add(kept.place)

    def _on_use(self, holder: ast.expr, read: ast.expr, statement: Statement, frame: FrameType) -> None:
        slot = _slot(holder, frame)
        for kept in [each for each in list(self._all) if each.slot == slot]:
            if kept.write is None:
                self._used_intact.add(kept.place)
            elif kept.is_suspect and self._uses_the_change(kept, read, statement, frame):
                self._warn(kept, place_of(frame))
                return

    def _warn(self, kept: _Kept, use: Place) -> None:
        is_argument = kept.reason == "argument"
        summary = _SUMMARIES.get(kept.reason, _SUMMARY).format(kept.name)
        advice = (
            _FOR_ARGUMENT if is_argument else _FOR_STATE if "state_dict" in kept.place.source else _FOR_VALUE
        )
        places = {"needed": use, "saved": None if is_argument else kept.place}
        finding = spoilt_values("aliasing", summary, advice, kept.write, is_certain=False, **places)
        self._report(finding, self._passes - kept.since)
        self._harmless[kept.place] = _HARMLESS_ROUNDS
        for other in [each for each in list(self._all) if each.place == kept.place]:
            self._drop(other)

    def _uses_the_change(self, kept: _Kept, read: ast.expr, statement: Statement, frame: FrameType) -> bool:
        watched = kept.watched
        original = next(
            filter(kept.original.is_of, values.tensors_within(values.nearest_value(read, frame))), None
        )
        if original is None or _layout(original) != kept.layout:
            return False
        if original.requires_grad and not kept.is_trained and original.is_leaf:
            return False  # it was kept in order to be optimized
        if watched.fingerprint is None or memory.matches(watched.tensor, watched.fingerprint) is not False:
            return False
        if syntax.root_name(syntax.target_of(statement, None)) == kept.name:  # it is being filled in
            return False
        keys = [
            values.value_of(syntax.key_of(each), frame)
            for each in syntax.chain(read)
            if isinstance(each, ast.Subscript)
        ]
        if kept.keys and keys and type(keys[-1]) in (int, str) and keys[-1] not in kept.keys:
            return False  # the layer that wrote it has kept it too, under another key
        if uses.takes_another_field(original, values.nearest_value(read, frame), statement):
            return False
        if kept.reason == "argument":
            return place_of(frame, statement.lines.start) != kept.place
        if kept.reason == "item":
            return not any(type(key) is int and key == -1 for key in keys)
        return kept.reason not in ("state", "alias") or uses.meets_itself(
            watched.address, read, statement, frame
        )

    def _on_rebinding(self, slot: Hashable) -> None:
        replaced = [kept for kept in list(self._all) if kept.slot == slot]
        for place, kept in {kept.place: kept for kept in replaced if kept.write}.items():
            last_line = kept.loop.end_lineno if kept.loop else None
            if place in self._used_intact and not (
                last_line and uses.is_read_below(place.file, last_line, kept.name)
            ):
                self._harmless[place] += 1
        for kept in replaced:
            self._drop(kept)

    def _drop(self, kept: _Kept) -> None:
        self._all.pop(kept, None)
        self.changed.pop(kept, None)
        kept.original.cut()
        self._watchlist.remove(kept.watched)
        kept.watched.tensor = kept.watched.on_hidden_write = None


def _slot(holder: ast.expr, frame: FrameType) -> Hashable:
    """Equal wherever the program means the same container, or else the same variable or attribute."""
    name, code = syntax.last_name(holder), frame.f_code
    if values.is_a(container := values.value_of(holder, frame), (dict, list, collections.deque)):
        return id(container)
    if isinstance(holder, ast.Attribute):
        return name, id(values.value_of(holder.value, frame))
    is_local = name in code.co_varnames and name not in code.co_cellvars
    return name, id(frame) if is_local else id(frame.f_globals)


def _some_tensors_of(value: Any) -> list[Any]:
    tensors = list({id(each): each for each in values.tensors_within(value)}.values())
    if len(tensors) <= _TENSORS_OF_A_VALUE:
        return tensors
    tensors = [each for each in tensors if each.dim()] or tensors
    # A model's first layers are often frozen.
    return [*tensors[:2], tensors[len(tensors) // 2], *tensors[-3:]]


def _layout(tensor: Any) -> object:
    return tensor.data_ptr(), tuple(tensor.shape), tensor.stride()


def _is_meant_for(kept: _Kept, turn: Turn) -> bool:
    """The write went through the holder's own name, and not by a detour."""
    frame = outside_torch(turn.frame)
    statement = frame and statements.running_in(frame, turn.line if frame is turn.frame else None)
    if not frame or not statement:
        return bool(kept.through)
    target = syntax.target_of(statement, turn.method) or syntax.target_of(statement, None)
    if kept.reason in ("argument", "result"):
        names = {syntax.root_name(source.node) for source in values.lineage(target, statement, frame)}
        return bool(kept.through and not kept.through & names)
    if target is None and "load_state_dict" in {syntax.last_name(node) for node in statement.walk()}:
        return False
    if kept.reason == "snapshot" and syntax.words(syntax.root_name(target) or "") & OF_THE_PAST:
        return True  # a snapshot is being brought up to date
    targets = [target] if target else syntax.arguments(statement)
    sources = (source for each in targets for source in values.lineage(each, statement, frame))
    return any(syntax.last_name(source.node) == kept.name for source in sources)
