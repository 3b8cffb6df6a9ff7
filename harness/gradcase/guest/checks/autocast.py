"""An optimizer steps inside an autocast block, whose cache goes on serving the weights from before."""

from __future__ import annotations

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe.attention import FRESH
from gradcase.guest.observe.events import Backward, Step
from gradcase.guest.observe.frames import Stack, capture
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import casting, graph, modules

SUBJECT = "weights under autocast"
_SUMMARY = (
    "this step changed a weight inside an autocast block, and the next forward pass used autocast's old copy"
)
_ADVICE = "End the autocast block before the step: it should hold only the forward pass and the loss."
_MARK = "gradcase: cast in pass"


class _Steps:
    def __init__(self) -> None:
        self.latest: dict[int, tuple[int, Stack]] = {}  # by parameter: after how many passes, and where


@on(Step)
def note(step: Step, stream: Stream) -> None:
    if casting.is_on():
        entry = (stream.kept.passes, capture(step.frame, whole=True))
        trained = (each for each in modules.parameters_of(step.optimizer) if each.grad is not None)
        stream.notes(_Steps).latest.update(dict.fromkeys(map(id, trained), entry))


@on(Backward)
def warn(event: Backward, stream: Stream) -> None:
    """The cache gives out the same tensor, so its node is met again."""
    latest, passes = stream.notes(_Steps).latest, stream.kept.passes
    if not (latest or casting.is_on()) or stream.attention.count(SUBJECT) > FRESH:
        return
    for node, weight in casting.casts_of_weights(graph.nodes_to_run(event.run.roots, ())):
        stepped_at, stack = latest.get(id(weight), (0, None))
        if node.metadata.setdefault(_MARK, passes) < stepped_at:
            needed = event.run.stack.outside_torch
            stream.report(
                spoilt_values("aliasing", _SUMMARY, _ADVICE, stack, is_certain=True, needed=needed), 1
            )
            return
