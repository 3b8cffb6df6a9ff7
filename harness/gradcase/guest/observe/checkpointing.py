"""Sees both runs of a checkpointed function."""

from __future__ import annotations

import functools
import threading
from typing import Any, Callable

import torch

from gradcase.guest.observe import events
from gradcase.guest.observe.stream import Stream
from gradcase.guest.observe.watchlist import Watched
from gradcase.guest.torch_api import checkpoints, python
from gradcase.guest.torch_api.compiling import is_compiling
from gradcase.guest.torch_api.patches import Patches


class NonReentrant:
    """What the saved-tensor hooks tell of one first run."""

    def __init__(self, stream: Stream) -> None:
        self._send = stream.send
        self._checkpoint = events.Checkpoint(checkpoints.function_in_progress(python.frame()), (), False)
        self._send(self._checkpoint)

    def on_save(self, watched: Watched, tensor: Any) -> None:
        self._send(events.CheckpointSave(self._checkpoint, watched, tensor))

    def on_end(self) -> None:
        self._send(events.CheckpointEnd(self._checkpoint, None))

    def on_recomputed(self, watched: Watched, tensor: Any, was_reported: bool) -> None:
        self._send(events.CheckpointUnpack(self._checkpoint, watched, tensor, was_reported))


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
