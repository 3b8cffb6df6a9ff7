"""Sets of libraries have most of their files in common, and each such file is compiled only once."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType


def share(environments: str, pool: str) -> None:
    """Python still checks a linked file against its source, and gives the code its new path."""
    get_code = SourceFileLoader.get_code

    def get_shared_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        source = str(loader.path)
        if not source.startswith(os.path.join(environments, "")):
            return get_code(loader, name)
        own, shared = importlib.util.cache_from_source(source), None
        if not os.path.exists(own):
            with contextlib.suppress(OSError):
                shared = os.path.join(pool, _name_for(source))
                _link(shared, own)
        code = get_code(loader, name)
        if shared:
            with contextlib.suppress(OSError):
                _link(own, shared)
        return code

    SourceFileLoader.get_code = get_shared_code  # type: ignore[assignment,method-assign]


def _name_for(source: str) -> str:
    with open(source, "rb") as file:
        content, changed = hashlib.sha256(file.read()).hexdigest(), int(os.fstat(file.fileno()).st_mtime)
    return f"{content}-{changed}.{sys.implementation.cache_tag}-{sys.flags.optimize}.pyc"


def _link(existing: str, new: str) -> None:
    if os.path.exists(existing):
        os.makedirs(os.path.dirname(new), exist_ok=True)
        os.link(existing, new)
