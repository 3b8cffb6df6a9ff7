"""What local prefixes, containers and a user's own interpreter have in common."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, ContextManager, Mapping, NamedTuple, Protocol, Sequence

from gradcase.locks.schema import ColumnLock, Overlay

Advance = Callable[[int], None]
Progress = Callable[[str, int], ContextManager[Advance]]
"""Shows one installation, given its label and its size in bytes."""


class Launch(NamedTuple):
    """Starts Python when its arguments are appended to `command`."""

    command: list[str]
    variables: dict[str, str]
    stop_command: Sequence[str] = ()
    """Ends what killing `command` would leave running."""


class Environment(Protocol):
    @property
    def provenance(self) -> Mapping[str, str]: ...

    def libraries(self, overlay: Overlay) -> str | None:
        """Make the overlay ready, and give the folder of its PyPI packages as Python will see it."""

    def launch(self, overlay: Overlay | None, variables: Mapping[str, str]) -> Launch: ...

    def visible(self, path: Path) -> str:
        """How Python will see a file of the host."""

    def check(self, overlay: Overlay | None) -> None:
        """Raise SetupError if the installed files are damaged."""


class Backend(Protocol):
    name: str

    def has(self, column: ColumnLock, overlays: Sequence[Overlay]) -> bool: ...

    def download_size(self, wanted: Sequence[tuple[ColumnLock, Sequence[Overlay]]]) -> int: ...

    def prepare(
        self, column: ColumnLock, overlays: Sequence[Overlay], folders: Sequence[Path]
    ) -> Environment:
        """`folders` are those of the host that Python must be able to read."""

    def remove(self, column: ColumnLock, overlays: Sequence[Overlay], keep: Sequence[Overlay]) -> None: ...
