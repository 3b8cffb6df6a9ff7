"""What the host asks of one recorded run, and what it gets back besides the record."""

from __future__ import annotations

from typing import NamedTuple, Optional

from gradcase.wire.record import Sketch

START, RATE = "initial value", "learning rate"
TESTS_PLUGIN = "gradcase.guest.script.tests"
WEIGHTS = "weights"  # in the folder that the run shares with the host


class Handling(NamedTuple):
    """What is done to the weights. By default, nothing."""

    saves: bool = False
    loads: bool = False
    nudge: float = 0
    """The share by which each weight is moved, in each step from this one on:"""
    nudged_from: int = 1


class Layer(NamedTuple):
    """One call of a module, before the first backward pass."""

    name: str
    kind: str
    input: Optional[Sketch]
    output: Optional[Sketch]
    draws: bool
