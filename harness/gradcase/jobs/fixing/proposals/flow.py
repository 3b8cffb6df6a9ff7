"""Which statements of one function give which names their values, as far as its text shows."""

from __future__ import annotations

from typing import Iterable, Iterator, Sequence

import libcst as cst

from gradcase.jobs.fixing.proposals.source import Source, called, inside

_FILLING = ("append", "extend", "update", "insert")
_DECLARATIONS = (cst.FunctionDef, cst.ClassDef)


def scope_of(source: Source, node: cst.CSTNode) -> cst.CSTNode:
    return next(source.enclosing(node, cst.FunctionDef), source.module)


def loops_around(source: Source, node: cst.CSTNode) -> list[cst.CSTNode]:
    loops = (*source.enclosing(node, cst.For), *source.enclosing(node, cst.While))
    return [loop for loop in loops if scope_of(source, loop) is scope_of(source, node)]


def preceding(source: Source, line: cst.CSTNode) -> list[cst.BaseStatement]:
    """The statements above it, in its own block and in those around that, within its function."""
    found: list[cst.BaseStatement] = []
    node: cst.CSTNode | None = line
    while node is not None and not isinstance(node, _DECLARATIONS):
        block = source.parent(node)
        if isinstance(block, (cst.Module, cst.IndentedBlock)):
            found[:0] = block.body[: block.body.index(node)]
        node = block
    return [each for each in found if not isinstance(each, _DECLARATIONS)]


def one_by_one(lines: Iterable[cst.BaseStatement]) -> Iterator[cst.BaseStatement]:
    """A `with` gives way to the statements of its block, which run once and in order."""
    for line in lines:
        if isinstance(line, cst.With) and isinstance(line.body, cst.IndentedBlock):
            yield from one_by_one(line.body.body)
        else:
            yield line


def leading_to(source: Source, line: cst.CSTNode) -> list[cst.BaseStatement]:
    """Those of the preceding statements from which its values are computed."""
    needed, found = reads(source, line), []
    for statement in reversed(preceding(source, line)):
        if (bound := binds(source, statement)) & needed and not (trains(statement) or _advances(statement)):
            found.append(statement)
            needed = (needed - bound if is_an_assignment(statement) else needed) | reads(source, statement)
    return found[::-1]


def binds(source: Source, statement: cst.CSTNode) -> set[str]:
    """With the containers that it fills."""
    return {source.code(holder) for target in _targets(statement) for holder in _holders(target)}


def reads(source: Source, statement: cst.CSTNode) -> set[str]:
    return {source.code(each) for each in loads(source, statement)}


def loads(source: Source, tree: cst.CSTNode) -> list[cst.BaseExpression]:
    """Each variable and attribute path whose value is taken."""

    def is_loaded(node: cst.CSTNode) -> bool:
        parent = source.parent(node)
        if isinstance(parent, (cst.Element, cst.Tuple, cst.List)):
            return is_loaded(parent)
        labels = (getattr(parent, field, None) for field in ("attr", "keyword", "name"))
        is_bound = isinstance(parent, (cst.AssignTarget, cst.AnnAssign, cst.For)) and parent.target is node
        return not is_bound and not any(label is node for label in labels)

    return [each for each in (*inside(tree, cst.Name), *inside(tree, cst.Attribute)) if is_loaded(each)]


def is_an_assignment(line: cst.CSTNode) -> bool:
    return isinstance(line, cst.SimpleStatementLine) and all(
        isinstance(each, cst.Assign) and not any(inside(target, cst.Subscript) for target in each.targets)
        for each in line.body
    )


def trains(statement: cst.CSTNode) -> bool:
    """It runs a backward pass, or an optimizer's step, which takes no arguments."""
    return any(
        called(call).endswith("backward") or (called(call) == "step" and not call.args)
        for call in inside(statement, cst.Call)
    )


def _advances(statement: cst.CSTNode) -> bool:
    """An environment or an iterator, which must not be advanced twice."""
    return any(called(call) in ("step", "reset", "next") for call in inside(statement, cst.Call))


def receivers(source: Source, lines: Iterable[cst.CSTNode], method: str) -> list[str]:
    functions = (call.func for line in lines for call in inside(line, cst.Call) if called(call) == method)
    return list(
        dict.fromkeys(source.code(each.value) for each in functions if isinstance(each, cst.Attribute))
    )


def are_read(source: Source, names: set[str], lines: Sequence[cst.CSTNode]) -> bool:
    return any(names & reads(source, line) for line in lines)


def _targets(statement: cst.CSTNode) -> Iterator[cst.CSTNode]:
    for node in inside(statement, cst.CSTNode):  # type: ignore[type-abstract]
        if isinstance(node, (cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.For)):
            yield node.target
    for each in inside(statement, cst.Expr):
        function = each.value.func if isinstance(each.value, cst.Call) else None
        if isinstance(function, cst.Attribute) and (
            function.attr.value in _FILLING or function.attr.value.endswith("_")
        ):
            yield function.value


def _holders(target: cst.CSTNode) -> Iterator[cst.CSTNode]:
    if isinstance(target, (cst.Tuple, cst.List)):
        yield from (holder for element in target.elements for holder in _holders(element.value))
    elif isinstance(target, cst.Subscript):
        yield from _holders(target.value)
    else:
        yield target
