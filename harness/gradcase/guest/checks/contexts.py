"""A custom Function keeps a tensor for backward where autograd checks no version, and it is overwritten.

That is so for an attribute of its context, and for a saved tensor until `forward` has returned.
"""

from __future__ import annotations

import ast

from gradcase.guest.checks.findings import on, spoilt_values, warn_of_read
from gradcase.guest.checks.keeping import is_through_its_holder, keep_after, keepings_in
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Begin, Overwrite, Read, Write
from gradcase.guest.observe.frames import capture, place_of
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import graph, memory, python

SUBJECT = "tensors on a Function's context"
_SUMMARY = "`{}` was kept on a custom Function's context, and was overwritten before backward used it"
_ADVICE = "Keep a clone. Or pass it to save_for_backward, so that torch notices a write."
_IN_FORWARD = (
    "this write changes a tensor that save_for_backward has just been given, so backward gets the new values"
)
_FOR_FORWARD = "Compute a new tensor. If backward is to get the new values, save the tensor after the write."


@on(Begin)
def keep(begin: Begin, stream: Stream) -> None:
    for keeping in keepings_in(begin.statement):
        holder = keeping.holder
        if isinstance(holder, ast.Attribute) and graph.is_context(values.value_of(holder.value, begin.frame)):
            keep_after(SUBJECT, keeping, begin, stream)


@on(Overwrite)
def suspect(event: Overwrite, stream: Stream) -> None:
    """What backward itself writes, such as a sum of gradients, is shared on purpose."""
    if event.kept.rule == SUBJECT:
        is_meant = is_through_its_holder(event) or stream.running_pass()
        (stream.kept.drop if is_meant else stream.kept.suspect)(event.kept)


@on(Read)
def warn(read: Read, stream: Stream) -> None:
    if read.kept.rule == SUBJECT and stream.running_pass():
        warn_of_read(read.kept, _SUMMARY, _ADVICE, place_of(read.frame), stream)


@on(Write)
def warn_in_forward(write: Write, stream: Stream) -> None:
    frame, tensor = write.frame, write.tensor
    if not write.call or not write.statement or not graph.is_context(context := python.first_argument(frame)):
        return
    in_function = statements.in_scope(frame.f_code.co_filename, write.statement.scope)
    is_declared = any("mark_dirty" in syntax.called(each) for each in in_function)
    is_an_input = any(frame.f_locals.get(name) is tensor for name in write.statement.parameters())
    is_saved = any(each is tensor for each in graph.about_to_be_saved(context))
    if is_saved and is_an_input and not is_declared and not stream.running_pass() and tensor.requires_grad:
        before = memory.fingerprint(tensor)

        def conclude() -> None:
            if memory.fingerprint(tensor) != before:
                stack = capture(frame, whole=True)
                stream.report(
                    spoilt_values("saved-input", _IN_FORWARD, _FOR_FORWARD, stack, is_certain=False)
                )

        write.afterwards.append(conclude)
