"""Finds the path of a module, and the name of a parameter or buffer, within the model that holds it."""

from __future__ import annotations

import gc
from typing import Any

import torch

from gradcase.tracer import memory
from gradcase.tracer.frames import Stack


class Names:
    """A snapshot of all live models. It searches the whole heap, so make one only for a new finding."""

    def __init__(self) -> None:
        modules = [
            thing
            for thing in gc.get_objects()
            if issubclass(type(thing), torch.nn.Module) and "_modules" in vars(thing)
        ]
        children = {id(child) for module in modules for child in module._modules.values()}
        self._paths: dict[int, tuple[str, Any]] = {}
        for root in modules:
            if id(root) not in children:
                self._walk(root, "")

    def _walk(self, module: Any, path: str) -> None:
        if id(module) not in self._paths:
            self._paths[id(module)] = (path, module)
            for name, child in module._modules.items():
                if child is not None and "_modules" in vars(child):
                    self._walk(child, f"{path}.{name}".lstrip("."))

    def module_running(self, stack: Stack | None) -> str | None:
        """Such as `layer1.0.relu (ReLU)`, or the class alone for a whole model."""
        module = stack.module() if stack and stack.module else None
        if module is None:
            return None
        path = self._paths.get(id(module), ("",))[0]
        return f"{path} ({type(module).__name__})" if path else type(module).__name__

    def owner_of(self, tensor: Any) -> tuple[str, str] | None:
        """`parameter` or `buffer`, and its name, if the tensor is one or shares memory with one."""
        address = memory.address_of(tensor)
        for path, module in self._paths.values():
            for kind in ("parameter", "buffer"):
                for name, candidate in vars(module).get(f"_{kind}s", {}).items():
                    if address and candidate is not None and memory.address_of(candidate) == address:
                        return kind, f"{path}.{name}".lstrip(".")
        return None
