"""Telling a script's own failure from a release that cannot run it."""

from __future__ import annotations

import builtins
import importlib.util
import re
import sys
from typing import NamedTuple

from gradcase.launch.observations import ScriptError

_NEWER_PYTHON = re.compile(
    r"'(type|ABCMeta)' object is not subscriptable"
    r"|unsupported operand type\(s\) for \|=?: '(type|dict|_?\w*GenericAlias)'"
    r"|zip\(\) takes no keyword"
)


class Obstacle(NamedTuple):
    """Why a release cannot answer."""

    reason: str
    missing_package: bool = False


def find_obstacle(error: ScriptError, script_source: str, parses_on_host: bool) -> Obstacle | None:
    """None if the failure is the script's own."""
    message = error.message.partition("\n")[0]
    if "SyntaxError" in error.types:
        return (
            Obstacle("this release's Python is too old for the script's syntax") if parses_on_host else None
        )
    if "ImportError" in error.types:
        return _import_obstacle(message, error.file)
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


def _import_obstacle(message: str, file: str | None) -> Obstacle | None:
    if found := re.match(r"No module named '([\w.]+)'", message):
        if found[1].partition(".")[0] in sys.stdlib_module_names:
            return Obstacle(f"this release's Python has no module {found[1]}")
        if "." in found[1]:
            return Obstacle(f"missing API: {found[1]}")
        return Obstacle(f"missing package: {found[1]}; name it with --with", missing_package=True)
    found = re.match(r"cannot import name '(\w+)' from '([\w.]+)' \(", message)
    if found and (not file or re.search(r"/envs/(torch|libraries)-", file)):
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
