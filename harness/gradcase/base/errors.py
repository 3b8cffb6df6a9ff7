"""Errors that reach the user as a message. The command line catches them once, in `main`."""

from __future__ import annotations

import difflib
from typing import Iterable


class GradcaseError(Exception):
    """Names the cause and the next step."""

    exit_status = 2

    def __init__(self, cause: str, next_step: str) -> None:
        super().__init__(cause, next_step)
        self.cause = cause
        self.next_step = next_step

    def __str__(self) -> str:
        return f"{self.cause}\n{self.next_step}"


class InputError(GradcaseError):
    """Bad usage, or a file that cannot be accepted."""


class SetupError(GradcaseError):
    """No environment could be made."""

    exit_status = 3


def suggest(typed: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid choice, or all of them when none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(typed.lower(), by_lower, n=1, cutoff=0.5)
    nearest = nearest or [choice for choice in by_lower if typed and typed.lower() in choice]
    if nearest:
        return f"Did you mean {by_lower[nearest[0]]}?"
    return f"Choose from: {', '.join(by_lower.values())}."
