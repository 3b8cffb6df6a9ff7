"""Sees the writes that torch's own Python code makes through functions, not methods.

`F.relu(inplace=True)`, the foreach and fused optimizers and DDP's broadcast are of this kind. What
such a line can write to is among its function's local variables, so only those are looked at.
"""

from __future__ import annotations

import threading
from types import FrameType

from gradcase.guest.observe.origins import Origins
from gradcase.guest.observe.watchlist import Turn, Watchlist
from gradcase.guest.torch_api import memory
from gradcase.guest.torch_api.tensors import version_of


class Call:
    """One line that may write to the tensors in its frame."""

    def __init__(self, frame: FrameType, watchlist: Watchlist, origins: Origins) -> None:
        self.thread = threading.get_ident()
        self._watchlist = watchlist
        self._origins = origins
        self._turn = Turn(frame, 0, names_a_writer=True)
        variables = list(frame.f_locals.values())
        with memory.unobserved():
            tensors = list(memory.tensors_in(variables))
            self._versions = [(tensor, version_of(tensor)) for tensor in tensors if tensor.requires_grad]
            addresses = {memory.address_of(tensor) for tensor in tensors} if watchlist.alive else ()
            self._claimed = [watched for address in addresses for watched in watchlist.at(address)]
            watchlist.claim(self._claimed)

    def finish(self) -> None:
        with memory.unobserved():
            self._watchlist.settle(self._claimed, [], self._turn)
            for tensor, before in self._versions:
                if version_of(tensor) != before:
                    self._origins.note_write(tensor, self._turn.frame, self._turn.line)
