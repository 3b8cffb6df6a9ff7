"""What a statement writes to, and which expressions are other names for existing memory."""

from __future__ import annotations

import ast
import functools
import operator
from typing import Any, Callable, Iterator

from gradcase.guest.observe import statements
from gradcase.guest.observe.statements import Statement

# Each may return the memory of what it is called on.
_ALIASING_METHODS = frozenset(
    """
    as_tensor asarray buffers chunk contiguous copy cpu cuda detach double expand expand_as flatten float get
    from_numpy half items long named_buffers named_parameters narrow numpy parameters permute ravel reshape
    reshape_as select split squeeze state_dict t to transpose type unbind unflatten unfold unsqueeze values
    view view_as
    """.split()  # noqa: SIM905
)
_ALIASING_FUNCTIONS = frozenset(("list", "tuple", "dict", "OrderedDict", "enumerate", "zip", "copy"))
_MODULES = frozenset(("torch", "np", "numpy", "copy", "collections"))
_COMPARISONS: dict[type, Any] = {
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
}
_NAMESPACES = ("torch", "F", "functional")
_WRITING_OPERATORS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}
_METADATA = frozenset(
    ("shape", "size", "dim", "ndim", "dtype", "device", "numel", "requires_grad", "grad_fn")
)
_METADATA |= {
    "data_ptr",
    "stride",
    "is_cuda",
    "keys",
    "grad",
    "retain_grad",
    "register_hook",
    "requires_grad_",
    *(f"new{kind}" for kind in ("", "_empty", "_full", "_ones", "_tensor", "_zeros")),
    "ndimension",
    "is_floating_point",
}
_CHANGES = frozenset(("append", "appendleft", "extend", "insert", "clear", "setdefault", "update", "remove"))
_GLANCES = frozenset(("len", "isinstance", "type", "id", "bool", "hasattr"))


def inner(node: ast.AST) -> ast.expr | None:
    """`a` of `a.b`, `a[i]` and `a.b()`."""
    if isinstance(node, ast.Call):
        return node.func.value if isinstance(node.func, ast.Attribute) else None
    return node.value if isinstance(node, (ast.Attribute, ast.Subscript, ast.Starred)) else None


def chain(node: ast.expr | None) -> Iterator[ast.expr]:
    """The expression, and each that it is taken from."""
    while node is not None:
        yield node
        node = inner(node)


def root_name(node: ast.expr | None) -> str | None:
    return getattr([None, *chain(node)][-1], "id", None)


def last_name(node: ast.AST | None) -> str:
    """`b` of `b`, `a.b` and `a.b()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def variable(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def says_it_writes(function: str) -> bool:
    """torch's own convention, and the only thing that is read from a name."""
    return (function.endswith("_") and not function.endswith("__")) or function in _WRITING_OPERATORS


@functools.lru_cache(maxsize=4096)
def called(statement: Statement) -> set[str]:
    """The methods and attributes that it names."""
    return {node.attr for node in statement.walk() if isinstance(node, ast.Attribute)}


@functools.lru_cache(maxsize=4096)
def stored(statement: Statement) -> list[ast.expr]:
    """The variables, attributes and items that it assigns to."""
    named = (node for node in statement.walk() if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)))
    return [node for node in named if not isinstance(node.ctx, ast.Load)]


def rebound(statement: Statement) -> list[ast.expr]:
    """The variables and attributes that it gives another object."""
    is_in_place = isinstance(statement.node, ast.AugAssign)
    return [node for node in stored(statement) if not is_in_place and not isinstance(node, ast.Subscript)]


def only_fills_in(read: ast.expr, statement: Statement) -> bool:
    """The statement names the value only to write to it, and makes no use of the result."""
    target = target_of(statement, None)
    call = statement.node.value if isinstance(statement.node, ast.Expr) else None
    is_its_purpose = call is not None or any(not isinstance(each, ast.Name) for each in stored(statement))
    return is_its_purpose and bool(aliased(target)) and not {*chain(read)}.isdisjoint(chain(target))


def comparison_of(read: ast.expr, statement: Statement) -> Callable[[Any], Any] | None:
    """If all that the statement does with the value is to compare it with a number."""
    for node in statement.walk():
        if isinstance(node, ast.Compare) and node.left is read and len(node.ops) == 1:
            compare, number = _COMPARISONS.get(type(node.ops[0])), getattr(node.comparators[0], "value", None)
            if compare and type(number) in (int, float):
                return lambda values: compare(values, number)
    return None


def loop_variables(statement: Statement) -> set[str]:
    targets = (loop.target for loop in statement.loops if isinstance(loop, ast.For))
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


@functools.lru_cache(maxsize=256)
def is_read_below(filename: str, line: int, name: str) -> bool:
    later = (each for each in statements.in_file(filename) if each.lines.start > line)
    return any(name in map(last_name, chain(read)) for each in later for read in reads(each))


def writes_by_a_function(statement: Statement) -> bool:
    """With `out=`, or with one of torch's functions that end in an underscore."""
    return any(
        any(each.arg == "out" for each in call.keywords)
        or (last_name(call).endswith("_") and last_name(inner(call)) in _NAMESPACES)
        for call in statement.walk()
        if isinstance(call, ast.Call)
    )


def key_of(node: ast.Subscript) -> ast.AST:
    index: ast.AST = node.slice
    return index.value if type(index).__name__ == "Index" else index  # type: ignore[attr-defined]  # Python 3.8


