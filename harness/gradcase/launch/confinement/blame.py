"""Tells a failure that the confinement caused from one of the script's own."""

from __future__ import annotations

import re
from typing import Any, Mapping, Sequence

from gradcase.wire.orders import Refusal

_ALLOW_NETWORK = "--allow-network lets the script reach it"
_WRITE_ELSEWHERE = "give the script a folder inside the project to write to, or pass --unconfined"
_ADVICE = {
    "connection": ("a connection to {}", _ALLOW_NETWORK),
    "write": ("a write to {}", _WRITE_ELSEWHERE),
    "signal": ("a signal to the process {}", "--unconfined lets the script send it"),
}
# Where the kernel, a name server or a library's offline mode refused, only the error's words tell.
_OF_FILES = re.compile(
    r"Read-only file system|readonly database|Invalid cross-device link|Device or resource busy"
    r"|Value too large for defined data type|Operation not permitted"
)
_OF_THE_NETWORK = re.compile(
    r"Network is unreachable|[Tt]emporary failure in name resolution|[Cc]ould not (resolve|translate) host"
    r"|nodename nor servname|[Oo]ffline ?[Mm]ode|outgoing traffic has been disabled|HF_HUB_OFFLINE"
)
_OF_ANY_REFUSAL = re.compile(
    r"(?i)refused|unreachable|permission|denied|connect|cannot be opened|unable to open"
)


def refusals_in(events: Sequence[tuple[str, Any]]) -> list[Refusal]:
    refusals: list[Refusal] = []
    for name, value in events:
        if name in ("refused", "granted"):
            refusals = [each for each in refusals if each != Refusal(*value)]
            refusals += [Refusal(*value)] * (name == "refused")
    return refusals


def blame(
    refusals: Sequence[Refusal],
    errors: Sequence[Mapping[str, Any]],
    output: str,
    *,
    is_apart: bool,
    is_offline: bool,
) -> str | None:
    """For a run that failed. `errors` are its uncaught exceptions; `output` counts only if there is none.

    After a refusal, only a plain error that speaks of no refusal is still held against the script.
    """
    text = "\n".join(error["text"] for error in errors) or output[-2000:]
    named = [each for each in refusals if _mentions(text, each.target)]
    is_own = any(error["is_plain"] and not _OF_ANY_REFUSAL.search(error["text"]) for error in errors)
    worded = [(_OF_THE_NETWORK, _ALLOW_NETWORK)] * is_offline + [(_OF_FILES, _WRITE_ELSEWHERE)] * is_apart
    lines = ((line, advice) for line in text.splitlines() for words, advice in worded if words.search(line))
    line, advice = next(lines, ("", ""))
    if refusals and (line or not is_own):
        kind, target = (named or refusals)[-1]
        what, advice = _ADVICE[kind]
        return f"gradcase's confinement refused {what.format(target)}; {advice}"
    if not line:
        return None
    outermost = text.splitlines()[0] if errors else line  # it names the address, where its cause may not
    words = "; ".join(each.strip()[:300] for each in dict.fromkeys((outermost, line)))
    return f"gradcase's confinement stopped it ({words}); {advice}"


def _mentions(text: str, target: str) -> bool:
    """By a file's name, or by a host without its port."""
    return bool(re.search(rf"(?<!\w){re.escape(target.rpartition('/')[2].partition(':')[0])}(?!\w)", text))
