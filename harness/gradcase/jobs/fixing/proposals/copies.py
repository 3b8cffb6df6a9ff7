"""Patches that leave the write alone, and keep it from what autograd saved or the program kept."""

from __future__ import annotations

from typing import Collection, Iterator

import libcst as cst

from gradcase.jobs.fixing.proposals.source import Changes, Source, cloned, inside

_MOST_OPERANDS = 4
_NO_TENSORS = {"torch", "F", "nn", "np", "math", "self", "functional", "True", "False", "None"}
_HOLDERS = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)
_FACTS = {"shape", "device", "dtype", "ndim"}


def of_result(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """Every name then holds the copy, and sees the write."""
    value = getattr(statement, "value", None)
    if isinstance(statement, (cst.Assign, cst.Return)) and isinstance(value, (cst.Call, cst.BinaryOperation)):
        yield {value: cloned(value)}


def of_inner_results(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """For a result that is handed on within the statement, as in `shift(layer(x).relu())`."""
    parts = [each.value for each in inside(statement, cst.Element)]
    parts += [each.value for each in inside(statement, cst.Arg) if not each.star]
    calls = [each for each in parts if isinstance(each, cst.Call)][:_MOST_OPERANDS]
    yield from ({call: cloned(call)} for call in calls)
    value = getattr(statement, "value", None)
    if isinstance(value, cst.Tuple):
        yield {each.value: cloned(each.value) for each in value.elements if each.value in calls}


def of_the_source(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """What is written, where it overlaps the place that it is written to."""
    value = getattr(statement, "value", None)
    if isinstance(statement, cst.Expr) and isinstance(value, cst.Call):
        yield from ({each.value: cloned(each.value)} for each in value.args[:_MOST_OPERANDS])
    elif isinstance(value, cst.Tuple):
        yield {each.value: cloned(each.value) for each in value.elements}
    elif value:
        yield {value: cloned(value)}


def of_what_is_kept(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """The line does not say whether that is a tensor, an array or a state, so each kind of copy is tried."""
    value = getattr(statement, "value", None)
    if not isinstance(value, cst.BaseExpression):
        return
    parts = [each.value for each in (*inside(value, cst.DictElement), *inside(value, cst.Element))]
    parts += [each.value for each in inside(value, cst.DictComp)] + [
        each.elt for each in inside(value, cst.ListComp)
    ]
    given = [each.value for each in value.args if not each.star] if isinstance(value, cst.Call) else []
    wholes = [*given, value] if isinstance(statement, cst.Expr) else [value, *given]
    kept = [
        each
        for each in (*parts, *wholes)
        if isinstance(each, _HOLDERS) and source.code(each) not in _NO_TENSORS
    ]
    for each in kept[:_MOST_OPERANDS]:
        code = source.code(each)
        forms = [f"{code}.clone()", f"{code}.copy()", f"copy.deepcopy({code})"]
        known = (
            forms[2:] if code.endswith("state_dict()") else forms[1:2] if code.endswith("numpy()") else forms
        )
        yield from ({each: source.expression(form)} for form in known)


def of_operands(
    source: Source, statement: cst.BaseSmallStatement, written: Collection[str]
) -> Iterator[Changes]:
    """First all that are named like the written tensor, then each by itself."""
    operands = _operands(source, statement)

    def name_of(operand: cst.BaseExpression) -> str:
        return source.code(operand).partition("[")[0]

    alike = [operand for operand in operands if name_of(operand) in written]
    if alike:
        yield {operand: cloned(operand) for operand in alike}
    for name in list(dict.fromkeys(name_of(each) for each in operands if each not in alike))[:_MOST_OPERANDS]:
        yield {operand: cloned(operand) for operand in operands if name_of(operand) == name}


def of_everything_saved(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """A workaround, for tensors that the line does not name, such as a layer's weights."""
    if line := source.whole_line(statement):
        hooks = "torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t)"
        yield {line: source.within(line, hooks)}


def _operands(source: Source, statement: cst.BaseSmallStatement) -> list[cst.BaseExpression]:
    value = getattr(statement, "value", None)
    found: list[cst.BaseExpression] = []
    for node in inside(value, cst.BaseExpression) if value else ():  # type: ignore[type-abstract]
        if isinstance(node, cst.BinaryOperation):
            found += [node.left, node.right]
        elif isinstance(node, cst.Call):
            found += [argument.value for argument in node.args if not argument.star]
            found += [node.func.value] if isinstance(node.func, cst.Attribute) else []
    return [
        each
        for each in found
        if isinstance(each, (cst.Name, cst.Attribute, cst.Subscript))
        and source.code(each) not in _NO_TENSORS
        and not source.code(each).startswith("torch.")
        and not _FACTS & {name.value for name in inside(each, cst.Name)}
    ]
