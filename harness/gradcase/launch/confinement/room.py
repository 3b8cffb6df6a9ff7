"""A room: where one run takes place. To the code that starts a guest, it is an environment like any other."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import subprocess
import sys
from pathlib import Path
from typing import Any, Collection, Mapping, NamedTuple, Sequence

from gradcase.base import storage
from gradcase.base.package import GUEST
from gradcase.base.scratch import remove_tree
from gradcase.base.workspace import cache_directory
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment, Launch
from gradcase.guest.warden.inside import BYTECODE, Surroundings
from gradcase.launch.confinement.folders import Folders
from gradcase.launch.guest import Guest, bytecode_folder
from gradcase.launch.program import Program
from gradcase.wire.orders import Guards, Limits, Orders

Patched = Mapping[Path, bytes]

# These libraries then work from their caches at once, and do not first wait for a server.
_OFFLINE = {
    **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE"), "1"),
    "WANDB_MODE": "offline",
    "UV_OFFLINE": "1",
    "PET_LOCAL_ADDR": "127.0.0.1",  # torchrun's --local-addr
}
_CACHES = ("__pycache__", ".pytest_cache", "torchinductor_")


class Booking(NamedTuple):
    """What a room is needed for."""

    program: Program
    environment: Environment
    folders: Folders
    root: Path
    """An empty folder of the room's own."""
    compiled: Path
    """torch.compile's cache, which all runs of one command share."""
    is_apart: bool
    is_offline: bool
    patchable: Collection[Path] = ()
    left_open: Sequence[Path] = ()
    """Folders of gradcase's own, without links, that the program really writes."""


