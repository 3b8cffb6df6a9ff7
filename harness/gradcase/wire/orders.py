"""What the host asks of the warden, and what it reports back."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Optional

SHARED_MEMORY = "/dev/shm"
NO_SPACE = 28  # the warden's exit status when the temporary folder is full


class Limits(NamedTuple):
    """When a run is stopped, in seconds."""

    total: Optional[float] = None
    idle: Optional[float] = None
    """Without a backward pass, and without any work."""
    busy: Optional[float] = None
    """Without a backward pass."""


class Guards(NamedTuple):
    """What the warden itself enforces."""

    zones: Mapping[str, bool] = {}
    """Whether each path, and what lies under it, may be written. If empty, writes are not watched."""
    network: bool = False
    is_only_barrier: bool = False
    """No namespace stands behind it, so it adds Landlock, and guards signals and shared memory."""
    is_needed: bool = False
    """Otherwise a run goes on where the kernel does not let the warden watch it."""
    tree: Optional[str] = None
    """A copy of the user's folders, whose links to the real files become copies when they are written."""


class Orders(NamedTuple):
    journal: str
    directory: str
    limits: Limits
    guards: Guards
    passes_input: bool
    doorbell: Optional[int]
    """A pipe on which the warden says that its room stands."""


class End(NamedTuple):
    status: Optional[int]
    """Negative for a signal, and None if the run was killed."""
    stopped_for: Optional[str] = None
    """One of time, idle, busy, space and host."""
    longest_pause: float = 0
    """The longest time without a backward pass that the run came back from."""


class Refusal(NamedTuple):
    kind: str
    """One of write, connection and signal."""
    target: str
