"""What the host asks of one rehearsal."""

from __future__ import annotations

from typing import Dict, NamedTuple, Optional


class Stage(NamedTuple):
    """Where it runs."""

    directory: str
    mirrors: Dict[str, str]
    """Each of the user's folders, and its copy."""
    elsewhere: str
    """A folder for what the script writes to the user's other files."""
    patched: Dict[str, str]
    """Each patched file, and where its new text is."""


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
