"""Repeats statements so that they use the random numbers that they drew the first time."""

from __future__ import annotations

import itertools
import re
from typing import Iterator, Sequence

import libcst as cst

from gradcase.jobs.fixing.proposals import flow
from gradcase.jobs.fixing.proposals.source import Changes, Source, called, changed, inside

_DRAWING = re.compile(
    r"(.*\.)?(random\.\w+|rand(n|int|perm)?(_like)?|(normal|uniform|bernoulli|random)_?"
    r"|multinomial|sample|choice|integers)"
)
# What is inside these runs any number of times, so it cannot move to a line of its own.
_NOT_ONCE = (cst.For, cst.While, cst.BaseComp, cst.Lambda, cst.IfExp, cst.BooleanOperation)


def kept(
    source: Source, lines: Sequence[cst.BaseStatement], above: Sequence[cst.BaseStatement]
) -> tuple[Changes, Changes]:
    """The changes to the lines, and to their repetition. `above` are the statements that precede that."""
    first: dict[cst.CSTNode, list[cst.BaseStatement]] = {}
    again: dict[cst.CSTNode, list[cst.BaseStatement]] = {}
    names, helpers = _unused_names(source), _drawing_functions(source)
    for outer in lines:
        for line in inside(outer, cst.SimpleStatementLine):
            calls = _draws(source, line, outer, helpers) if len(line.body) == 1 else []
            if not calls:
                continue
            rebinding = [
                each
                for statement in above
                for each in inside(statement, cst.SimpleStatementLine)
                if source.line_of(each) > source.line_of(line)
                and flow.binds(source, each) & flow.binds(source, line)
            ]
            is_only_a_draw = calls == [getattr(line.body[0], "value", None)] and not isinstance(
                line.body[0], cst.AugAssign
            )
            if is_only_a_draw and not rebinding:
                again[line] = []
            elif all(map(flow.is_an_assignment, rebinding)):  # a write would spoil what is kept
                named = {call: cst.Name(name) for call, name in zip(calls, names)}
                using = changed(line, named).with_changes(leading_lines=[])
                drawing = [
                    cst.SimpleStatementLine([cst.Assign([cst.AssignTarget(name)], call)])
                    for call, name in named.items()
                ]
                first[line] = [drawing[0].with_changes(leading_lines=line.leading_lines), *drawing[1:], using]
                again[line] = [using]
    return first, again


def _drawing_functions(source: Source) -> set[str]:
    return {
        function.name.value
        for function in inside(source.module, cst.FunctionDef)
        if any(_DRAWING.fullmatch(source.code(call.func)) for call in inside(function, cst.Call))
    } - {"forward"}


def _draws(
    source: Source, line: cst.SimpleStatementLine, outer: cst.BaseStatement, helpers: set[str]
) -> list[cst.Call]:
    """The outermost calls that draw, directly or in one of the `helpers`, once in each run of `outer`."""
    left_out = {call for kind in _NOT_ONCE for node in inside(outer, kind) for call in inside(node, cst.Call)}
    found = []
    for call in inside(line, cst.Call):
        if call not in left_out and (called(call) in helpers or _DRAWING.fullmatch(source.code(call.func))):
            found.append(call)
            left_out.update(inside(call, cst.Call))
    return found


def _unused_names(source: Source) -> Iterator[str]:
    used = {name.value for name in inside(source.module, cst.Name)}
    names = itertools.chain(["drawn"], (f"drawn_{number}" for number in itertools.count(2)))
    return (name for name in names if name not in used)
