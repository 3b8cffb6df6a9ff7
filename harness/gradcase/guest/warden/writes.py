"""The system calls that change a file, and whether the script may change that file."""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import NamedTuple

from gradcase.guest.warden import tree
from gradcase.guest.warden.kernel import Call, When
from gradcase.wire.orders import SHARED_MEMORY, Guards

_WORKING_DIRECTORY, _DOES_NOT_FOLLOW, _SET_FLAGS = -100, 0x100, 0x40086602
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class _Target(NamedTuple):
    """Which of a call's arguments name a file."""

    descriptor: int | None
    path: int | None
    action: str
    """To change what the path leads to, or else to make, remove or replace its last name."""
    link_flags: int | None = None


_TARGETS: dict[str, list[_Target]] = {
    name: targets
    for names, targets in {
        "open creat truncate chmod chown utime utimes setxattr removexattr": [_Target(None, 0, "change")],
        "openat fchmodat futimesat": [_Target(0, 1, "change")],
        "utimensat": [_Target(0, 1, "change", 3)],
        "fchownat": [_Target(0, 1, "change", 4)],
        "fchmod fchown fsetxattr fremovexattr ioctl": [_Target(0, None, "change")],
        "mkdir mknod": [_Target(None, 0, "make")],
        "mkdirat mknodat": [_Target(0, 1, "make")],
        "symlink": [_Target(None, 1, "make")],
        "symlinkat": [_Target(1, 2, "make")],
        "link": [_Target(None, 0, "change"), _Target(None, 1, "make")],
        "linkat": [_Target(0, 1, "change"), _Target(2, 3, "make")],
        "rmdir unlink lchown lsetxattr lremovexattr": [_Target(None, 0, "remove")],
        "unlinkat": [_Target(0, 1, "remove")],
        "rename": [_Target(None, 0, "remove"), _Target(None, 1, "replace")],
        "renameat renameat2": [_Target(0, 1, "remove"), _Target(2, 3, "replace")],
    }.items()
    for name in names.split()
}
CALLS: dict[str, When | None] = {
    **dict.fromkeys(_TARGETS),
    "open": When(1, _WRITING),
    "openat": When(2, _WRITING),
    "ioctl": When(1, _SET_FLAGS, is_exact=True),
}


class Writes:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._own_shared_memory: set[str] = set()

    def forbidden_path(self, call: Call) -> str | None:
        for target in _TARGETS[call.name]:
            path = self._physical_path(call, target)
            fails_anyway = target.action == ("make" if os.path.lexists(path) else "remove")
            if not fails_anyway and not self._is_writable(path):
                return path
        return None

    def clear_shared_memory(self) -> None:
        for path in self._own_shared_memory:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _physical_path(self, call: Call, target: _Target) -> str:
        descriptor = _WORKING_DIRECTORY if target.descriptor is None else call.integer(target.descriptor)
        start = "/proc/self/cwd" if descriptor == _WORKING_DIRECTORY else f"/proc/self/fd/{descriptor}"
        name = "" if target.path is None else call.text(target.path)
        flags = 0 if target.link_flags is None else call.integer(target.link_flags)
        follows = target.action == "change" and not flags & _DOES_NOT_FOLLOW
        opening = CALLS[call.name] if call.name.startswith("open") else None
        empties = bool(opening and call.integer(opening.argument) & os.O_TRUNC)
        return tree.resolve(os.path.join(start, name), self._guards.tree, follows, call.thread, empties)

    def _is_writable(self, path: str) -> bool:
        zones = self._guards.zones
        zone = path
        while zone not in zones:
            zone = os.path.dirname(zone)
        if zones[zone] or path.startswith("/memfd:"):
            return True
        if not self._guards.is_only_barrier or not tree.is_under(path, SHARED_MEMORY):
            return False
        # DataLoader workers need that folder, and the user may keep files there too.
        entry = "/".join(path.split("/")[:4])
        if not os.path.lexists(entry):
            self._own_shared_memory.add(entry)
        return entry in self._own_shared_memory or path == SHARED_MEMORY
