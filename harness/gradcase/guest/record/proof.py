"""Recording a program of steps in float64: as it is, as the reference run, or with autograd off."""

from __future__ import annotations

from typing import Any, Callable, Collection, NamedTuple, Optional, Protocol, Sequence

import torch

from gradcase.guest.record import dropout, reference_run
from gradcase.guest.record.recorder import Recorder
from gradcase.guest.torch_api.patches import Patches
from gradcase.wire.record import Record

STEPS = 2


class Program(Protocol):
    leaves: Sequence[Any]

    def variables(self) -> Any: ...

    def step(self) -> list[Any]: ...


Build = Callable[[], Program]


class Recorded(NamedTuple):
    record: Record
    error: Optional[Exception]
    """What ended the run early."""


def record_steps(
    build: Build,
    *,
    as_reference: bool = False,
    recorder: Recorder | None = None,
    steps: int = STEPS,
    clear: Collection[int] = (),
    before_steps: Callable[[Recorder], None] = lambda recorder: None,
) -> Recorded:
    recorder = recorder or Recorder()
    with Patches() as patches:
        patches.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        dropout.share_masks(patches)
        recorder.install(patches)
        if as_reference:
            reference_run.install(patches, recorder.note_saved)
        try:
            program = build()
            recorder.variables = program.variables
            recorder.begin(program.leaves)
            before_steps(recorder)
            for recorder.step in range(1, steps + 1):
                recorder.mark(program.step(), clear)
        except Exception as error:
            return Recorded(recorder.record(), error)
    return Recorded(recorder.record(), None)


def with_gradients_cleared(build: Build, first: Record, *, as_reference: bool = False) -> Record | None:
    """A step that applies gradients and never resets them leaves that to its caller, whom this run plays."""
    carried = {index for index, tensor in enumerate(first.tensors) if tensor.is_carried}
    if not carried or first.marks < 2:
        return None
    return record_steps(build, as_reference=as_reference, clear=carried).record
