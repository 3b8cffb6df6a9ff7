"""The packages that a requirements file names."""

from __future__ import annotations

import functools
import operator
import re
from pathlib import Path
from typing import Any, Collection, Iterable, Iterator, NamedTuple

from packaging.specifiers import SpecifierSet
from pip_requirements_parser import (
    InstallationError,
    InstallRequirement,
    InvalidRequirementLine,
    OptionLine,
    RequirementsFile,
)

from gradcase.base.errors import InputError
from gradcase.base.text import one_line, shortened
from gradcase.cases.scripts import MAX_BYTES, normalised
from gradcase.jobs.auditing.inventory import Inventory, Package, with_version

FROM_ELSEWHERE = "it comes from a folder, a file or a repository"
ONLY_NAMED = "Only the packages that {} names were checked, and not those that they install."
_MOST_NAMED = 10


class Wanted(NamedTuple):
    name: str
    specifier: SpecifierSet
    marker: str | None
    has_address: bool


def read_requirements(path: Path, libraries: Collection[str]) -> Inventory:
    entries = list(_entries(path, False, set()))
    invalid = (each for each in entries if isinstance(each, InvalidRequirementLine))
    if unreadable := [f"\n    {_line(each)}" for each in invalid]:
        more = f"\n    and {len(unreadable) - _MOST_NAMED} more" * (len(unreadable) > _MOST_NAMED)
        raise InputError(
            f"These lines cannot be read, so nothing was checked:{''.join(unreadable[:_MOST_NAMED])}{more}",
            "Write each as pip takes it, such as timm==1.0.20. For a conda environment, use --python.",
        )
    notes = [ONLY_NAMED.format(path.name)]
    wanted: dict[bool, list[Wanted]] = {False: [], True: []}
    for each in (entry for entry in entries if isinstance(entry, InstallRequirement)):
        name = normalised(each.name) if each.name else _last_word(each.link.url)
        if not each.name and name not in libraries:
            notes.append(f"This line names no package, and was not checked: {_line(each)}")
        marker = str(each.marker) if each.marker else None
        wanted[each.is_constraint].append(
            Wanted(name, each.specifier or SpecifierSet(), marker, bool(each.link))
        )
    return Inventory(str(path), list(packages_of(wanted[False], wanted[True])), notes)


def packages_of(requirements: Iterable[Wanted], constraints: Collection[Wanted] = ()) -> Iterator[Package]:
    """One for each name and marker, with all that is asked of it."""
    lines = [*requirements, *constraints]
    for name in dict.fromkeys(each.name for each in lines[: len(lines) - len(constraints)]):
        own = [each for each in lines if each.name == name]
        markers: list[str | None] = list(dict.fromkeys(each.marker for each in own if each.marker))
        for marker in markers or [None]:
            yield _package(name, [each for each in own if each.marker in (None, marker)])._replace(
                marker=marker
            )


def _package(name: str, lines: list[Wanted]) -> Package:
    if any(each.has_address for each in lines):
        return Package(name, "", fork=FROM_ELSEWHERE)
    specifier = functools.reduce(operator.and_, (each.specifier for each in lines))
    pins = [one.version for one in specifier if one.operator in ("==", "===") and "*" not in one.version]
    if not pins:
        return Package(name, str(specifier), allowed=specifier)
    package = with_version(name, max(pins, key=len))
    if package.version and not specifier.contains(package.written, prereleases=True):
        raise InputError(f"No version of {name} fits {specifier}.", "Keep one of those requirements.")
    return package


def _entries(path: Path, is_constraint: bool, seen: set[tuple[Path, bool]]) -> Iterator[Any]:
    """With those of the files that it includes. Each file is read once, so a circle of them ends."""
    if (path.resolve(), is_constraint) in seen:
        return
    seen.add((path.resolve(), is_constraint))
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 MB.", "Give -r a requirements file or a lock.")
    try:
        entries = list(RequirementsFile.parse(str(path), is_constraint=is_constraint))
    except (UnicodeError, LookupError):
        raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except InstallationError:
        raise InputError(f"{path} cannot be opened.", "Check that you may read it.") from None
    for entry in entries:
        yield entry
        options = entry.options if isinstance(entry, OptionLine) else {}
        for option in ("requirements", "constraints"):
            for name in options.get(option, ()):
                if not (path.parent / name).is_file():
                    raise InputError(
                        f"This line names no file: {_line(entry)}",
                        "Correct it. An address is not fetched: download the file, and name the copy.",
                    )
                yield from _entries(path.parent / name, is_constraint or option == "constraints", seen)


def _last_word(address: str) -> str:
    """A repository or a folder is most often called what its package is."""
    return normalised(re.sub(r"(\.git)?/*(@[^/]*)?([#?].*)?$", "", address).rpartition("/")[2])


def _line(entry: Any) -> str:
    line = entry.requirement_line
    without_password = re.sub(r"(?<=://)[^/\s]+(?=@)|(?<=\?)\S+", "****", line.line)
    return f"{line.filename}, line {line.line_number}: {shortened(one_line(without_password), 100)}"
