"""What a function's structure says of its write to an argument: is that its purpose, or a step on the way?"""

from __future__ import annotations

import ast
from types import FrameType
from typing import Iterator, NamedTuple

from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.statements import Statement

_COPYING = {"copy_", "index_copy_", "index_put_", "scatter_", "masked_scatter_", "put_"}
_ADDING = {"add_", "addcmul_", "addcdiv_", "addmm_", "addr_", "index_add_", "scatter_add_"}
_REFILLING = {"zero_", "fill_", "normal_", "uniform_", "random_", "bernoulli_", "exponential_"}
_MOST_STEPS = 8


class _Change(NamedTuple):
    """One write in the source."""

    kind: str  # copy, add, subtract, scale, mix, refill or other
    positions: list[ast.AST]
    operands: list[ast.expr]
    statement: Statement


def serves_the_result(names: set[str], statement: Statement, frame: FrameType) -> bool:
    """Whether what these variables hold after the statement flows into a value that the function returns."""
    first = statement.loops[0].lineno if statement.loops else statement.lines.start
    in_function = statements.in_scope(frame.f_code.co_filename, statement.scope) or [statement]
    reached = set(names)
    for each in (each for each in in_function if each.lines.start >= first):
        if reached.isdisjoint(map(syntax.root_name, syntax.reads(each))):
            continue
        if isinstance(each.node, ast.Return) or any(isinstance(node, ast.Yield) for node in each.walk()):
            return True
        call = each.node.value if isinstance(each.node, ast.Expr) else None
        changed = [call if isinstance(call, ast.Call) else None, *syntax.stored(each)]
        reached.update(filter(None, map(syntax.root_name, changed)))
    return False


def offers_a_copy(names: set[str], statement: Statement, frame: FrameType) -> bool:
    """A flag lets the caller choose between a write and a copy."""
    in_function = statements.in_scope(frame.f_code.co_filename, statement.scope)
    copying = [
        each
        for each in in_function
        if each.lines.start < statement.lines.start
        and each.stored_names & names
        and "clone" in syntax.called(each)
    ]
    choices = [
        node.test for each in (statement, *copying) for node in each.walk() if isinstance(node, ast.IfExp)
    ]
    tests = [*choices, *(test for each in (statement, *copying) for test in each.conditions[-1:])]
    flags = (test.operand if isinstance(test, ast.UnaryOp) else test for test in tests)
    has_both_forms = bool(copying or choices) or _has_an_alternative(statement, in_function)
    return has_both_forms and any(type(values.value_of(flag, frame)) is bool for flag in flags)


def _has_an_alternative(statement: Statement, in_function: list[Statement]) -> bool:
    """Another branch of the same test, or a return after one that returns."""
    mine = [each for each in in_function if statement.conditions[-1:] == each.conditions[-1:]]
    branching = (each.node for each in in_function if isinstance(each.node, ast.If))
    has_else = any(node.orelse and node.test in statement.conditions[-1:] for node in branching)
    return has_else or any(isinstance(each.node, ast.Return) for each in mine)


def keeps_stores(names: set[str], statement: Statement, frame: FrameType) -> bool:
    """A function that keeps a store in one argument means its writes to the others too."""
    others = _Origins(names, frame, statement).others
    return any(_keeps_a_store(each, statement, frame) for each in (names, *({name} for name in others)))


def _keeps_a_store(names: set[str], statement: Statement, frame: FrameType) -> bool:
    """The function fills a cache, a buffer or a table, or advances an average or a state."""
    in_function = statements.in_scope(frame.f_code.co_filename, statement.scope) or [statement]
    origins = _Origins(names, frame, statement)
    kinds = set()
    # `result = given` has no other purpose than a copy's.
    binding = statements.binding_of(
        syntax.root_name(syntax.target_of(statement, None)) or "", frame.f_code.co_filename, statement
    )
    is_renamed = bool(binding and getattr(syntax.bound_from(binding), "id", None) in statement.parameters())
    for kind, index, operands, at in (each for one in in_function for each in _changes(one, names)):
        is_own, is_others = origins.of(operands, at)
        has_a_position = origins.is_given(index, at)
        if kind == "refill" or (kind == "copy" and not index and not is_own):
            return True  # what it held is of no use to the function
        if is_others and (
            kind == "mix" or (kind == "copy" and (not is_own or not index or _is_a_sum(operands)))
        ):
            return True
        if (kind == "add" and has_a_position) or (kind in ("add", "subtract") and is_own and is_others):
            return True
        if at.loops and index and _reads_other_elements(operands, index, names) and not is_renamed:
            return True  # an algorithm that works within its input, such as an elimination
        kinds.add((kind, is_others))
    is_returned = any(
        syntax.root_name(source) in names
        for each in in_function
        if isinstance(each.node, ast.Return)
        for source in syntax.aliased(each.node.value)
    )
    is_an_average = ("scale", False) in kinds
    return ("add", True) in kinds and (is_an_average or not (is_returned or ("scale", True) in kinds))


