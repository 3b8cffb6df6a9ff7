"""Python source as runs of styled text. The page makes elements of them, and so parses no markup."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from pygments.lexers.python import PythonLexer
from pygments.token import Token

_STYLES = {
    Token.Comment: "comment",
    Token.String: "string",
    Token.Number: "number",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Function: "definition",
    Token.Name.Class: "definition",
    Token.Name.Decorator: "definition",
}


def highlight(source: str) -> list[tuple[str, str]]:
    """Pairs of a style, which may be empty, and its text."""
    tokens = PythonLexer().get_tokens_unprocessed(source)
    runs = itertools.groupby(tokens, lambda token: _style(token[1]))
    return [(style, "".join(text for _, _, text in run)) for style, run in runs]


@functools.lru_cache(maxsize=None)
def _style(token_type: Any) -> str:
    return next((style for family, style in _STYLES.items() if token_type in family), "")
