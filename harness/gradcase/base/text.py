"""Keeping other people's words as words."""

from __future__ import annotations

import re


def printable(text: str) -> str:
    """Without the control characters that would steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that `text` cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def as_keyword(typed: str) -> str:
    """`Lost_Write ` as `lost-write`."""
    return typed.strip().lower().replace("_", "-")


def plain_text(output: str) -> str:
    """A program's output, without the codes that colour it."""
    return re.sub(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))", "", output)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3].rstrip() + "..."
