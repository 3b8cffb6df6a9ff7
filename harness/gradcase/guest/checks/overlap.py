"""A write that reaches more elements than it names, because they are one piece of memory."""

from __future__ import annotations

import ast
from typing import Any, Callable

import torch

from gradcase.guest.advice.remedies import FOR_MECHANISM
from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Write
from gradcase.guest.observe.frames import capture
from gradcase.guest.observe.methods import WriteCall
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory
from gradcase.guest.torch_api.tensors import is_view
from gradcase.wire.findings import Finding

Verdict = Callable[[], "Finding | None"]  # to be asked for after the write

SUBJECT = "overlapping writes"
_MECHANISM = "overlapping-memory"
_MOST_ELEMENTS, _MOST_WITH_AN_OPERAND = 1 << 26, 1 << 22
# These can be tried on a copy: they draw no random numbers, and change nothing but the elements.
_REPEATABLE = frozenset(
    """
    __setitem__ masked_fill_ masked_scatter_ index_put_ index_fill_ index_add_ index_copy_ put_ scatter_
    scatter_add_ fill_diagonal_ tril_ triu_ copy_ add_ sub_ mul_ div_ __iadd__ __isub__ __imul__ __itruediv__
    """.split()  # noqa: SIM905
)


@on(Write)
def check(write: Write, stream: Stream) -> None:
    if write.call and (verdict := _check_target(write.call) or _check_whole(write)):

        def conclude() -> None:
            if finding := verdict():
                stream.report(finding)

        write.afterwards.append(conclude)


def overlaps_itself(tensor: Any) -> bool:
    """It has more elements than the memory that it spans."""
    if not memory.address_of(tensor) or getattr(tensor, "is_nested", False) or tensor.is_contiguous():
        return False
    axes = sorted((stride, size) for stride, size in zip(tensor.stride(), tensor.shape) if size > 1)
    span = 1
    for stride, size in axes:
        if stride < span:
            return bool(tensor.numel() <= _MOST_ELEMENTS)
        span += stride * (size - 1)
    return False


def _check_target(call: WriteCall) -> Verdict | None:
    """Does the same write to a copy, in which no element shares memory with another or with an operand."""
    tensor = call.tensor
    if call.method not in _REPEATABLE or not memory.is_readable(tensor):
        return None
    is_expanded, address = overlaps_itself(tensor), memory.address_of(tensor)
    reads_itself = any(each is not tensor and values.shares_memory(each, address) for each in call.args)
    if not is_expanded and not (reads_itself and tensor.numel() <= _MOST_WITH_AN_OPERAND):
        return None
    expected = _copy_of(tensor)
    try:
        with torch.no_grad(), memory.out_of_sight():
            call.original(expected, *call.args, **call.kwargs)
    except Exception:  # the program's own call is about to raise it
        return None
    # A plain index takes a view, to which a program may write on purpose.
    is_certain = call.method != "__setitem__" or any(True for _ in values.tensors_within(call.args[0]))

    def verdict() -> Finding | None:
        with torch.no_grad(), memory.out_of_sight():
            wrong = _count_differences(tensor, expected)
        if not wrong:
            return None
        share = f"{wrong:,} of its {tensor.numel():,}"
        if not is_expanded:
            summary = f"this write overwrites its own operand as it goes, so {share} elements came out wrong"
            return _finding(summary, "Clone the operand first.", call.frame, is_certain=True)
        summary = f"the elements of this tensor share memory, as after expand, so {share} got another's value"
        return _finding(summary, FOR_MECHANISM[_MECHANISM], call.frame, is_certain=is_certain)

    return verdict


def _check_whole(write: Write) -> Verdict | None:
    """The target does not overlap itself, but it is a part of something that does."""
    tensor = write.tensor
    address = memory.address_of(tensor)
    for source in (
        values.lineage(write.target, write.statement, write.frame) if write.statement and address else ()
    ):
        whole = source.value
        if values.shares_memory(whole, address) and whole is not tensor and is_view(whole):
            adds_windows = write.method in ("add_", "__iadd__") and 0 not in whole.stride()  # overlap-add
            if overlaps_itself(whole) and memory.is_readable(whole) and not adds_windows:
                return _spilling(write, whole)
        elif type(whole) in (list, dict):
            holders = [item for item in values.items_of(whole) if values.shares_memory(item, address)]
            if len(set(map(id, holders))) < len(holders) and _is_repeated_by_star(source):
                summary = "every item here is the same tensor, so a write to one changes them all"
                advice = "Make each item anew, as in [torch.zeros(n) for _ in range(k)]."
                return lambda: _finding(summary, advice, write.frame, is_certain=False)
    return None


def _spilling(write: Write, whole: Any) -> Verdict:
    before = [(each, _copy_of(each)) for each in (whole, write.tensor)]

    def verdict() -> Finding | None:
        with torch.no_grad(), memory.out_of_sight():
            changed, meant = (_count_differences(*pair) for pair in before)
        summary = (
            f"this is a part of a tensor whose elements share memory, as after expand, so the write changed "
            f"{changed:,} of that tensor's elements and not {meant:,}"
        )
        advice = FOR_MECHANISM[_MECHANISM]
        return _finding(summary, advice, write.frame, is_certain=False) if changed > meant else None

    return verdict


def _is_repeated_by_star(source: values.Source) -> bool:
    """Naming one tensor twice ties it on purpose. `[tensor] * n` and `fromkeys` seldom do."""
    name = syntax.last_name(source.node)
    return any(
        isinstance(each.node, ast.Assign)
        and syntax.last_name(each.node.targets[0]) == name
        and (
            isinstance(getattr(each.node.value, "op", None), ast.Mult)
            or syntax.last_name(each.node.value) == "fromkeys"
        )
        for each in statements.in_file(source.frame.f_code.co_filename)
    )


def _copy_of(tensor: Any) -> Any:
    with torch.no_grad(), memory.out_of_sight():
        return memory.detached(tensor).clone(memory_format=torch.contiguous_format)


def _count_differences(one: Any, other: Any) -> int:
    """A kernel may round differently for another layout."""
    if not one.is_floating_point():
        return int((one != other).sum())
    rounding = max(1e-5, 4 * torch.finfo(one.dtype).eps)
    return int((~torch.isclose(one.float(), other.float(), rounding, 1e-6, equal_nan=True)).sum())


def _finding(summary: str, advice: str, frame: Any, *, is_certain: bool) -> Finding:
    return spoilt_values(_MECHANISM, summary, advice, capture(frame, whole=True), is_certain=is_certain)
