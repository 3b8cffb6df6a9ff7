"""The graph that torch.compile was working on when it failed, and the writes in it."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from traceback import walk_tb
from typing import Any, Iterator, NamedTuple

from gradcase.guest.torch_api.patches import Patches

_WRITES = "_gradcase_writes"
_OPERATORS = re.compile(r"setitem|i(add|sub|mul|truediv|floordiv|pow)")


class GraphWrite(NamedTuple):
    operation: str
    shapes: set[tuple[int, ...]]  # of its target, and of the target's base
    frames: list[tuple[str, int]]  # the outermost first
    spoils_a_view: bool  # one that shares the target's memory can no longer give its node


def note_failures(patches: Patches) -> None:
    """torch 2.16 empties the graph before the error leaves the compiler. For once that has been imported."""
    failure = getattr(sys.modules.get("torch._dynamo.exc"), "BackendCompilerFailed", None)
    if failure is None or hasattr(build := failure.__init__, "__wrapped__"):
        return

    @functools.wraps(build)
    def build_and_note(error: BaseException, *args: Any, **kwargs: Any) -> None:
        build(error, *args, **kwargs)
        with contextlib.suppress(Exception):  # `writes_behind` meets it again, where it is reported
            setattr(error, _WRITES, list(_writes_in(error)))

    patches.replace(failure, "__init__", build_and_note)


def writes_behind(error: BaseException) -> list[GraphWrite]:
    return getattr(error, _WRITES, None) or list(_writes_in(error))


def _writes_in(error: BaseException) -> Iterator[GraphWrite]:
    graph = next(_graphs_in(getattr(error, "inner_exception", error)), None)
    nodes = list(graph.nodes) if graph else []
    spoilt = [each._base for each in (node.meta.get("example_value") for node in nodes) if _is_spoilt(each)]
    for node in nodes:
        name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
        is_a_write = _OPERATORS.fullmatch(name) or (name.endswith("_") and not name.endswith("__"))
        is_a_write = is_a_write or node.kwargs.get("inplace") is True
        target = getattr(node.args[0], "meta", {}).get("example_value") if is_a_write and node.args else None
        if target is not None and hasattr(target, "shape"):
            tensors = (target, target._base if target._base is not None else target)
            frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
            yield GraphWrite(
                name,
                {
                    tuple(size if type(size) is int else size.node.hint for size in each.shape)
                    for each in tensors
                },
                [(file, int(line)) for file, line in frames],
                any(base is tensors[1] for base in spoilt),
            )


def _is_spoilt(value: Any) -> bool:
    try:
        getattr(value, "grad_fn", None)
    except RuntimeError:
        return True
    return False


def _graphs_in(error: BaseException) -> Iterator[Any]:
    for frame, _ in walk_tb(error.__traceback__):
        for value in list(frame.f_locals.values()):
            if "GraphModule" in (kind.__name__ for kind in type(value).__mro__) and any(
                "example_value" in node.meta for node in value.graph.nodes
            ):
                yield value.graph
