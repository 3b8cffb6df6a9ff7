"""Remembers where views, inference tensors and backward hooks came from, and the latest writes.

torch refuses some writes because of how the tensor was made, which may have been far away.
"""

from __future__ import annotations

import collections
import functools
import sys
import weakref
from types import FrameType
from typing import Any, Callable, Iterable

import torch

from gradcase.tracer import memory
from gradcase.tracer.frames import Site, Stack, capture, site_of
from gradcase.tracer.patches import Patches

_WRITES_KEPT = 1024
_LONGEST_LIST = 64


class Origins:
    def __init__(self) -> None:
        # By identity, since a tensor's == compares values.
        self._sites: dict[int, tuple[weakref.ref[Any], Site]] = {}
        self._writes: collections.deque[tuple[int, int | None, Stack]] = collections.deque(
            maxlen=_WRITES_KEPT
        )

    def of(self, thing: object) -> Site | None:
        entry = self._sites.get(id(thing))
        return entry[1] if entry else None

    def note_variables(self, frame: FrameType, line: int, names: Iterable[str]) -> None:
        """The line has just bound these names."""
        variables = frame.f_locals
        values: list[Any] = [
            _attribute(variables.get("self"), name[1:]) if name[0] == "." else variables.get(name)
            for name in names
        ]
        short = (value for value in values if type(value) not in (list, tuple) or len(value) <= _LONGEST_LIST)
        with memory.unobserved():
            for tensor in memory.tensors_in(short):
                if tensor._is_view() or memory.is_inference(tensor):
                    self._note(tensor, site_of(frame, line))

    def note_write(self, tensor: Any, frame: FrameType, line: int | None = None) -> None:
        self._writes.append((id(_base_of(tensor)), memory.version_of(tensor), capture(frame, line)))

    def last_write_to(self, view: Any) -> Stack | None:
        """The write that gave the view's base its present version, if it was seen."""
        wanted = (id(_base_of(view)), memory.version_of(view))
        return next((write[2] for write in reversed(list(self._writes)) if write[:2] == wanted), None)

    def follow_hooks(self, patches: Patches) -> None:
        """A full backward hook wraps a module's inputs and outputs in views. Their origin is the hook."""
        hook_class = getattr(torch.utils.hooks, "BackwardHook", None)
        if hook_class is None:  # torch 1.7
            return
        for name in ("register_full_backward_hook", "register_full_backward_pre_hook"):
            if hasattr(torch.nn.Module, name):
                patches.replace(torch.nn.Module, name, self._registering(getattr(torch.nn.Module, name)))
        for name in ("setup_input_hook", "setup_output_hook"):
            patches.replace(hook_class, name, self._wrapping(getattr(hook_class, name)))

    def _registering(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def register(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            stack = capture(sys._getframe())
            self._note(module, stack.outside_torch)
            return original(module, *args, **kwargs)

        return register

    def _wrapping(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def wrap(hook: Any, values: Any) -> Any:
            views = original(hook, values)
            site = self.of(getattr(hook, "module", None))
            if site and views is not values:
                for view in memory.tensors_in(views if isinstance(views, tuple) else [views]):
                    self._note(view, site)
            return views

        return wrap

    def _note(self, thing: object, site: Site) -> None:
        key, sites = id(thing), self._sites
        if key not in sites:
            sites[key] = (weakref.ref(thing, lambda _: sites.pop(key, None)), site)


def _base_of(tensor: Any) -> Any:
    return tensor._base if tensor._is_view() else tensor


def _attribute(owner: object, name: str) -> Any:
    """Read from the instance's own dictionaries, so that no property runs."""
    if not issubclass(type(owner), torch.nn.Module):
        return None
    fields = vars(owner)
    return fields.get(name, fields.get("_buffers", {}).get(name))
