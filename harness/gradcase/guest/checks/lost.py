"""A write that went to a copy, where the program took it for a view or for the tensor itself."""

from __future__ import annotations

import ast
import functools
from types import CodeType, FrameType
from typing import Any, Callable, NamedTuple

import torch

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Write
from gradcase.guest.observe.frames import capture, outside_torch
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules, python
from gradcase.guest.torch_api.tensors import Lifeline, storage_of

SUBJECT = "lost writes"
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


@on(Write)
def check(write: Write, stream: Stream) -> None:
    target, frame, statement = write.target, write.frame, write.statement
    if not write.call or not statement or not _is_all_that_it_does(write, statement):
        return
    if not memory.address_of(write.tensor) or not write.tensor.numel():
        return
    sources = list(values.lineage(target, statement, frame))
    lost = _Lost(write, _TO_A_WEIGHT if any(map(_is_computed, sources)) else _TO_A_COPY, stream)
    if any(_is_set_before_each_forward(source, write.tensor) for source in sources):
        summary = "this write is lost, since the layer's next forward pass replaces the weight"
        lost._replace(advice=_TO_A_WEIGHT).report_after(frame, statement, summary)
    elif not values.shares_memory(values.nearest_value(target, frame), memory.address_of(write.tensor)):
        if _may_be_meant_for_another(target, frame):
            _await_death(lost, frame, statement)
    elif (
        write.method != "data"
        and (name := syntax.root_name(target))
        and _is_never_read(name, statement, frame.f_code)
    ):
        _check_variable(name, statement, lost)


class _Lost(NamedTuple):
    write: Write
    advice: str
    stream: Stream

    def report_after(
        self, frame: FrameType, statement: Statement, summary: str, is_gone: Callable[[], bool] | None = None
    ) -> None:
        """It is certain if the memory is then gone, and otherwise likely."""
        stack, advice, stream = capture(self.write.frame, whole=True), self.advice, self.stream

        def conclude() -> None:
            if is_gone is None or is_gone():
                stream.report(spoilt_values(_MECHANISM, summary, advice, stack, is_certain=bool(is_gone)))

        stream.after(SUBJECT, frame, statement, conclude)


def _check_variable(name: str, statement: Statement, lost: _Lost) -> None:
    """The target has a name, which nothing reads."""
    frame, address = lost.write.frame, memory.address_of(lost.write.tensor)
    if binding := statements.binding_of(name, frame.f_code.co_filename, statement):
        if _made_a_copy(binding, name, statement, lost.write):
            summary = f"this write goes to `{name}`, which is a copy, and nothing reads it afterwards"
            lost.report_after(frame, statement, summary)
    elif name in statement.parameters() and _returns_nothing(statement, frame):
        caller = frame.f_back
        call = statements.running_in(caller) if caller and caller is outside_torch(caller) else None
        called = call.node.value if call and isinstance(call.node, ast.Expr) else None
        if (
            caller
            and call
            and isinstance(called, ast.Call)
            and syntax.last_name(called) == frame.f_code.co_name
        ):
            receiver = values.value_of(syntax.inner(called), caller)
            is_bound = receiver is not None and receiver is python.first_argument(frame)
            at = statement.parameters().index(name) - is_bound
            argument = called.args[at] if 0 <= at < len(called.args) else None
            is_held = values.shares_memory(values.nearest_value(argument, caller), address)
            if not is_held and _may_be_meant_for_another(argument, caller):
                _await_death(lost, caller, call)


def _await_death(lost: _Lost, frame: FrameType, statement: Statement) -> None:
    """If the memory is gone when the statement ends, nothing can have read it."""
    write = lost.write
    if write.method == "data":  # which gives this one tensor other memory
        is_gone = Lifeline(write.tensor).has_ended
    elif _owns_its_memory(write) and (storage := storage_of(write.tensor)):
        is_gone = storage.expired
    else:
        return
    summary = "this write is lost: it goes to a temporary copy, which is freed at once"
    lost.report_after(frame, statement, summary, is_gone)


def _owns_its_memory(write: Write) -> bool:
    """A tensor over a NumPy array is freed too, and the array keeps the write."""
    if memory.TELLS_BORROWED:
        return not memory.is_borrowed(write.tensor)
    is_computed = any(_is_computed(values.Source(each, write.frame)) for each in syntax.chain(write.target))
    return is_computed or values.is_a(values.nearest_value(write.target, write.frame), torch.Tensor)


def _is_all_that_it_does(write: Write, statement: Statement) -> bool:
    """The statement is there for this write, and drops its result."""
    node = statement.node
    if write.target is None:
        return False
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        name = syntax.last_name(node.value)
        return name == write.method if write.method else name.endswith("_")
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


@functools.lru_cache(maxsize=4096)
def _is_never_read(name: str, statement: Statement, code: CodeType) -> bool:
    """Afterwards, by any statement but those that only write to it. An inner function counts too."""
    filename = code.co_filename
    if name in code.co_freevars or (
        statement.scope.__class__ is not ast.Module and name not in code.co_varnames
    ):
        return False
    only_write = [
        each
        for each in statements.in_scope(filename, statement.scope)
        if syntax.root_name(syntax.target_of(each, None)) == name
        and (isinstance(each.node, (ast.Expr, ast.AugAssign)) or not each.stored_names)
    ]
    binding = statements.binding_of(name, filename, statement)
    is_repeated = not binding or binding.loops != statement.loops
    above = statements.in_scope(filename, statement.scope) if not is_repeated else ()
    earlier = [
        each for each in above if each.lines.start < statement.lines.start and _only_computes(each, name)
    ]
    excused = {id(node) for each in (*only_write, *earlier) for node in each.walk()}
    return not any(
        isinstance(node, ast.Name)
        and node.id == name
        and isinstance(node.ctx, ast.Load)
        and id(node) not in excused
        for node in ast.walk(statement.scope)
    )


def _only_computes(statement: Statement, name: str) -> bool:
    """It gives the tensor to nothing that could keep it."""
    node = statement.node
    is_plain = isinstance(node, ast.Assign) and all(isinstance(each, ast.Name) for each in node.targets)
    passed = (
        syntax.root_name(source) for each in syntax.arguments(statement) for source in syntax.aliased(each)
    )
    return is_plain and not syntax.aliased(getattr(node, "value", None)) and name not in passed


def _made_a_copy(binding: Statement, name: str, statement: Statement, write: Write) -> bool:
    """The variable was taken from a tensor by indexing or the like, and has other memory than that tensor."""
    node, frame = binding.node, write.frame
    if not isinstance(node, ast.Assign) or not isinstance(node.targets[0], ast.Name) or len(node.targets) > 1:
        return False
    if binding.loops != statement.loops[: len(binding.loops)] or syntax.root_name(node.value) == name:
        return False
    if isinstance(node.value, ast.Call) and syntax.last_name(node.value) in _JOINING:
        return True
    if not syntax.aliased(node.value) and syntax.last_name(node.value) not in _SELECTING:
        return False
    if any(_is_computed(values.Source(each, frame)) for each in syntax.chain(node.value)):
        return True
    root = syntax.root_name(node.value) or ""
    latest = statements.binding_of(root, frame.f_code.co_filename, statement)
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
