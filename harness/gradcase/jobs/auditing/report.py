"""An audit as a table, and as JSON."""

from __future__ import annotations

import collections
import itertools
from typing import Any, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from gradcase.base.text import one_line
from gradcase.jobs.auditing.answers import Answer
from gradcase.jobs.auditing.audit import Audit
from gradcase.jobs.auditing.inventory import Package
from gradcase.reports.terminal.tables import new_table


def as_json(answer: Answer) -> dict[str, Any]:
    case, reading = answer.case, answer.reading
    return {
        "case": case.name,
        "library": answer.package.name,
        "version": answer.package.written,
        "silent": bool(case.meta.full.silent),
        "fixed_in": answer.fixed_in and str(answer.fixed_in),
        "status": reading.status,
        "measured": reading.measured,
        "affects": case.meta.affects,
        "title": case.meta.title,
        "returns_in": answer.returns_in and str(answer.returns_in),
        "only_on_torch": answer.only_on_torch,
        "reason": reading.why,
        "ignored": answer.is_accepted,
    }


def print_audit(console: Console, audit: Audit) -> None:
    if alarms := [each for each in audit.answers if each.is_alarm]:
        table = new_table("library and code", "what goes wrong", "mended in")
        table.leading = 1
        for each in alarms:
            table.add_row(_library(each), _what_goes_wrong(each), _remedy(each))
        console.print(table)
        console.print()
    for line in (*_unknown(audit.answers), *map(one_line, _summary(audit))):
        console.print(line, soft_wrap=True)


def _named(package: Package) -> str:
    return one_line(f"{package.name} {package.written}{f' (if {package.marker})' if package.marker else ''}")


def _library(answer: Answer) -> Text:
    inferred = "" if answer.reading.measured else " (inferred)"
    return Text.assemble((_named(answer.package), "bold"), (inferred, "dim"), f"\n{_short_name(answer)}")


def _short_name(answer: Answer) -> str:
    """From its class on, since the line before it names the library."""
    parts = one_line(answer.case.meta.affects or "").split(".")
    start = next((index for index, part in enumerate(parts) if index and part[:1].isupper()), len(parts) - 1)
    return "\n.".join(parts[start:])


def _what_goes_wrong(answer: Answer) -> Text:
    case = answer.case
    text = Text("Silent: ", "bold red") if case.meta.full.silent else Text("Raises: ", "bold")
    text = Text.assemble(text, f"{one_line(case.meta.title)}.")
    if answer.only_on_torch:
        text.append(f" It shows on torch {answer.only_on_torch}.")
    return text.append(f"\n{one_line(case.name)}", "dim")


def _remedy(answer: Answer) -> str:
    version, fixed_in = answer.package.version, answer.fixed_in
    if not fixed_in:
        return "none known"
    if version and version >= fixed_in:
        return f"{fixed_in}, yet this copy has it"
    return f"{fixed_in}; back in {answer.returns_in}" if answer.returns_in else str(fixed_in)


def _unknown(answers: Sequence[Answer]) -> Iterator[str]:
    def key(answer: Answer) -> tuple[str, str]:
        return _named(answer.package), one_line(answer.reading.why or "")

    unknown = sorted(
        (each for each in answers if each.reading.status == "unknown" and not each.is_accepted), key=key
    )
    if unknown:
        yield "Cannot tell:"
    for (package, why), group in itertools.groupby(unknown, key):
        yield f"  {package}: {why.rstrip('.')}.\n    {', '.join(one_line(each.case.name) for each in group)}"
    if unknown:
        yield ""


def _summary(audit: Audit) -> Iterator[str]:
    source = audit.inventory.source
    yield from audit.inventory.notes
    for case in audit.unrun:
        if not any(each.case is case for each in audit.answers):
            yield f"{case.name} was not run, because {source} has no {case.packages[0]}."
    if not audit.answers:
        yield f"{source} has none of the libraries that the cases concern, so nothing was checked."
        return
    for each in audit.answers:
        if each.only_on_torch and each.reading.status == "not-affected":
            yield f"{_named(each.package)} has {each.case.name}, but only on torch {each.only_on_torch}."
    counts = collections.Counter({"affected": 0})
    counts.update(map(_counted_as, audit.answers))
    counted = ", ".join(f"{count} {word}" for word, count in counts.items())
    yield f"Known bugs of the libraries in {source}: {counted}."
    if counts["affected"]:
        yield "A bug harms you only if you use what it affects. Next: gradcase show CASE"


def _counted_as(answer: Answer) -> str:
    status = answer.reading.status
    return "ignored" if answer.is_accepted and status != "not-affected" else status.replace("-", " ")
