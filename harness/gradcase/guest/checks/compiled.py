"""Finds the write behind an error that torch.compile met while it traced a function.

No real tensor exists then. But the compiler's graph knows each write, with its shape and its line.
"""

from __future__ import annotations

import dataclasses
import re
from typing import Iterable

from gradcase.base import torch_errors
from gradcase.guest.advice import remedies
from gradcase.guest.checks.findings import places_of_write
from gradcase.guest.observe.frames import Owner, Stack, owner_of, place_at
from gradcase.guest.torch_api.compiled_graphs import GraphWrite, writes_behind
from gradcase.wire.findings import Finding

# The nodes that an index assignment leaves.
_OF_AN_ASSIGNMENT = ("indexput", "copy", "fill")


def complete(finding: Finding, error: BaseException) -> Finding:
    """The line is named only if just one fits."""
    if not (said := torch_errors.TENSOR.search(str(error))):
        return finding
    shape = tuple(map(int, re.findall(r"\d+", said["shape"])))
    fitting = [write for write in writes_behind(error) if shape in write.shapes]
    node = re.sub(r"backward\d*$", "", (said["node"] or "").lower())
    named = [write for write in fitting if _leaves(write.operation, node)]
    if not (found := _only_line(named or fitting)):
        return finding
    stack, operation = found
    method = operation if operation.endswith("_") else f"__{operation}__"
    return dataclasses.replace(
        finding,
        summary="a tensor that backward needs is changed in place, inside code that torch.compile traced",
        advice=remedies.for_write(finding.mechanism, stack, None, [method]),
        **places_of_write(stack),
    )


def write_behind_a_view(error: BaseException) -> Stack | None:
    """The compiler asks each result for its node, which a view refuses after some writes."""
    found = _only_line(write for write in writes_behind(error) if write.spoils_a_view)
    return found and found[0]


def _only_line(writes: Iterable[GraphWrite]) -> tuple[Stack, str] | None:
    lines = {}
    for write in writes:
        outside = [place_at(*frame) for frame in write.frames if owner_of(frame[0]) > Owner.TORCH]
        own = [place for place in outside if owner_of(place.file) is Owner.USER]
        if outside:
            stack = Stack(outside[-1], None, own[-1] if own else None, None, False, tuple(own[-2::-1]))
            lines[outside[-1]] = stack, write.operation
    return lines.popitem()[1] if len(lines) == 1 else None


def _leaves(operation: str, node: str) -> bool:
    if operation == "setitem":
        return node.startswith(_OF_AN_ASSIGNMENT)
    name = operation.replace("_", "").replace("true", "")
    return bool(node) and node in (name, name[1:])
