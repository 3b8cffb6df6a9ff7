"""The tensors that a recorder follows, and what has become of their gradients."""

from __future__ import annotations

import sys
from typing import Any, Iterable, Iterator, Sequence

from gradcase.guest.observe.frames import Owner, owner_of
from gradcase.guest.record.search import Found, kind_of, search
from gradcase.guest.record.sketch import has_values, sketch
from gradcase.guest.torch_api import memory, python
from gradcase.guest.torch_api.tensors import storage_of, version_of
from gradcase.wire.record import Sketch, Tracked


class Slot:
    """One name in the program. A fix may bind a new tensor to it where the fault wrote to the old one."""

    def __init__(self, index: int, found: Found, start: Sketch, is_late: bool) -> None:
        self.index, self.start, self.is_late = index, start, is_late
        self.name, self.kind, self.tensor = found
        self.is_leaf = self.kind in ("parameter", "leaf")
        self.is_trainable = self.is_leaf and self.tensor.requires_grad
        self.listed: int | None = None
        self.is_optimized = self.is_saved = self.was_updated = False
        self.unused: Sketch | None = None  # the latest gradient of this period, unless it has been applied
        self._is_cleared = self._was_left = False
        self._value: Sketch | None = None  # as it was when `unused` was computed
        self._returned: Any = None  # by torch.autograd.grad, in this period
        self._left: Any = None  # in `.grad`, at this version:
        self._left_version: int | None = None

    def tracked(self) -> Tracked:
        is_carried = self._was_left and not self._is_cleared
        flags = (self.is_trainable, self.is_optimized, self.is_saved, self._is_cleared, is_carried)
        return Tracked(self.name, self.kind, self.start, self.is_late, self.listed, *flags)

    def gradient(self) -> Sketch | None:
        gradient = self._returned if self.tensor.grad is None else self.tensor.grad
        return None if gradient is None else sketch(gradient)

    def note_accumulated(self) -> None:
        gradient = self.tensor.grad if self.is_leaf else None
        if gradient is not None and (
            gradient is not self._left or version_of(gradient) != self._left_version
        ):
            self._left, self._left_version = gradient, version_of(gradient)
            self._note_computed(gradient)

    def note_returned(self, gradient: Any) -> None:
        self._returned = gradient.detach().clone() if self._returned is None else self._returned + gradient
        self._note_computed(self._returned)

    def catch_up(self) -> Sketch | None:
        """The gradient that has been applied by hand since the last call, if one has."""
        if self._left is not None:
            is_zeroed = version_of(self._left) != self._left_version and _is_zero(self._left)
            if is_zeroed or self.tensor.grad is not self._left:
                self._is_cleared, self._left = True, None
        if not self.unused or self.is_optimized or sketch(self.tensor) == self._value:
            return None
        applied, self.unused, self._returned, self.was_updated = self.unused, None, None, True
        return applied

    def end_period(self, clear: bool) -> None:
        self._was_left |= self.was_updated and self._left is not None
        self.unused, self._returned, self.was_updated = None, None, False
        if clear:
            self.tensor.grad = self._left = None

    def _note_computed(self, gradient: Any) -> None:
        self.unused = sketch(gradient)
        self._value = None if self.is_optimized else sketch(self.tensor)


