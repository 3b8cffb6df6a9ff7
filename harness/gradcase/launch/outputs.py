"""What a run gave out besides its tensors: its streams, and the files that it wrote."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path
from typing import List, Mapping

import msgspec

from gradcase.launch.confinement.room import Room
from gradcase.launch.script import Ending
from gradcase.wire.numbers import Numbers

_LONGEST_TEXT = 2_000_000
# Those of torch.save, pickle and NumPy, whose numbers the guest has recorded. Their bytes hold addresses too.
_RECORDED = (b"PK\x03\x04", b"\x80", b"\x93NUMPY")


def numbers_of(ending: Ending) -> list[Numbers]:
    """A launcher or a data loader imports torch too, and runs no backward pass."""
    processes = msgspec.convert(ending.values("numbers"), List[Numbers])
    processes = sorted(
        [each for each in processes if each.passes] or processes[-1:], key=lambda each: each.rank
    )
    return [
        *(msgspec.structs.replace(each, outputs=ending.outputs) for each in processes[:1]),
        *processes[1:],
    ]


def outputs_of(room: Room, streams: Mapping[str, Path]) -> dict[str, str]:
    """Hidden folders hold caches, and a Python file is a copy of the source, which a patch changes."""
    outputs = {name: room.real_paths(path.read_text("utf-8", "replace")) for name, path in streams.items()}
    for meant, written in sorted(room.written().items()):
        name = os.path.relpath(meant) if meant.is_relative_to(Path.cwd()) else str(meant)
        if meant.suffix != ".py" and not any(part.startswith(".") for part in Path(name).parts):
            with contextlib.suppress(PermissionError):  # the script closed it to its owner
                outputs[f"`{name}`"] = room.real_paths(_contents(written))
    return outputs


def _contents(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_LONGEST_TEXT)
        if start.startswith(_RECORDED):
            return ""
        digest = hashlib.sha256(start)
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
        is_text = b"\0" not in start
        whole = f"\nchecksum_{digest.hexdigest()[:12]}" * (not is_text or file.tell() > len(start))
    return start.decode(errors="replace") * is_text + whole
