"""What a faulty program may mean. Each name is that of a choice, and its sentence says what it computes."""

from __future__ import annotations

import os
from typing import NamedTuple

from gradcase.base.errors import InputError, suggest
from gradcase.base.text import as_keyword
from gradcase.wire.findings import Finding

AS_WRITTEN, OUT_OF_PLACE, KEPT_COPY, KEPT_WRITE = "as-written", "out-of-place", "kept-copy", "kept-write"
OLD_WEIGHTS, NEW_WEIGHTS, STEP_LAST, CUT = "old-weights", "new-weights", "step-last", "cut-graph"
DETACHED, OWN_PARAMETERS, LASTING, WORKAROUND = "detached", "own-parameters", "lasting", "workaround"

_SENTENCES = {
    OUT_OF_PLACE: "The write at {write} goes to a copy, so other names for that tensor keep the old values.",
    AS_WRITTEN: "The write at {write} still happens, and other names for that tensor see the new values.",
    KEPT_COPY: "The value that is kept at {saved} is a copy, which the write at {write} no longer changes.",
    KEPT_WRITE: "The result at {write} is stored in the tensor, and no longer thrown away.",
    DETACHED: "The loss at {needed} takes one of its inputs as a constant: it trains the same weights in the "
    "same way, and leaves no gradient in those that made that input.",
    CUT: "The loss at {needed} takes a value from before the update at {write} as a constant, so no gradient "
    "flows through that value.",
    OWN_PARAMETERS: "The loss at {needed} gives gradients only to the parameters of its own optimizer.",
    NEW_WEIGHTS: "The loss at {needed} is computed after the update at {write}, from the new weights.",
    OLD_WEIGHTS: "The loss at {needed} gets its gradients from the weights as they were before the update at "
    "{write}, as its forward pass saw them.",
    STEP_LAST: "The update at {write} waits for the backward pass at {needed}, and applies its gradients.",
    LASTING: "The write at {write} changes the parameter for good, and is not differentiated.",
    WORKAROUND: "This is a workaround, which hides the error and mends nothing: autograd copies all that "
    "{saved} saves, and the script computes what it does as written.",
}


class Decision(NamedTuple):
    name: str
    finding: Finding

    @property
    def sentence(self) -> str:
        places = {role: getattr(self.finding, role) for role in ("write", "saved", "needed")}
        return _SENTENCES[self.name].format(**{role: short(place) for role, place in places.items()})


def read_choice(typed: str) -> str:
    """A choice that settles several writes has their names, joined by `+`."""
    names = list(map(as_keyword, typed.split("+")))
    for name in names:
        if name not in _SENTENCES:
            raise InputError(f"There is no choice named {name!r}.", suggest(name, _SENTENCES))
    return "+".join(names)


def short(place: object) -> str:
    return str(place or "a line that was not seen").removeprefix(os.path.join(os.getcwd(), ""))
