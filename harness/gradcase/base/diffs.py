"""Diffs that `git apply` takes."""

from __future__ import annotations

import difflib
import io
import os


def unified_diff(name: str, before: bytes, after: bytes, context: int = 3) -> bytes:
    old_name, new_name = (os.fsencode(f"{side}/{name}" + "\t" * (" " in name)) for side in "ab")
    old, new = (io.BytesIO(content).readlines() for content in (before, after))
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, old_name, new_name, n=context)
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
