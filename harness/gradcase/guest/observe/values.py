"""The values behind a running statement's names, found without running any of the program's code."""

from __future__ import annotations

import ast
import collections.abc
import itertools
import sys
from types import FrameType
from typing import Any, Iterator, NamedTuple

import torch

from gradcase.guest.observe import statements, syntax
from gradcase.guest.observe.frames import outside_torch
from gradcase.guest.observe.statements import Statement
from gradcase.guest.torch_api import memory, modules, python
from gradcase.guest.torch_api.tensors import is_leaf

_SEQUENCES = (list, tuple, collections.deque)
_MOST_KEYS = 400
_MOST_STEPS = 6  # from one name to the one that it was taken from
_BOTH_ENDS = 32  # of a long container, only this many items at each end are looked at


def is_a(value: object, kind: type | tuple[type, ...]) -> bool:
    """Not isinstance, which would run the code of proxies and lazy objects."""
    return issubclass(type(value), kind)


def is_array(value: object) -> bool:
    return is_a(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


def value_of(node: ast.AST | None, frame: FrameType) -> Any:
    """None unless it is a constant, a variable, a plain attribute, or an item of a built-in container."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = value_of(node.operand, frame)
        return -number if type(number) is int else None
    if isinstance(node, ast.Name):
        variables = frame.f_locals
        return variables[node.id] if node.id in variables else frame.f_globals.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = value_of(node.value, frame)
        if is_a(owner, torch.Tensor):
            return (
                owner
                if node.attr == "data"
                else owner.grad
                if node.attr == "grad" and is_leaf(owner)
                else None
            )
        return modules.member(owner, node.attr)
    if isinstance(node, ast.Subscript):
        return item_of(value_of(node.value, frame), value_of(syntax.key_of(node), frame))
    return None


def is_container(value: object) -> bool:
    return is_a(_entries_of(value), (dict, *_SEQUENCES))


def _entries_of(container: Any) -> Any:
    """The dict behind a mapping of another kind, such as a tokenizer's batch."""
    if is_a(container, dict) or collections.abc.Mapping not in type(container).__mro__:
        return container
    fields = modules.fields_of(container).values()
    return max((each for each in fields if is_a(each, dict)), key=len, default=None)


def item_of(container: Any, key: Any) -> Any:
    if type(key) not in (int, str):
        return None
    if modules.is_module(container):
        children = dict(modules.children(container))
        container = children if type(key) is str else list(children.values())
    container = _entries_of(container)
    if is_a(container, dict):
        return dict.get(container, key)
    kind = next((kind for kind in _SEQUENCES if is_a(container, kind)), None)
    if kind and type(key) is int and -kind.__len__(container) <= key < kind.__len__(container):
        return kind.__getitem__(container, key)
    return None


def nearest_value(node: ast.expr | None, frame: FrameType) -> Any:
    """Its own, or that of the nearest expression that it is taken from."""
    return next((v for each in syntax.chain(node) if (v := value_of(each, frame)) is not None), None)


def items_of(container: Any) -> list[Any]:
    """Of a built-in container or a dataclass. Of a long one, those at both ends."""
    if hasattr(type(container), "__dataclass_fields__"):
        container = getattr(container, "__dict__", None)
    container = _entries_of(container)
    if is_a(container, dict):
        items: Any = dict.values(container)
    elif kind := next((kind for kind in _SEQUENCES if is_a(container, kind)), None):
        items = container if type(container) is kind else list(kind.__iter__(container))
    else:
        return []
    if len(items) <= 2 * _BOTH_ENDS:
        return list(items)
    return [*itertools.islice(items, _BOTH_ENDS), *list(itertools.islice(reversed(items), _BOTH_ENDS))[::-1]]


def tensors_within(value: Any, depth: int = 4) -> Iterator[Any]:
    """An array that `.numpy()` made stands for its tensor."""
    while is_array(value) and value.base is not None:
        value = value.base
    if is_a(value, torch.Tensor):
        yield value
    elif depth:
        for item in items_of(value):
            yield from tensors_within(item, depth - 1)


def shares_memory(value: Any, address: int) -> bool:
    return is_a(value, torch.Tensor) and bool(address) and memory.address_of(value) == address


def layout_of(tensor: Any) -> tuple[object, ...]:
    """Empty for a tensor with no memory of its own to read, such as one that torch.func wraps."""
    if not memory.is_readable(tensor):
        return ()
    return tensor.data_ptr(), tuple(tensor.shape), tensor.stride()


def index_of(node: ast.Subscript, frame: FrameType) -> object:
    """None unless it consists of whole numbers, slices of them, and tensors."""

    def evaluate(key: ast.AST | None) -> object:
        if isinstance(key, ast.Slice):
            return slice(*(each and evaluate(each) for each in (key.lower, key.upper, key.step)))
        if parts := getattr(key, "elts", None) or getattr(key, "dims", None):
            return tuple(
                evaluate(getattr(each, "value", each) if type(each).__name__ == "Index" else each)
                for each in parts
            )
        value = value_of(key, frame)
        is_readable = type(value) is torch.Tensor and memory.is_readable(value)
        if type(value) not in (int, type(Ellipsis)) and not is_readable:
            raise LookupError
        return value

    try:
        return evaluate(syntax.key_of(node))
    except LookupError:
        return None


def attributes_for(tensor: Any, frame: FrameType) -> list[ast.expr]:
    """Those of a method's own object that are this tensor."""
    owner = python.first_argument(frame)
    if is_a(owner, torch.Tensor) or not frame.f_code.co_argcount:
        return []
    names = [name for name in modules.fields_of(owner) if modules.member(owner, name) is tensor]
    return [ast.Attribute(syntax.variable(frame.f_code.co_varnames[0]), name, ast.Load()) for name in names]


def keys_of(tensor: Any, holder: Any) -> frozenset[object]:
    items = dict.items(holder) if is_a(holder, dict) and len(holder) <= _MOST_KEYS else ()
    return frozenset(key for key, item in items if any(each is tensor for each in tensors_within(item)))


def takes_another_field(tensor: Any, holder: Any, statement: Statement) -> bool:
    """As `[each["loss"] for each in results]` does, when the tensor is under `each["weights"]`."""
    subscripts = (node for node in ast.walk(statement.node) if isinstance(node, ast.Subscript))
    named = {key for node in subscripts if type(key := getattr(syntax.key_of(node), "value", None)) is str}
    for record in filter(lambda each: is_a(each, dict), items_of(holder)) if named else ():
        if fields := keys_of(tensor, record):
            return not fields & named and any(dict.__contains__(record, key) for key in named)
    return False


class Source(NamedTuple):
    node: ast.expr
    frame: FrameType

    @property
    def value(self) -> Any:
        return value_of(self.node, self.frame)


def lineage(node: ast.expr | None, statement: Statement, frame: FrameType) -> Iterator[Source]:
    """The expression and all that it may have been taken from: through assignments, loops and calls."""
    pending, seen = collections.deque([(node, statement, frame, 0)]), set()
    while pending:
        node, statement, frame, steps = pending.popleft()
        yield from (Source(each, frame) for each in syntax.chain(node))
        if not (name := syntax.root_name(node)) or steps == _MOST_STEPS:
            continue
        if binding := statements.binding_of(name, frame.f_code.co_filename, statement):
            origin, at, expressions = binding, frame, [syntax.bound_from(binding)]
        elif (
            name in statement.parameters()
            and (caller := outside_torch(frame.f_back))
            and (call := statements.running_in(caller))
        ):
            origin, at, expressions = call, caller, [*syntax.arguments(call)]
        else:
            continue
        if (origin, at) not in seen:  # every parameter leads to the same call
            seen.add((origin, at))
            pending += [
                (source, origin, at, steps + 1) for each in expressions for source in syntax.aliased(each)
            ]
