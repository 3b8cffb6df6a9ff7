"""The findings that a team has chosen to accept, by a comment or in its pyproject.toml.

The pytest plugin and `gradcase.explain()` use this too, so it runs on Python 3.8.
"""

from __future__ import annotations

import fnmatch
import re
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from gradcase.base.text import as_keyword
from gradcase.wire.findings import Finding
from gradcase.wire.session import Session

_COMMENT = re.compile(r"#\s*gradcase\s*:\s*ignore\b\s*(?:\[([^\]]*))?", re.IGNORECASE)
_ANY = "*"


class Acceptance(NamedTuple):
    root: Path
    by_path: Mapping[str, Sequence[str]]
    bugs: Sequence[str] = ()
    """The cases that do not fail `audit`."""

    def apply(self, session: Session) -> None:
        """Move what is accepted to `session.ignored`."""
        for group in (session.findings, session.warnings):
            accepted = list(filter(self.accepts, group))
            group[:] = [finding for finding in group if finding not in accepted]
            session.ignored += accepted

    def accepts(self, finding: Finding) -> bool:
        """A comment may also stand on a line that led to the write, which may be in a library."""
        places = [finding.place, *finding.callers, *[finding.saved] * finding.spoils_values]
        named = [name for place in places if place for name in _named_in(place.source)]
        for pattern, mechanisms in self.by_path.items() if finding.place else ():
            assert finding.place
            if self._covers(pattern, Path(finding.place.file)):
                named += mechanisms
        return finding.mechanism in named or _ANY in named

    def _covers(self, pattern: str, file: Path) -> bool:
        """A pattern that matches a folder covers all that is in it."""
        pattern = pattern.replace("\\", "/").rstrip("/")
        pattern = pattern[2:] if pattern.startswith("./") else pattern
        path = file.resolve()
        path = path.relative_to(self.root) if self.root in path.parents else path
        patterns = {pattern, pattern.replace("**/", "")}
        return any(
            fnmatch.fnmatch(each.as_posix(), one) for each in (path, *path.parents) for one in patterns
        )


def read_acceptance(start: Path) -> Acceptance:
    """From the nearest pyproject.toml with a table for gradcase, in this folder or above it."""
    for folder in (start.resolve(), *start.resolve().parents):
        path = folder / "pyproject.toml"
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
        if re.search(r"^[^#\n]*tool\W+gradcase", text, re.IGNORECASE | re.MULTILINE):
            from gradcase.results.ignore_table import read_ignore_table  # the only part that needs libraries

            return Acceptance(folder, *read_ignore_table(path, text))
    return Acceptance(start, {})


def _named_in(source: str) -> list[str]:
    comment = _COMMENT.search(source)
    if not comment:
        return []
    return [_ANY] if comment[1] is None else list(map(as_keyword, comment[1].split(",")))
