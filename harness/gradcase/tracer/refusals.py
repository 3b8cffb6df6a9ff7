"""Turns an error that torch itself raised about an in-place write into a finding."""

from __future__ import annotations

import gc
import re
from types import TracebackType
from typing import Any, Iterable, NamedTuple

import torch

from gradcase.tracer import advice, memory
from gradcase.tracer.diagnosis import place_of, places_of_write
from gradcase.tracer.findings import Finding
from gradcase.tracer.frames import Site, Stack, site_of, unwound
from gradcase.tracer.naming import Names
from gradcase.tracer.origins import Origins
from gradcase.tracer.version_error import OPENING


class Refusal(NamedTuple):
    pattern: str
    mechanism: str
    target: str


_VIEW = "is a view and|[Aa] view was created|view is being modified"
# The first match wins. Several releases' wordings are covered.
_REFUSALS = [
    Refusal(r"of BackwardHookFunction\w* is a view", "hook", "a view that a full backward hook made"),
    Refusal(
        f"({_VIEW}).*inside a custom Function",
        "custom-function-view",
        "a view that a custom Function returned",
    ),
    Refusal(r"view was created in no_grad mode", "no-grad-view", "a view that was made under no_grad"),
    Refusal(r"view was created in inference mode", "no-grad-view", "a view that was made in inference mode"),
    Refusal(
        f"({_VIEW}).*multiple views|(output_nr_ == 0|creation_meta).*INTERNAL ASSERT",
        "multi-output-view",
        "one of several views that a single operation returned",
    ),
    Refusal(r"a view of a leaf Variable that requires grad", "leaf", "a view of a leaf that requires grad"),
    Refusal(r"a leaf Variable that requires grad", "leaf", "a leaf that requires grad"),
    Refusal(
        r"Inplace update to inference tensor", "inference-tensor", "a tensor that was made in inference mode"
    ),
    Refusal(
        r"more than one element of the written-to",
        "overlapping-memory",
        "a tensor whose elements share memory",
    ),
    Refusal(
        r"input tensor and the written-to tensor", "overlapping-memory", "a tensor that overlaps its operand"
    ),
    Refusal(
        r"would mutate a captured Tensor", "func-transform", "a tensor from outside a torch.func transform"
    ),
    Refusal(
        r"^vmap: .*(inplace arithmetic|in-?place op)", "func-transform", "a tensor that vmap does not batch"
    ),
    Refusal(
        r"out=\.\.\. arguments don't support automatic diff", "aliasing", "an out= tensor, with grad enabled"
    ),
]
_DTYPE = Refusal(
    r"can't be cast to the desired output type", "dtype", "a tensor whose dtype cannot hold the result"
)
_EARLIER_WRITE = "base or another view of its base has been modified"
_SAVED_INFERENCE_TENSOR = "Inference tensors cannot be saved for backward"


def diagnose(
    error: RuntimeError, origins: Origins, target: Any = None, method: str | None = None
) -> Finding | None:
    """`target` and `method` are given if the error came out of a tensor's in-place method."""
    message = str(error)
    # Out-of-place functions raise the dtype error too, for writes of their own.
    known = _REFUSALS if target is None else [*_REFUSALS, _DTYPE]
    refusal = next((each for each in known if re.search(each.pattern, message, re.DOTALL)), None)
    if error.__traceback__ is None or not (
        refusal or OPENING in message or _SAVED_INFERENCE_TENSOR in message
    ):
        return None
    raised = _innermost(error.__traceback__)
    stack = unwound(error.__traceback__)
    suspects = [target] if target is not None else _tensors_named_at(raised)

    if refusal and _EARLIER_WRITE in message:
        return _earlier_write(refusal, message, stack, origins)
    if refusal:
        return _refused_write(refusal, message, stack, suspects, method, origins)
    if OPENING in message:
        return Finding(
            silent=False,
            mechanism="saved-output" if "which is output" in message else "saved-input",
            summary="a tensor that was saved out of the tracer's sight was changed in place",
            advice=advice.FOR_UNKNOWN_WRITE,
            needed=stack.outside_torch.place(),
            error=message,
        )
    return Finding(
        silent=False,
        mechanism="inference-tensor",
        summary="torch refused to save a tensor that was made in inference mode",
        advice=advice.FOR_MECHANISM["inference-tensor"],
        saved=stack.outside_torch.place(),
        origin=place_of(_only_origin(filter(memory.is_inference, suspects), origins)),
        error=message,
    )


def _refused_write(
    refusal: Refusal, message: str, stack: Stack, suspects: list[Any], method: str | None, origins: Origins
) -> Finding:
    names = Names()
    module = names.module_running(stack)
    owner = names.owner_of(suspects[0]) if len(suspects) == 1 else None
    return Finding(
        silent=False,
        mechanism=refusal.mechanism,
        summary=f"torch refused a write to {refusal.target}" + (f": the {' '.join(owner)}" if owner else ""),
        advice=advice.for_write(refusal.mechanism, stack, module, [method]),
        origin=place_of(_only_origin(suspects, origins)),
        module=module,
        parameter=owner[1] if owner else None,
        error=message,
        **places_of_write(stack),
    )


def _earlier_write(refusal: Refusal, message: str, used: Stack, origins: Origins) -> Finding:
    """The error is raised where the view is next used. The write was to its base, some time before."""
    views = [view for view in memory.tensors_in(gc.get_objects()) if _raises(view, message)]
    writes = {stack.outside_torch: stack for stack in map(origins.last_write_to, views) if stack}
    stack = next(iter(writes.values())) if len(writes) == 1 else None
    origin = place_of(_only_origin(views, origins))
    needed = used.outside_torch.place()
    return Finding(
        silent=False,
        mechanism=refusal.mechanism,
        summary=f"the base of {refusal.target} was changed in place",
        advice="Take the view again after the write, or write to a clone of the base.",
        between=(origin, needed) if origin and not stack else None,
        needed=needed,
        origin=origin,
        module=Names().module_running(stack),
        error=message,
        **places_of_write(stack),
    )


def _raises(view: Any, message: str) -> bool:
    try:
        if type(view) is torch.Tensor and view._is_view():
            view.grad_fn  # noqa: B018 (reading it runs the check)
    except RuntimeError as error:
        return str(error) == message
    return False


def _only_origin(tensors: Iterable[Any], origins: Origins) -> Site | None:
    sites = {origins.of(tensor) for tensor in tensors} - {None}
    return sites.pop() if len(sites) == 1 else None


def _tensors_named_at(raised: TracebackType) -> list[Any]:
    words = set(re.findall(r"\w+", site_of(raised.tb_frame, raised.tb_lineno).place().source))
    return list(memory.tensors_in(value for name, value in raised.tb_frame.f_locals.items() if name in words))


def _innermost(traceback: TracebackType) -> TracebackType:
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    return traceback
