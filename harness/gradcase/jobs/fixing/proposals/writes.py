"""Patches at the line that writes."""

from __future__ import annotations

from typing import Iterator

import libcst as cst

from gradcase.jobs.fixing.proposals import flow
from gradcase.jobs.fixing.proposals.source import (
    ATOMS,
    Changes,
    Source,
    called,
    changed,
    cloned,
    inside,
    with_arguments,
)

# These methods have no twin without the underscore.
_INSTEAD = {
    "zero_": "torch.zeros_like({0})",
    "fill_": "torch.full_like({0}, {1})",
    "copy_": "{1}.clone()",
    "normal_": "torch.empty_like({0}).normal_({1})",
    "uniform_": "torch.empty_like({0}).uniform_({1})",
}
_FUNCTION_HOMES = ("torch", "F", "functional", "torch.nn.functional", "nn.functional")


def out_of_place(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    if isinstance(statement, cst.AugAssign):
        value = statement.value
        if not isinstance(value, ATOMS) and not value.lpar and not _binds_tighter(value, statement.operator):
            value = value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        operator = getattr(cst, type(statement.operator).__name__.removesuffix("Assign"))()
        yield {
            statement: _assignment(
                statement, statement.target, cst.BinaryOperation(statement.target, operator, value)
            )
        }
    calls = _writing_calls(statement)
    for chosen in [calls, *([call] for call in calls if len(calls) > 1)] if calls else []:
        pure = _purified(source, statement, chosen)
        if isinstance(pure, cst.Expr) and isinstance(statement, cst.Expr) and statement.value in chosen:
            target = _written_by(source, cst.ensure_type(statement.value, cst.Call))
            if isinstance(target, (cst.Name, cst.Attribute, cst.Subscript)):
                yield {statement: _assignment(statement, target, pure.value)}
        else:
            yield {statement: pure}


def keeping_the_result(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """For `x.clamp(0, 1)` by itself, which changes nothing."""
    call = statement.value if isinstance(statement, cst.Expr) else None
    if isinstance(call, cst.Call) and isinstance(call.func, cst.Attribute) and not called(call).endswith("_"):
        yield {call.func.attr: cst.Name(f"{called(call)}_")}
        is_a_function = source.code(call.func.value) in _FUNCTION_HOMES
        for target in [each.value for each in call.args[:1]] if is_a_function else [call.func.value]:
            if isinstance(target, (cst.Name, cst.Attribute, cst.Subscript)):
                yield {statement: _assignment(statement, target, call)}


def adding_every_term(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """`t[index] += terms` adds only one term where the index repeats."""
    if not isinstance(statement, cst.AugAssign) or not isinstance(statement.operator, cst.AddAssign):
        return
    if isinstance(target := statement.target, cst.Subscript):
        indices = ", ".join(source.code(each.slice) for each in target.slice) + "," * (len(target.slice) == 1)
        arguments = f"({indices}), {source.code(statement.value)}, accumulate=True"
        yield {statement: cst.Expr(source.expression(f"{source.code(target.value)}.index_put_({arguments})"))}


def copy_first(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    if line := source.whole_line(statement):
        for tensor in map(source.code, written_tensors(source, statement)):
            copy = f"{tensor} = {tensor}.clone()"
            if not any(
                source.code(above).strip().endswith(copy) for above in flow.preceding(source, line)[-1:]
            ):
                yield {line: source.before(line, copy)}


def through_a_copy(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """For an in-place layer that is called as a statement, and would do nothing with its flag off."""
    call = statement.value if isinstance(statement, cst.Expr) else None
    if isinstance(call, cst.Call) and call.args and isinstance(given := call.args[0].value, cst.Name):
        yield {statement: _assignment(statement, given, changed(call, {given: cloned(given)}))}


def without_grad(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """It joins such a block on the line above."""
    if not (line := source.whole_line(statement)):
        return
    for above in flow.preceding(source, line)[-1:]:
        if not isinstance(above, cst.With) or source.parent(above) is not source.parent(line):
            continue
        if isinstance(above.body, cst.IndentedBlock) and source.code(above.items[0].item).endswith(
            "no_grad()"
        ):
            yield {line: [], above.body: above.body.with_changes(body=[*above.body.body, line])}
    yield {line: source.within(line, "torch.no_grad()")}


def under_a_new_name(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """The old name keeps the leaf, so that its `.grad` can still be read."""
    line = source.whole_line(statement)
    for leaf in written_tensors(source, statement) if line else ():
        if isinstance(leaf, cst.Name) and line:
            new = f"{leaf.value}_changed"
            uses: dict[cst.CSTNode, cst.CSTNode] = {
                name: cst.Name(new)
                for later in (line, *source.following(line))
                for name in inside(later, cst.Name)
                if name.value == leaf.value and _is_its_value(source, name)
            }
            yield {**uses, line: source.before(changed(line, uses), f"{new} = {leaf.value}.clone()")}


def by_indexing(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """Iterating over a tensor gives views that may not be written. Indexing gives views that may."""
    loops = list(source.enclosing(statement, cst.For))
    written = {
        name.value for tensor in written_tensors(source, statement) for name in inside(tensor, cst.Name)
    }
    pairs = [pair for loop in loops for pair in _iterated(loop.target, loop.iter)]
    for _, iterable in sorted(pairs, key=lambda pair: source.code(pair[0]) not in written):
        tensor = source.code(iterable)
        yield {iterable: source.expression(f"({tensor}[index] for index in range(len({tensor})))")}


def as_list_and_stack(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """Slices of one tensor share a version, and the items of a list do not."""
    target = _target(statement)
    loops = list(source.enclosing(statement, cst.For))
    if not loops or not isinstance(target, cst.Subscript) or not isinstance(target.value, cst.Name):
        return
    tensor, loop = target.value.value, loops[0]
    uses = [each for each in inside(loop.body, cst.Subscript) if source.code(each.value) == tensor]
    axes = [[at for at, part in enumerate(use.slice) if source.code(part.slice) != ":"] for use in uses]
    is_only_sliced = len(uses) == sum(name.value == tensor for name in inside(loop.body, cst.Name))
    if not is_only_sliced or len(axes[0]) != 1 or any(each != axes[0] for each in axes):
        return
    (axis,) = axes[0]
    if any(
        source.code(use.slice[axis].slice) == "..." or isinstance(use.slice[axis].slice, cst.Slice)
        for use in uses
    ):
        return
    items = {use: use.with_changes(slice=[cst.SubscriptElement(use.slice[axis].slice)]) for use in uses}
    unbound = source.before(changed(loop, dict(items.items())), f"{tensor} = list({tensor}.unbind({axis}))")
    yield {loop: [*unbound, source.statement(f"{tensor} = torch.stack({tensor}, {axis})")]}


def written_tensors(source: Source, statement: cst.BaseSmallStatement) -> list[cst.BaseExpression]:
    """As names that can be assigned to: `x` for `x[0].mul_(2)`."""
    targets = [_target(statement), *(_written_by(source, call) for call in _writing_calls(statement))]
    found = {}
    for target in targets:
        while isinstance(target, (cst.Subscript, cst.Call)) or (
            isinstance(target, cst.Attribute) and target.attr.value == "data"
        ):
            function = target.func if isinstance(target, cst.Call) else target
            target = function.value if isinstance(function, (cst.Attribute, cst.Subscript)) else None
        if isinstance(target, (cst.Name, cst.Attribute)):
            found[source.code(target)] = target
    return list(found.values())


def _target(statement: cst.BaseSmallStatement) -> cst.BaseExpression | None:
    if isinstance(statement, cst.Assign):
        target = statement.targets[0].target
        is_write = isinstance(target, cst.Subscript) or (
            isinstance(target, cst.Attribute) and target.attr.value == "data"
        )
        return target if is_write else None
    return statement.target if isinstance(statement, cst.AugAssign) else None


def _writing_calls(statement: cst.CSTNode) -> list[cst.Call]:
    def writes(call: cst.Call) -> bool:
        name = called(call)
        is_method = (
            name.endswith("_") and not name.endswith("__") and name not in ("requires_grad_", "detach_")
        )
        return is_method or any(_keyword(each) in ("inplace", "out") for each in call.args)

    return list(filter(writes, inside(statement, cst.Call)))


def _keyword(argument: cst.Arg) -> str | None:
    return argument.keyword.value if argument.keyword else None


def _written_by(source: Source, call: cst.Call) -> cst.BaseExpression | None:
    if given := [each.value for each in call.args if _keyword(each) == "out"]:
        return given[0]
    function = call.func
    if (
        isinstance(function, cst.Attribute)
        and called(call).endswith("_")
        and source.code(function.value) not in _FUNCTION_HOMES
    ):
        receiver = function.value
        return (
            _written_by(source, receiver)
            if isinstance(receiver, cst.Call) and called(receiver).endswith("_")
            else receiver
        )
    return call.args[0].value if call.args else None


def _purified(source: Source, statement: cst.BaseSmallStatement, calls: list[cst.Call]) -> cst.CSTNode:
    class Purifier(cst.CSTTransformer):
        def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.BaseExpression:
            return _pure(source, updated_node) if original_node in calls else updated_node

    return cst.ensure_type(statement.visit(Purifier()), cst.CSTNode)  # type: ignore[type-abstract]


def _pure(source: Source, call: cst.Call) -> cst.BaseExpression:
    kept = [each for each in call.args if _keyword(each) not in ("inplace", "out")]
    if len(kept) < len(call.args):
        return with_arguments(call, kept)
    function, name = call.func, called(call)
    if not isinstance(function, cst.Attribute):
        return call.with_changes(func=cst.Name(name[:-1] or name))
    if name not in _INSTEAD:
        return call.with_changes(func=function.with_changes(attr=cst.Name(name[:-1] or name)))
    arguments = "".join(map(source.code, call.args))
    is_bare = name == "copy_" and call.args and not isinstance(call.args[0].value, ATOMS)
    return source.expression(
        _INSTEAD[name].format(source.code(function.value), f"({arguments})" if is_bare else arguments)
    )


def _assignment(
    old: cst.BaseSmallStatement, target: cst.BaseExpression, value: cst.BaseExpression
) -> cst.Assign:
    return cst.Assign([cst.AssignTarget(target)], value, old.semicolon)  # type: ignore[arg-type]


def _binds_tighter(value: cst.BaseExpression, operator: cst.BaseAugOp) -> bool:
    products = (cst.Multiply, cst.Divide, cst.MatrixMultiply, cst.Power)
    is_product = isinstance(value, cst.BinaryOperation) and isinstance(value.operator, products)
    return is_product and isinstance(operator, (cst.AddAssign, cst.SubtractAssign))


def _is_its_value(source: Source, name: cst.Name) -> bool:
    parent = source.parent(name)
    if isinstance(parent, cst.Attribute):
        return parent.value is name and parent.attr.value != "grad"
    return not (isinstance(parent, cst.Arg) and parent.keyword is name)


def _iterated(
    target: cst.BaseExpression, iterable: cst.BaseExpression
) -> Iterator[tuple[cst.BaseExpression, cst.BaseExpression]]:
    """Each variable of a loop with what it runs over, through `zip` and `enumerate`."""
    if (
        isinstance(iterable, cst.Call)
        and isinstance(target, cst.Tuple)
        and called(iterable) in ("zip", "enumerate")
    ):
        variables = target.elements[1:] if called(iterable) == "enumerate" else target.elements
        for variable, argument in zip(variables, iterable.args):
            yield from _iterated(variable.value, argument.value)
    elif isinstance(iterable, (cst.Name, cst.Attribute, cst.Subscript)):
        yield target, iterable
