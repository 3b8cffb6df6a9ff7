"""Linux with user namespaces: the script sees the real paths, and every change lands on an overlay."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import socket
import stat
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence

from gradcase.base.scratch import remove_tree
from gradcase.environments.locks.schema import Overlay
from gradcase.guest.warden.sockets import USER_DIRECTORIES, unix_sockets
from gradcase.launch.confinement.devices import gpu_files
from gradcase.launch.confinement.folders import nearest
from gradcase.launch.confinement.mounts import Layout, Treatment, current_mounts
from gradcase.launch.confinement.room import Booking, Room
from gradcase.launch.guest import Guest
from gradcase.wire.orders import SHARED_MEMORY, Guards

_ROOTS_FILE_RIGHTS = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER")
_LARGEST_REBUILT_FILE = 5_000_000
_MOST_NEW_STARTS = 20
# A server in a container of its own is in no table of this one.
_SOCKET_FOLDERS = ("/run/*", "/run/*/*", "/tmp/.s.*", "/tmp/*.sock")


class _Machine(NamedTuple):
    """All that bubblewrap is told of it."""

    layout: Layout
    steps: dict[Path, Treatment]
    sockets: set[Path]


class Overlaid(Room):
    def __init__(self, booking: Booking, *, bubblewrap: str, layout: Layout) -> None:
        super().__init__(booking)
        self._bubblewrap = bubblewrap
        self._layout = layout._replace(used=[*layout.used, *booking.folders.all])
        self._lay(self._survey())

    def start(self, overlay: Overlay | None, arguments: Sequence[str], **options: Any) -> Guest:
        """bubblewrap fails if a mount, folder or socket has come or gone. Nothing has run by then."""
        for _ in range(_MOST_NEW_STARTS):
            guest, has_entered = self._enter(overlay, arguments, **options)
            if has_entered or (machine := self._survey()) == self._machine:
                return guest
            guest.stop()
            while self._layers:
                layer, _meant = self._layers.popitem()
                remove_tree(layer)
                remove_tree(layer.with_suffix(".work"))
            self._lay(machine)
            self.patch(self._patched)
        return self._enter(overlay, arguments, **options)[0]

    def _enter(self, overlay: Overlay | None, arguments: Sequence[str], **options: Any) -> tuple[Guest, bool]:
        ringing, self._doorbell = os.pipe()
        with open(ringing, "rb") as heard:
            with open(self._doorbell, "wb"):
                guest = super().start(overlay, arguments, pass_fds=[self._doorbell], **options)
            return guest, bool(heard.read(1))

    def _survey(self) -> _Machine:
        layout = self._layout.with_mounts(current_mounts())
        return _Machine(layout, layout.steps() if self.booking.is_apart else {}, set(_socket_files()))

    def _lay(self, machine: _Machine) -> None:
        booking, layout = self.booking, machine.layout
        self._machine = machine
        self._steps = steps = dict(machine.steps)
        self._words = [self._bubblewrap, "--unshare-pid", "--as-pid-1", "--chdir", "/"]
        self._words += ["--unshare-user"] * (not layout.is_privileged) + [
            "--unshare-net"
        ] * booking.is_offline
        self._words += ["--cap-drop", "ALL"]
        self._words += [
            word for right in _ROOTS_FILE_RIGHTS if not os.getuid() for word in ("--cap-add", right)
        ]
        if booking.is_apart:
            self._lay_files()
            if not layout.is_privileged:
                self._own_what_others_own()
        else:
            self._words += ["--dev-bind", "/", "/", "--proc", "/proc"]
        self._lay_sockets()
        if booking.is_offline:
            self._name_this_machine()
        zones = {str(path): how in ("overlaid", "rebuilt") for path, how in steps.items()}
        zones.update(dict.fromkeys(("/dev", "/proc", *map(str, self._writable)), True))
        is_automounted = any(layout.mounts[path].kind == "autofs" for path in steps if path in layout.mounts)
        # What is mounted later under a read-only folder is writable, so only the warden can refuse it.
        self._guards = Guards(
            {} if all(zones.values()) else zones, booking.is_offline, is_needed=is_automounted
        )

    def _as_named(self, in_a_layer: Path, real: Path) -> str:
        return str(real)

    def _wrapper(self) -> list[str]:
        return self._words

    def _adapt(self, variables: dict[str, str]) -> dict[str, str]:
        """Loopback is the only interface."""
        chosen = (name for name in variables if name.endswith("_SOCKET_IFNAME") and self.booking.is_offline)
        return {**variables, **dict.fromkeys(chosen, "lo")}

    def _lay_files(self) -> None:
        for path, treatment in list(self._steps.items()):
            above = next((self._steps[parent] for parent in path.parents if parent in self._steps), None)
            if treatment == "overlaid":
                self._overlay(path)
            elif treatment == "rebuilt":
                self._rebuild(path)
            elif above in (None, "overlaid", "rebuilt"):  # a bind takes the mounts under it along
                self._bind("--ro-bind", path, path)
        self._words += ["--unshare-ipc", "--proc", "/proc", "--ro-bind-try", "/sys", "/sys", "--dev", "/dev"]
        for device in gpu_files():
            self._bind("--dev-bind-try", device, device)
        if any(path.is_relative_to(SHARED_MEMORY) for path in self.booking.folders.all):
            self._overlay(Path(SHARED_MEMORY))
        elif any(Path(SHARED_MEMORY).glob("*")):  # what DataLoader workers write stays in memory
            self._words += ["--overlay-src", SHARED_MEMORY, "--tmp-overlay", SHARED_MEMORY]
        self._words += ["--tmpfs", str(self.booking.root.parent)]  # it holds the other runs' files
        for folder in self._writable:
            self._bind("--bind", folder, folder)
        for number, path in enumerate(self.booking.patchable):
            self._sources[path] = source = self.booking.root / f"source-{number}"
            source.touch(path.stat().st_mode | 0o600)
            self._bind("--bind", source, path)

    def _bind(self, how: str, source: Path | str, destination: Path | str) -> None:
        self._words += [how, str(source), str(destination)]

    def _new_layer(self, path: Path) -> Path:
        layer = self.booking.root / str(len(self._layers))
        layer.mkdir()
        self._layers[layer] = path
        return layer

    def _overlay(self, path: Path) -> None:
        layer = self._new_layer(path)
        (work := layer.with_suffix(".work")).mkdir()
        self._words += ["--overlay-src", str(path), "--overlay", str(layer), str(work), str(path)]

    def _rebuild(self, folder: Path) -> None:
        """A folder with a mount under it becomes a new one, with copies of its small files."""
        layer = self._new_layer(folder)
        self._bind("--bind", layer, folder)
        for path in folder.iterdir():
            with contextlib.suppress(OSError):  # unreadable, or gone
                status = path.lstat()
                if stat.S_ISDIR(status.st_mode):
                    (layer / path.name).mkdir()
                elif stat.S_ISREG(status.st_mode) and status.st_size > _LARGEST_REBUILT_FILE:
                    (layer / path.name).touch()
                    self._steps[path] = "guarded"
                    self._bind("--ro-bind-try", path, path)
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    shutil.copy2(path, layer, follow_symlinks=False)

    def _own_what_others_own(self) -> None:
        """Without root, the kernel cannot copy what has another owner or group, as in a team's folder."""
        folders, never = self.booking.folders, self.booking.root.parent
        on_the_way = (each for path in folders.all for each in (*path.parents, path) if os.path.isdir(each))
        shared = [path for path in (*folders.project, *folders.named) if _is_foreign(path)]
        for path in filter(_is_foreign, {*on_the_way, *nearest(shared, never)}):
            top = next(each for each in (path, *path.parents) if each in self._steps)
            if self._steps[top] == "overlaid" and (path.is_dir() or os.access(path, os.W_OK | os.R_OK)):
                layer = next(layer for layer, meant in self._layers.items() if meant == top)
                copy = layer / path.relative_to(top)
                (copy if path.is_dir() else copy.parent).mkdir(parents=True, exist_ok=True)
                if not path.is_dir():
                    shutil.copy2(path, copy)

    def _lay_sockets(self) -> None:
        """An overlay cuts a socket off from its server, and a bind does not."""
        for path in self._machine.sockets:
            top = next((each for each in (path, *path.parents) if each in self._steps), None)
            is_cut_off = bool(top and self._steps[top] in ("overlaid", "rebuilt"))
            is_open = not self.booking.is_offline or str(path).startswith(USER_DIRECTORIES)
            if is_open and is_cut_off:
                self._bind("--ro-bind-try", path, path)
            elif not is_open and not is_cut_off and not path.is_relative_to("/dev"):
                self._bind("--ro-bind", os.devnull, path)

    def _name_this_machine(self) -> None:
        """torchrun and gloo look its name up, and there is no name server."""
        hosts, copy = Path("/etc/hosts").resolve(), self.booking.root / "hosts"
        if hosts.is_file():
            copy.write_bytes(f"127.0.1.1 {socket.gethostname()}\n".encode() + hosts.read_bytes())
            self._bind("--ro-bind", copy, hosts)


def _is_foreign(path: Path) -> bool:
    with contextlib.suppress(OSError):
        status = path.stat()
        return (status.st_uid, status.st_gid) != (os.getuid(), os.getgid())
    return False


def _socket_files() -> Iterator[Path]:
    listed = (name for _, name in unix_sockets() if name.startswith("/"))
    found = (path for pattern in _SOCKET_FOLDERS for path in glob.glob(pattern))
    for path in {*listed, *found}:
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.stat(path).st_mode):
                yield Path(os.path.realpath(path))
