"""A hook or a layer edits what it takes for an activation, and that is a view of a weight."""

from __future__ import annotations

import torch

from gradcase.guest.advice.naming import Names
from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import syntax, values
from gradcase.guest.observe.events import Write
from gradcase.guest.observe.frames import capture
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules
from gradcase.guest.torch_api.tensors import base_of, is_view

SUBJECT = "writes to weights in a forward pass"
_ADVICE = "Write to a clone, and return that."


@on(Write)
def warn(write: Write, stream: Stream) -> None:
    tensor, frame = write.tensor, write.frame
    if write.by != "method" or not is_view(tensor) or not values.is_a(base_of(tensor), torch.nn.Parameter):
        return
    given = values.value_of(syntax.variable(syntax.root_name(write.target) or ""), frame)
    is_an_activation = (
        values.is_a(given, torch.Tensor) and is_view(given) and modules.is_passed_through(given, frame)
    )
    if not is_an_activation or not memory.is_readable(tensor):
        return
    before = memory.fingerprint(tensor)

    def conclude() -> None:
        if memory.fingerprint(tensor) != before:
            owner = Names().owner_of(tensor)
            weight = f"the parameter {owner[1]}" if owner else "a parameter"
            summary = f"this activation is a view of {weight}, which the write changes for good"
            stream.report(
                spoilt_values("aliasing", summary, _ADVICE, capture(frame, whole=True), is_certain=False)
            )

    write.afterwards.append(conclude)
