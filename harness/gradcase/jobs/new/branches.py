"""Two versions of a function's body as one, which differ under `if fixed:`."""

from __future__ import annotations

import ast
import difflib
import textwrap


def side_by_side(faulty: str, fixed: str) -> str | None:
    """None if the result would not compile."""
    bodies = [f"def build():\n{body}" for body in (faulty, fixed)]
    lines = [body.split("\n") for body in bodies]
    old, new = (ast.parse(body).body for body in bodies)
    merged = list(lines[0])
    for first, last, replacement in reversed(_branches(old, new, lines[0], lines[1])):
        merged[first:last] = replacement
    try:
        compile("\n".join(merged), "", "exec")
    except SyntaxError:
        return None
    return "\n".join(merged[1:])


def _branches(
    old: list[ast.stmt], new: list[ast.stmt], old_lines: list[str], new_lines: list[str]
) -> list[tuple[int, int, list[str]]]:
    """The lines to replace, in order. Blocks with one heading are compared inside."""
    found = []
    matcher = difflib.SequenceMatcher(
        None, list(map(_heading, old)), list(map(_heading, new)), autojunk=False
    )
    for action, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        removed, added = old[old_from:old_to], new[new_from:new_to]
        if action == "equal":
            for one, other in zip(removed, added):
                for block in ("body", "orelse"):
                    found += _branches(
                        getattr(one, block, []), getattr(other, block, []), old_lines, new_lines
                    )
            continue
        if not old:
            continue
        end = (old[old_to - 1].end_lineno or 0) if old_to else old[0].lineno - 1
        start = removed[0].lineno - 1 if removed else end
        branches = f"if fixed:\n{_block(added, new_lines) or '    pass'}"
        branches += f"\nelse:\n{_block(removed, old_lines)}" if removed else ""
        if all(isinstance(each, ast.Nonlocal) for each in (*removed, *added)):
            branches = textwrap.dedent(_block(added or removed, new_lines if added else old_lines))
        found.append((start, end, textwrap.indent(branches, " " * old[0].col_offset).split("\n")))
    return found


def _heading(statement: ast.stmt) -> str:
    return (
        ast.unparse(statement).partition(":\n")[0] if hasattr(statement, "body") else ast.unparse(statement)
    )


def _block(statements: list[ast.stmt], lines: list[str]) -> str:
    text = "\n".join(lines[statements[0].lineno - 1 : statements[-1].end_lineno]) if statements else ""
    return textwrap.indent(textwrap.dedent(text), "    ")
