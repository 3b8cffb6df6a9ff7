"""Filling a template. Whatever is put in is escaped for the file's language."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from gradcase.base.text import one_line
from gradcase.reports.wording import GENERATED

_LOADER = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
# Code between backticks is shown as it is. An underscore inside a word is no emphasis.
_MARKDOWN_SYNTAX = re.compile(r"(?P<code>(?<!`)`[^`|]+`(?!`))|[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def render(template: str, **values: Any) -> str:
    is_markdown = template.endswith(".md")
    environment = jinja2.Environment(
        loader=_LOADER,
        autoescape=not is_markdown,
        finalize=_as_markdown if is_markdown else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["address"] = lambda link: Markup(quote(link, safe=":/?#@&=+,;%~"))
    return environment.get_template(f"{template}.jinja").render(generated=Markup(GENERATED), **values)


def _as_markdown(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return _MARKDOWN_SYNTAX.sub(lambda found: found["code"] or f"\\{found[0]}", one_line(str(value)))
