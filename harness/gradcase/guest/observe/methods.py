"""Sees the writes that go through Tensor's methods, its operators and `.data`, in any thread."""

from __future__ import annotations

from types import FrameType
from typing import Any, Callable, NamedTuple, Optional, Protocol

import torch

from gradcase.guest.observe.attention import FRESH, NEW, Attention
from gradcase.guest.observe.origins import Origins
from gradcase.guest.observe.watchlist import Turn, Watched, Watchlist
from gradcase.guest.torch_api import memory, python, stand_ins
from gradcase.guest.torch_api.compiling import is_compiling
from gradcase.guest.torch_api.patches import Patches

_OPERATORS = "add sub mul truediv div floordiv mod pow and or xor lshift rshift"
_NOT_WRITES = {"requires_grad_", "share_memory_", "detach_", "rename_", "_coalesced_"}

Afterwards = Optional[Callable[[], None]]


class Listener(Protocol):
    def before_write(self, call: WriteCall) -> Afterwards: ...

    def on_alias(self, is_new: bool) -> None:
        """`.data`, `.numpy()` or `.detach()` will give an alias, at a new site or of a watched tensor."""

    def on_refusal(self, error: RuntimeError, tensor: Any, method: str) -> None: ...

    def on_failure(self, what: str, error: Exception) -> None: ...


class WriteCall(NamedTuple):
    frame: FrameType
    method: str
    original: Callable[..., Any]
    tensor: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Methods:
    def __init__(
        self, watchlist: Watchlist, origins: Origins, attention: Attention, listener: Listener
    ) -> None:
        self._watchlist, self._origins, self._listener = watchlist, origins, listener
        self._attention = attention

    def install(self, patches: Patches, around: Callable[[Any, str], Any] | None = None) -> None:
        """`around` wraps each writing method first."""
        for name in writing_methods():
            original = getattr(torch.Tensor, name)
            inner = around(original, name) if around else original
            stand_ins.replace_method(patches, name, self._watching(inner, name))
        stand_ins.replace_method(patches, "numpy", self._sharing(torch.Tensor.numpy))
        stand_ins.replace_method(patches, "detach", self._sharing(torch.Tensor.detach, hides_writes=False))
        data = torch.Tensor.data
        stand_ins.replace_data(patches, self._sharing(data.__get__), self._watching(data.__set__, "data"))
        stand_ins.hide_from_inspection(patches)

    def _watching(self, original: Callable[..., Any], name: str) -> Callable[..., Any]:
        watchlist, listener, meet = self._watchlist, self._listener, self._attention.meet

        def write(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(tensor, *args, **kwargs)
            claimed: list[Watched] = []
            afterwards, runs = None, 0
            try:
                frame = python.frame(1)
                if (runs := meet((id(frame.f_code), frame.f_lasti))) <= FRESH:
                    afterwards = listener.before_write(WriteCall(frame, name, original, tensor, args, kwargs))
                if watchlist.alive:
                    with memory.unobserved():
                        claimed = watchlist.claim(watchlist.at(memory.address_of(tensor)))
            except Exception as failure:
                listener.on_failure("some writes", failure)
            try:
                result = original(tensor, *args, **kwargs)
            except BaseException as error:
                self._settle(tensor, name, claimed, None)
                if isinstance(error, RuntimeError):
                    listener.on_refusal(error, tensor, name)
                raise
            # An optimizer's writes, step after step, are most of all writes and of no further interest.
            if runs <= FRESH or claimed or torch.is_grad_enabled():
                self._settle(tensor, name, claimed, afterwards)
            return result

        return write

    def _settle(self, tensor: Any, name: str, claimed: list[Watched], afterwards: Afterwards) -> None:
        watchlist = self._watchlist
        try:
            with memory.unobserved():
                # The write itself may have saved an alias, as `x *= x` does.
                aliases = watchlist.at(memory.address_of(tensor)) if watchlist.alive else []
                if claimed or aliases:
                    watchlist.settle(
                        claimed, aliases, Turn(python.frame(), 0, names_a_writer=True, method=name)
                    )
                if tensor.requires_grad:
                    self._origins.note_write(tensor, python.frame())
            if afterwards:
                afterwards()
        except Exception as failure:
            self._listener.on_failure("some writes", failure)

    def _sharing(self, original: Callable[..., Any], hides_writes: bool = True) -> Callable[..., Any]:
        watchlist, listener, count = self._watchlist, self._listener, self._attention.count

        def share(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(tensor, *args, **kwargs)
            try:
                frame = python.frame(1)
                is_new = count((id(frame.f_code), frame.f_lasti)) <= NEW
                aliases = []
                if hides_writes and watchlist.alive:
                    with memory.unobserved():
                        aliases = watchlist.at(memory.address_of(tensor))
                        for watched in aliases:
                            watchlist.update(watched)
                        watchlist.share(aliases)
                if aliases or is_new:
                    listener.on_alias(is_new)
            except Exception as failure:
                listener.on_failure("some writes through .data or NumPy", failure)
            return original(tensor, *args, **kwargs)

        return share


def writing_methods() -> list[str]:
    operators = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS.split())}
    return [
        name
        for name in dir(torch.Tensor)
        if name in operators or (name.endswith("_") and not name.endswith("__") and name not in _NOT_WRITES)
    ]
