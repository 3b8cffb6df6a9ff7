"""Replaces Tensor's methods for tensors alone, while the class still gives out the originals.

pickle, torch.compile and every `__torch_function__` know a method by its identity.
"""

from __future__ import annotations

import functools
import inspect
from types import MethodType
from typing import Any, Callable

import torch

from gradcase.guest.torch_api.patches import Patches

_DATA = torch.Tensor.data


class _Method(staticmethod):  # type: ignore[type-arg]
    """A staticmethod, since that is what torch.compile unwraps when it reads a class's namespace."""

    def __init__(self, original: Any, stand_in: Callable[..., Any]) -> None:
        super().__init__(original)
        self.original, self._stand_in = original, functools.wraps(original)(stand_in)

    def __get__(self, tensor: Any, owner: type | None = None) -> Any:
        return self.original if owner is None or tensor is None else MethodType(self._stand_in, tensor)


class _Data(property):
    def __get__(self, tensor: Any, owner: type | None = None) -> Any:
        return _DATA if tensor is None else self.fget(tensor)  # type: ignore[misc]


def replace_method(patches: Patches, name: str, stand_in: Callable[..., Any]) -> None:
    patches.replace(torch.Tensor, name, _Method(getattr(torch.Tensor, name), stand_in))


def replace_data(patches: Patches, get: Callable[..., Any], set: Callable[..., Any]) -> None:
    patches.replace(torch.Tensor, "data", _Data(get, set, _DATA.__delete__))


def hide_from_inspection(patches: Patches) -> None:
    """torch.compile looks up a tensor subclass's methods with this function, which passes `__get__` by."""
    look_up = inspect.getattr_static

    @functools.wraps(look_up)
    def getattr_static(*args: Any, **kwargs: Any) -> Any:
        found = look_up(*args, **kwargs)
        return found.original if type(found) is _Method else _DATA if type(found) is _Data else found

    patches.replace(inspect, "getattr_static", getattr_static)
