"""What the rules about kept values share: which statements keep one, and when a write to it is meant."""

from __future__ import annotations

import ast
import functools
from types import FrameType
from typing import Any, Callable, NamedTuple

from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Begin, Overwrite, Read
from gradcase.guest.observe.frames import place_of
from gradcase.guest.observe.kept import Kept
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import modules

_TENSORS_OF_A_VALUE = 6
# The methods of lists, deques and dicts, and the functions of torch that compare two tensors.
_ADDING = ("append", "appendleft", "insert", "update", "setdefault", "__setitem__", "extend")
_COMPARING = {"allclose", "isclose", "equal", "dist", "sub", "mse_loss", "l1_loss", "cosine_similarity"}


class Keeping(NamedTuple):
    holder: ast.expr  # a variable or an attribute
    place: ast.expr  # the holder, or the item of it that the value goes to
    value: ast.expr
    adds: bool  # an item at the end of `place`

    @property
    def is_item(self) -> bool:
        return self.adds or self.place is not self.holder

    def tensors(self, frame: FrameType) -> list[Any]:
        """Some of those that were kept, once the statement has run."""
        if self.adds or (value := values.value_of(self.place, frame)) is None:
            value = values.items_of(values.nearest_value(self.place, frame))[-1:]
        return some_tensors_of(value)


@functools.lru_cache(maxsize=4096)
def keepings_in(statement: Statement) -> list[Keeping]:
    """Those of which the value may be other memory than a new tensor's."""
    found = []
    for place, value, adds in _destinations(statement.node):
        holder = next(
            (each for each in syntax.chain(place) if isinstance(each, (ast.Name, ast.Attribute))), None
        )
        is_kept = adds or place is not holder or syntax.aliased(value)
        if holder is not None and is_kept and getattr(holder, "attr", "") not in ("data", "grad"):
            found.append(Keeping(holder, place, value, adds))
    return found


def keep_after(
    rule: str,
    keeping: Keeping,
    begin: Begin,
    stream: Stream,
    keep: Callable[[Any], object] | None = None,
) -> None:
    """Keeps the statement's tensors once it has run, or else gives each to `keep`."""
    statement, frame = begin

    def keep_each() -> None:
        for tensor in keeping.tensors(frame):
            keep(tensor) if keep else stream.kept.keep(rule, keeping.holder, tensor, statement, frame)

    is_in_comprehension = frame.f_code.co_name in statements.COMPREHENSIONS  # it ends in the frame around
    if not is_in_comprehension and stream.kept.wants_a_run(rule, place_of(frame, statement.lines.start)):
        stream.after((rule, keeping.holder), frame, statement, keep_each)


def some_tensors_of(value: Any) -> list[Any]:
    tensors = list({id(each): each for each in values.tensors_within(value)}.values())
    if len(tensors) <= _TENSORS_OF_A_VALUE:
        return tensors
    tensors = [each for each in tensors if each.dim()] or tensors
    # A model's first layers are often frozen.
    return [*tensors[:2], tensors[len(tensors) // 2], *tensors[-3:]]


def is_through_its_holder(event: Overwrite) -> bool:
    """Then the writer knew what it was changing."""
    kept, frame, statement, target, _ = event
    if not frame or not statement or (target is None and "load_state_dict" in syntax.called(statement)):
        return False
    targets = [target] if target else syntax.arguments(statement)
    sources = (source for each in targets for source in values.lineage(each, statement, frame))
    return any(syntax.last_name(source.node) == kept.name for source in sources)


def await_its_read(event: Overwrite, stream: Stream) -> None:
    """For as long as it lives, unless the write was meant."""
    if is_through_its_holder(event):
        stream.kept.drop(event.kept)
    else:
        stream.kept.suspect(event.kept, is_awaited=True)


def is_written_in_a_loop_of(statement: Statement, kept: Kept) -> bool:
    if not statement.loops or not kept.write:
        return False
    loop, stack = statement.loops[0], (kept.write.outside_torch, *kept.write.callers)
    lines = range(loop.lineno, (loop.end_lineno or 0) + 1)
    return any(each.file == kept.place.file and each.line in lines for each in stack)


def meets_itself(read: Read) -> bool:
    """It is loaded into, subtracted from or compared with the very memory that it is."""
    same = (each for each in syntax.reads(read.statement) if ast.dump(each) == ast.dump(read.expression))
    return any(_meets_itself_at(read._replace(expression=each)) for each in same)


def _meets_itself_at(read: Read) -> bool:
    kept, expression, statement, frame = read
    for node in (statement.node, *statement.walk()):
        if partners := _subtracted_in_step_with(expression, node):
            others = [values.nearest_value(each, frame) for each in partners]
        elif isinstance(node, ast.Call) and syntax.last_name(node) == "load_state_dict":
            receiver = values.value_of(syntax.inner(node), frame)
            others = [receiver if modules.is_module(receiver) else modules.member(receiver, "state")]
        else:
            sides = _compared_in(node)
            others = [values.nearest_value(side, frame) for side in sides if expression not in ast.walk(side)]
            if len(others) != len(sides) - 1 or any(isinstance(each, ast.Slice) for each in ast.walk(node)):
                continue  # as in x[1:] - x[:-1]
        others = [modules.all_tensors(each) if modules.is_module(each) else each for each in others]
        if any(_is_the_same(each, kept) for each in values.tensors_within(others)):
            return True
    return False


def _subtracted_in_step_with(expression: ast.expr, node: ast.AST) -> list[ast.expr]:
    """The other arguments of `zip`, in a loop or comprehension that compares two of its variables."""
    for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", ()):
        zipped = (
            loop.iter.args if syntax.last_name(loop.iter) == "zip" and isinstance(loop.iter, ast.Call) else []
        )
        partners = [each for each in zipped if expression not in ast.walk(each)]
        variables = {each.id for each in ast.walk(loop.target) if isinstance(each, ast.Name)}
        compared = (set(map(syntax.root_name, _compared_in(each))) for each in ast.walk(node))
        if len(partners) < len(zipped) and any(len(names & variables) == 2 for names in compared):
            return partners
    return []


def _compared_in(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
        return [node.left, node.right]
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        return [node.left, *node.comparators]
    is_torchs = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    if isinstance(node, ast.Call) and is_torchs and syntax.last_name(node) in _COMPARING:
        return node.args[:2] if len(node.args) > 1 else [node.func.value, *node.args]  # type: ignore[attr-defined]
    return []


def _is_the_same(tensor: Any, kept: Kept) -> bool:
    return (
        values.shares_memory(tensor, kept.watched.address) and values.layout_of(tensor)[:1] == kept.layout[:1]
    )


def _destinations(node: ast.AST) -> list[tuple[ast.expr, ast.expr, bool]]:
    if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if not isinstance(target, ast.Tuple):
            return [(target, node.value, False)]
        pairs = list(zip(target.elts, node.value.elts)) if isinstance(node.value, ast.Tuple) else []
        stored = set(map(ast.dump, (ast.Name(getattr(each, "id", ""), ast.Load()) for each in target.elts)))
        return [(place, value, False) for place, value in pairs if ast.dump(value) not in stored]  # no swap
    if isinstance(node, ast.AugAssign) and isinstance(node.value, (ast.List, ast.Tuple)):
        return [(node.target, node.value, True)]
    call = node.value if isinstance(node, (ast.Expr, ast.Return)) else None
    if isinstance(call, ast.Call) and syntax.last_name(call) in _ADDING and (container := syntax.inner(call)):
        given = [*call.args[-1:], *(keyword.value for keyword in call.keywords)]
        return [(container, given[0], True)] if given else []
    return []
