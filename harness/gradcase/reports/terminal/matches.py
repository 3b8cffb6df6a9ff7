"""The cases that fit an error."""

from __future__ import annotations

from rich.console import Console

from gradcase.base.text import one_line
from gradcase.matching.ranking import Match
from gradcase.reports.wording import fix_in_words


def print_matches(console: Console, matches: list[Match]) -> None:
    if not matches:
        console.out("No match: the text holds none of the errors that the cases raise.")
        console.out("For wrong numbers without an error, try `gradcase explain SCRIPT`.")
        return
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
