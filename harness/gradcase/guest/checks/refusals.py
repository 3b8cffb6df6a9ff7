"""Turns an error that torch itself raised about an in-place write into a finding."""

from __future__ import annotations

import gc
import re
from types import TracebackType
from typing import Any, Iterable, NamedTuple

import torch

from gradcase.base import torch_errors as says
from gradcase.base.places import Place
from gradcase.guest.advice import remedies
from gradcase.guest.advice.naming import Names
from gradcase.guest.checks import compiled, without_hooks
from gradcase.guest.checks.findings import on, places_of_write
from gradcase.guest.observe.events import Error
from gradcase.guest.observe.frames import Stack, place_of, unwound
from gradcase.guest.observe.origins import Origins
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, version_error
from gradcase.guest.torch_api.tensors import is_inference, is_view
from gradcase.wire.findings import Finding

SUBJECT = "the cause of an error"


class Refusal(NamedTuple):
    pattern: str
    mechanism: str
    target: str


# The first match wins.
_REFUSALS = [
    Refusal(says.HOOK_VIEW, "hook", "a view that a full backward hook made"),
    Refusal(
        f"({says.VIEW}).*{says.CUSTOM_FUNCTION_VIEW}",
        "custom-function-view",
        "a view that a custom Function returned",
    ),
    Refusal(says.NO_GRAD_VIEW, "no-grad-view", "a view that was made under no_grad"),
    Refusal(says.INFERENCE_VIEW, "no-grad-view", "a view that was made in inference mode"),
    Refusal(
        f"{says.MULTIPLE_VIEWS}|{says.SIBLING_ASSERTION}",
        "multi-output-view",
        "one of several views that a single operation returned",
    ),
    Refusal(says.LEAF_VIEW, "leaf", "a view of a leaf that requires grad"),
    Refusal(says.LEAF, "leaf", "a leaf that requires grad"),
    Refusal(says.INFERENCE_WRITE, "inference-tensor", "a tensor that was made in inference mode"),
    Refusal(says.SELF_OVERLAP, "overlapping-memory", "a tensor whose elements share memory"),
    Refusal(says.OPERAND_OVERLAP, "overlapping-memory", "a tensor that overlaps its operand"),
    Refusal(says.CAPTURED_TENSOR, "func-transform", "a tensor from outside a torch.func transform"),
    Refusal(says.UNBATCHED_WRITE, "func-transform", "a tensor that vmap does not batch"),
    Refusal(says.OUT_ARGUMENT, "aliasing", "an out= tensor, with grad enabled"),
]
_DTYPE = Refusal(says.DTYPE, "dtype", "a tensor whose dtype cannot hold the result")


_EXPLAINED = "_gradcase_explained"  # marks an error, which is seen again in each frame that it leaves


def mark_explained(error: BaseException) -> None:
    setattr(error, _EXPLAINED, True)


def was_explained(error: BaseException | None) -> bool:
    """It or the error that it was raised from."""
    if isinstance(error, RuntimeError) and version_error.unwrap(error):
        mark_explained(error)
    while error is not None and not hasattr(error, _EXPLAINED):
        error = error.__cause__
    return error is not None


@on(Error)
def report(event: Error, stream: Stream) -> None:
    error, target, method = event
    if was_explained(error) or stream.sessions.quote_a_finding(str(error)):
        return
    if finding := _diagnose(error, stream.origins, target, method):
        mark_explained(error)
        stream.report(
            without_hooks.complete(finding, stream.recent_writes) if stream.recent_writes else finding
        )


def _diagnose(error: RuntimeError, origins: Origins, target: Any, method: str | None) -> Finding | None:
    message = str(error)
    # Out-of-place functions raise the dtype error too, for writes of their own.
    known = _REFUSALS if target is None else [*_REFUSALS, _DTYPE]
    refusal = next((each for each in known if re.search(each.pattern, message, re.DOTALL)), None)
    if error.__traceback__ is None or not (
        refusal or says.OVERWRITTEN_OPENING in message or says.INFERENCE_SAVE in message
    ):
        return None
    raised = _innermost(error.__traceback__)
    stack = unwound(error.__traceback__)
    suspects = [target] if target is not None else _tensors_named_at(raised)

    if refusal and says.VIEW_BASE in message:
        return _earlier_write(refusal, error, stack, origins)
    if refusal:
        return _refused_write(refusal, message, stack, suspects, method, origins)
    if says.OVERWRITTEN_OPENING in message:
        unseen = Finding(
            silent=False,
            mechanism="saved-output" if "which is output" in message else "saved-input",
            summary="a tensor that was saved out of the tracer's sight was changed in place",
            advice=remedies.FOR_UNKNOWN_WRITE,
            needed=stack.outside_torch,
            error=message,
        )
        return compiled.complete(unseen, error) if hasattr(error, "inner_exception") else unseen
    return Finding(
        silent=False,
        mechanism="inference-tensor",
        summary="torch refused to save a tensor that was made in inference mode",
        advice=remedies.FOR_MECHANISM["inference-tensor"],
        saved=stack.outside_torch,
        origin=_only_origin(filter(is_inference, suspects), origins),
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
        advice=remedies.for_write(refusal.mechanism, stack, module, [method]),
        origin=_only_origin(suspects, origins),
        module=module,
        parameter=owner[1] if owner else None,
        error=message,
        **places_of_write(stack),
    )


def _earlier_write(refusal: Refusal, error: RuntimeError, used: Stack, origins: Origins) -> Finding:
    """The error is raised where the view is next used. The write was to its base, some time before."""
    message = str(error)
    views = [view for view in memory.tensors_in(gc.get_objects()) if _raises(view, message)]
    writes = {stack.outside_torch: stack for stack in map(origins.write_that_spoilt, views) if stack}
    stack = next(iter(writes.values())) if len(writes) == 1 else compiled.write_behind_a_view(error)
    origin = _only_origin(views, origins)
    needed = used.outside_torch
    return Finding(
        silent=False,
        mechanism=refusal.mechanism,
        summary=f"the base of {refusal.target} was changed in place",
        advice="Take the view again after the write.",
        between=(origin, needed) if origin and not stack else None,
        needed=needed,
        origin=origin,
        module=Names().module_running(stack),
        error=message,
        **places_of_write(stack),
    )


def _raises(view: Any, message: str) -> bool:
    try:
        if type(view) is torch.Tensor and is_view(view):
            view.grad_fn  # noqa: B018 (reading it runs the check)
    except RuntimeError as error:
        return str(error) == message
    return False


def _only_origin(tensors: Iterable[Any], origins: Origins) -> Place | None:
    places = {origins.of(tensor) for tensor in tensors} - {None}
    return places.pop() if len(places) == 1 else None


def _tensors_named_at(raised: TracebackType) -> list[Any]:
    words = set(re.findall(r"\w+", place_of(raised.tb_frame, raised.tb_lineno).source))
    return list(memory.tensors_in(value for name, value in raised.tb_frame.f_locals.items() if name in words))


def _innermost(traceback: TracebackType) -> TracebackType:
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    return traceback
