"""What the host asks of one run of a user's script."""

from __future__ import annotations

from typing import Any, NamedTuple, Optional, Sequence

TESTS_PLUGIN = "gradcase.guest.script.tests"
WEIGHTS = "weights"  # in the folder that the run shares with the host


class Tracing(NamedTuple):
    content_checks: bool = True
    steps: Optional[int] = None
    """The script is asked to exit after this backward pass."""


class Extent(NamedTuple):
    """How far it runs, in backward passes. By default, to its end."""

    stop_at: Optional[int] = None
    least: Optional[int] = None
    """If given, the run ends where an iteration starts, once it is past this many passes and `seconds`."""
    seconds: float = 0
    needs_a_finding: bool = False
    """It ends early only after the tracer has found a bug."""


class Handling(NamedTuple):
    """How the numbers are recorded, and what is done to the weights. By default, nothing."""

    saves: bool = False
    loads: bool = False
    nudge: float = 0
    """The share by which each weight is moved, in each step from this one on:"""
    nudged_from: int = 1
    is_repeat: bool = False
    """Its clocks and its uninitialised memory differ, so that what depends on them is seen not to repeat."""
    patched_at: Optional[int] = None
    """For comparing patches, the passes before the fault. Variables are then no part of the results."""


class Meaning(NamedTuple):
    """The choices that the reference run cannot make by itself."""

    truncates: bool = False
    initialises: bool = False


class Plan(NamedTuple):
    surroundings: Optional[Sequence[Any]] = None
    """Those of a confined run."""
    is_seeded: bool = False
    tracing: Optional[Tracing] = None
    extent: Optional[Extent] = None
    """If given, each process reports its `Numbers`."""
    handling: Optional[Handling] = None
    meaning: Optional[Meaning] = None
    """If given, this is a reference run."""
    measures: bool = False
    script: Optional[str] = None
    """The file whose lines an uncaught error is traced back to. None for a module."""
    explained: Sequence[str] = ()
    """The only tests to run, if any, each under the tracer."""

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Plan:
        plan = cls(*fields)
        parts: dict[str, Any] = {
            "tracing": Tracing,
            "extent": Extent,
            "handling": Handling,
            "meaning": Meaning,
        }
        given = {name: part(*getattr(plan, name)) for name, part in parts.items() if getattr(plan, name)}
        return plan._replace(**given)
