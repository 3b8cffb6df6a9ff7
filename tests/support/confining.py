"""Machines with each kind of confinement, and what shows that a run did no harm."""

import contextlib
import functools
import hashlib
import json
import os
import select
import socket
import stat
import subprocess

from support import GRADCASE, missing, variables

_AS_ROOT = ["unshare", "--user", "--map-root-user"]
_FORBID = (
    'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all --inh-caps=-all "$@"'
)
MACHINES = {
    "as it is": [],
    "overlay": ["unshare", "--user", "--map-user=1000", "--map-group=1000"],
    "landlock": [*_AS_ROOT, "sh", "-c", _FORBID, "sh"],
}


def with_mounts(commands):
    """A machine with further mounts, on which the user is not root."""
    return [*_AS_ROOT, "--mount", "sh", "-c", f'{commands} && exec "$@"', "sh"]


@functools.cache
def _has_namespaces():
    with contextlib.suppress(OSError):
        return not subprocess.run([*MACHINES["landlock"], "true"], capture_output=True).returncode
    return False


def require_namespaces():
    if not _has_namespaces():
        missing("user namespaces, to imitate other machines")


def command_on(machine, *words, before=()):
    require_namespaces()
    return [*before, *MACHINES[machine], *GRADCASE, *map(str, words)]


def gradcase_on(machine, *words, cwd, env=None, before=()):
    finished = subprocess.run(
        command_on(machine, *words, before=before),
        cwd=cwd,
        env=variables(env),
        capture_output=True,
        text=True,
    )
    assert "harness/gradcase/cli" not in finished.stderr, finished.stderr
    return finished


def answer_of(finished):
    assert finished.stdout, finished.stderr
    return json.loads(finished.stdout)


def state_of(folder):
    """Every name, byte, mode and time."""
    state = {}
    for path in folder.rglob("*"):
        status = path.lstat()
        state[path] = [status.st_mode, status.st_nlink, status.st_mtime_ns, status.st_ctime_ns]
        if stat.S_ISREG(status.st_mode):
            with path.open("rb") as file:
                state[path] += [status.st_size, hashlib.sha256(file.read(1 << 20)).hexdigest()]
    return state


class Servers(contextlib.ExitStack):
    """One of each kind, on this machine."""

    def __init__(self, folder):
        super().__init__()
        self.sockets = []
        for family, kind, address in [
            (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            (socket.AF_UNIX, socket.SOCK_STREAM, str(folder / "s")),
            (socket.AF_UNIX, socket.SOCK_DGRAM, str(folder / "d")),
            (socket.AF_UNIX, socket.SOCK_STREAM, f"\0gradcase-test-{os.getpid()}"),
        ]:
            self.sockets.append(server := self.enter_context(socket.socket(family, kind)))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen(100)

    @property
    def addresses(self):
        names = (each.getsockname() for each in self.sockets)
        return [
            (each.family, each.type, name.decode() if isinstance(name, bytes) else name)
            for each, name in zip(self.sockets, names)
        ]

    def reached(self):
        return select.select(self.sockets, [], [], 0)[0]
