"""`[tool.gradcase]` in a project's pyproject.toml: the mechanisms that each path may have, and known bugs."""

from __future__ import annotations

from pathlib import Path
from typing import Dict, List, Union, get_args

import msgspec
import tomli

from gradcase.base.errors import InputError, suggest
from gradcase.base.text import as_keyword
from gradcase.cases.schema import Mechanism

_EXAMPLE = (
    'For explain, write [tool.gradcase.ignore], and below that "vendor/*" = ["aliasing"], or ["*"] for all. '
    'For audit, write [tool.gradcase], and below that ignore-bugs = ["timm_mars_last_grad"].'
)


class _Settings(msgspec.Struct, forbid_unknown_fields=True, rename="kebab"):
    ignore: Union[List[str], Dict[str, List[str]]] = []
    ignore_bugs: List[str] = []


def read_ignore_table(path: Path, text: str) -> tuple[dict[str, list[str]], list[str]]:
    try:
        tools = {name.lower(): table for name, table in tomli.loads(text).get("tool", {}).items()}
        settings = msgspec.convert(tools.get("gradcase", {}), _Settings)
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Correct that line.") from None
    except msgspec.ValidationError as error:
        raise InputError(f"[tool.gradcase] in {path} cannot be read: {error}.", _EXAMPLE) from None
    ignore = settings.ignore
    ignore = {pattern: ["*"] for pattern in ignore} if isinstance(ignore, list) else ignore
    by_path = {pattern.strip(): list(map(as_keyword, names)) for pattern, names in ignore.items()}
    for name in sorted({name for names in by_path.values() for name in names} - {"*", *get_args(Mechanism)}):
        raise InputError(
            f"{path} ignores {name!r}, which is no mechanism.", suggest(name, get_args(Mechanism))
        )
    return by_path, [as_keyword(name).replace("-", "_") for name in settings.ignore_bugs]
