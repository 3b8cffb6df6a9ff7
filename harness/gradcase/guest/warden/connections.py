"""The system calls that reach a socket, and whether that socket is one of the script's own."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import struct
from pathlib import Path
from typing import Iterator, NamedTuple

from gradcase.base.orphans import descendants
from gradcase.guest.warden import tree
from gradcase.guest.warden.kernel import Call, When
from gradcase.guest.warden.sockets import USER_DIRECTORIES, unix_sockets

CALLS: dict[str, When | None] = {"connect": None, "sendto": When(5, 0xFF), "sendmsg": None, "sendmmsg": None}
_MESSAGE_SIZE, _LISTENING, _NAME_LOOKUP = 64, "0A", 53
# The C library asks these by itself, and does without them.
_ASKED_IN_PASSING = ("/nscd/", "/systemd/", "/dev/log", "/nvidia-")


class Peer(NamedTuple):
    name: str
    error: int
    """0 if the script may reach it."""
    is_worth_telling: bool = True


def peers(call: Call) -> Iterator[Peer]:
    for pointer, size in _addresses(call):
        address = call.read(pointer, min(size, 128)) if pointer and size else b"\0\0"
        (family,) = struct.unpack_from("=H", address)
        if family == socket.AF_UNIX:
            yield _unix_peer(address[2:], call.thread)
        elif family in (socket.AF_INET, socket.AF_INET6):
            host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
            yield _internet_peer(host.replace("::ffff:", ""), struct.unpack_from("!H", address, 2)[0])
        elif family not in (socket.AF_UNSPEC, socket.AF_NETLINK):
            yield Peer(f"an address of family {family}", errno.ENETUNREACH)


def _addresses(call: Call) -> list[tuple[int, int]]:
    if call.name == "connect":
        return [(call.arguments[1], call.integer(2))]
    if call.name == "sendto":
        return [(call.arguments[4], call.integer(5))]
    count = min(call.integer(2), 1024) if call.name == "sendmmsg" else 1
    headers = (call.read(call.arguments[1] + _MESSAGE_SIZE * at, 12) for at in range(count))
    return [struct.unpack("=QI", header) for header in headers]


def _unix_peer(address: bytes, thread: int) -> Peer:
    if address.startswith(b"\0"):
        name = os.fsdecode(address.replace(b"\0", b"@"))
        is_own = any(bound == name and inode in _own_sockets() for inode, bound in unix_sockets())
        return Peer(name, 0 if is_own else errno.ECONNREFUSED)
    name = os.path.join("/proc/self/cwd", os.fsdecode(address.partition(b"\0")[0]))
    path = tree.resolve(name, None, True, thread)
    if not os.path.exists(path) or path.startswith(USER_DIRECTORIES) or _has_bound(path, thread):
        return Peer(path, 0)
    return Peer(path, errno.ECONNREFUSED, not any(part in path for part in _ASKED_IN_PASSING))


def _has_bound(path: str, thread: int) -> bool:
    own = _own_sockets()
    names = (os.path.join("/proc/self/cwd", name) for inode, name in unix_sockets() if inode in own)
    return any(tree.resolve(name, None, True, thread) == path for name in names)


def _internet_peer(host: str, port: int) -> Peer:
    name = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if not port:  # reaches nobody: the C library sorts addresses in this way
        return Peer(name, 0)
    if not _is_this_machine(host):
        return Peer(name, errno.ENETUNREACH, port != _NAME_LOOKUP)
    # A client may come before the script's own server, and then tries again after this error.
    servers = _servers_at(port)
    return Peer(
        name, 0 if servers and servers <= _own_sockets() else errno.ECONNREFUSED, port != _NAME_LOOKUP
    )


def _is_this_machine(host: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET
    ) as trial:
        trial.bind((host, 0))
        return True
    return host.startswith("fe80:") and socket.inet_pton(socket.AF_INET6, host).hex() in _table("if_inet6")


def _servers_at(port: int) -> set[str]:
    return {
        row[9]
        for protocol in ("tcp", "tcp6", "udp", "udp6")
        for row in map(str.split, _table(protocol).splitlines()[1:])
        if row[1].endswith(f":{port:04X}") and (row[3] == _LISTENING or protocol.startswith("udp"))
    }


def _table(name: str) -> str:
    path = Path("/proc/net", name)
    return path.read_text() if path.exists() else ""


def _own_sockets() -> set[str]:
    inodes = set()
    for process in descendants():
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{process}/fd"):
                with contextlib.suppress(OSError):
                    kind, _, inode = os.readlink(f"/proc/{process}/fd/{descriptor}").partition(":")
                    inodes.update([inode.strip("[]")] if kind == "socket" else [])
    return inodes
