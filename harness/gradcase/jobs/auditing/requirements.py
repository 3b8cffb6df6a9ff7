"""The packages that a requirements file names."""

from __future__ import annotations

import functools
import operator
import re
from pathlib import Path
from typing import Any, Collection, Iterable, Iterator, NamedTuple

from packaging.specifiers import SpecifierSet
from pip_requirements_parser import InstallationError, RequirementsFile

from gradcase.base.errors import InputError
from gradcase.base.text import one_line, shortened
from gradcase.cases.scripts import normalised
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
    file = _parsed(path)
    if unreadable := [f"\n    {_line(each)}" for each in file.invalid_lines]:
        more = f"\n    and {len(unreadable) - _MOST_NAMED} more" * (len(unreadable) > _MOST_NAMED)
        raise InputError(
            f"These lines cannot be read, so nothing was checked:{''.join(unreadable[:_MOST_NAMED])}{more}",
            "Write each as pip takes it, such as timm==1.0.20. For a conda environment, use --python.",
        )
    notes = [ONLY_NAMED.format(path.name)]
    wanted: dict[bool, list[Wanted]] = {False: [], True: []}
    for each in file.requirements:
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
        markers = list(dict.fromkeys(each.marker for each in own if each.marker))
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


def _parsed(path: Path) -> Any:
    try:
        return RequirementsFile.from_file(str(path), include_nested=True)
    except InstallationError as error:
        missing = str(error).partition("|n")[0].partition(": ")[2]
        raise InputError(
            f"{path} includes {missing}, which cannot be opened.",
            "Correct that line. An address is not fetched: download the file, and name the copy.",
        ) from None
    except (UnicodeError, LookupError):
        raise InputError(
            f"{path}, or a file that it includes, is not UTF-8 text.", "Save it as UTF-8."
        ) from None
    except RecursionError:
        raise InputError(
            f"{path} includes itself, through a line with -r or -c.", "Remove that line."
        ) from None


def _last_word(address: str) -> str:
    """A repository or a folder is most often called what its package is."""
    return normalised(re.sub(r"(\.git)?/*(@[^/]*)?([#?].*)?$", "", address).rpartition("/")[2])


def _line(entry: Any) -> str:
    line = entry.requirement_line
    without_password = re.sub(r"://[^/@\s]+@", "://****@", line.line)
    return f"{line.filename}, line {line.line_number}: {shortened(one_line(without_password), 100)}"