class Room:
    """Each way of confining overrides what it needs."""

    confines = True

    def __init__(self, booking: Booking) -> None:
        self.booking, self._inner = booking, booking.environment
        self.provenance = self._inner.provenance
        self.shared = booking.root / "shared"
        """The script may write here, and the host reads it."""
        self.shared.mkdir()
        self.journal = self.shared / "journal"
        self.limits, self.passes_input = Limits(), False
        self.program = booking.program
        self._directory = booking.folders.project[0]
        self._guards = Guards()
        self._doorbell: int | None = None
        self._writable = [self.shared, booking.compiled, *booking.left_open]
        self._layers: dict[Path, Path] = {}
        """Each folder that takes the script's writes, and the user's folder that it stands for."""
        self._sources: dict[Path, Path] = {}
        """Each patchable file, and the file from which the script gets its text."""
        self._patched: Patched = {}
        self._as_laid: dict[Path, tuple[int, ...]] = {}

    def patch(self, patched: Patched) -> None:
        """The other patchable files get their own text back."""
        for path, source in self._sources.items():
            source.write_bytes(patched[path] if path in patched else path.read_bytes())
        self._patched = patched
        self._as_laid = self._contents()

    def start(self, overlay: Overlay | None, arguments: Sequence[str], **options: Any) -> Guest:
        """The warden ends the script when its standard input is closed."""
        return Guest(self, overlay, arguments, stdin=subprocess.PIPE, **options)

    def leftovers(self) -> tuple[list[str], list[str]] | None:
        """What the run made, deepest first, and the user's folders that it wrote in, as it names them.

        None if it has changed or removed anything else, which deleting cannot undo.
        """
        contents = self._contents()
        made, entered = [], []
        for path, (mode, *_) in sorted(contents.items() - self._as_laid.items(), reverse=True):
            layer = next((each for each in self._layers if path.is_relative_to(each)), None)
            real = layer and self._layers[layer] / path.relative_to(layer)
            if not real or path in self._as_laid:
                return None
            if not os.path.lexists(real):
                made.append(self._as_named(path, real))
            elif not stat.S_ISDIR(mode) or real.lstat().st_mode != mode or not os.access(real, os.R_OK):
                return None
            elif any(real.iterdir()):
                entered.append(self._as_named(path, real))
        return None if self._as_laid.keys() - contents.keys() else (made, entered)

    def written(self) -> dict[Path, Path]:
        """The files that the run made or changed: where each was meant to be, and where it is."""
        changed = (
            path
            for path, (mode, *_) in self._contents().items() - self._as_laid.items()
            if stat.S_ISREG(mode)
        )
        return {
            meant / path.relative_to(layer): path
            for path in changed
            for layer, meant in self._layers.items()
            if path.is_relative_to(layer)
            and not any(name.startswith(_CACHES) for name in path.relative_to(layer).parts)
        }

    def surroundings(self) -> Surroundings:
        seen = self.visible
        return Surroundings(
            directory=seen(Path.cwd()),
            project=list(map(seen, self.booking.folders.project)),
            tree=None,
            patched={seen(path): seen(path) for path in self._patched},
            is_apart=self.booking.is_apart,
            is_offline=self.booking.is_offline,
            bytecode_homes=list(map(str, _bytecode_homes())),
            shared=seen(self.shared),
        )

    def real_paths(self, text: str) -> str:
        """The text, with the user's paths in place of the room's."""
        return text

    def close(self) -> None:
        if self.provenance["backend"] != "docker":
            self._store_bytecode()
        remove_tree(self.booking.root)

    def libraries(self, overlay: Overlay) -> str | None:
        return self._inner.libraries(overlay)

    def launch(
        self, overlay: Overlay | None, variables: Mapping[str, str], writable: Sequence[Path] = ()
    ) -> Launch:
        seen, compiled = self.visible, self.visible(self.booking.compiled)
        own = (
            {"TORCHINDUCTOR_CACHE_DIR": compiled, "TRITON_CACHE_DIR": compiled}
            if self.booking.is_apart
            else {}
        )
        own.update(_OFFLINE if self.booking.is_offline else {})
        if os.environ.get("WANDB_MODE") == "disabled":
            own.pop("WANDB_MODE", None)
        launch = self._inner.launch(overlay, {**variables, **own, "MPLBACKEND": "agg"}, self._writable)
        *engine, python = launch.command
        orders = Orders(
            seen(self.journal),
            seen(self._directory),
            self.limits,
            self._guards,
            self.passes_input,
            self._doorbell,
        )
        warden = [python if engine else sys.executable, "-I", "-S", seen(GUEST / "boot.py"), "warden"]
        command = [*(engine or self._wrapper()), *warden, json.dumps(orders), python]
        return Launch(
            command,
            launch.variables if engine else self._adapt(launch.variables),
            launch.stop_command,
            ends_with_input=True,
        )

    def visible(self, path: Path) -> str:
        return self._inner.visible(path)

    def on_host(self, seen: str) -> str:
        return self._inner.on_host(seen)

    def check(self, overlay: Overlay | None) -> None:
        self._inner.check(overlay)

    def _as_named(self, in_a_layer: Path, real: Path) -> str:
        """By the script."""
        return self.visible(in_a_layer)

    def _wrapper(self) -> list[str]:
        """The program that starts the warden."""
        return []

    def _adapt(self, variables: dict[str, str]) -> dict[str, str]:
        return variables

    def _contents(self) -> dict[Path, tuple[int, ...]]:
        paths = list(self._sources.values())
        for layer in self._layers:
            paths += [
                Path(parent, name) for parent, *names in os.walk(layer) for name in (*names[0], *names[1])
            ]
        found = {}
        for path in paths:
            with contextlib.suppress(OSError):
                status = path.lstat()
                size_and_time = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
                found[path] = (status.st_mode, status.st_ino, *size_and_time)
        return found

    def _store_bytecode(self) -> None:
        for number, home in enumerate(_bytecode_homes()):
            aside = self.shared / BYTECODE / str(number)
            for made in aside.rglob("*.pyc"):
                path = home / made.relative_to(aside)
                with contextlib.suppress(OSError):
                    if path.parent.parent.is_dir():
                        storage.write_whole(path, made.read_bytes())


def _bytecode_homes() -> list[Path]:
    return [cache_directory() / "envs", bytecode_folder()]
