"""Sees both runs of a function under a reentrant checkpoint. `saving` sees the other kind."""

from __future__ import annotations

import functools
import threading
from typing import Any, Callable

import torch

from gradcase.guest.observe import events
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import checkpoints
from gradcase.guest.torch_api.compiling import is_compiling
from gradcase.guest.torch_api.patches import Patches


def follow_reentrant(patches: Patches, stream: Stream) -> None:
    forward, caller = checkpoints.REENTRANT.forward, threading.local()

    def apply(function: Any, *args: Any) -> Any:
        caller.has_gradients = torch.is_grad_enabled()  # in `forward`, they never are
        return super(checkpoints.REENTRANT, function).apply(*args)

    @functools.wraps(forward)
    def forward_and_tell(ctx: Any, function: Any, *args: Any) -> Any:
        stream.send(
            checkpoint := events.Checkpoint(function, args, True, getattr(caller, "has_gradients", False))
        )
        checkpoint.arguments = ()  # the graph would keep them alive
        outputs = forward(ctx, function, *args)
        stream.send(events.CheckpointEnd(checkpoint, outputs))
        ctx.run_function = _telling(ctx.run_function, checkpoint, ctx.preserve_rng_state, stream)
        return outputs

    patches.replace(checkpoints.REENTRANT, "forward", staticmethod(forward_and_tell))
    patches.replace(checkpoints.REENTRANT, "apply", classmethod(apply))


def _telling(
    function: Callable[..., Any], checkpoint: events.Checkpoint, restores_generators: bool, stream: Stream
) -> Callable[..., Any]:
    def run_again(*args: Any) -> Any:
        if is_compiling():
            return function(*args)
        earlier = set(stream.watchlist.alive)
        outputs = function(*args)
        saves = [each for each in list(stream.watchlist.alive) if each not in earlier]
        stream.send(events.CheckpointRerun(checkpoint, outputs, saves, restores_generators))
        return outputs

    return run_again
