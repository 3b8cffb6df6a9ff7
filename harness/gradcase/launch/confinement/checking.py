"""Tries a confinement on a file and a server of gradcase's own, before the user's script runs in it."""

from __future__ import annotations

import contextlib
import socket
import subprocess
import sys
from pathlib import Path
from typing import Callable

from gradcase.base.errors import SetupError
from gradcase.base.scratch import FullFolder, scratch_folder
from gradcase.environments.own import OwnEnvironment
from gradcase.guest.warden.attending import is_full
from gradcase.launch.confinement.folders import Folders
from gradcase.launch.confinement.room import Booking, Room
from gradcase.launch.program import Program
from gradcase.wire.journal import Journal
from gradcase.wire.orders import Limits

# The last line fails on an overlay whose own folder cannot hold what marks a deletion.
_PROGRAM = """
import contextlib, os, socket, sys
folder, port = "/" + sys.argv[1], int(sys.argv[2])
for act in (
    lambda: open(folder + "/file", "a").write("more"),
    lambda: os.chmod(folder + "/file", 0o700),
    lambda: socket.socket().connect(("127.0.0.1", port)),
):
    with contextlib.suppress(OSError):
        act()
os.unlink("output/file"), os.rmdir("output"), os.mkdir("output")
"""


def flaw_of(make_room: Callable[[Booking], Room]) -> str | None:
    """None if the confinement works here."""
    with contextlib.ExitStack() as stack:
        scratch, target = (stack.enter_context(scratch_folder()) for _ in range(2))
        if is_full(str(scratch)):
            raise FullFolder(scratch.parent)
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        for folder in (scratch / "room", scratch / "compiled", target / "project" / "output"):
            folder.mkdir(parents=True)
        for file in (target / "file", target / "project/output/file"):
            file.touch(0o600)
        program = Program("", [], is_module=True)
        folders = Folders([target / "project"], [], [target / "project"])
        room = make_room(
            Booking(
                program,
                OwnEnvironment(sys.executable),
                folders,
                scratch / "room",
                scratch / "compiled",
                True,
                True,
            )
        )
        before = _state(target)
        complaint = _run(room, ["-I", "-S", "-c", _PROGRAM, str(target)[1:], str(server.getsockname()[1])])
        server.setblocking(False)
        with contextlib.suppress(BlockingIOError), server.accept()[0]:
            return "it let a connection through"
        return complaint or ("it let a write through" if _state(target) != before else None)


def _state(folder: Path) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_mode, path.stat().st_size) for path in folder.rglob("file")}


def _run(room: Room, arguments: list[str]) -> str | None:
    room.limits = Limits(total=60)
    room.journal.touch()
    try:
        guest = room.start(None, arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except SetupError as error:
        return error.cause
    assert guest.process.stdout
    try:
        lines = guest.process.stdout.read().decode(errors="replace").splitlines()
    finally:
        guest.stop()
    ends = [value[0] for name, value in Journal(str(room.journal)).read() if name == "end"]
    return None if ends == [0] else lines[-1] if lines else "it did not start"
