"""TorchScript, whose writes pass through no line of Python."""

from __future__ import annotations

import re
import weakref
from typing import Any, Callable

import torch

from gradcase.guest.torch_api.patches import Patches

_WRITTEN_ARGUMENT = re.compile(r"Tensor\(\w!")


def follow_writers(patches: Patches, on_run: Callable[[], None]) -> None:
    """Calls `on_run` before the first run of each function or method that may write in place."""
    seen: weakref.WeakSet[Any] = weakref.WeakSet()

    def follow(kind: Any) -> None:
        original = kind.__call__

        def call(scripted: Any, /, *args: Any, **kwargs: Any) -> Any:
            if scripted not in seen:
                seen.add(scripted)
                if _may_write(scripted):
                    on_run()
            return original(scripted, *args, **kwargs)

        patches.replace(kind, "__call__", call)

    follow(torch._C.ScriptFunction)
    follow(torch._C.ScriptMethod)


def _may_write(scripted: Any) -> bool:
    try:
        return _writes(scripted.inlined_graph)
    except Exception:  # torch 1.7 does not show a node's schema
        return True


def _writes(block: Any) -> bool:
    return any(
        _WRITTEN_ARGUMENT.search(node.schema()) or any(map(_writes, node.blocks())) for node in block.nodes()
    )
