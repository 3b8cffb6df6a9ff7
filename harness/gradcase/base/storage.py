"""Versioned JSON files: read with a clear refusal, written whole or not at all."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import uuid
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gradcase.base.errors import InputError

FORMAT = 1
Document = TypeVar("Document")


class _Versioned(msgspec.Struct):
    format: int


def digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


def read_document(path: Path, kind: type[Document]) -> Document:
    mend = "It was left as it is. Restore it from git, mend it, or move it away."
    try:
        text = path.read_text(encoding="utf-8-sig")
        found = msgspec.json.decode(text, type=_Versioned).format
        if found > FORMAT:
            raise InputError(
                f"{path} has format {found}, and this gradcase reads format {FORMAT}.",
                "It was left as it is. Upgrade gradcase to use it.",
            )
        return msgspec.json.decode(text, type=kind)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.", mend) from None
    except msgspec.DecodeError as error:
        if re.search(r"^(<{7}|={7}|>{7})", text, re.MULTILINE):
            raise InputError(f"{path} holds merge-conflict marks.", mend) from None
        raise InputError(f"{path} is cut short or damaged: {error}.", mend) from None


def write_document(path: Path, document: Any) -> bool:
    return write_whole(path, msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n")


def write_whole(path: Path, text: str | bytes) -> bool:
    """Replace `path` in one step, and say whether it changed."""
    content = text.encode() if isinstance(text, str) else text
    if path.exists() and path.read_bytes() == content:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        unfinished.write_bytes(content)
        if path.exists():
            shutil.copymode(path, unfinished)
        os.replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)
    return True