def may_alias(method: str) -> bool:
    return method in _ALIASING_METHODS or method.endswith("_")


def aliased(node: ast.AST | None) -> list[ast.expr]:
    """The expressions whose memory this one may give out. None for one that computes a new value."""
    if isinstance(node, ast.Name):
        return [node]
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        return [node] if aliased(node.value) else []
    parts: list[ast.expr] = []
    if isinstance(node, ast.Call):
        name, receiver = last_name(node), inner(node)
        if receiver is None or getattr(receiver, "id", "") in _MODULES:
            is_aliasing = name in _ALIASING_FUNCTIONS or (receiver is not None and name in _ALIASING_METHODS)
            parts = [*node.args, *(each.value for each in node.keywords)] if is_aliasing else []
        elif may_alias(name):
            parts = [receiver]
    elif isinstance(node, (ast.List, ast.Tuple)):
        parts = node.elts
    elif isinstance(node, ast.Dict):
        parts = node.values
    elif isinstance(node, ast.IfExp):
        parts = [node.body, node.orelse]
    elif isinstance(node, (ast.ListComp, ast.DictComp)):
        element = node.elt if isinstance(node, ast.ListComp) else node.value
        parts = [element, *(each.iter for each in node.generators)] if aliased(element) else []
    return [source for part in parts for source in aliased(part)]


@functools.lru_cache(maxsize=4096)
def is_entered_repeatedly(statement: Statement) -> bool:
    """Python reports each of its lines and, from 3.12, each turn of a comprehension."""
    return len(statement.lines) > 1 or any(isinstance(node, ast.comprehension) for node in statement.walk())


def bound_from(statement: Statement) -> ast.expr | None:
    node = statement.node
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        return node.value
    return node.iter if isinstance(node, ast.For) else None


@functools.lru_cache(maxsize=4096)
def arguments(statement: Statement) -> list[ast.expr]:
    """Of all its calls."""
    calls = [node for node in statement.walk() if isinstance(node, ast.Call)]
    return [each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords))]


@functools.lru_cache(maxsize=4096)
def target_of(statement: Statement, method: str | None) -> ast.expr | None:
    """What it writes to with this method of Tensor or, without one, by whatever means. None if in doubt."""
    node = statement.node
    stored = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    if isinstance(node, ast.AugAssign) and (method is None or method.startswith("__i")):
        return node.target
    if method in (None, "__setitem__", "data") and isinstance(stored, (ast.Subscript, ast.Attribute)):
        is_write = isinstance(stored, ast.Subscript) or stored.attr == "data"
        if is_write:
            return stored.value
    calls = [each for each in statement.walk() if isinstance(each, ast.Call)]
    if method is not None:
        receivers = [inner(call) for call in calls if last_name(call) == method]
        return receivers[0] if len(receivers) == 1 else None
    for call in calls:
        if out := next((each.value for each in call.keywords if each.arg == "out"), None):
            return out
        if last_name(call).endswith("_") or any(each.arg == "inplace" for each in call.keywords):
            is_function = inner(call) is None or last_name(inner(call)) in (*_NAMESPACES, "init")
            return next(iter(call.args), None) if is_function else inner(call)
    return None


def uses_after_a_call(statement: Statement, name: str) -> bool:
    """As `x + block(x)` does: the sum is taken once the call has returned."""
    sums = [node for node in statement.walk() if isinstance(node, ast.BinOp)]
    pairs = [pair for node in sums for pair in ((node.left, node.right), (node.right, node.left))]
    return any(
        getattr(one, "id", None) == name
        and any(isinstance(call, ast.Call) and name in map(last_name, call.args) for call in ast.walk(other))
        for one, other in pairs
    )


@functools.lru_cache(maxsize=4096)
def reads(statement: Statement) -> list[ast.expr]:
    """The longest names, attributes and items whose values it uses, and not just their shape or length."""
    test = getattr(statement.node, "test", None)
    return [read for part in statement.parts for read in reads_in(part, is_used=part is not test)]


def reads_in(expression: ast.AST, *, is_used: bool = True) -> list[ast.expr]:
    found: list[ast.expr] = []

    def visit(node: ast.AST, is_used: bool) -> None:
        if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)):
            parts = list(chain(node))
            is_glance = any(getattr(each, "attr", "") in _METADATA | _CHANGES for each in parts)
            if is_used and not is_glance and isinstance(node.ctx, ast.Load):
                found.append(node)
            for part in parts:
                others = [] if isinstance(part, ast.Name) else list(ast.iter_child_nodes(part))
                for child in others:
                    if child is not inner(part) and child is not getattr(part, "func", None):
                        visit(child, True)
            if isinstance(parts[-1], ast.Call):
                visit(parts[-1].func, False)
        elif not isinstance(node, ast.Lambda):
            is_glance = (isinstance(node, ast.Call) and last_name(node) in _GLANCES) or (
                isinstance(node, ast.Compare)
                and isinstance(node.ops[0], (ast.Is, ast.IsNot, ast.In, ast.NotIn))
            )
            name = last_name(node) if isinstance(node, ast.Call) else ""
            for child in ast.iter_child_nodes(node):
                is_a_pattern = name.endswith(("_like", "_as")) and child is not getattr(node, "func", None)
                is_negated = isinstance(getattr(node, "op", None), ast.Not)
                visit(child, not (is_glance or is_a_pattern or is_negated))

    visit(expression, is_used)
    return found
