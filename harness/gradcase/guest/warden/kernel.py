"""Landlock and seccomp, through their system calls. The warden runs where no library can be installed."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
from typing import Any, Iterable, Iterator, Mapping, NamedTuple

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# In the order of ARCHITECTURES. Arm has only the newer form of many calls.
# fmt: off
NUMBERS: dict[str, tuple[int | None, int | None]] = {
    "open": (2, None), "openat": (257, 56), "creat": (85, None), "truncate": (76, 45),
    "mkdir": (83, None), "mkdirat": (258, 34), "mknod": (133, None), "mknodat": (259, 33),
    "rmdir": (84, None), "unlink": (87, None), "unlinkat": (263, 35),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "link": (86, None), "linkat": (265, 37), "symlink": (88, None), "symlinkat": (266, 36),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "ioctl": (16, 29), "kill": (62, 129), "seccomp": (317, 277),
    "connect": (42, 203), "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "io_uring_setup": (425, 425), "openat2": (437, 437), "fchmodat2": (452, 452),
}
# fmt: on
# These could do the watched calls' work unseen. Programs fall back on those, as on an older kernel.
_WITHHELD, _FIRST_UNKNOWN = ("io_uring_setup", "openat2", "fchmodat2"), 463


class When(NamedTuple):
    """A call is watched only if this argument has one of these bits, or this very value."""

    argument: int
    bits: int
    is_exact: bool = False


class Call(NamedTuple):
    name: str
    thread: int
    arguments: tuple[int, ...]

    def read(self, address: int, size: int) -> bytes:
        """From the caller's memory, as far as it is mapped."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def text(self, argument: int) -> str:
        address = self.arguments[argument]
        return os.fsdecode(self.read(address, 4096).partition(b"\0")[0]) if address else ""

    def integer(self, argument: int) -> int:
        return ctypes.c_int(self.arguments[argument]).value


def _call(number: int, *arguments: Any) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments))
    if (result := int(_libc.syscall(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _number(name: str) -> int | None:
    if (machine := os.uname().machine) not in ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"the system calls of {machine} are not known")
    return NUMBERS[name][list(ARCHITECTURES).index(machine)]


def _forgo_privileges() -> None:
    _libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))  # PR_SET_NO_NEW_PRIVS


_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE, _SCOPE_SIGNAL = 1 << 1, 0x1FF0, 1 << 13, 1 << 14, 1 << 1


def landlock(writable: Iterable[str]) -> None:
    """This thread and its children may then write only under these paths."""
    try:
        version = _call(_CREATE_RULESET, None, 0, 1)
    except OSError:
        raise OSError("this kernel has no Landlock") from None
    of_files = _WRITE_FILE | _TRUNCATE * (version >= 3)
    of_folders = of_files | _CHANGE_FOLDER | _REFER * (version >= 2)
    handled = struct.pack("=3Q", of_folders, 0, _SCOPE_SIGNAL * (version >= 6))
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    for path in filter(os.path.exists, writable):
        opened = os.open(path, os.O_PATH)
        _call(
            _ADD_RULE,
            ruleset,
            1,
            struct.pack("=Qi", of_folders if os.path.isdir(path) else of_files, opened),
            0,
        )
        os.close(opened)
    _forgo_privileges()
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_NEW_LISTENER, _UNINTERRUPTED = 1 << 3, 1 << 5
_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1


def watch(calls: Mapping[str, When | None]) -> int:
    """This thread and its children then wait in these calls, for an `answer` on the returned listener."""
    seccomp = _number("seccomp")
    assert seccomp
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, ARCHITECTURES[os.uname().machine])]
    program += [(_RETURN, 0, 0, _NO_SUCH_CALL), (_LOAD, 0, 0, 0)]
    program += [(_IF_AT_LEAST, 0, 1, _FIRST_UNKNOWN), (_RETURN, 0, 0, _NO_SUCH_CALL)]
    for name in (*_WITHHELD, *calls):
        steps = [(_RETURN, 0, 0, _ASK if name in calls else _NO_SUCH_CALL)]
        if when := calls.get(name):
            test = (_IF_EQUAL if when.is_exact else _IF_ANY_BIT, 0, 1, when.bits)
            steps = [(_LOAD, 0, 0, 16 + 8 * when.argument), test, *steps, (_RETURN, 0, 0, _ALLOW)]
        if (number := _number(name)) is not None:
            program += [(_IF_EQUAL, 0, len(steps), number), *steps]
    program += [(_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    _forgo_privileges()
    try:
        return _call(seccomp, 1, _NEW_LISTENER | _UNINTERRUPTED, described)
    except OSError:  # before Linux 5.19
        return _call(seccomp, 1, _NEW_LISTENER, described)


def waiting_calls(listener: int) -> Iterator[tuple[int, Call]]:
    names = {_number(name): name for name in NUMBERS}
    while True:
        notice = bytearray(80)
        try:
            fcntl.ioctl(listener, _RECEIVE, notice)
        except (FileNotFoundError, InterruptedError):  # the caller has died
            continue
        ticket, thread, _, number, _, _, *arguments = struct.unpack("=QIIiIQ6Q", notice)
        yield ticket, Call(names[number], thread, tuple(arguments))


def answer(listener: int, ticket: int, error: int) -> None:
    """Without an error, the kernel carries the call out."""
    try:
        fcntl.ioctl(
            listener, _SEND, bytearray(struct.pack("=QqiI", ticket, 0, -error, 0 if error else _GO_ON))
        )
    except FileNotFoundError:  # the caller has died
        return
