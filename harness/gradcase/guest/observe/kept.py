"""Follows a tensor that the program holds: to the write that changes it, and on to its holder's reads."""

from __future__ import annotations

import ast
import collections
import dataclasses
from types import CodeType, FrameType
from typing import Any, Callable, Hashable, Sequence

from gradcase.base.places import Place
from gradcase.guest.observe import events, statements, syntax, values
from gradcase.guest.observe.attention import Attention
from gradcase.guest.observe.earlier_values import Earlier
from gradcase.guest.observe.frames import Stack, capture, outside_torch, place_of
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.watchlist import Turn, Watched, Watchlist
from gradcase.guest.torch_api import memory, modules
from gradcase.guest.torch_api.tensors import Lifeline, is_leaf

_ELEMENTS_OF_A_TENSOR, _ELEMENTS_AT_EACH_LINE, _MOST_KEPT = 1 << 20, 1 << 14, 400
_PASSES_WATCHED = 10  # after which a value is let go, unless its check waits for it
_HARMLESS_ROUNDS = 3  # in which a line's value is overwritten to no effect, before that line is let go


@dataclasses.dataclass(eq=False)
class Kept:
    rule: str
    """The check that asked for it, which alone judges its events."""
    slot: Hashable
    name: str
    place: Place
    statement: Statement
    original: Lifeline
    watched: Watched
    earlier: Earlier
    layout: tuple[object, ...]
    is_trained: bool
    kept_at: int
    since: int
    """After how many passes it was kept, or else overwritten."""
    notes: Any = None
    """That check's own."""
    write: Stack | None = None
    is_awaited: bool = False
    """It is followed for as long as it lives."""


