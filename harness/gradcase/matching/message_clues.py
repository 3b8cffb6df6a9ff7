"""Clues in torch's message: the kind of error, the operator, the version counts and the tensor."""

from __future__ import annotations

import re
from typing import Collection, Iterator

from gradcase.base import torch_errors as says
from gradcase.cases.schema import Signature
from gradcase.matching.clues import Clue
from gradcase.matching.pasted import squash

# An error that is not here is known by its case's signature.
_KINDS = {
    "a saved tensor was overwritten": says.OVERWRITTEN,
    "a protected view was written": says.VIEW,
    "the write was to the view itself": says.VIEW_ITSELF,
    "the write was to its base or a sibling": says.VIEW_BASE,
    "the view was made under no_grad": says.NO_GRAD_VIEW,
    "the view is one of several outputs": says.MULTIPLE_VIEWS,
    "the view comes from a hook or a custom Function": says.CUSTOM_FUNCTION_VIEW,
    "a leaf was written": f"{says.LEAF}|{says.MOVED_LEAF}",
    "the write went through a view of the leaf": says.LEAF_VIEW,
    "the written tensor overlaps in memory": f"{says.SELF_OVERLAP}|{says.OPERAND_OVERLAP}",
    "an inference tensor was written": says.INFERENCE_WRITE,
    "an inference tensor was saved for backward": says.INFERENCE_SAVE,
    "the result does not fit the dtype": says.DTYPE,
    "a function transform met a write": says.CAPTURED_TENSOR,
}
_SQUASHED_KINDS = {kind: re.sub(r"[ _';-]", "", pattern).lower() for kind, pattern in _KINDS.items()}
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
        for kind, sought in _SQUASHED_KINDS.items()
        if re.search(sought, squashed)
    ]


def _read(message: str) -> Iterator[Clue]:
    yield from _kinds(message)
    if operator := says.NODE.search(message):
        node = f"{says.NODE_BACKEND}{squash(operator[1])}{says.NODE_SUFFIX}".lower()
        sought = f"output[0-9]+of(?:torchautograd)?{node},?is"
        yield Clue("operator", operator[1], 30, sought, True)
    elif "]] is at version" in message:
        yield Clue("operator", "none, as for a parameter or a buffer", 12, "tensor[0-9,]*isatversion", True)
    if versions := says.VERSIONS.search(message):
        label = f"{versions[1]} where {versions[2]} was expected"
        # A parameter's or a buffer's count depends on how long the program has run.
        is_fresh = versions[2] == "0"
        yield Clue("versions", label, 15 if is_fresh else 4, squash(versions[0]) + "(?![0-9])", True)
        if not is_fresh:
            yield Clue("versions", "also written before it was saved", 12, "expectedversion[1-9]", True)
    tensor = says.TENSOR.search(message)
    if tensor and tensor["shape"] and tensor["type"].endswith("Tensor"):
        commas, scalar = tensor["shape"].count(","), tensor["type"].rpartition(".")[2].removesuffix("Tensor")
        shape = f"tensor[0-9]+(?:,[0-9]+){{{commas}}}{_AFTER_SHAPE}"
        yield Clue("tensor", f"{commas + 1}-dimensional", 6, shape, True)
        # Mixed precision changes the floating type, so only the other types say anything.
        if scalar in ("Long", "Int", "Bool", "Byte"):
            typed = f"{scalar.lower()}tensor[0-9,]*{_AFTER_SHAPE}"
            yield Clue("tensor", f"{scalar}Tensor", 14, typed, True)
