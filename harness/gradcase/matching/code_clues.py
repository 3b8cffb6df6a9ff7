"""Clues in the frames of a paste: libraries, files, functions, lines and the words of a case."""

from __future__ import annotations

import re
import sys
from typing import Collection, Iterator

from gradcase.base.places import Place
from gradcase.cases.schema import Case
from gradcase.matching.clues import Clue, Sort
from gradcase.matching.pasted import squash

_FRAME = re.compile(r'^  File "(.+)", line \d+, in (.+)(?:\n    (.+))?', re.MULTILINE)
# Nearly every traceback passes through these, or holds these words.
_PLUMBING = re.compile(
    r"torch/(autograd/|_?tensor\.py|nn/modules/(module|container)\.py|utils/_contextlib\.py)|lib/python|<"
)
_COMMON_WORDS = """
    about add adds after again all also and any are args autograd back backward been before between both but
    call called calls can cannot code cuda data does each error every false file first fix for forward from
    function get gets given grad gradient gradients has have in-place init inner inplace input inputs into
    its last lib line loss main model models module modules most new no_grad none not numpy once one only
    onto operation other out output outputs over own packages path place python pytorch recent relu require
    requires result return run runs same saved second self site tensor tensors than that the their them then
    they this through torch train training true two under use used uses variable version view was what when
    where which while with without wrapped wrapper writes
"""
_COMMON = frozenset(map(squash, _COMMON_WORDS.split()))
_SHORTEST_LINE = 16


def code_clues(case: Case, tracebacks: Collection[str], places: Collection[Place]) -> Iterator[Clue]:
    own_file = f"cases/{case.path.name}"
    yield _clue("case file", own_file, 1000)
    libraries = list(_libraries(case))
    yield from libraries
    yield from _words(case, {clue.sought for clue in libraries})
    files = {place.file for place in places}
    lines = {place.source for place in places}
    functions: set[str] = set()
    for traceback in tracebacks:
        frames = [frame for frame in _FRAME.findall(traceback) if not _PLUMBING.match(frame[0])]
        files.update(file for file, _, _ in frames)
        functions.update(function for file, function, _ in frames if file != own_file)
        lines.update([line for file, _, line in frames if not file.startswith("torch/")][-1:])
    for file in files - {own_file}:
        if not _PLUMBING.match(file):
            yield _clue("frames", "/".join(file.split("/")[-2:]), 5 if file.startswith("torch/nn/") else 15)
    for function in functions:
        if len(squash(function)) > 5 and squash(function) not in _COMMON:
            yield _clue("frames", function, 10)
    for line in lines:
        code = line.partition("  #")[0].strip()
        if len(squash(code)) >= _SHORTEST_LINE and ".backward(" not in code:
            yield _clue("line", code, 25)


def _clue(sort: Sort, text: str, weight: int) -> Clue:
    return Clue(sort, text, weight, squash(text))


def _libraries(case: Case) -> Iterator[Clue]:
    library = squash(case.meta.library)
    imported = {module.partition(".")[0] for module in case.imports} - sys.stdlib_module_names
    for name in {case.meta.library, *imported}:
        if len(name) > 2 and squash(name) not in _COMMON:
            # A library is often imported by the start of its name, as mmsegmentation is.
            yield _clue("library", name, 30 if library.startswith(squash(name)) else 12)


def _words(case: Case, libraries: Collection[str]) -> Iterator[Clue]:
    """A reporter's files are not our reduction's, but both are named after the same model or layer."""
    weights = dict.fromkeys(re.findall(r"\w[\w-]+", case.meta.title), 4)
    weights.update(dict.fromkeys(_identifiers(case.docstring), 6))
    weights.update(dict.fromkeys(case.name.split("_"), 10))
    weights.update(dict.fromkeys(_identifiers(case.meta.title), 20))
    for word, weight in weights.items():
        squashed = squash(word)
        if (
            len(squashed) > 2
            and not squashed.isdigit()
            and squashed not in _COMMON
            and squashed not in libraries
        ):
            yield _clue("words", word, weight)


def _identifiers(text: str) -> list[str]:
    """Words that no dictionary has: with a capital, a digit or an underscore after the first letter."""
    return [word for word in re.findall(r"\w[\w-]+", text) if re.search(r".[A-Z0-9_]", word)]