class KeptValues:
    def __init__(self, watchlist: Watchlist, send: Callable[[object], None], attention: Attention) -> None:
        self._watchlist, self._send, self._attention = watchlist, send, attention
        self.all: dict[Kept, None] = {}
        self.suspects: dict[Kept, None] = {}
        """They have been overwritten, and their reads are looked for."""
        self._harmless: dict[tuple[str, Place], int] = collections.Counter()
        self._changing: set[tuple[str, Place]] = set()
        self._used_intact: set[Place] = set()
        self.passes = 0

    def refresh(self) -> None:
        self._harmless.clear()

    def wants(self, rule: str, place: Place) -> bool:
        """Whether the line has yet to be judged."""
        return self._harmless[rule, place] < _HARMLESS_ROUNDS

    def wants_a_run(self, rule: str, place: Place) -> bool:
        """For a statement that keeps a value: while it is new, or once what it keeps has been changed."""
        is_due = self._attention.is_new((rule, place)) or (rule, place) in self._changing
        return is_due and self.wants(rule, place)

    def find(self, rule: str, slot: Hashable, tensor: Any) -> Kept | None:
        wanted = (rule, slot, values.layout_of(tensor))
        return next((each for each in list(self.all) if (each.rule, each.slot, each.layout) == wanted), None)

    def keep(
        self, rule: str, holder: ast.expr | None, tensor: Any, statement: Statement, frame: FrameType
    ) -> Kept | None:
        """None if it is kept already, or cannot be. With no holder, a read through any name counts."""
        place = place_of(frame, statement.lines.start)
        slot = slot_of(holder, frame) if holder else place
        if not memory.is_readable(tensor) or not tensor.numel() or len(self.all) >= _MOST_KEPT:
            return None
        if (known := self.find(rule, slot, tensor)) and known.write is None:
            return None
        alias = memory.unversioned(tensor)
        if alias.numel() > _ELEMENTS_OF_A_TENSOR and alias.is_contiguous():
            with memory.out_of_sight():
                alias = memory.unversioned(alias.view(-1)[:_ELEMENTS_OF_A_TENSOR])
        watched = Watched(alias, capture(frame), memory.address_of(tensor))
        original, layout = Lifeline(tensor, lambda: self.drop(kept)), values.layout_of(tensor)
        kept = Kept(
            rule,
            slot,
            syntax.last_name(holder),
            place,
            statement,
            original,
            watched,
            Earlier(alias),
            layout,
            tensor.requires_grad,
            self.passes,
            self.passes,
        )
        watched.on_hidden_write = lambda turn: self._on_write(kept, turn)
        self.all[kept] = None
        self._watchlist.add(watched, with_contents=True)
        if alias.numel() <= _ELEMENTS_AT_EACH_LINE or memory.is_borrowed(tensor):
            self._watchlist.share([watched])
        return kept

    def suspect(self, kept: Kept, *, is_awaited: bool = False) -> None:
        """An awaited one also has every later run of its line followed."""
        self.suspects[kept], kept.is_awaited = None, is_awaited
        if is_awaited:
            self._changing.add((kept.rule, kept.place))
        self._attention.renew()

    def close(self, kept: Kept) -> None:
        """Its line has been judged, one way or the other."""
        self._harmless[kept.rule, kept.place] = _HARMLESS_ROUNDS
        for other in [each for each in list(self.all) if (each.rule, each.place) == (kept.rule, kept.place)]:
            self.drop(other)

    def excuse(self, kept: Kept) -> None:
        """This once, the change was meant, or did no harm."""
        self._harmless[kept.rule, kept.place] += 1
        self.drop(kept)

    def drop(self, kept: Kept) -> None:
        self.all.pop(kept, None)
        self.suspects.pop(kept, None)
        kept.original.cut()
        self._watchlist.remove(kept.watched)
        kept.watched.tensor = kept.watched.on_hidden_write = None

    def let_go(self, tensors: Sequence[Any]) -> None:
        for kept in [each for each in list(self.all) if any(map(each.original.is_of, tensors))]:
            self.drop(kept)

    def after_pass(self) -> None:
        self.passes += 1
        for kept in list(self.all):
            if self.passes - kept.since > _PASSES_WATCHED and not kept.is_awaited:
                (self.excuse if kept.write else self.drop)(kept)

    def may_be_read_in(self, code: CodeType) -> bool:
        return any(
            not kept.name
            or kept.name in code.co_names + code.co_varnames + code.co_freevars + code.co_cellvars
            for kept in list(self.suspects)
        )

    def on_statement(self, statement: Statement, frame: FrameType) -> None:
        """It is about to run."""
        if not self.all:
            return
        names = {kept.name for kept in list(self.all)}
        for read in syntax.reads(statement):
            holders = (each for each in syntax.chain(read) if isinstance(each, (ast.Name, ast.Attribute)))
            slots = [slot_of(holder, frame) for holder in holders if syntax.last_name(holder) in names]
            for kept in [each for each in list(self.all) if not each.name or each.slot in slots]:
                if kept.write is None and kept.name:
                    self._used_intact.add(kept.place)
                elif kept in self.suspects and _reaches_the_change(kept, read, statement, frame):
                    self._send(events.Read(kept, read, statement, frame))
        for node in syntax.rebound(statement):
            if syntax.last_name(node) in names:
                self._on_rebinding(slot_of(node, frame), statement)

    def _on_write(self, kept: Kept, turn: Turn | None) -> None:
        stack = kept.watched.hidden_write and kept.watched.hidden_write.stack
        self._watchlist.remove(kept.watched)
        if not stack or not turn:
            self.drop(kept)
            return
        kept.write, kept.since = stack, self.passes
        frame = outside_torch(turn.frame)
        statement = frame and statements.running_in(frame, turn.line if frame is turn.frame else None)
        target = (
            (syntax.target_of(statement, turn.method) or syntax.target_of(statement, None))
            if statement
            else None
        )
        self._send(
            events.Overwrite(kept, frame, statement, target, modules.written_input(turn.frame) is not None)
        )

    def _on_rebinding(self, slot: Hashable, statement: Statement) -> None:
        """A line that keeps a value anew is left to its check, which compares the two."""
        replaced = [kept for kept in list(self.all) if kept.slot == slot]
        for kept in {(kept.rule, kept.place): kept for kept in replaced if kept.write}.values():
            last_line = kept.statement.loops[0].end_lineno if kept.statement.loops else None
            is_read_later = last_line and syntax.is_read_below(kept.place.file, last_line, kept.name)
            self._harmless[kept.rule, kept.place] += kept.place in self._used_intact and not is_read_later
        for kept in replaced:
            if kept.statement is not statement:
                self.drop(kept)


def slot_of(holder: ast.expr, frame: FrameType) -> Hashable:
    """Equal wherever the program means the same container, or else the same variable or attribute."""
    name, code = syntax.last_name(holder), frame.f_code
    if isinstance(holder, ast.Attribute):
        return name, id(values.value_of(holder.value, frame))
    if values.is_container(container := values.value_of(holder, frame)):
        return id(container)
    is_local = name in code.co_varnames and name not in code.co_cellvars
    return name, id(code) if is_local else id(frame.f_globals)


def _reaches_the_change(kept: Kept, read: ast.expr, statement: Statement, frame: FrameType) -> bool:
    watched, nearest = kept.watched, values.nearest_value(read, frame)
    original = next(filter(kept.original.is_of, values.tensors_within(nearest)), None)
    if original is None or values.layout_of(original) != kept.layout:
        return False
    if original.requires_grad and not kept.is_trained and is_leaf(original):
        return False  # it was kept in order to be optimized
    if watched.fingerprint is None or memory.matches(watched.tensor, watched.fingerprint) is not False:
        return False
    if syntax.only_fills_in(read, statement):
        return False
    if values.takes_another_field(original, nearest, statement):
        return False
    if (compare := syntax.comparison_of(read, statement)) and kept.earlier.compares_alike(
        watched.tensor, compare
    ):
        return False
    taken = [each for each in syntax.chain(read) if isinstance(each, ast.Subscript)]
    part = next((each for each in taken if values.value_of(each.value, frame) is original), None)
    return part is None or kept.earlier.differs_at(watched.tensor, values.index_of(part, frame))
