"""Finds the variables that a write is about to change behind their owner's back.

`y = block(x)` reads as though it left `x` alone. If a layer or a helper inside writes to `x`, and the program
then uses `x`, it most likely wanted the old values.
"""

from __future__ import annotations

import ast
from types import FrameType
from typing import Iterator, NamedTuple

import torch

from gradcase.guest.checks.findings import Write
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.frames import Owner, outside_torch, owner_of
from gradcase.guest.observe.statements import Statement
from gradcase.guest.torch_api import memory

_MOST_FRAMES = 4
_CONVERSIONS = frozenset(("cpu", "cuda", "to", "type", "float", "double", "long", "contiguous"))
# A function or a parameter with such a name is there to be written.
_MEANT_TO_WRITE = frozenset(
    """
    acc accumulate accumulator add append average avg board buf buffer cache counts dest dst ema fill grad
    hist init inplace insert kv memory out output param past push put queue record reset running set state
    stats step store sum table total update weight write
    """.split()  # noqa: SIM905
)


class Victim(NamedTuple):
    holder: ast.Name
    frame: FrameType
    statement: Statement


def victims_of(write: Write, *, by_a_layer: bool) -> Iterator[Victim]:
    node = write.statement.node
    is_a_sum = isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
    if by_a_layer or (is_a_sum and write.tensor.requires_grad and not write.tensor.is_leaf):
        yield from _other_names(write)
        return
    parameters, returned = _arguments_taken_for_its_own(write)
    address = memory.address_of(write.tensor)
    for name in set(parameters) - returned - {syntax.root_name(write.target)}:
        if values.shares_memory(values.value_of(_load(name), write.frame), address):
            yield Victim(_load(name), write.frame, write.statement)
    if parameters:
        callers = _callers_variables(write.frame, address)
        yield from (each for each in callers if _uses_the_result(each.statement, each.frame))


def victims_of_conversion(statement: Statement, frame: FrameType) -> tuple[str, list[Victim]]:
    """`image = batch.cpu()` copies on one machine and not on another, so nobody writes through it on purpose.

    Gives the new name, and the variables that a write through it would change. The statement has yet to run.
    """
    node = statement.node
    if not isinstance(node, ast.Assign) or not isinstance(node.targets[0], ast.Name):
        return "", []
    called = {syntax.last_name(each) for each in syntax.chain(node.value) if isinstance(each, ast.Call)}
    source, name = syntax.root_name(node.value) or "", node.targets[0].id
    tensor = values.value_of(_load(source), frame)
    if not (called & _CONVERSIONS and syntax.aliased(node.value) and values.is_a(tensor, torch.Tensor)):
        return name, []
    victims = [Victim(_load(source), frame, statement)] if source != name else []
    if source in statement.parameters() and not _is_meant_to_write(statement, [source]):
        victims += _callers_variables(frame, memory.address_of(tensor))
    return name, victims


def _callers_variables(frame: FrameType, address: int) -> Iterator[Victim]:
    caller = outside_torch(frame.f_back)
    call = statements.running_in(caller) if caller else None
    if caller and call and owner_of(caller.f_code.co_filename) is Owner.USER:
        given = [each for argument in syntax.arguments(call) for each in syntax.aliased(argument)]
        for name in {syntax.root_name(each) or "" for each in given} - call.stored_names:
            if values.shares_memory(values.value_of(_load(name), caller), address):
                yield Victim(_load(name), caller, call)


def _is_meant_to_write(statement: Statement, parameters: list[str]) -> bool:
    scope = statement.scope
    if not isinstance(scope, ast.FunctionDef):
        return True
    says_so = "inplace" in "".join(filter(str.isalpha, (ast.get_docstring(scope) or "").lower()))
    is_named_so = scope.name.endswith("_") and not scope.name.endswith("__")
    words = syntax.words("_".join([scope.name, *parameters])) - ({"add"} if "_" in scope.name else set())
    # A custom Function, which takes `ctx`, declares its writes to autograd.
    return bool(
        says_so or is_named_so or words & _MEANT_TO_WRITE or {"inplace", "ctx"} & {*statement.parameters()}
    )


def _other_names(write: Write) -> Iterator[Victim]:
    frame: FrameType | None = write.frame
    for _ in range(_MOST_FRAMES):
        statement = statements.running_in(frame) if frame else None
        if frame is None or statement is None or isinstance(statement.node, ast.Expr):
            return
        if _uses_the_result(statement, frame):
            rebound = {
                name for name in statement.stored_names if not syntax.uses_after_a_call(statement, name)
            }
            for name, value in list(frame.f_locals.items()):
                if value is write.tensor and name not in rebound:
                    yield Victim(_load(name), frame, statement)
        frame = outside_torch(frame.f_back)


def _uses_the_result(statement: Statement, frame: FrameType) -> bool:
    return owner_of(frame.f_code.co_filename) is Owner.USER and not isinstance(statement.node, ast.Expr)


def _arguments_taken_for_its_own(write: Write) -> tuple[list[str], set[str | None]]:
    """Those that a function writes on the way to its result, as if they were copies, and what it returns."""
    scope, frame = write.statement.scope, write.frame
    sources = values.lineage(write.target, write.statement, frame)
    names = {syntax.root_name(source.node) for source in sources if source.frame is frame}
    written = [name for name in write.statement.parameters() if name in names - {"self", "cls"}]
    if not written or _is_meant_to_write(write.statement, written):
        return [], set()
    in_function = statements.in_scope(frame.f_code.co_filename, scope)
    results = [
        each.node.value for each in in_function if isinstance(each.node, ast.Return) and each.node.value
    ]
    returned = {syntax.root_name(source) for value in results for source in syntax.aliased(value)}
    # `scores = logits[:, -1]` and then `scores /= t` looks like arithmetic on a local variable.
    local = getattr(getattr(write.statement.node, "target", None), "id", None)
    is_a_step = (
        local
        and local not in written
        and any(local == getattr(n, "id", "") for r in results for n in ast.walk(r))
    )
    return (written, returned) if returned & names or is_a_step else ([], set())


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())