def _reads_other_elements(operands: list[ast.expr], index: list[ast.AST], names: set[str]) -> bool:
    taken = (node for each in operands for node in ast.walk(each) if isinstance(node, ast.Subscript))
    keys = [syntax.key_of(node) for node in taken if getattr(node.value, "id", None) in names]
    return bool(set(map(ast.dump, keys)) - set(map(ast.dump, index)))


def _is_a_sum(operands: list[ast.expr]) -> bool:
    return any(isinstance(getattr(node, "op", None), ast.Add) for each in operands for node in ast.walk(each))


def _changes(statement: Statement, names: set[str]) -> Iterator[_Change]:
    node = statement.node
    for target in syntax.stored(statement):
        is_a_part = isinstance(target, ast.Subscript)
        if syntax.root_name(target) in names and (is_a_part or isinstance(node, ast.AugAssign)):
            operator = type(getattr(node, "op", None))
            kinds = {type(None): "copy", ast.Add: "add", ast.Sub: "subtract", ast.Mult: "scale"}
            yield _Change(kinds.get(operator, "other"), _index_in(target), [node.value], statement)  # type: ignore[attr-defined]
    for call in (each for each in statement.walk() if isinstance(each, ast.Call)):
        name, receiver = syntax.last_name(call), syntax.inner(call)
        if any(each.arg == "out" and syntax.root_name(each.value) in names for each in call.keywords):
            yield _Change("copy", [], call.args, statement)
        elif name.endswith("_") and syntax.root_name(receiver) in names:
            is_indexed = name in _COPYING | _ADDING and name.startswith(("index", "scatter", "masked", "put"))
            index = [*_index_in(receiver), *(call.args[:-1] if is_indexed else ())]
            groups = {
                "copy": _COPYING,
                "add": _ADDING,
                "subtract": {"sub_"},
                "scale": {"mul_"},
                "mix": {"lerp_"},
            }
            kind = next((kind for kind, group in groups.items() if name in group), "other")
            kind = "refill" if name in _REFILLING and not index else kind
            yield _Change(kind, index, call.args[-1:] if is_indexed else call.args, statement)


def _index_in(target: ast.expr | None) -> list[ast.AST]:
    """`[:]` and `[...]` select nothing."""
    keys = (syntax.key_of(each) for each in syntax.chain(target) if isinstance(each, ast.Subscript))
    return [key for key in keys if any(_selects(node) for node in ast.walk(key))]


def _selects(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and node.value is not Ellipsis)


class _Origins:
    """Which of a function's arguments an expression is computed from."""

    def __init__(self, own: set[str], frame: FrameType, statement: Statement) -> None:
        self._file, variables = frame.f_code.co_filename, frame.f_locals
        self._parameters = statement.parameters()
        self._own = own.intersection(self._parameters)
        given = (
            name for name in self._parameters if any(True for _ in values.tensors_within(variables.get(name)))
        )
        self.others = set(given) - own

    def of(self, nodes: list[ast.expr], statement: Statement) -> tuple[bool, bool]:
        """Whether from the written tensor, and whether from another."""
        names = self._behind(list(nodes), statement, _MOST_STEPS)
        return bool(names & self._own), bool(names & self.others)

    def is_given(self, index: list[ast.AST], statement: Statement) -> bool:
        return bool(self._behind(index, statement, _MOST_STEPS) - self._own)

    def _behind(self, nodes: list[ast.AST], statement: Statement, steps: int) -> set[str]:
        found: set[str] = set()
        for name in filter(
            None, {syntax.root_name(read) for node in nodes for read in syntax.reads_in(node)}
        ):
            binding = statements.binding_of(name, self._file, statement)
            if binding and steps and (value := syntax.bound_from(binding)):
                found |= self._behind([value], binding, steps - 1)
            if name in self._parameters and (not binding or binding.is_conditional):
                found.add(name)
        return found