class Slots:
    def __init__(self) -> None:
        self.have_begun = False
        self.rebinds_leaves = self.follows_plain_tensors = True
        self._stand_ins: dict[int, tuple[Any, Any]] = {}
        self._unreadable: dict[int, Found] = {}
        self._all: list[Slot] = []
        self._by_name: dict[str, Slot] = {}
        self._by_identity: dict[int, Slot] = {}
        self._by_address: dict[int, list[Slot]] = {}
        self._saved: dict[int, Any] = {}  # weak references, by address

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._all)

    def of(self, tensor: Any) -> Slot | None:
        return self._by_identity.get(id(tensor))

    def hide(self, stand_in: Any, leaf: Any) -> None:
        """A leaf that is the reference run's, and takes the gradient for one of the program's."""
        self._stand_ins[id(stand_in)] = stand_in, leaf

    def owner_of(self, leaf: Any) -> Any:
        return self._stand_ins.get(id(leaf), (None, leaf))[1]

    def unreadable(self) -> list[str]:
        """The weights that never got a slot. A lazy or a meta one has no values to compare."""
        return [
            found.name
            for found in self._unreadable.values()
            if not self.of(found.tensor) and found.tensor.requires_grad and has_values(found.tensor)
        ]

    def follow(self, variables: Iterable[tuple[str, Any]]) -> None:
        for found in search(variables):
            slot = self._by_name.get(found.name)
            if self.of(found.tensor) or (found.kind == "tensor" and not self.follows_plain_tensors):
                continue
            is_leaf = found.kind in ("parameter", "leaf")
            if slot and slot.is_leaf == is_leaf and (self.rebinds_leaves or not is_leaf):
                self._by_identity.pop(id(slot.tensor), None)
                slot.tensor = found.tensor
                self._by_identity[id(slot.tensor)] = slot
            elif (found.kind != "tensor" or not found.tensor.requires_grad) and (slot := self._add(found)):
                self._by_name[found.name] = slot
        self._by_address = {}
        for slot in self._all:
            if slot.kind == "tensor":
                self._by_address.setdefault(memory.address_of(slot.tensor), []).append(slot)

    def add_listed(self, leaves: Sequence[Any]) -> None:
        for at, tensor in enumerate(leaves):
            if slot := self.of(tensor) or self._add(Found(f"leaves[{at}]", kind_of(tensor), tensor)):
                slot.listed, slot.is_leaf = at, True

    def add_optimized(self, tensors: Sequence[Any]) -> list[Slot]:
        slots = [
            self.of(t) or self._add(Found(f"an optimizer's parameter {at}", kind_of(t), t))
            for at, t in enumerate(tensors)
        ]
        for slot in filter(None, slots):
            slot.is_optimized = True
        return list(filter(None, slots))

    def add_reached(self, leaves: Sequence[Any]) -> None:
        """The leaves of a backward pass. One that was made in this step is named by a caller's variable."""
        if new := [leaf for leaf in leaves if not self.of(leaf) and id(leaf) not in self._stand_ins]:
            names = {id(found.tensor): found.name for found in search(callers_variables())}
            for leaf in new:
                self._add(
                    Found(names.get(id(leaf), f"a leaf of shape {list(leaf.shape)}"), kind_of(leaf), leaf)
                )

    def note_saved(self, tensor: Any) -> None:
        address = memory.address_of(tensor)
        self._saved[address] = storage_of(tensor)
        for slot in self._by_address.get(address, ()):
            slot.is_saved = True

    def _add(self, found: Found) -> Slot | None:
        start = sketch(found.tensor)
        if start is None:
            self._unreadable[id(found.tensor)] = found
            return None
        slot = self._by_identity[id(found.tensor)] = Slot(len(self._all), found, start, self.have_begun)
        storage = self._saved.get(memory.address_of(found.tensor))
        slot.is_saved = storage is not None and not storage.expired()
        self._all.append(slot)
        return slot


def callers_frames() -> list[Any]:
    """Those of the user's functions that are running, the outermost first."""
    frames = []
    frame: Any = python.frame()
    while frame is not None:
        is_ours = frame.f_globals.get("__name__", "").startswith("gradcase.")
        if not is_ours and owner_of(frame.f_code.co_filename) is Owner.USER:
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def callers_variables() -> Iterator[tuple[str, Any]]:
    return (pair for each in callers_frames() for pair in list(each.f_locals.items()) if pair[0][:2] != "__")


def script_variables() -> Iterable[tuple[str, Any]]:
    main = vars(sys.modules["__main__"])
    return [*((name, value) for name, value in list(main.items()) if name[:2] != "__"), *callers_variables()]


def _is_zero(gradient: Any) -> bool:
    found = sketch(gradient)
    return bool(found and not found.norm and not found.extremes)
