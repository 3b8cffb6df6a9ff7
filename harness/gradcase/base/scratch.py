"""Temporary folders that the next gradcase clears, if this one is killed before it can."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Iterator

import filelock

from gradcase.base.errors import SetupError

# Short, since the path of a Unix socket in it may have only 107 bytes.
SCRATCH_PREFIX = "gradcase-"
_LOCK, _WAS_LOCKED = "in-use.lock", "gradcase-scratch"


class FullFolder(SetupError):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"The temporary folder {folder} is full.",
            "Free some space there, or set TMPDIR to a folder with more.",
        )


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    parent = (parent or _temporary_folder()).resolve()
    _clear_abandoned(parent)
    with contextlib.ExitStack() as stack:
        try:
            folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
            stack.callback(remove_tree, folder)
            stack.enter_context(filelock.FileLock(folder / _LOCK))
            (folder / _WAS_LOCKED).touch()
        except OSError as error:
            raise SetupError(
                f"The temporary folder {parent} cannot be written: {error.strerror}.",
                "Free some space there, or set TMPDIR to another folder.",
            ) from None
        yield folder


def remove_tree(folder: Path) -> None:
    """Also the folders that a script, or the kernel's overlay, has closed to their owner."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if path.resolve() == path and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _temporary_folder() -> Path:
    """tempfile would pass over a full one in silence, and may end up in the user's project."""
    chosen = os.environ.get("TMPDIR") or "/tmp"
    return Path(chosen if os.name == "posix" and os.path.isdir(chosen) else tempfile.gettempdir())


def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{SCRATCH_PREFIX}*"):
        with contextlib.suppress(OSError):  # in use, or another user's
            if (folder / _WAS_LOCKED).is_file() and not folder.is_symlink() and _is_mine(folder):
                with filelock.FileLock(folder / _LOCK, blocking=False):
                    pass
                remove_tree(folder)


def _is_mine(folder: Path) -> bool:
    return os.name != "posix" or folder.stat().st_uid == os.getuid()
