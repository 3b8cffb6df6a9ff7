"""A custom Function's backward writes to its incoming gradient, which the other term of a sum gets too."""

from __future__ import annotations

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Write
from gradcase.guest.observe.frames import capture
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import graph, memory, python

SUBJECT = "writes to incoming gradients"
_SUMMARY = (
    "this write changes the incoming gradient, which autograd has also handed to the other term of a sum"
)
_ADVICE = "Compute a new tensor, or clone the gradient first."


@on(Write)
def warn(write: Write, stream: Stream) -> None:
    frame, tensor, running = write.frame, write.tensor, stream.running_pass()
    if not running or not write.call or not write.statement or not memory.is_readable(tensor):
        return
    given = [frame.f_locals.get(name) for name in write.statement.parameters()[1:]]
    is_incoming = any(values.shares_memory(each, memory.address_of(tensor)) for each in given)
    node = python.first_argument(frame)
    is_its_own = statements.binding_of(
        syntax.root_name(write.target) or "", frame.f_code.co_filename, write.statement
    )
    if (
        is_incoming
        and not is_its_own
        and graph.is_context(node)
        and graph.shares_its_gradient(node, running.roots)
    ):
        before = memory.fingerprint(tensor)

        def conclude() -> None:
            if memory.fingerprint(tensor) != before:
                stream.report(
                    spoilt_values("aliasing", _SUMMARY, _ADVICE, capture(frame, whole=True), is_certain=False)
                )

        write.afterwards.append(conclude)
