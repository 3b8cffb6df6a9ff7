"""`gradcase explain`'s findings for a CI service: GitHub's workflow commands, and SARIF 2.1.0."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from urllib.parse import quote

from gradcase.base.places import Place
from gradcase.base.text import printable
from gradcase.base.workspace import library_root
from gradcase.results.explanation import Explanation
from gradcase.wire.findings import Finding
from gradcase.wire.report import headline, render_finding

_IN_A_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_A_PROPERTY = {**_IN_A_MESSAGE, **str.maketrans({":": "%3A", ",": "%2C"})}


def as_github(explanation: Explanation, root: Path) -> str:
    lines = []
    for finding in (*explanation.session.findings, *explanation.session.warnings):
        properties = {"title": f"gradcase: {finding.mechanism}"}
        if place := _own_place(finding, root):
            properties = {"file": _relative(place, root), "line": str(place.line), **properties}
        fields = ",".join(
            f"{name}={printable(text.translate(_IN_A_PROPERTY))}" for name, text in properties.items()
        )
        lines.append(f"::{_level(finding)} {fields}::{render_finding(finding).translate(_IN_A_MESSAGE)}\n")
    return "".join(lines)


def as_sarif(explanation: Explanation, root: Path) -> dict[str, Any]:
    from importlib.metadata import version  # slow to import, and every explain and fix loads this module

    session = explanation.session
    findings = [*session.findings, *session.warnings]
    rules = [
        {"id": name, "shortDescription": {"text": f"An in-place write, of the mechanism {name}"}}
        for name in sorted({finding.mechanism for finding in findings})
    ]
    notices = [{"level": "note", "message": {"text": f"Not seen: {each}."}} for each in session.unseen]
    run = {
        "tool": {"driver": {"name": "gradcase", "version": version("gradcase"), "rules": rules}},
        "invocations": [
            {"executionSuccessful": not explanation.failed_otherwise, "toolExecutionNotifications": notices}
        ],
        "results": [_result(finding, root) for finding in findings],
        "properties": {"engine": session.engine, "ignored": len(session.ignored)},
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _result(finding: Finding, root: Path) -> dict[str, Any]:
    def location(place: Place) -> dict[str, Any]:
        path = _relative(place, root)
        uri = Path(path).as_uri() if Path(path).is_absolute() else quote(path)
        return {
            "physicalLocation": {
                "artifactLocation": {"uri": uri},
                "region": {"startLine": max(1, place.line)},
            }
        }

    main = _own_place(finding, root)
    roles = {role: getattr(finding, role) for role in ("write", "origin", "saved", "needed")}
    related = [(role, place) for role, place in roles.items() if place and place != main]
    return {
        "ruleId": finding.mechanism,
        "level": _level(finding),
        "message": {"text": f"{headline(finding)} {' '.join(finding.advice.splitlines())}"},
        "locations": [location(main)] if main else [],
        "relatedLocations": [
            {"id": at, "message": {"text": role}, **location(place)}
            for at, (role, place) in enumerate(related)
        ],
    }


def _level(finding: Finding) -> str:
    return "error" if finding.is_certain else "warning"


def _own_place(finding: Finding, root: Path) -> Place | None:
    """A service can mark only a file of the repository, so a write in a library goes to its caller."""
    places = [place for place in (finding.place, *finding.callers) if place]
    inside = (p for p in places if Path(p.file).is_relative_to(root) and not library_root(Path(p.file)))
    return next(inside, finding.place)


def _relative(place: Place, root: Path) -> str:
    path = Path(place.file)
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def repository_root() -> Path:
    """What the services take paths to be relative to."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
