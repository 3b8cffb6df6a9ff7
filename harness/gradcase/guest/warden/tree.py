"""A copy of the user's folders, in which a link to the real file stands in for each that was not copied.

Such a link is replaced by a copy just before the script writes to it, or to anything under it.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from typing import Callable

KERNELS_FOLDERS = ("/dev", "/proc", "/sys")
_MOST_LINKS = 200


def is_under(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(os.path.join(folder, "")) for folder in folders)


def fill(copy: str, real: str, tree: str, stand_in: Callable[[str, str], None] = os.symlink) -> None:
    """Gives an empty folder a link to each entry of the real one. The user's links lead into the tree."""
    with contextlib.suppress(OSError), os.scandir(real) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # it is gone, or was copied already
                if not entry.is_symlink():
                    stand_in(entry.path, os.path.join(copy, entry.name))
                    continue
                target = os.readlink(entry.path)
                is_moved = os.path.isabs(target) and not is_under(target, *KERNELS_FOLDERS)
                os.symlink(tree + target if is_moved else target, os.path.join(copy, entry.name))


def resolve(path: str, tree: str | None, follows: bool, process: int, empties: bool = False) -> str:
    """The path without links, as that process would reach it. On the way, each stand-in becomes a copy."""
    reached, waiting, links = "/", [name for name in path.split("/")[::-1] if name], 0
    while waiting:
        here = os.path.normpath(os.path.join(reached, waiting.pop()))
        here = f"/proc/{process}" if here in ("/proc/self", "/proc/thread-self") else here
        is_followed = (waiting or follows or is_under(here, "/proc")) and os.path.islink(here)
        if not is_followed or (tree and _replace_stand_in(here, tree, empties)):
            reached = here
            continue
        if (links := links + 1) > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        target = os.readlink(here)
        waiting += [name for name in target.split("/")[::-1] if name]
        reached = "/" if os.path.isabs(target) else reached
    return reached


def _replace_stand_in(link: str, tree: str, empties: bool) -> bool:
    real = os.readlink(link)
    is_outside = os.path.isabs(real) and not is_under(real, os.path.dirname(tree), *KERNELS_FOLDERS)
    if not is_under(link, tree) or not is_outside or not (os.path.isdir(real) or os.path.isfile(real)):
        return False
    copy = os.path.join(os.path.dirname(tree), f"copying-{os.getpid()}")
    if os.path.isdir(real):
        os.mkdir(copy)
        fill(copy, real, tree)
        os.unlink(link)
    else:
        shutil.copy2(os.devnull if empties else real, copy)
        shutil.copymode(real, copy)
    os.rename(copy, link)
    return True
