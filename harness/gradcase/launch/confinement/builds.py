"""An installer in a room, since a setup.py is a program too. It has the network, for its downloads."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
from pathlib import Path
from typing import Mapping, Sequence

from gradcase.base import storage
from gradcase.base.errors import SetupError
from gradcase.base.progress import Progress
from gradcase.base.scratch import FullFolder, scratch_folder
from gradcase.environments.choice import Choice
from gradcase.environments.local.builds import Ran, RunInstaller, run_unconfined
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.own import OwnEnvironment
from gradcase.environments.project import built_metadata
from gradcase.environments.protocol import Launch
from gradcase.launch.confinement.blame import refusals_in
from gradcase.launch.confinement.choosing import MakeRoom, choose
from gradcase.launch.confinement.folders import Folders, folders_of
from gradcase.launch.confinement.room import Booking, Room
from gradcase.launch.program import Program
from gradcase.wire.journal import Journal
from gradcase.wire.orders import NO_SPACE, End

_NO_SCRIPT = Program("", [], is_module=True)


class _Installer(OwnEnvironment):
    def __init__(self, program: str, variables: Mapping[str, str]) -> None:
        super().__init__(program)
        self._launch = Launch([program], dict(variables))

    def launch(
        self, overlay: Overlay | None, variables: Mapping[str, str], writable: Sequence[Path] = ()
    ) -> Launch:
        return self._launch


def installer_for(choice: Choice, make_room: MakeRoom, progress: Progress) -> RunInstaller:
    @functools.lru_cache(maxsize=None)
    def on_this_machine() -> MakeRoom | None:
        """An image builds its own packages, but their dependencies are read here."""
        if choice.backend == "local":
            return make_room
        with contextlib.suppress(SetupError):
            return choose(choice._replace(backend="local"), folders_of(_NO_SCRIPT), progress)
        return None

    def run(
        command: Sequence[str], variables: Mapping[str, str], directory: Path, written: Sequence[Path]
    ) -> Ran:
        if not (found := on_this_machine()):
            return _run_without_builds(command, variables, directory, written)
        for folder in written:
            folder.mkdir(parents=True, exist_ok=True)
        folders, left_open = folders_of(_NO_SCRIPT), [folder.resolve() for folder in written]
        while True:
            ran, refused = _run_in_a_room(
                found, folders, _Installer(command[0], variables), command[1:], left_open
            )
            # uv follows links out of a copy, so a project that lies elsewhere has to be copied too.
            if not ran.returncode or refused.issubset(folders.named):
                break
            folders = folders._replace(named=sorted({*folders.named, *refused}))
        if ran.returncode and refused and os.strerror(errno.EROFS) in ran.stderr:
            raise SetupError(
                f"A build needs to write in {min(refused)}, which the confinement refused.",
                "If your requirements name that folder, give its path relative to this one.",
            )
        return ran

    return run_unconfined if choice.unconfined else run


def _run_without_builds(
    command: Sequence[str], variables: Mapping[str, str], directory: Path, written: Sequence[Path]
) -> Ran:
    """uv builds an editable project in spite of --no-build, so its Python is kept from starting."""
    ran = run_unconfined(
        [*command, "--no-build"], {**variables, "PYTHONHOME": os.devnull}, directory, written
    )
    if ran.returncode and re.search("source distributions .*is disabled|PYTHONHOME", ran.stderr):
        raise SetupError(
            "A requirement has to be built, and nothing on this machine can confine its setup.py.",
            "List only libraries that have wheels, or pass --unconfined.",
        )
    return ran


def _run_in_a_room(
    make_room: MakeRoom,
    folders: Folders,
    installer: _Installer,
    arguments: Sequence[str],
    left_open: Sequence[Path],
) -> tuple[Ran, set[Path]]:
    """Also gives the folders in which it was refused a write."""
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        output, errors = (stack.enter_context((scratch / name).open("wb")) for name in ("output", "errors"))
        root, compiled = scratch / "room", scratch / "compiled"
        root.mkdir()
        compiled.mkdir()
        room = make_room(
            Booking(
                _NO_SCRIPT,
                installer,
                folders,
                root,
                compiled,
                is_apart=True,
                is_offline=False,
                left_open=left_open,
            )
        )
        room.patch({})
        room.journal.touch()
        guest = room.start(None, arguments, stdout=output, stderr=errors)
        stack.callback(guest.stop)
        if guest.process.wait() == NO_SPACE:
            raise FullFolder(scratch.parent)
        _keep_metadata(room)
        events = Journal(str(room.journal)).read()
        has_failed = [End(*value).status for name, value in events if name == "end"] != [0]
        said = (Path(each.name).read_text("utf-8", "replace") for each in (output, errors))
        ran = Ran(int(has_failed), room.real_paths(next(said)), room.real_paths(next(said)), room.real_paths)
        return ran, {Path(each.target).parent for each in refusals_in(events) if each.kind == "write"}


def _keep_metadata(room: Room) -> None:
    for meant, written in room.written().items():
        if meant.parent.suffix == ".egg-info":
            kept = built_metadata(meant.parent.parent) / meant.parent.name / meant.name
            storage.write_whole(kept, written.read_bytes())
