"""What a level's fix changes, as the lines of a diff."""

from __future__ import annotations

import ast
import difflib
import textwrap
from typing import Iterator

from gradcase.cases.schema import SIDES, Case, LevelName

DiffLine = tuple[str, str]
"""A sign (`-`, `+` or a space) and a line."""


def fix_diff(case: Case, level: LevelName) -> list[DiffLine]:
    """The pins, and the `if fixed:` branches or else the definitions that only one side uses."""
    needs = [case.levels[level].requirements(side) for side in SIDES]
    old_pins, new_pins = (need.conda + need.pypi for need in needs)
    upgrade = [("-", pin) for pin in old_pins if pin not in new_pins]
    upgrade += [("+", pin) for pin in new_pins if pin not in old_pins]
    source = case.source.split("\n")
    entries = [case.function(level, side) for side in SIDES]
    repro, fix = (_reached(case, source, entry) for entry in entries)
    if branches := list(_branches(case, source, repro & fix)):
        return upgrade + branches
    # That the two functions have different names is no part of the fix.
    old_head, new_head = (f"def {entry}(" for entry in entries)
    old = [line.replace(old_head, new_head) for line in _code(case, source, repro - fix)]
    return upgrade + list(_diff(old, _code(case, source, fix - repro)))


def _branches(case: Case, source: list[str], names: set[str]) -> Iterator[DiffLine]:
    def lines(statements: list[ast.stmt]) -> list[str]:
        block = source[statements[0].lineno - 1 : statements[-1].end_lineno] if statements else []
        return textwrap.dedent("\n".join(block)).splitlines()

    used = [node for node in ast.parse(case.source).body if getattr(node, "name", None) in names]
    for node in (inner for outer in used for inner in ast.walk(outer)):
        if isinstance(node, ast.If) and ast.unparse(node.test) in ("fixed", "self.fixed"):
            yield from _diff(lines(node.orelse), lines(node.body))


def _definition(case: Case, source: list[str], name: str) -> list[str]:
    first, last = case.names[name]
    return source[first - 1 : last]


def _reached(case: Case, source: list[str], entry: str | None) -> set[str]:
    reached: set[str] = set()
    waiting = {entry} if entry else set()
    while waiting:
        name = waiting.pop()
        reached.add(name)
        tree = ast.parse("\n".join(_definition(case, source, name)))
        mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        waiting |= (mentioned & case.names.keys()) - reached
    return reached


def _code(case: Case, source: list[str], names: set[str]) -> list[str]:
    ordered = sorted(names, key=lambda name: case.names[name])
    return [line for name in ordered for line in ("", *_definition(case, source, name))][1:]


def _diff(old: list[str], new: list[str]) -> Iterator[DiffLine]:
    for action, old_from, old_to, new_from, new_to in difflib.SequenceMatcher(None, old, new).get_opcodes():
        yield from ((" " if action == "equal" else "-", line) for line in old[old_from:old_to])
        if action != "equal":
            yield from (("+", line) for line in new[new_from:new_to])
