"""How each of the machine's file systems is to appear to a script on an overlay."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Collection, Iterator, Literal, Mapping, NamedTuple, Sequence

from gradcase.base.scratch import SCRATCH_PREFIX
from gradcase.guest.warden.tree import KERNELS_FOLDERS, is_under

Treatment = Literal["overlaid", "rebuilt", "read-only", "guarded"]
"""A guarded folder is read-only, though the user could write there."""

_WITHOUT_FILES = {
    "proc",
    "sysfs",
    "cgroup",
    "cgroup2",
    "nsfs",
    "devpts",
    "devtmpfs",
    "rpc_pipefs",
    "fuse.lxcfs",
}
# Beyond these, a folder that the program is not known to use is read-only.
_MOST_OVERLAYS, _MOST_NEIGHBOURS = 100, 32


class Mount(NamedTuple):
    kind: str
    is_writable: bool


def read_mounts(mountinfo: bytes) -> dict[Path, Mount]:
    mounts: dict[Path, Mount] = {}
    for line in mountinfo.splitlines():
        fields = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
        kind = fields[fields.index(b"-", 6) + 1].decode()
        mounts[Path(os.fsdecode(point))] = Mount(kind, b"rw" in fields[5].split(b","))
    return {Path("/"): Mount("unknown", True), **mounts}  # a chroot does not list its root


def current_mounts() -> dict[Path, Mount]:
    return read_mounts(Path("/proc/self/mountinfo").read_bytes())


class Layout(NamedTuple):
    mounts: Mapping[Path, Mount]
    used: Sequence[Path]
    """The folders that the program is known to use, the working directory first."""
    is_privileged: bool
    """Otherwise the kernel refuses to overlay a folder that has a mount under it."""
    refused: Collection[Path] = ()
    """The folders that the kernel could not overlay."""

    def with_mounts(self, mounts: Mapping[Path, Mount]) -> Layout:
        """A new mount is read-only, since it is not known whether the kernel can overlay it."""
        new = {path: Mount(mount.kind, False) for path, mount in mounts.items() - self.mounts.items()}
        return self._replace(mounts={**mounts, **new})

    def steps(self) -> dict[Path, Treatment]:
        """Each folder comes before those under it."""
        steps: dict[Path, Treatment] = {}
        for path, treatment in self._cover(Path("/"), list(self.mounts)):
            is_spare = len(steps) > _MOST_OVERLAYS and treatment == "overlaid" and not self._is_used(path)
            steps[path] = "guarded" if is_spare else treatment
        return steps

    def _cover(self, path: Path, nearby: Sequence[Path]) -> Iterator[tuple[Path, Treatment]]:
        mount = next(self.mounts[each] for each in (path, *path.parents) if each in self.mounts)
        below = [each for each in nearby if each != path and is_under(str(each), str(path))]
        following = [each for each in below if {*below}.isdisjoint(each.parents)]
        if str(path) in KERNELS_FOLDERS:
            return
        if mount.kind == "autofs":  # a look at it would mount it, and what it mounts later is writable
            yield path, "guarded"
        elif not os.access(path, os.X_OK if os.path.isdir(path) else os.F_OK):
            return
        elif not mount.is_writable or mount.kind in _WITHOUT_FILES:
            yield path, "read-only"
        elif path in self.refused or not path.is_dir():
            yield path, "guarded"
        elif self.is_privileged or not below:
            yield path, "overlaid"
        else:
            is_writable = os.access(path, os.W_OK)
            is_rebuilt = is_writable and self._is_used(path)
            yield path, "rebuilt" if is_rebuilt else "guarded" if is_writable else "read-only"
            following = self._subfolders(path, below, takes_all=is_rebuilt)
        for each in following:
            yield from self._cover(each, below)

    def _subfolders(self, path: Path, below: Sequence[Path], *, takes_all: bool) -> list[Path]:
        known = (each for each in (*below, *self.used) if each != path and each.is_relative_to(path))
        on_the_way = {path / each.relative_to(path).parts[0] for each in known}
        others: set[Path] = set()
        with contextlib.suppress(OSError), os.scandir(path) as listed:  # unreadable, or gone
            others = {Path(entry) for entry in listed if entry.is_dir(follow_symlinks=False)}
        others = {each for each in others if not each.name.startswith(SCRATCH_PREFIX)}  # they come and go
        chosen = on_the_way | others if takes_all or len(others) <= _MOST_NEIGHBOURS else on_the_way
        return sorted(each for each in chosen if each in self.mounts or os.path.isdir(each))

    def _is_used(self, path: Path) -> bool:
        return path.is_relative_to(self.used[0]) or any(each.is_relative_to(path) for each in self.used)
