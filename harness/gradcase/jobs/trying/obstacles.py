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
    api: str = ""
    """The dotted name or the keyword that is missing, which other releases may have."""
    is_the_confinement: bool = False


def _missing(api: str) -> Obstacle:
    return Obstacle(f"missing API: {api}", api=api)


def find_obstacle(error: ScriptError, parses_on_host: bool) -> Obstacle | None:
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
    if {"TypeError", "ValueError"}.intersection(error.types) and not error.calls_own_code:
        return _keyword_obstacle(error)
    return None


def _keyword_obstacle(error: ScriptError) -> Obstacle | None:
    message = " ".join(error.message.split())
    if found := re.search(r"[Uu]nexpected keyword arguments?:? '?(\w+)", message):
        is_raised_by_the_user = error.place and error.place.source.startswith("raise")
        return None if is_raised_by_the_user else _missing(f"the keyword {found[1]}")
    # A built-in with several forms lists them all.
    if found := re.search(r"invalid combination of arguments - got \((.*?)\), but expected(.*)", message):
        forms = re.sub(r"didn't match because.*?(?= \* |$)", "", found[2])
        unknown = [name for name in re.findall(r"(\w+)=", found[1]) if not re.search(rf" {name}\b", forms)]
        return _missing(f"the keyword {unknown[0]}") if unknown else None
    if found := re.match(r"(?:[\w.]+\.)?(\w+)\(\) takes no keyword arguments", message):
        return _missing(f"the keywords of {found[1]}")
    return None


def _import_obstacle(message: str, file: str | None) -> Obstacle | None:
    if found := re.match(r"No module named '([\w.]+)'", message):
        if found[1].partition(".")[0] in sys.stdlib_module_names:
            return Obstacle(f"this release's Python has no module {found[1]}")
        if "." in found[1]:
            return _missing(found[1])
        return Obstacle(f"missing package: {found[1]}; name it with --with or -r", missing_package=True)
    found = re.match(r"cannot import name '(\w+)' from '([\w.]+)' \(", message)
    if found and (not file or re.search(r"/envs/(torch|libraries)-", file)):
        return _missing(f"{found[2]}.{found[1]}")
    return None


def _attribute_obstacle(message: str) -> Obstacle | None:
    found = re.match(r"(module |type object )?'([\w.]+)' (?:object )?has no attribute '(\w+)'", message)
    if not found:
        return None
    owner, attribute = found[2], found[3]
    package = owner.partition(".")[0]
    if package in ("torch", "torchvision", "numpy") or owner in ("Tensor", "Parameter"):
        return _missing(f"{'torch.Tensor' if owner in ('Tensor', 'Parameter') else owner}.{attribute}")
    if owner in ("str", "bytes", "int", "dict") and hasattr(getattr(builtins, owner), attribute):
        return Obstacle(f"this release's Python has no {owner}.{attribute}")
    is_standard = (
        found[1] == "module " and owner in sys.stdlib_module_names and importlib.util.find_spec(owner)
    )
    if is_standard and hasattr(importlib.import_module(owner), attribute):
        return Obstacle(f"this release's Python has no {owner}.{attribute}")
    return None
