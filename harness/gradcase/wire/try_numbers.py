"""The numbers of one run of `try --compare`, as the host reads them."""

from __future__ import annotations

from typing import List, Optional

import msgspec

from gradcase.wire.record import Record
from gradcase.wire.try_settings import Layer


class Numbers(msgspec.Struct, frozen=True):
    """What one of the program's processes reported."""

    passes: int
    rank: int
    stopped: bool
    record: Optional[Record] = None
    detailed_steps: int = 0
    layers: List[Layer] = []
    draws: List[float] = []
    """Where the generator stood: at the start, and then at each backward pass."""
    has_half: bool = False
