"""The one JSON document that a command prints."""

from __future__ import annotations

import sys
from typing import Any

import msgspec

from gradcase.base import storage


def print_json(**fields: Any) -> None:
    document = msgspec.json.encode({"format": storage.FORMAT, **fields})
    sys.stdout.buffer.write(msgspec.json.format(document) + b"\n")
    sys.stdout.flush()
