"""Remembers where views, inference tensors and backward hooks came from, and the latest writes.

torch refuses some writes because of how the tensor was made, which may have been far away.
"""

from __future__ import annotations

import collections
import functools
import weakref
from types import FrameType
from typing import Any, Callable, Iterable, NamedTuple

import torch

from gradcase.base.places import Place
from gradcase.guest.observe.frames import Stack, capture, place_of
from gradcase.guest.torch_api import memory, modules, python
from gradcase.guest.torch_api.patches import Patches
from gradcase.guest.torch_api.tensors import base_of, identity, is_inference, is_view, version_of

_WRITES_KEPT = 1024
_LONGEST_LIST = 64
_BUILT: weakref.WeakKeyDictionary[Any, Stack] = weakref.WeakKeyDictionary()


def building_of(stack: Stack | None) -> dict[str, Place]:
    """If the write is that of a layer with an `inplace` flag: the lines that built the layer."""
    module = stack.module() if stack and stack.module and stack.in_torch else None
    built = _BUILT.get(module) if "inplace" in getattr(type(module), "__constants__", ()) else None
    return (
        {"built": built.outside_torch, "built by": built.in_user_code or built.outside_torch} if built else {}
    )


class _Write(NamedTuple):
    base: int
    target: int
    version: int  # afterwards
    stack: Stack


class Origins:
    def __init__(self) -> None:
        # By identity, since a tensor's == compares values.
        self._places: dict[int, tuple[weakref.ref[Any], Place]] = {}
        self._writes: collections.deque[_Write] = collections.deque(maxlen=_WRITES_KEPT)

    def of(self, thing: object) -> Place | None:
        entry = self._places.get(id(thing))
        return entry[1] if entry else None

    def note_variables(self, frame: FrameType, line: int, names: Iterable[str]) -> None:
        """The line has just bound these names."""
        variables = frame.f_locals
        values: list[Any] = [
            modules.member(python.first_argument(frame), name[1:]) if name[0] == "." else variables.get(name)
            for name in names
        ]
        short = (value for value in values if type(value) not in (list, tuple) or len(value) <= _LONGEST_LIST)
        with memory.unobserved():
            for tensor in memory.tensors_in(short):
                if is_view(tensor) or is_inference(tensor):
                    self._note(tensor, place_of(frame, line))

    def note_write(self, tensor: Any, frame: FrameType, line: int | None = None) -> None:
        base, version = identity(base_of(tensor)), version_of(tensor) or 0
        self._writes.append(_Write(base, identity(tensor), version, capture(frame, line)))

    def write_that_spoilt(self, view: Any) -> Stack | None:
        """The first write through the view itself, or else the one that gave its base the present version."""
        found, base, later = None, identity(base_of(view)), (version_of(view) or 0) + 1
        for write in (each for each in reversed(list(self._writes)) if each.base == base):
            if write.version >= later:  # an earlier tensor had the same identity
                break
            if write.target == identity(view) or write.version == version_of(view):
                found = write.stack
            later = write.version
        return found

    def follow_modules(self, patches: Patches) -> None:
        build = torch.nn.Module.__init__

        @functools.wraps(build)
        def build_and_note(module: Any, /, *args: Any, **kwargs: Any) -> None:
            build(module, *args, **kwargs)
            if "inplace" in getattr(type(module), "__constants__", ()):  # torch's own layers with the flag
                _BUILT[module] = capture(python.frame())

        patches.replace(torch.nn.Module, "__init__", build_and_note)

    def follow_hooks(self, patches: Patches) -> None:
        """A full backward hook wraps a module's inputs and outputs in views. Their origin is the hook."""
        hook_class = modules.BACKWARD_HOOK
        if hook_class is None:
            return
        for name in ("register_full_backward_hook", "register_full_backward_pre_hook"):
            if hasattr(torch.nn.Module, name):
                patches.replace(torch.nn.Module, name, self._registering(getattr(torch.nn.Module, name)))
        for name in modules.HOOK_WRAPPERS:
            patches.replace(hook_class, name, self._wrapping(getattr(hook_class, name)))

    def _registering(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def register(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            stack = capture(python.frame())
            self._note(module, stack.outside_torch)
            return original(module, *args, **kwargs)

        return register

    def _wrapping(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def wrap(hook: Any, values: Any) -> Any:
            views = original(hook, values)
            place = self.of(getattr(hook, "module", None))
            if place and views is not values:
                for view in memory.tensors_in(views if isinstance(views, tuple) else [views]):
                    self._note(view, place)
            return views

        return wrap

    def _note(self, thing: object, place: Place) -> None:
        key, places = id(thing), self._places
        if key not in places:
            places[key] = (weakref.ref(thing, lambda _: places.pop(key, None)), place)
