"""A script's exception: whose fault it is, and whether two releases raised the same one."""

from __future__ import annotations

import builtins
import importlib.util
import re
import sys
from typing import NamedTuple

import msgspec

# What differs between releases and machines while the error stays the same.
VARYING = re.compile(
    r"(?<=\w)Backward\d*|\[torch\.[\w.]+ \[[\d, ]*\]\]|\b0x[0-9a-f]+"
    r"|(?<![\w.])/[^\s\"']+|[\[(][\d, ]*\d[\d, ]*[\])]|\b\d+"
)
_NEWER_PYTHON = re.compile(
    r"'(type|ABCMeta)' object is not subscriptable"
    r"|unsupported operand type\(s\) for \|=?: '(type|dict|_?\w*GenericAlias)'"
    r"|zip\(\) takes no keyword"
)


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    source: str


class ScriptError(msgspec.Struct, frozen=True):
    types: list[str]
    message: str
    frames: list[Frame]
    unparsed: str | None
    """The file that a SyntaxError is in."""
    trainable: dict[str, str]

    @property
    def first_sentence(self) -> str:
        """Releases add and reword the advice that follows."""
        return re.split(r"\.\s|\n", self.message.strip(), maxsplit=1)[0].rstrip(".")

    @property
    def headline(self) -> str:
        return f"{self.types[0]}: {self.first_sentence}".rstrip(": ")

    @property
    def traceback(self) -> str:
        frames = [
            f'  File "{f.file}", line {f.line}, in {f.function}\n    {f.source}'.rstrip() for f in self.frames
        ]
        return "\n".join(["Traceback (most recent call last):", *frames, f"{self.types[0]}: {self.message}"])


class Obstacle(NamedTuple):
    """Why a release cannot answer."""

    reason: str
    missing_package: bool = False


def normalise(headline: str) -> str:
    return VARYING.sub("", re.split(r"\.\s|\n", headline, maxsplit=1)[0].rstrip("."))


def find_obstacle(error: ScriptError, script_source: str, parses_on_host: bool) -> Obstacle | None:
    """None if the failure is the script's own."""
    message = error.message.partition("\n")[0]
    if "SyntaxError" in error.types:
        return (
            Obstacle("this release's Python is too old for the script's syntax") if parses_on_host else None
        )
    if "ImportError" in error.types:
        return _import_obstacle(message)
    if "AttributeError" in error.types:
        return _attribute_obstacle(message)
    if "TypeError" in error.types and _NEWER_PYTHON.search(message):
        return Obstacle(f"this release's Python is too old: {message}")
    if "TypeError" in error.types and "unexpected keyword argument" in message and error.frames:
        # With no frame for the callee, the calling line tells whether it is the script's own.
        called = re.findall(r"(\w+)\(", error.frames[-1].source)
        if not any(re.search(rf"\b(def|class) {name}\b", script_source) for name in called):
            return Obstacle(
                f"missing API: {message.rpartition('.')[2] if '.__init__' in message else message}"
            )
    if "OSError" in error.types and "Read-only file system" in message:
        return Obstacle("a container sees your folder read-only; let the script write under /tmp")
    return None


def _import_obstacle(message: str) -> Obstacle | None:
    if found := re.match(r"No module named '([\w.]+)'", message):
        if found[1].partition(".")[0] in sys.stdlib_module_names:
            return Obstacle(f"this release's Python has no module {found[1]}")
        if "." in found[1]:
            return Obstacle(f"missing API: {found[1]}")
        return Obstacle(f"missing package: {found[1]}; name it with --with", missing_package=True)
    found = re.match(r"cannot import name '(\w+)' from '([\w.]+)' \((.*)\)", message)
    if found and re.search(r"/envs/(torch|libraries)-|unknown location", found[3]):
        return Obstacle(f"missing API: {found[2]}.{found[1]}")
    return None


def _attribute_obstacle(message: str) -> Obstacle | None:
    found = re.match(r"(module |type object )?'([\w.]+)' (?:object )?has no attribute '(\w+)'", message)
    if not found:
        return None
    owner, attribute = found[2], found[3]
    package = owner.partition(".")[0]
    if package in ("torch", "torchvision", "numpy") or owner in ("Tensor", "Parameter"):
        return Obstacle(f"missing API: {owner}.{attribute}")
    if owner in ("str", "bytes", "int", "dict") and hasattr(getattr(builtins, owner), attribute):
        return Obstacle(f"this release's Python has no {owner}.{attribute}")
    is_standard = (
        found[1] == "module " and owner in sys.stdlib_module_names and importlib.util.find_spec(owner)
    )
    if is_standard and hasattr(importlib.import_module(owner), attribute):
        return Obstacle(f"this release's Python has no {owner}.{attribute}")
    return None
