"""What local prefixes, containers and a user's own interpreter have in common."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Mapping, NamedTuple, Protocol, Sequence

from gradcase.environments.locks.schema import ColumnLock, Overlay


class Launch(NamedTuple):
    """Starts Python when its arguments are appended to `command`."""

    command: list[str]
    variables: dict[str, str]
    stop_command: Sequence[str] = ()
    """Ends what killing `command` would leave running."""
    ends_with_input: bool = False
    """Closing its standard input makes it end all that it has started."""


def merge_variables(
    own: Mapping[str, str], added: Mapping[str, str], separator: str = os.pathsep
) -> dict[str, str]:
    search_path = separator.join(filter(None, (added.get("PYTHONPATH"), own.get("PYTHONPATH"))))
    return {**own, **added, **({"PYTHONPATH": search_path} if search_path else {})}


class Environment(Protocol):
    @property
    def provenance(self) -> Mapping[str, str]: ...

    def libraries(self, overlay: Overlay) -> str | None:
        """Make the overlay ready, and give the folder of its PyPI packages as Python will see it."""

    def launch(
        self, overlay: Overlay | None, variables: Mapping[str, str], writable: Sequence[Path] = ()
    ) -> Launch:
        """A given `PYTHONPATH` goes ahead of the environment's. Python may write the files in `writable`."""

    def visible(self, path: Path) -> str:
        """How Python will see a file of the host."""

    def on_host(self, seen: str) -> str:
        """The reverse of `visible`. A file that the host lacks keeps its name."""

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
