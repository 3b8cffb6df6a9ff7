"""Whether a statement really uses a kept tensor, and not just what holds it."""

from __future__ import annotations

import ast
import functools
from types import FrameType
from typing import Any

from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.statements import Statement
from gradcase.guest.torch_api import modules

_MOST_KEYS = 400


@functools.lru_cache(maxsize=256)
def is_read_below(filename: str, line: int, name: str) -> bool:
    later = (each for each in statements.in_file(filename) if each.lines.start > line)
    reads = (read for each in later for read in syntax.reads(each))
    return any(name in map(syntax.last_name, syntax.chain(read)) for read in reads)


def keys_of(tensor: Any, holder: Any) -> frozenset[object]:
    items = dict.items(holder) if values.is_a(holder, dict) and len(holder) <= _MOST_KEYS else ()
    return frozenset(
        key for key, item in items if any(each is tensor for each in values.tensors_within(item))
    )


def takes_another_field(tensor: Any, holder: Any, statement: Statement) -> bool:
    """As `[each["loss"] for each in results]` does, when the tensor is under `each["weights"]`."""
    subscripts = (node for node in ast.walk(statement.node) if isinstance(node, ast.Subscript))
    named = {key for node in subscripts if type(key := getattr(syntax.key_of(node), "value", None)) is str}
    for record in filter(lambda each: values.is_a(each, dict), values.items_of(holder)) if named else ():
        if fields := keys_of(tensor, record):
            return not fields & named and any(dict.__contains__(record, key) for key in named)
    return False


def meets_itself(address: int, read: ast.expr, statement: Statement, frame: FrameType) -> bool:
    """It is loaded into, or subtracted from, the very memory that it is."""
    for node in statement.walk():
        if isinstance(node, ast.Call) and syntax.last_name(node) == "load_state_dict":
            receiver = values.value_of(syntax.inner(node), frame)
            others = (
                modules.all_tensors(receiver)
                if modules.is_module(receiver)
                else modules.member(receiver, "state")
            )
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
            sides = [side for side in (node.left, node.right) if read not in ast.walk(side)]
            others = [values.nearest_value(side, frame) for side in sides] if len(sides) == 1 else []
            others = [modules.all_tensors(each) if modules.is_module(each) else each for each in others]
            if any(isinstance(each, ast.Slice) for each in ast.walk(node)):  # as in x[1:] - x[:-1]
                continue
        else:
            continue
        if any(values.shares_memory(each, address) for each in values.tensors_within(others)):
            return True
    return False
