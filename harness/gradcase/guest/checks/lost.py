"""A write that went to a copy, where the program took it for a view or for the tensor itself."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any, Callable

import torch

from gradcase.guest.checks.findings import AfterStatement, Write, spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.frames import Stack, capture, outside_torch
from gradcase.guest.observe.statements import Statement
from gradcase.guest.torch_api import memory, modules
from gradcase.guest.torch_api.tensors import Lifeline, storage_of
from gradcase.wire.findings import Finding

_MECHANISM = "lost-write"
_TO_A_COPY = (
    "Indexing by a mask or a list makes a copy, and so may cat, reshape and to. Write to the tensor "
    "itself, with one index: x[mask] = 0."
)
_TO_A_WEIGHT = (
    "This weight is computed anew from another tensor. Write to that one (parametrizations.weight.original, "
    "weight_orig or weight_v), or write before the layer is parametrized."
)
_JOINING = ("cat", "concat", "stack", "hstack", "vstack", "parameters_to_vector")
_SELECTING = ("index_select", "masked_select", "gather", "take", "take_along_dim")


class LostWrites:
    def __init__(self, report: Callable[[Finding], None], after: AfterStatement) -> None:
        self._report, self._after = report, after

    def check(self, write: Write) -> None:
        if not _is_all_that_it_does(write) or not memory.address_of(write.tensor) or not write.tensor.numel():
            return
        target, frame, statement = write.target, write.frame, write.statement
        sources = list(values.lineage(target, statement, frame))
        advice = _TO_A_WEIGHT if any(_is_computed(source) for source in sources) else _TO_A_COPY
        if any(_is_set_before_each_forward(source, write.tensor) for source in sources):
            summary = "this write is lost, since the layer's next forward pass replaces the weight"
            self._report_later(summary, _TO_A_WEIGHT, write, frame, statement, lambda: True, is_certain=False)
        elif not values.shares_memory(values.nearest_value(target, frame), memory.address_of(write.tensor)):
            if _may_be_meant_for_another(target, frame):
                self._await_death(write, frame, statement, advice)
        elif write.method == "data":
            return
        elif (name := syntax.root_name(target)) and _is_never_read(name, write):
            self._check_variable(name, write, advice)

    def _check_variable(self, name: str, write: Write, advice: str) -> None:
        """The target has a name, which nothing reads."""
        frame, statement = write.frame, write.statement
        if binding := statements.binding_of(name, frame.f_code.co_filename, statement):
            if _made_a_copy(binding, name, write):
                summary = f"this write goes to `{name}`, which is a copy, and nothing reads it afterwards"
                self._report_later(summary, advice, write, frame, statement, lambda: True, is_certain=False)
        elif name in statement.parameters() and _returns_nothing(statement, frame):
            caller = frame.f_back
            call = statements.running_in(caller) if caller and caller is outside_torch(caller) else None
            if caller and call and isinstance(call.node, ast.Expr) and isinstance(call.node.value, ast.Call):
                if syntax.last_name(call.node.value) != frame.f_code.co_name:
                    return
                given, address = call.node.value.args, memory.address_of(write.tensor)
                at = statement.parameters().index(name) - (statement.parameters()[0] in ("self", "cls"))
                argument = given[at] if 0 <= at < len(given) else None
                is_held = values.shares_memory(values.nearest_value(argument, caller), address)
                if not is_held and _may_be_meant_for_another(argument, caller):
                    self._await_death(write, caller, call, advice)

    def _await_death(self, write: Write, frame: FrameType, statement: Statement, advice: str) -> None:
        """If the memory is gone when the statement ends, nothing can have read it."""
        if write.method == "data":  # which gives this one tensor other memory
            is_gone = Lifeline(write.tensor).has_ended
        elif _owns_its_memory(write) and (storage := storage_of(write.tensor)):
            is_gone = storage.expired
        else:
            return
        summary = "this write is lost: it goes to a temporary copy, which is freed at once"
        self._report_later(summary, advice, write, frame, statement, is_gone, is_certain=True)

    def _report_later(
        self,
        summary: str,
        advice: str,
        write: Write,
        frame: FrameType,
        statement: Statement,
        is_lost: Callable[[], bool],
        *,
        is_certain: bool,
    ) -> None:
        stack: Stack = capture(write.frame, whole=True)

        def conclude() -> None:
            if is_lost():
                self._report(spoilt_values(_MECHANISM, summary, advice, stack, is_certain=is_certain))

        self._after(frame, statement, conclude)


def _owns_its_memory(write: Write) -> bool:
    """A tensor over a NumPy array is freed too, and the array keeps the write."""
    if memory.TELLS_BORROWED:
        return not memory.is_borrowed(write.tensor)
    is_computed = any(_is_computed(values.Source(each, write.frame)) for each in syntax.chain(write.target))
    return is_computed or values.is_a(values.nearest_value(write.target, write.frame), torch.Tensor)


def _is_all_that_it_does(write: Write) -> bool:
    """The statement is there for this write, and drops its result."""
    node = write.statement.node
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        name = syntax.last_name(node.value)
        return write.target is not None and (name == write.method if write.method else name.endswith("_"))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        return str(write.method).startswith("__i")
    return isinstance(node, (ast.Assign, ast.AugAssign)) and write.method in ("__setitem__", "data")


def _may_be_meant_for_another(target: ast.expr | None, frame: FrameType) -> bool:
    """Not a tensor that the line makes for itself, as `torch.empty(3).normal_()` does to draw numbers."""
    parts = list(syntax.chain(target))
    calls = [part for part in parts if isinstance(part, ast.Call)]
    on_tensors = [
        call for call in calls if values.is_a(values.nearest_value(syntax.inner(call), frame), torch.Tensor)
    ]
    root = values.value_of(parts[-1], frame) if parts else None
    return (
        root is not None
        and not values.is_a(root, type(torch))
        and not any(syntax.last_name(call) == "clone" for call in calls)
        and all(syntax.may_alias(name) or name in _SELECTING for name in map(syntax.last_name, on_tensors))
    )


def _is_computed(source: values.Source) -> bool:
    owner = values.value_of(syntax.inner(source.node), source.frame)
    return (
        values.item_of(modules.member(owner, "parametrizations"), syntax.last_name(source.node)) is not None
    )


def _is_set_before_each_forward(source: values.Source, tensor: Any) -> bool:
    if not isinstance(source.node, ast.Attribute):
        return False
    owner, name = values.value_of(source.node.value, source.frame), source.node.attr
    address = memory.address_of(tensor)
    # Until the first forward pass, spectral_norm's weight shares the memory of the tensor behind it.
    return (
        modules.is_recomputed(owner, name)
        and values.shares_memory(source.value, address)
        and not any(values.shares_memory(each, address) for _, _, each in modules.own_tensors(owner))
        and not modules.is_running(owner, source.frame)
    )


def _is_never_read(name: str, write: Write) -> bool:
    """By any statement but those that only write to it. A function within the scope counts too."""
    filename, statement = write.frame.f_code.co_filename, write.statement
    if name in write.frame.f_code.co_freevars or (
        statement.scope.__class__ is not ast.Module and name not in write.frame.f_code.co_varnames
    ):
        return False
    only_write = [
        each
        for each in statements.in_scope(filename, statement.scope)
        if syntax.root_name(syntax.target_of(each, None)) == name
        and (isinstance(each.node, (ast.Expr, ast.AugAssign)) or not each.stored_names)
    ]
    excused = {id(node) for each in only_write for node in each.walk()}
    return not any(
        isinstance(node, ast.Name)
        and node.id == name
        and isinstance(node.ctx, ast.Load)
        and id(node) not in excused
        for node in ast.walk(statement.scope)
    )


def _made_a_copy(binding: Statement, name: str, write: Write) -> bool:
    """The variable was taken from a tensor by indexing or the like, and has other memory than that tensor."""
    node, frame = binding.node, write.frame
    if not isinstance(node, ast.Assign) or not isinstance(node.targets[0], ast.Name) or len(node.targets) > 1:
        return False
    if binding.loops != write.statement.loops[: len(binding.loops)] or syntax.root_name(node.value) == name:
        return False
    if isinstance(node.value, ast.Call) and syntax.last_name(node.value) in _JOINING:
        return True
    if not syntax.aliased(node.value) and syntax.last_name(node.value) not in _SELECTING:
        return False
    if any(_is_computed(values.Source(each, frame)) for each in syntax.chain(node.value)):
        return True
    root = syntax.root_name(node.value) or ""
    latest = statements.binding_of(root, frame.f_code.co_filename, write.statement)
    source = values.nearest_value(node.value, frame)
    return (
        (latest is None or latest.lines.start < binding.lines.start)
        and values.is_a(source, torch.Tensor)
        and bool(memory.address_of(source))
        and not values.shares_memory(source, memory.address_of(write.tensor))
        and not any(getattr(each, "attr", "") == "grad" for each in syntax.chain(node.value))
    )


def _returns_nothing(statement: Statement, frame: FrameType) -> bool:
    returns = (each.node for each in statements.in_scope(frame.f_code.co_filename, statement.scope))
    return not any(isinstance(node, ast.Return) and node.value for node in returns)
