"""Finds the write behind a failed backward below torch 1.10, where saved tensors cannot be seen.

Type, shape and version are too little to go by: harmless writes match them all the time. But these
releases save a tensor as a second one on the same storage. So a write is suspect only if it took a tensor
of the error's type past the expected version, its storage had another holder then, and at the error still
has one that is no Python tensor. The line is named if all suspects are on it, and one fits the error.
"""

from __future__ import annotations

import dataclasses
import gc
import re
from typing import Any, Iterable, NamedTuple

import torch

from gradcase.base import torch_errors
from gradcase.guest.advice import remedies
from gradcase.guest.advice.naming import Names
from gradcase.guest.checks.findings import is_broadcast, places_of_write
from gradcase.guest.observe.recent_writes import RecentWrite, Target
from gradcase.guest.torch_api import hidden_writers
from gradcase.guest.torch_api.tensors import base_of, holders, identity, is_view, storage_of, version_of
from gradcase.guest.torch_api.version_error import type_name
from gradcase.wire.findings import Finding

_VIEW_NODE = re.compile(
    r"(Alias|AsStrided|Diagonal|Expand|Permute|Select|Slice|Split|SplitWithSizes|Squeeze|T|Transpose"
    r"|Unbind|Unfold|Unsqueeze|View)Backward\d*"
)


class Saved(NamedTuple):
    """What torch's error says of the tensor."""

    type: str
    shape: tuple[int, ...]
    node: str | None  # its grad_fn when it was saved
    version: int
    expected: int


def _saved_tensor_in(finding: Finding) -> Saved | None:
    tensor, versions = (
        said.search(finding.error or "") for said in (torch_errors.TENSOR, torch_errors.VERSIONS)
    )
    if tensor is None or versions is None:
        return None
    shape = tuple(map(int, re.findall(r"\d+", tensor["shape"])))
    return Saved(tensor["type"], shape, tensor["node"], int(versions["found"]), int(versions["expected"]))


def complete(finding: Finding, writes: Iterable[RecentWrite]) -> Finding:
    """Add the write to the finding of a version error, if all suspects are on one line."""
    saved = _saved_tensor_in(finding)
    found = _suspects(saved, writes) if saved else []
    suspects = [(write.stack, write.method) for write in found if write.stack]
    stacks = {stack.outside_torch: stack for stack, _ in suspects}
    if len(stacks) != 1 or hidden_writers.may_have_written():
        return finding
    (stack,) = stacks.values()
    is_an_update = (
        stack.in_optimizer and stack.module is None and not any(write.target.node for write in found)
    )
    mechanism = "step-before-backward" if is_an_update else finding.mechanism
    mechanism = "ddp-buffer" if is_broadcast(stack) else mechanism
    module = Names().module_running(stack)
    return dataclasses.replace(
        finding,
        mechanism=mechanism,
        summary="a tensor that backward needed was changed in place",
        advice=remedies.for_write(mechanism, stack, module, {method for _, method in suspects}),
        module=module,
        **places_of_write(stack),
    )


def _suspects(saved: Saved, recent: Iterable[RecentWrite]) -> list[RecentWrite]:
    """The writes that may be to blame, or none if there is reason to think that it was missed."""
    writes = [write for write in list(recent) if write.target.type == saved.type]
    last_version = {write.target.storage.cdata: write.version for write in writes}
    first = [write for write in writes if write.target.version <= saved.expected < write.version]
    accounted_for = {write.target.storage.cdata for write in first}
    live = _live_tensors()
    for storage, tensors in live.items():
        if storage not in accounted_for and holders(storage) > len(tensors):
            for tensor in tensors:
                looks = (type_name(tensor), tuple(tensor.shape), version_of(tensor))
                if looks == (saved.type, saved.shape, saved.version):
                    return []
    suspects = []
    is_matched = False
    for write in first:
        storage = write.target.storage.cdata
        tensors = live.get(storage, [])
        versions = {version_of(tensor) for tensor in tensors}
        # Without a Python tensor to ask, later writes may have raised the version unseen.
        may_be_at_version = saved.version in versions if tensors else write.version <= saved.version
        is_held = write.target.is_shared and holders(storage) > len(tensors)
        if is_held and may_be_at_version and _may_be(write.target, saved):
            suspects.append(write)
            is_at_version = bool(tensors) or last_version[storage] == saved.version
            is_matched |= is_at_version and _fits(write.target, saved)
    return suspects if is_matched else []


def _may_be(target: Target, saved: Saved) -> bool:
    """A view or a detached alias may have any shape, so only two different makers rule a target out."""
    if saved.node is None or target.node is None or _VIEW_NODE.fullmatch(saved.node):
        return True
    return target.node == saved.node and saved.shape in target.shapes


def _fits(target: Target, saved: Saved) -> bool:
    """Whether the saved tensor has the target's shape, or that of its transpose or of one of its slices."""
    base = target.shapes[1]
    if saved.node is not None and not _VIEW_NODE.fullmatch(saved.node):
        return saved.shape in target.shapes
    slices = [base[:axis] + base[axis + 1 :] for axis in range(len(base))]
    return saved.shape in (*target.shapes, base[::-1], *slices)


def _live_tensors() -> dict[int, list[Any]]:
    """The tensors that Python can reach, by storage."""
    tensors = [thing for thing in gc.get_objects() if issubclass(type(thing), torch.Tensor)]
    tensors += [base_of(tensor) for tensor in tensors if is_view(tensor)]
    by_storage: dict[int, list[Any]] = {}
    for tensor in {identity(tensor): tensor for tensor in tensors}.values():
        storage = storage_of(tensor)
        if storage is not None:
            by_storage.setdefault(storage.cdata, []).append(tensor)
    return by_storage
