"""Which statements keep a value for later, and what shows that a copy was meant.

Two names for one tensor are often intended, so an alias alone is never enough.
"""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any, Literal, NamedTuple

from gradcase.guest.observe import syntax, values
from gradcase.guest.observe.statements import Statement
from gradcase.guest.torch_api import modules

# `snapshot`, `hook` and `argument` are reason enough. The others need more, which `kept` looks for.
Reason = Literal["snapshot", "hook", "argument", "state", "alias", "item", "result"]

OF_THE_PAST = frozenset(
    """
    anchor backup before best checkpoint ckpt clean copy identity init initial last old orig original prev
    previous pristine residual saved shadow shortcut skip snap snapshot start starting
    """.split()  # noqa: SIM905
)
_OF_THE_PRESENT = frozenset(("live", "current", "cur", "view", "views", "alias", "shared", "tied"))
_ADDING = ("append", "appendleft", "add", "put", "insert", "update", "setdefault", "__setitem__", "extend")


class Keeping(NamedTuple):
    holder: ast.expr  # a variable or an attribute
    place: ast.expr  # the holder, or the item of it that the value goes to
    reason: Reason
    adds: bool  # an item at the end of `place`


def keeping_in(statement: Statement, frame: FrameType) -> Keeping | None:
    place, value, adds = _destination(statement)
    holder = next((each for each in syntax.chain(place) if isinstance(each, (ast.Name, ast.Attribute))), None)
    if place is None or holder is None or syntax.last_name(holder) in ("data", "grad"):
        return None
    is_item = adds or place is not holder
    if not is_item and not syntax.aliased(value):
        return None
    key = getattr(syntax.key_of(place), "value", "") if isinstance(place, ast.Subscript) else ""
    words = syntax.words(f"{syntax.last_name(holder)}_{key if isinstance(key, str) else ''}")
    # As in `state = next_state`, after which `state` is the older of the two.
    moves_on = isinstance(value, ast.Name) and syntax.words(value.id) - words in ({"next"}, {"new"})
    called = {
        syntax.last_name(node) for node in statement.walk() if isinstance(node, (ast.Call, ast.Attribute))
    }
    is_local = isinstance(holder, ast.Name) and holder.id in frame.f_code.co_varnames
    reason: Reason
    if words & _OF_THE_PRESENT or any(getattr(node, "arg", "") == "keep_vars" for node in statement.walk()):
        return None
    if not is_local and modules.is_forward_hook(frame):
        reason = "hook"
    elif (
        (words & OF_THE_PAST or moves_on)
        and syntax.aliased(value)
        and not _ties_a_parameter(holder, value, frame)
    ):
        reason = "snapshot"
    elif "state_dict" in called and syntax.aliased(value):
        reason = "snapshot" if statement.loops else "state"
    elif is_item:
        reason = "item"
    elif called & {"data", "detach", "numpy"}:
        reason = "alias"
    else:
        return None
    return Keeping(holder, place, reason, adds)


def returns_a_state(statement: Statement) -> bool:
    node = statement.node
    called = {syntax.last_name(each) for each in statement.walk()} if isinstance(node, ast.Return) else set()
    return bool(
        called & {"state_dict", "detach", "data", "numpy"} and syntax.aliased(getattr(node, "value", None))
    )


def value_kept(keeping: Keeping, frame: FrameType) -> Any:
    """Once the statement has run."""
    value = values.value_of(keeping.place, frame)
    if value is not None and not keeping.adds:
        return value
    container = values.nearest_value(keeping.place, frame)
    return values.items_of(container)[-1:]


def _destination(statement: Statement) -> tuple[ast.expr | None, ast.AST | None, bool]:
    node = statement.node
    if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if isinstance(target, ast.Tuple) and isinstance(
            node.value, ast.Tuple
        ):  # best_loss, best = loss, state
            pairs = [pair for pair in zip(target.elts, node.value.elts) if isinstance(pair[1], ast.Call)]
            return (*pairs[-1], False) if pairs else (None, None, False)
        return target, node.value, False
    if isinstance(node, ast.AugAssign) and isinstance(node.value, ast.List):
        return node.target, node.value, True
    call = node.value if isinstance(node, (ast.Expr, ast.Return)) else None
    if isinstance(call, ast.Call) and syntax.last_name(call) in _ADDING and (call.args or call.keywords):
        return syntax.inner(call), call.args[-1] if call.args else call.keywords[-1].value, True
    return None, None, False


def _ties_a_parameter(holder: ast.expr, value: ast.AST | None, frame: FrameType) -> bool:
    """`self.init_state = state` registers it, to be trained."""
    is_plain = isinstance(value, (ast.Name, ast.Attribute)) and syntax.last_name(value) != "data"
    return isinstance(holder, ast.Attribute) and is_plain and frame.f_code.co_name == "__init__"
