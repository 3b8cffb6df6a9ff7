"""What the host asks of one run."""

from __future__ import annotations

from typing import NamedTuple, Optional


class Extent(NamedTuple):
    """How far it runs, in backward passes."""

    detail_from: int
    detail_to: int
    stop_at: Optional[int] = None
    seconds: Optional[float] = None
    """If given, the run finds its own end: the start of an iteration, past `detail_to` and this time."""


class Meaning(NamedTuple):
    """The choices that the reference run cannot make by itself."""

    truncates: bool = False
    initialises: bool = False
