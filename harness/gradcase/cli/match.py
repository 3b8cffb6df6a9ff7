"""`gradcase match`: find the cases that fit a pasted traceback."""

from __future__ import annotations

import argparse
import os
import sys

from gradcase.cli.output import make_console, notice, print_json
from gradcase.errors import InputError
from gradcase.reports.match import Match, rank_cases
from gradcase.reports.pasted import MAX_LENGTH
from gradcase.reports.wording import fix_in_words, one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="a traceback or a log (default: standard input)"
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON document; all else goes to stderr"
    )


def run(args: argparse.Namespace) -> int:
    matches = rank_cases(_read_error(args.file))
    if args.json:
        print_json(matches=[{"case": match.case.name, "why": match.reasons} for match in matches])
    elif matches:
        _print_matches(matches)
    else:
        print("No match: the text holds none of the errors that the cases raise.")
        print("For wrong numbers without an error, try `gradcase explain SCRIPT`.")
    return 0 if matches else 1


def _read_error(file: str) -> str:
    if file == "-":
        if sys.stdin.isatty():
            notice("Paste the traceback, then press Ctrl-D on an empty line.", "dim")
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


def _print_matches(matches: list[Match]) -> None:
    console = make_console()
    for place, (case, _, reasons) in enumerate(matches, 1):
        console.print(f"{place}. {one_line(case.name)}", style="bold")
        rows = [
            ("", case.meta.title),
            ("Why: ", "; ".join(reasons)),
            ("Fix: ", fix_in_words(case)),
            ("Report: ", case.meta.report or "no public report"),
        ]
        for heading, text in rows:
            console.print(f"   {heading}{one_line(text)}", soft_wrap=True)
        console.print()
    console.print("`gradcase show CASE` gives a case in full; `gradcase explain SCRIPT` finds your own line.")
