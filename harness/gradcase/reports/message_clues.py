"""Clues in torch's message: the kind of error, the operator, the version counts and the tensor."""

from __future__ import annotations

import re
from typing import Collection, Iterator

from gradcase.cases.schema import Signature
from gradcase.reports.clues import Clue
from gradcase.reports.pasted import squash

# Each pattern covers the wordings of every release. An error that is not here is known by its signature.
_KINDS = {
    "a saved tensor was overwritten": r"modifiedbyaninplaceoperation|isatversion[0-9]+expectedversion",
    "a protected view was written": r"isaviewand(?:isbeing|itsbase)|aviewwascreatedin|returnsmultipleviews",
    "the write was to the view itself": r"andisbeingmodifiedinplace",
    "the write was to its base or a sibling": r"itsbaseoranotherviewofitsbase",
    "the view was made under no_grad": r"aviewwascreatedinnogradmode",
    "the view is one of several outputs": r"functionthatreturnsmultipleviews",
    "the view comes from a hook or a custom Function": r"viewwascreatedinsideacustomfunction",
    "a leaf was written": r"leafvariablethatrequiresgrad|leafvariablehasbeenmoved",
    "the write went through a view of the leaf": r"aviewofaleafvariable",
    "the written tensor overlaps in memory": r"writtentotensorrefers?toasingle|elementofthewrittentotensor",
    "an inference tensor was written": r"inplaceupdatetoinferencetensor",
    "an inference tensor was saved for backward": r"inferencetensorscannotbesaved",
    "the result does not fit the dtype": r"(?:cant|cannot)becasttothedesiredoutputtype",
    "a function transform met a write": r"mutateacapturedtensor",
}
# The same layer has another node on each backend, and torch 2.13 dropped the suffix.
_BACKEND, _SUFFIX = "(?:Cudnn|Native|Mkldnn|Miopen)?", "(?:Backward[0-9]*)?"
_OPERATOR = re.compile(rf"[Oo]utput \d+ of (?:torch::autograd::)?{_BACKEND}(\w+?){_SUFFIX}\b")
_AFTER_SHAPE = "(?:,whichis|isatversion)"
_REGEX_SYNTAX = re.compile(r"\\[A-Za-z]|(?<!\\)(?:\[[^]]*\]|\{[\d,]*\}|\(\?P?<\w+>|\(\?\w*|[.*+?|()^$])")


def message_clues(signatures: Collection[Signature], messages: Collection[str]) -> Iterator[Clue]:
    for message in messages:
        yield from _read(message)
    for signature in signatures:
        literals = _REGEX_SYNTAX.split(signature.match)
        declared = " ".join(literals)
        fitting = [found for message in messages if (found := re.search(signature.match, message))]
        # A pattern may name part of an operator only, so it stands in just until a run is recorded.
        yield from _kinds(declared) if fitting else _read(declared)
        unknown = [found.group() for found in fitting if not _kinds(found.string)]
        if not fitting and not _kinds(declared):
            unknown = [max(literals, key=len)]
        for squashed in filter(None, map(squash, unknown)):
            yield Clue("error", "the message that the case declares", 30, _any_numbers(squashed), True)


def _any_numbers(squashed: str) -> str:
    """Sizes and line numbers in a message are those of one program and one build."""
    return re.sub(r"(?<=[a-z])[0-9][0-9,]*", "[0-9,]+", squashed)


def _kinds(message: str) -> list[Clue]:
    squashed = squash(message)
    return [
        Clue("error", kind, 30, sought, True)
        for kind, sought in _KINDS.items()
        if re.search(sought, squashed)
    ]


def _read(message: str) -> Iterator[Clue]:
    yield from _kinds(message)
    if operator := _OPERATOR.search(message):
        sought = f"output[0-9]+of(?:torchautograd)?{_BACKEND}{squash(operator[1])}{_SUFFIX},?is".lower()
        yield Clue("operator", operator[1], 30, sought, True)
    elif "]] is at version" in message:
        yield Clue("operator", "none, as for a parameter or a buffer", 12, "tensor[0-9,]*isatversion", True)
    if versions := re.search(r"is at version (\d+); expected version (\d+)", message):
        label = f"{versions[1]} where {versions[2]} was expected"
        # A parameter's or a buffer's count depends on how long the program has run.
        is_fresh = versions[2] == "0"
        yield Clue("versions", label, 15 if is_fresh else 4, squash(versions[0]) + "(?![0-9])", True)
        if not is_fresh:
            yield Clue("versions", "also written before it was saved", 12, "expectedversion[1-9]", True)
    if tensor := re.search(r"(\w+)Tensor \[(\d[\d, ]*)\]\]", message):
        commas = tensor[2].count(",")
        shape = f"tensor[0-9]+(?:,[0-9]+){{{commas}}}{_AFTER_SHAPE}"
        yield Clue("tensor", f"{commas + 1}-dimensional", 6, shape, True)
        # Mixed precision changes the floating type, so only the other types say anything.
        if tensor[1] in ("Long", "Int", "Bool", "Byte"):
            typed = f"{tensor[1].lower()}tensor[0-9,]*{_AFTER_SHAPE}"
            yield Clue("tensor", f"{tensor[1]}Tensor", 14, typed, True)
