"""Where the program's structure says that a write is meant for other names to see."""

from __future__ import annotations

import libcst as cst

from gradcase.jobs.fixing.proposals import flow
from gradcase.jobs.fixing.proposals.source import Source, called, inside
from gradcase.jobs.fixing.proposals.writes import written_tensors


def is_for_others(source: Source, statement: cst.BaseSmallStatement) -> bool:
    """Also where the written name is never read again, so that a copy would be made only to be dropped."""
    names = [each.value for each in written_tensors(source, statement) if isinstance(each, cst.Name)]
    is_alone = isinstance(statement, (cst.AugAssign, cst.Expr)) or (
        isinstance(statement, cst.Assign) and isinstance(statement.targets[0].target, cst.Subscript)
    )
    return any(
        _is_called_for_it(source, statement, name)
        or (is_alone and not is_read_later(source, statement, name))
        for name in names
    )


def _is_called_for_it(source: Source, statement: cst.BaseSmallStatement, name: str) -> bool:
    """It writes an argument, and its function's result is none or is dropped, or its name ends in `_`."""
    function = flow.scope_of(source, statement)
    if not isinstance(function, cst.FunctionDef):
        return False
    is_rebound = any(
        flow.is_an_assignment(line) and name in flow.binds(source, line)
        for line in flow.preceding(source, statement)
    )
    if is_rebound or name not in (each.name.value for each in inside(function.params, cst.Param)):
        return False
    own = function.name.value
    results = [*(each.value for each in inside(function, cst.Return)), *inside(function, cst.Yield)]
    is_dropped = any(
        isinstance(each.value, cst.Call) and called(each.value) == own
        for each in inside(source.module, cst.Expr)
    )
    is_for_effect = (is_dropped or not any(results)) and not flow.trains(function)
    return is_for_effect or (own.endswith("_") and not own.endswith("__"))


def is_read_later(source: Source, statement: cst.BaseSmallStatement, name: str) -> bool:
    scope, line = flow.scope_of(source, statement), source.line_of(statement)
    repeated = [loop for loop in flow.loops_around(source, statement) if not _rebinds(source, loop, name)]
    if any(name == each.name.value for each in inside(scope, cst.NameItem)):  # global or nonlocal
        return True
    for use in flow.loads(source, scope):
        owner = next(source.enclosing(use, cst.BaseSmallStatement), None)  # type: ignore[type-abstract]
        if source.code(use) != name or owner is statement or (owner and _only_writes(source, owner, name)):
            continue
        is_in_a_closure = flow.scope_of(source, use) is not scope
        if (
            source.line_of(use) > line
            or is_in_a_closure
            or any(source.covers(loop, source.line_of(use)) for loop in repeated)
        ):
            return True
    return False


def _rebinds(source: Source, loop: cst.CSTNode, name: str) -> bool:
    targets = [each.target for each in inside(loop, cst.For)]
    targets += [each.target for each in inside(loop, cst.AssignTarget)]
    return any(
        name in (each.value for each in inside(target, cst.Name)) and not inside(target, cst.Subscript)
        for target in targets
    )


def _only_writes(source: Source, statement: cst.BaseSmallStatement, name: str) -> bool:
    return not isinstance(statement, cst.Return) and (
        name in map(source.code, written_tensors(source, statement)) and name in flow.binds(source, statement)
    )
