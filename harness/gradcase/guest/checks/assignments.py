"""Index assignments that Python carries out in several steps, of which a later one undoes an earlier."""

from __future__ import annotations

import ast

import torch

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import values
from gradcase.guest.observe.events import Write
from gradcase.guest.observe.frames import capture
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory

SUBJECT = "index assignments"
_SWAP = "this swap copies from a view that it has just overwritten, so both parts end up with the same values"
_FOR_SWAP = "Clone the parts on the right, or swap with one index: x[[i, j]] = x[[j, i]]."
_REPEATED = "this index names {:,} of its {:,} positions again, and only one term is added at each"
_FOR_REPEATED = "Use index_add_, or index_put_ with accumulate=True."
_MOST_POSITIONS = 1 << 20


@on(Write)
def warn_of_a_swap(write: Write, stream: Stream) -> None:
    node = write.statement.node if write.statement and write.method == "__setitem__" else None
    if not isinstance(node, ast.Assign) or not write.call:
        return
    targets, sources = (getattr(side, "elts", []) for side in (node.targets[0], node.value))
    parts = [ast.dump(each).replace("Store()", "Load()") for each in targets]
    index, source = write.call.args
    is_a_swap = len(parts) == 2 and parts == [ast.dump(each) for each in sources[::-1]]
    if (
        is_a_swap
        and values.shares_memory(source, memory.address_of(write.tensor))
        and memory.is_readable(source)
    ):
        with memory.out_of_sight():
            differs = not torch.equal(memory.detached(write.tensor)[index], memory.detached(source))
        if differs:
            stack = capture(write.frame, whole=True)
            stream.report(spoilt_values("overlapping-memory", _SWAP, _FOR_SWAP, stack, is_certain=True))


@on(Write)
def warn_of_repeated_positions(write: Write, stream: Stream) -> None:
    node = write.statement.node if write.statement and write.method == "__setitem__" else None
    if not isinstance(node, ast.AugAssign) or not isinstance(node.op, (ast.Add, ast.Sub)) or not write.call:
        return
    index = write.call.args[0]
    parts = list(memory.tensors_in(index if type(index) is tuple else [index]))
    are_positions = parts and all(each.dtype == torch.long and each.shape == parts[0].shape for each in parts)
    # A constant may mark each position once, as a penalty for the tokens that were seen does.
    is_a_term = values.is_a(values.nearest_value(node.value, write.frame), torch.Tensor) or isinstance(
        node.value, (ast.BinOp, ast.Call)
    )
    is_a_count = getattr(node.value, "value", None) == 1 and isinstance(node.op, ast.Add)
    has_a_list = type(index) is tuple and any(type(each) is list for each in index)
    if (
        not are_positions
        or has_a_list
        or not (is_a_term or is_a_count)
        or not all(map(memory.is_readable, parts))
    ):
        return
    if 1 < (count := parts[0].numel()) <= _MOST_POSITIONS:
        with memory.out_of_sight():
            repeats = count - len(torch.stack([each.flatten() for each in parts], 1).unique(dim=0))
        if repeats:
            stack = capture(write.frame, whole=True)
            stream.report(
                spoilt_values(
                    "lost-write", _REPEATED.format(repeats, count), _FOR_REPEATED, stack, is_certain=False
                )
            )
