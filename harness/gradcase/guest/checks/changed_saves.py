"""A tensor that autograd saved has changed by the time that backward needs it."""

from __future__ import annotations

import os

from gradcase.guest.advice import remedies
from gradcase.guest.advice.naming import Names
from gradcase.guest.checks import refusals
from gradcase.guest.checks.findings import is_broadcast, on, places_of_write
from gradcase.guest.observe.events import BackwardFailed, Unpack
from gradcase.guest.observe.frames import Stack, capture
from gradcase.guest.observe.origins import building_of
from gradcase.guest.observe.stream import Stream
from gradcase.guest.observe.watchlist import Watched, Write
from gradcase.guest.torch_api import python
from gradcase.guest.torch_api.modules import OPTIMIZERS
from gradcase.guest.torch_api.tensors import base_of
from gradcase.wire.findings import Finding

SUBJECT = "some saved tensors"


@on(Unpack)
def report(event: Unpack, stream: Stream) -> None:
    watched, error = event
    saver = stream.saving.saver_of(watched)
    if error is not None:
        refusals.mark_explained(error)
    elif saver is not None and saver.is_scratch:
        return
    watched.was_reported = True
    # Another thread's write may still be under way, and then nothing is known of it.
    write = watched.writes[0] if watched.writes else watched.hidden_write or Write(None)
    if write.stack is None:
        stream.watchlist.doubt(watched)
    if stream.attention.count((SUBJECT, _sighting(write))) == 1:
        stream.report(_diagnose(watched, write, saver and saver.name, error, stream))


@on(BackwardFailed)
def look_for_more(event: BackwardFailed, stream: Stream) -> None:
    """The first error ends a pass, and there may be more changed tensors that it did not get to."""
    if refusals.was_explained(event.error):
        stream.saving.check_all(event.run)


def _sighting(write: Write) -> object:
    """Equal where a finding would be. It is cheaper than one, for a bug that is met at every step."""
    stack = write.stack
    return (stack.outside_torch, stack.module if building_of(stack) else None) if stack else write.between


def _diagnose(
    watched: Watched, write: Write, saver: str | None, error: RuntimeError | None, stream: Stream
) -> Finding:
    backward = stream.running_pass()
    needed = backward.stack if backward else capture(python.frame())
    names = Names()
    owner = names.owner_of(watched.tensor) if watched.tensor is not None else None
    module = names.module_running(write.stack)
    mechanism = _mechanism(watched, write.stack, stream)

    subject = f"the {owner[0]} {owner[1]}" if owner else "a tensor"
    saver_module = names.module_running(watched.saved)
    saved = f"saved by {saver or watched.output_of or 'autograd'}"
    saved += f" in module {saver_module}" if saver_module else ""
    return Finding(
        silent=error is None,
        mechanism=mechanism,
        summary=f"{subject}, {saved}, was changed in place",
        advice=_advice(watched, write, mechanism, module),
        between=write.between,
        saved=watched.saved.outside_torch,
        needed=needed.outside_torch,
        module=module,
        parameter=owner[1] if owner else None,
        error=str(error) if error else None,
        **places_of_write(write.stack, watched.saved),
    )


def _mechanism(watched: Watched, stack: Stack | None, stream: Stream) -> str:
    aliases = stream.watchlist.at(watched.address)
    if stack and is_broadcast(stack):
        return "ddp-buffer"
    if _is_an_update(watched, stack):
        # The same line has saved the new weights for this very pass, so its graph spans two iterations.
        ran_again = any(
            other.saved.outside_torch == watched.saved.outside_torch
            and other.version > watched.version
            and stream.saving.saver_of(other)
            for other in aliases
        )
        return "recurrent-state" if watched.used and ran_again else "step-before-backward"
    if not watched.writes:
        return "aliasing"
    saved_by_its_maker = any(
        other.output_of and other.version == watched.version for other in [watched, *aliases]
    )
    return "saved-output" if saved_by_its_maker else "saved-input"


def _is_an_update(watched: Watched, stack: Stack | None) -> bool:
    """A trainable leaf that changed outside any module's forward: in an optimizer, or once it had a gradient.

    An optimizer may be on the stack only because it calls the closure that holds the whole forward pass.
    """
    if watched.tensor is None or stack is None or stack.module is not None:
        return False
    base = base_of(watched.tensor)
    if stack.in_torch and OPTIMIZERS in stack.in_torch.file:
        return True
    return bool(
        base.is_leaf and base.requires_grad and (stack.in_optimizer or watched.used or base.grad is not None)
    )


def _advice(watched: Watched, write: Write, mechanism: str, module: str | None) -> str:
    if mechanism == "aliasing":
        return remedies.FOR_HIDDEN_WRITE
    if write.stack is None:
        return remedies.FOR_UNKNOWN_WRITE
    place = write.stack.outside_torch
    located = [(each.stack.outside_torch, each.method) for each in watched.writes if each.stack]
    text = remedies.for_write(
        mechanism, write.stack, module, {method for at, method in located if at == place}
    )
    later = list(dict.fromkeys(f"{os.path.basename(at.file)}:{at.line}" for at, _ in located if at != place))
    if later and mechanism not in remedies.FOR_MECHANISM:
        text += f"\nThe same tensor is written again at {', '.join(later)}."
    return text
