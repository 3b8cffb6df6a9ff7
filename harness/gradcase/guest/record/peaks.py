"""The most tensor memory that a run holds beyond what it began with. It is counted, so it never varies."""

from __future__ import annotations

import contextlib
import gc
import itertools
from typing import Any, Callable, Sequence

import torch

from gradcase.guest.torch_api import allocations
from gradcase.guest.torch_api.engine import Engine
from gradcase.guest.torch_api.patches import Patches


class _ForwardEnded(BaseException):
    pass


class _Marking(Engine):
    def run_pass(
        self, roots: Sequence[Any], inputs: Sequence[Any], accumulates: bool, run: Callable[[], Any]
    ) -> Any:
        with torch.autograd.profiler.record_function(allocations.BACKWARD_MARK):
            if not torch.is_grad_enabled() and not any(
                getattr(root, "requires_grad", True) for root in roots
            ):
                raise _ForwardEnded
            return run()


def peaks(run: Callable[[], object], device: str, *, autograd: bool = True) -> dict[str, int]:
    """Bytes over the `forward` pass and the whole `step`, each only if the run gets that far."""
    finished = False
    with Patches() as patches:
        _Marking().install(patches)
        gc.disable()  # when it runs depends on all that ran before
        patches.callback(gc.enable)
        allocations.start()
        # Whatever the step raises has been judged in another run.
        with contextlib.suppress(BaseException), torch.set_grad_enabled(autograd):
            run()
            finished = True
        seen, began_backward = allocations.stop(device)
    found = {}
    if finished or began_backward:
        found["forward"] = max(itertools.accumulate((a.size for a in seen if not a.in_backward), initial=0))
    if finished:
        found["step"] = max(itertools.accumulate((a.size for a in seen), initial=0))
    return found
