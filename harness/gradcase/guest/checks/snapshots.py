"""A tensor is given a second name in order to keep its present value, and is then overwritten.

Two names for one tensor are often meant, so the program's structure must show that a copy was wanted.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
from types import CodeType, FrameType
from typing import Any, Dict, Tuple

import torch

from gradcase.base.places import Place
from gradcase.guest.checks.findings import (
    KEEP_A_COPY,
    OVERWRITTEN_BEFORE_USE,
    on,
    warn_of_read,
    warning_of_read,
)
from gradcase.guest.checks.keeping import (
    Keeping,
    is_through_its_holder,
    keep_after,
    keepings_in,
    meets_itself,
)
from gradcase.guest.observe import syntax, values
from gradcase.guest.observe.events import Begin, Overwrite, Read
from gradcase.guest.observe.frames import outside_torch, place_of
from gradcase.guest.observe.kept import Kept, slot_of
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import graph, memory, modules, python
from gradcase.guest.torch_api.tensors import is_leaf, storage_of
from gradcase.wire.findings import Finding

SUBJECT = "kept values"
_DETACHING = {"data", "detach", "numpy", "grad"}


@dataclasses.dataclass
class _Notes:
    keeper: CodeType
    owner: int  # of the keeping method
    is_lasting: bool  # an attribute or an item, which outlives the call
    is_plain: bool  # as in `a = b`, which can have no other purpose than a copy's
    is_kept_again: bool  # the line has kept this very memory before, and took it for a new value
    is_owners_write: bool = False


class _Undecided(Dict[Place, Tuple[Any, Finding]]):
    """By the keeping line: the storage, and the warning that is due if the line keeps that storage again."""


@on(Begin)
def keep(begin: Begin, stream: Stream) -> None:
    statement, frame = begin
    if "state_dict" in syntax.called(statement) or modules.is_forward_hook(frame):
        return
    for keeping in _made_for_several(statement.node):
        keep_after(SUBJECT, keeping, begin, stream, functools.partial(_keep, keeping, begin, stream))
    for keeping in keepings_in(statement):
        if not keeping.adds and _may_be_a_snapshot(keeping, frame):
            keep_after(SUBJECT, keeping, begin, stream, functools.partial(_keep, keeping, begin, stream))


def _made_for_several(node: ast.AST) -> list[Keeping]:
    """`a = b = torch.zeros(n)`. Not `self.a = a = ...`, which only gives a short name."""
    targets = node.targets if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) else []
    if (
        len(targets) < 2
        or len(set(map(type, targets))) > 1
        or not isinstance(targets[0], (ast.Name, ast.Attribute))
    ):
        return []
    return [Keeping(target, target, targets[0], False) for target in targets]


def _may_be_a_snapshot(keeping: Keeping, frame: FrameType) -> bool:
    """Not a write into a tensor, nor a local name for something that an object holds."""
    sources = syntax.aliased(keeping.value)
    owner = values.value_of(syntax.inner(keeping.holder), frame)
    is_a_copy = keeping.is_item and not values.is_container(values.value_of(keeping.holder, frame))
    if not sources or is_a_copy or graph.is_context(owner):
        return False
    if not isinstance(keeping.place, ast.Name):
        return True
    is_detached = any(getattr(node, "attr", "") in _DETACHING for node in ast.walk(keeping.value))
    return isinstance(keeping.value, ast.Name) or is_detached


def _keep(keeping: Keeping, begin: Begin, stream: Stream, tensor: Any) -> None:
    statement, frame = begin
    earlier = stream.kept.find(SUBJECT, slot_of(keeping.holder, frame), tensor)
    is_again = bool(earlier and earlier.write and earlier.statement is statement)
    storage, warning = stream.notes(_Undecided).get(place_of(frame, statement.lines.start), (None, None))
    if storage and warning and storage.cdata == getattr(storage_of(tensor), "cdata", None):
        stream.report(warning)
    elif kept := stream.kept.keep(SUBJECT, keeping.holder, tensor, statement, frame):
        is_local = isinstance(keeping.place, ast.Name)
        is_plain = (
            is_local
            and isinstance(keeping.value, ast.Name)
            and values.value_of(keeping.value, frame) is tensor
        )
        is_plain = is_plain or bool(_made_for_several(statement.node))
        is_weight = tensor.requires_grad and is_leaf(tensor)
        owner = id(python.first_argument(frame)) if isinstance(keeping.holder, ast.Attribute) else 0
        kept.notes = _Notes(frame.f_code, owner, not is_local, is_plain and not is_weight, is_again)
        # A gradient is cleared between two steps, so an optimizer cannot mean to keep it as it lives.
        is_an_optimizers = values.is_a(python.first_argument(frame), torch.optim.Optimizer)
        kept.notes.is_kept_again |= is_an_optimizers and not is_local and _is_a_gradient(tensor, frame)
        if earlier:
            stream.kept.drop(earlier)


def _is_a_gradient(tensor: Any, frame: FrameType) -> bool:
    gradients = memory.tensors_in(each.grad for each in modules.parameters_of(python.first_argument(frame)))
    return frame.f_code.co_name == "step" and memory.address_of(tensor) in map(memory.address_of, gradients)


@on(Overwrite)
def suspect(event: Overwrite, stream: Stream) -> None:
    kept = event.kept
    if kept.rule != SUBJECT:
        return
    if is_through_its_holder(event):
        stream.kept.excuse(kept)
        return
    frame = event.frame
    while frame is not None and not kept.notes.is_owners_write:
        is_its_method = kept.notes.owner and id(python.first_argument(frame)) == kept.notes.owner
        kept.notes.is_owners_write = bool(frame.f_code is kept.notes.keeper or is_its_method)
        frame = outside_torch(frame.f_back)
    stream.kept.suspect(kept, is_awaited=kept.notes.is_kept_again and kept.statement.is_conditional)


@on(Read)
def warn(read: Read, stream: Stream) -> None:
    kept = read.kept
    if kept.rule != SUBJECT:
        return
    was_held_over = _was_held_over(kept, read)
    if kept.notes.is_plain or meets_itself(read) or (was_held_over and kept.notes.is_kept_again):
        warn_of_read(kept, OVERWRITTEN_BEFORE_USE, KEEP_A_COPY, place_of(read.frame), stream)
    elif was_held_over and kept.place not in (undecided := stream.notes(_Undecided)):
        warning = warning_of_read(kept, OVERWRITTEN_BEFORE_USE, KEEP_A_COPY, place_of(read.frame))
        undecided[kept.place] = (storage_of(kept.watched.tensor), warning)


def _was_held_over(kept: Kept, read: Read) -> bool:
    """For a later call or turn of a loop, or as the best so far. Not just a short name for a few lines."""
    taken = kept.statement
    if kept.notes.is_lasting and not kept.notes.is_owners_write:
        return True
    is_after_its_loop = bool(taken.loops) and not set(taken.loops) & set(read.statement.loops)
    is_next_turn = bool(taken.loops) and read.statement.lines.start <= taken.lines.start
    return read.statement.scope is taken.scope and (
        is_next_turn or (taken.is_conditional and is_after_its_loop)
    )
