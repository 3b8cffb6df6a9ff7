"""What is slow to work out from a case or its results, kept in the cache until those or gradcase change."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Callable, TypeVar

import msgspec

from gradcase.base import storage
from gradcase.base.package import PACKAGE
from gradcase.base.workspace import cache_directory

Value = TypeVar("Value")


def kept(name: str, inputs: object, kind: type[Value], make: Callable[[], Value]) -> Value:
    """`inputs` are all that `make` reads. A name has one file, so the cache does not grow with edits."""
    path = cache_directory() / "sources" / f"{storage.digest(name)}.kept"
    key = storage.digest(_code(), inputs).encode()
    with contextlib.suppress(OSError, msgspec.DecodeError):
        stored = path.read_bytes()
        if stored.startswith(key):
            return msgspec.json.decode(stored[len(key) :], type=kind)
    value = make()
    with contextlib.suppress(OSError):
        storage.write_whole(path, key + msgspec.json.encode(value))
    return value


@functools.lru_cache(maxsize=None)
def _code() -> str:
    return storage.digest(sys.version, [path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))])
