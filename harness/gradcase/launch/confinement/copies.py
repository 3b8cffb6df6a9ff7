"""Rooms in which the script runs in a copy of the user's folders."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path
from typing import Sequence

from gradcase.guest.warden import tree
from gradcase.guest.warden.inside import Surroundings
from gradcase.launch.confinement.folders import could_be_a_file, nearest
from gradcase.launch.confinement.room import Booking, Room
from gradcase.wire.orders import Guards

# These lead to programs and libraries, which are not written.
_LEFT_AS_THEY_ARE = (
    "PATH",
    "PREFIX",
    "VIRTUAL_ENV",
    "PYTHONHOME",
    "CUDA_HOME",
    "OLDPWD",
    "GRADCASE_BYTECODE",
)


class Copy(Room):
    """Of the project."""

    sees_the_machine = True

    def __init__(self, booking: Booking) -> None:
        super().__init__(booking)
        self._tree = booking.root / "tree"
        self._opened: set[Path] = set()
        if not booking.is_apart:
            return
        self._tree.mkdir()
        self._layers = {self._tree: Path(self._directory.anchor)}
        self._writable = [booking.root, booking.compiled, *booking.left_open]
        self._directory = self._copy_of(self._directory)
        self._links: list[Path] = []
        self._copy(booking.folders.project)
        script = booking.program.script and booking.program.script.resolve()
        for path in dict.fromkeys([*booking.patchable, *([script] if script and script.is_file() else [])]):
            self._copy_file(path)  # Python would follow a link to the script, into the real folder
            self._copy_of(path).chmod(path.stat().st_mode | 0o200)
            self._sources[path] = self._copy_of(path)
        if script:
            self.program = self.program._replace(name=str(self._copy_of(script)))

    def surroundings(self) -> Surroundings:
        if not self.booking.is_apart:
            return super().surroundings()
        seen, copies = self.visible, {path: self._copy_of(path) for path in self._patched}
        return (
            super()
            .surroundings()
            ._replace(
                project=[
                    seen(each)
                    for path in self.booking.folders.project
                    for each in (path, self._copy_of(path))
                ],
                tree=seen(self._tree),
                patched={seen(name): seen(copy) for path, copy in copies.items() for name in (path, copy)},
            )
        )

    def real_paths(self, text: str) -> str:
        return text.replace(self.visible(self._tree), "")

    def on_host(self, seen: str) -> str:
        if not seen.startswith(self.visible(self._tree)):
            return super().on_host(seen)
        folders = self.booking.folders.project  # the copy's path leaves out a Windows drive
        drives = (each.drive for each in folders if Path(seen).is_relative_to(self._copy_of(each)))
        return next(drives, "") + self.real_paths(seen)

    def _copy_of(self, path: Path) -> Path:
        return self._tree.joinpath(*path.parts[1:])

    def _copy(self, starts: Sequence[Path]) -> None:
        for path in nearest(starts, self.booking.root.parent, self._links):
            (self._open if path.is_dir() else self._copy_file)(path)

    def _copy_file(self, path: Path) -> None:
        self._open(path.parent)
        if os.access(path, os.R_OK):
            self._copy_of(path).unlink(missing_ok=True)
            shutil.copy2(path, self._copy_of(path))

    def _open(self, folder: Path) -> None:
        """Makes its copy a folder of its own, in which links stand in for the entries."""
        for real in (each for each in (*folder.parents[::-1], folder) if each not in self._opened):
            self._opened.add(real)
            copy = self._copy_of(real)
            if copy != self._tree:
                with contextlib.suppress(FileNotFoundError):
                    copy.unlink()
                copy.mkdir()
            if self.sees_the_machine or any(map(real.is_relative_to, self.booking.folders.project)):
                tree.fill(str(copy), str(real), self.visible(self._tree), self._stand_in)

    def _stand_in(self, real: str, name: str) -> None:
        try:
            os.symlink(
                self.visible(Path(real)), name, target_is_directory=os.name == "nt" and os.path.isdir(real)
            )
        except OSError:
            if sys.platform != "win32":
                raise
            # Outside its developer mode, Windows allows a user only junctions, which are for folders.
            import _winapi

            if os.path.isdir(real):
                _winapi.CreateJunction(real, name)
            elif any(map(Path(real).is_relative_to, self.booking.folders.project)):
                shutil.copy2(real, name)

    def _send_to_the_copy(self, within: Sequence[Path] = ()) -> None:
        """Each argument that is an absolute path."""

        def sent(word: str) -> str:
            flag, equals, value = word.rpartition("=")
            is_near = not within or any(map(Path(value).is_relative_to, within))
            if not (os.path.isabs(value) and could_be_a_file(value) and is_near):
                return word
            return flag + equals + self.visible(self._copy_of(Path(value))) + "/" * value.endswith("/")

        self.program = self.program._replace(arguments=list(map(sent, self.program.arguments)))


class Unconfined(Copy):
    confines = False


class InContainer(Copy):
    """The container has the project read-only, and nothing else of the user's."""

    sees_the_machine = False

    def __init__(self, booking: Booking) -> None:
        super().__init__(booking)
        self._send_to_the_copy(booking.folders.project)
        zones = {
            "/": True,
            self.visible(Path("/")): False,
            **{self.visible(each): True for each in self._writable},
        }
        self._guards = Guards(zones, booking.is_offline, tree=self.visible(self._tree))


class WholeCopy(Copy):
    """Where all else is read-only, arguments and variables such as HOME lead into the copy too."""

    def __init__(self, booking: Booking) -> None:
        super().__init__(booking)
        if not booking.is_apart:
            return
        folders = booking.folders
        for folder in (*folders.usual, *(path.parent for path in folders.named)):
            self._open(next(each for each in (folder, *folder.parents) if os.path.isdir(each)))
        self._copy([*folders.named, *(path for path in self._links if could_be_a_file(str(path)))])
        self._send_to_the_copy()
        # A short name, since the path of a Unix socket may have only 107 bytes.
        (booking.root / "t").symlink_to(self._copy_of(folders.usual[-1]))

    def _adapt(self, variables: dict[str, str]) -> dict[str, str]:
        if not self.booking.is_apart:
            return variables
        sent = {
            name: f"{self._tree}{value}"
            for name, value in variables.items()
            if _names_a_users_folder(value)
            and not name.endswith(_LEFT_AS_THEY_ARE)
            and not Path(value).is_relative_to(self.booking.root.parent)
        }
        return {**variables, **sent, "TMPDIR": str(self.booking.root / "t")}


def _names_a_users_folder(value: str) -> bool:
    is_path = os.path.isabs(value) and os.pathsep not in value and could_be_a_file(value)
    return is_path and (not os.path.lexists(value) or (os.path.isdir(value) and os.access(value, os.W_OK)))
