"""`gradcase match`: the cases that fit a pasted traceback."""

from __future__ import annotations

import os
import sys

from gradcase.base.errors import InputError
from gradcase.base.progress import Progress
from gradcase.base.text import one_line
from gradcase.matching.pasted import MAX_LENGTH
from gradcase.matching.ranking import Match, corpus_matcher


def match_file(file: str, progress: Progress) -> list[Match]:
    text = _read_error(file, progress)
    return corpus_matcher().rank(text)


def _read_error(file: str, progress: Progress) -> str:
    if file == "-":
        if sys.stdin.isatty():
            progress.notice("Paste the traceback, then press Ctrl-D on an empty line.", "dim")
        source, content = "Standard input", sys.stdin.buffer.read(MAX_LENGTH + 1)
    elif os.path.isdir(file) or not os.path.exists(file):
        raise InputError(
            f"There is no file at {one_line(file)[:200]}.",
            "Give a file that holds the traceback, or pipe the text to `gradcase match`.",
        )
    else:
        with open(file, "rb") as stream:
            source, content = file, stream.read(MAX_LENGTH + 1)
    if len(content) > MAX_LENGTH:
        raise InputError(
            f"{source} is over the limit of 1 MB.", "Give its end alone: tail -n 200 LOG | gradcase match"
        )
    # Logs mix encodings, and only their ASCII is compared.
    text = content.decode("utf-8-sig", errors="replace")
    if not text.strip():
        raise InputError(
            f"{source} is empty.", "Tracebacks go to standard error: python train.py 2>&1 | gradcase match"
        )
    return text
