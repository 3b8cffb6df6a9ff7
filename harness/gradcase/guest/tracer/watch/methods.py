"""Sees the writes that go through Tensor's methods, its operators and `.data`, in any thread."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch

from gradcase.guest.tracer.compat import memory, python
from gradcase.guest.tracer.compat.patches import Patches
from gradcase.guest.tracer.watch.origins import Origins
from gradcase.guest.tracer.watch.watchlist import Turn, Watchlist

_OPERATORS = "add sub mul truediv div floordiv mod pow and or xor lshift rshift"
_NOT_WRITES = {"requires_grad_", "share_memory_", "detach_", "rename_", "_coalesced_"}

OnError = Callable[[RuntimeError, Any, str], None]


def install(patches: Patches, watchlist: Watchlist, origins: Origins, on_error: OnError) -> None:
    """`on_error` is given each error that a write raises, with the tensor and the method's name."""

    def watching(original: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(original)
        def write(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            address = 0
            claimed = []
            if watchlist.alive:
                with memory.unobserved():
                    address = memory.address_of(tensor)
                    claimed = watchlist.at(address)
                    watchlist.claim(claimed)
            try:
                result = original(tensor, *args, **kwargs)
            except RuntimeError as error:
                on_error(error, tensor, name)
                raise
            finally:
                if claimed or watchlist.alive:
                    with memory.unobserved():
                        # The write itself may have saved an alias, as `x *= x` does.
                        aliases = watchlist.at(address or memory.address_of(tensor))
                        if claimed or aliases:
                            watchlist.settle(
                                claimed, aliases, Turn(python.frame(), 0, names_a_writer=True, method=name)
                            )
            with memory.unobserved():
                if tensor.requires_grad:
                    origins.note_write(tensor, python.frame(1))
            return result

        return write

    def sharing(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def share(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            if watchlist.alive:
                with memory.unobserved():
                    aliases = watchlist.at(memory.address_of(tensor))
                    for watched in aliases:
                        watchlist.update(watched)
                    watchlist.share(aliases)
            return original(tensor, *args, **kwargs)

        return share

    for name in writing_methods():
        patches.replace(torch.Tensor, name, watching(getattr(torch.Tensor, name), name))
    patches.replace(torch.Tensor, "numpy", sharing(torch.Tensor.numpy))
    data = torch.Tensor.data
    replacement = property(sharing(data.__get__), watching(data.__set__, "data"), data.__delete__)
    patches.replace(torch.Tensor, "data", replacement)


def writing_methods() -> list[str]:
    operators = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS.split())}
    return [
        name
        for name in dir(torch.Tensor)
        if name in operators or (name.endswith("_") and not name.endswith("__") and name not in _NOT_WRITES)
    ]
