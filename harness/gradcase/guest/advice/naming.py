"""Finds the path of a module, and the name of a parameter or buffer, within the model that holds it."""

from __future__ import annotations

import gc
from typing import Any

from gradcase.guest.observe.frames import Stack
from gradcase.guest.torch_api import memory, modules


class Names:
    """A snapshot of all live models. It searches the whole heap, so make one only for a new finding."""

    def __init__(self) -> None:
        live = list(filter(modules.is_module, gc.get_objects()))
        children = {id(child) for module in live for _, child in modules.children(module)}
        self._paths: dict[int, tuple[str, Any]] = {}
        for root in live:
            if id(root) not in children:
                self._walk(root, "")

    def _walk(self, module: Any, path: str) -> None:
        if id(module) not in self._paths:
            self._paths[id(module)] = (path, module)
            for name, child in modules.children(module):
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
            for kind, name, candidate in modules.own_tensors(module):
                if address and memory.address_of(candidate) == address:
                    return kind, f"{path}.{name}".lstrip(".")
        return None

    def is_held_by_a_module(self, address: int) -> bool:
        for _, module in self._paths.values():
            held = [each[-1] for each in (*modules.own_tensors(module), *modules.own_attributes(module))]
            if address in map(memory.address_of, memory.tensors_in(held)):
                return True
        return False
