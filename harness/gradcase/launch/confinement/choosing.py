"""The best confinement that works on this machine."""

from __future__ import annotations

import functools
import os
import re
import sys
from pathlib import Path
from typing import Callable

from gradcase.base.errors import InputError, SetupError
from gradcase.base.progress import Progress
from gradcase.environments.choice import Choice
from gradcase.launch.confinement.bubblewrap import find_bubblewrap
from gradcase.launch.confinement.checking import flaw_of
from gradcase.launch.confinement.copies import InContainer, Unconfined
from gradcase.launch.confinement.folders import Folders
from gradcase.launch.confinement.landlock import Landlocked
from gradcase.launch.confinement.mounts import Layout, current_mounts
from gradcase.launch.confinement.overlay import Overlaid
from gradcase.launch.confinement.room import Booking, Room
from gradcase.launch.confinement.seatbelt import Seatbelted

MakeRoom = Callable[[Booking], Room]
_SYS_ADMIN = 1 << 21


def choose(choice: Choice, folders: Folders, progress: Progress) -> MakeRoom:
    if choice.backend == "docker":
        return InContainer
    if choice.unconfined:
        return Unconfined
    methods: dict[str, Callable[[], MakeRoom | str]] = {}
    if sys.platform == "linux":
        methods = {"overlay": lambda: _overlay(folders, progress), "landlock": lambda: _checked(Landlocked)}
    elif sys.platform == "darwin":
        methods = {"sandbox-exec": lambda: _checked(Seatbelted)}
    wanted = os.environ.get("GRADCASE_CONFINEMENT", "").lower()
    if wanted and methods and wanted not in methods:
        raise InputError(
            f"GRADCASE_CONFINEMENT is {wanted!r}.", f"Set it to {' or '.join(methods)}, or unset it."
        )
    flaws = []
    for name in (each for each in methods if wanted in ("", each)):
        if not isinstance(found := methods[name](), str):
            return found
        flaws.append(f"{name}: {found.rstrip('.')}")
    raise SetupError(
        f"The script was not run, since nothing can keep it from your files and servers here "
        f"({'; '.join(flaws) or 'this system has no confinement that gradcase can use'}).",
        "Pass --backend docker to run it in a container, or --unconfined to let it write and connect.",
    )


def _checked(make_room: MakeRoom) -> MakeRoom | str:
    return flaw_of(make_room) or make_room


def _overlay(folders: Folders, progress: Progress) -> MakeRoom | str:
    try:
        bubblewrap = find_bubblewrap(progress)
    except SetupError as error:
        return error.cause
    rights = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text(errors="replace"))
    is_privileged = bool(rights and int(rights[1], 16) & _SYS_ADMIN)
    layout = Layout(current_mounts(), folders.all, is_privileged)
    while True:
        make_room = functools.partial(Overlaid, bubblewrap=bubblewrap, layout=layout)
        if not (flaw := flaw_of(make_room)):
            return make_room
        overlaid = [path for path, how in layout.steps().items() if how == "overlaid"]
        refused = [path for path in overlaid if f"overlay mount on /newroot{path} with" in flaw]
        if refused and layout.is_privileged and any(refused[0] in each.parents for each in layout.mounts):
            layout = layout._replace(is_privileged=False)  # root inside another user's namespace
        elif refused and not any(map(folders.project[0].is_relative_to, refused)):
            layout = layout._replace(refused=[*layout.refused, *refused])
        else:
            return flaw
