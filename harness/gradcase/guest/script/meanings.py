"""Runs in which torch refuses no write: the reference run, and the one that measures a script's cost."""

from __future__ import annotations

import dataclasses
import itertools
import time
from typing import Any, Sequence

from gradcase.base.places import Place
from gradcase.guest.record import reference_run
from gradcase.guest.record.leaf_writes import LeafWrites
from gradcase.guest.record.slots import Slots, callers_frames
from gradcase.guest.record.truncation import Truncation
from gradcase.guest.script.passes import Part
from gradcase.guest.torch_api import allocations
from gradcase.guest.torch_api.patches import Patches
from gradcase.wire.plan import Meaning


class AsWritten(Part):
    def __init__(self, patches: Patches, meaning: Meaning, slots: Slots) -> None:
        self._leaves = LeafWrites(slots, meaning.initialises)
        self._truncation = Truncation() if meaning.truncates else None
        reference_run.install(patches, lambda tensor: None)
        self._leaves.install(patches)

    def before_pass(self, done: int, roots: Sequence[Any], line: Place) -> None:
        self._leaves.before_pass(roots)
        if self._truncation:
            frames = callers_frames()
            self._truncation.before_pass(roots, line, dict(frames[-1].f_locals) if frames else {})

    def report(self) -> dict[str, Any]:
        self._leaves.before_pass(())
        return {
            "leaf_writes": [
                (dataclasses.asdict(place), meaning) for place, meaning in self._leaves.meanings.items()
            ],
            "spared": self._leaves.spared,
            "were_starting_values": self._leaves.were_starting_values,
            "carried": self._truncation.carried if self._truncation else [],
        }


class Measuring(Part):
    """Runs the faulty script and the patched one alike: with torch's checks off, and nothing copied."""

    def __init__(self, patches: Patches, meaning: Meaning) -> None:
        self._began: float | None = None
        self._leaves = LeafWrites(Slots(), meaning.initialises)
        reference_run.install(patches, self._on_saved, copies=False)
        self._leaves.install(patches)
        allocations.start()

    def before_pass(self, done: int, roots: Sequence[Any], line: Place) -> None:
        self._leaves.before_pass(roots)
        self._on_saved(None)

    def report(self) -> dict[str, Any]:
        seconds = time.perf_counter() - self._began if self._began else 0
        sizes = (each.size for each in allocations.stop()[0])
        return {"seconds": seconds, "peak_bytes": max(itertools.accumulate(sizes, initial=0))}

    def _on_saved(self, tensor: Any) -> None:
        self._began = self._began or time.perf_counter()
