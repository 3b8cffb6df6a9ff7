"""An in-place flag that is set in a JSON, YAML, TOML or Python configuration, patched as text."""

from __future__ import annotations

import re
from typing import Collection, Iterator

_OPPOSITES = {b"true": b"false", b"yes": b"no", b"on": b"off", b"1": b"0"}
_NEARBY = 120  # bytes, in which the layer's type is looked for
_MOST_SINGLY = 6


def flags_off(content: bytes, keys: Collection[str], layer: str) -> Iterator[bytes]:
    """Each flag by itself, the nearest to the name of the `layer` first, and then all of them."""
    names = b"|".join([rb"\w*in_?place\w*", *(re.escape(key.encode()) for key in keys)])
    setting = rb"\b(?:%b)[\"']?[ \t]*(?::[ \t]*bool[ \t]*)?[:=][ \t]*(%b)\b" % (names, b"|".join(_OPPOSITES))
    flags = list(re.finditer(setting, content, re.IGNORECASE))

    def distance(flag: re.Match[bytes]) -> int:
        before = content[max(0, flag.start() - _NEARBY) : flag.end()].lower()
        return (
            len(before) - before.rfind(layer.lower().encode())
            if layer.lower().encode() in before
            else _NEARBY * 2
        )

    for chosen in (*([flag] for flag in sorted(flags, key=distance)[:_MOST_SINGLY]), flags) if flags else ():
        patched = content
        for flag in reversed(chosen):
            patched = patched[: flag.start(1)] + _opposite(flag[1]) + patched[flag.end(1) :]
        yield patched


def _opposite(word: bytes) -> bytes:
    opposite = _OPPOSITES[word.lower()]
    return opposite.upper() if word.isupper() else opposite.title() if word.istitle() else opposite
