"""A record for comparing releases. The program is the same on each, so all is recorded as it happens."""

from __future__ import annotations

import collections
import itertools
from typing import Any, Callable, Iterable, Sequence

import torch

from gradcase.guest.record.recorder import Recorder, unseen
from gradcase.guest.record.search import search
from gradcase.guest.record.sketch import sketch
from gradcase.guest.record.slots import Slot, script_variables
from gradcase.guest.torch_api import graph, memory
from gradcase.guest.torch_api.tensors import version_of
from gradcase.wire.record import GRADIENT, LOSS, NO_TENSOR, RESULT, VALUE, Sketch
from gradcase.wire.try_settings import RATE, START

_ENTRIES_IN_DETAIL = 30_000  # after which a step gives only its loss
_MOST_VARIABLES, _LOOKS_A_STEP, _READINGS_A_STEP = 200, 30, 2000
_LARGE = 1_000_000


class Timeline(Recorder):
    def __init__(self, after_pass: Callable[[], None]) -> None:
        super().__init__(script_variables)
        self.slots.rebinds_leaves = False
        self.detailed_steps = 0
        self._after_pass = after_pass
        self._starts: dict[int, Sketch | None] = {}
        self._large: dict[str, tuple[Any, int | None, Sketch | None]] = {}
        self._readings: collections.Counter[int] = collections.Counter()

    def weights(self) -> list[Slot]:
        """The parameters, buffers and other leaves that the program has now."""
        with self._looking():
            return [slot for slot in self.slots if slot.kind != "tensor"]

    def note_starts(self) -> None:
        for slot in self.weights():
            if slot.is_leaf:
                with unseen():
                    self._starts[slot.index] = sketch(slot.tensor)

    def note_reading(self, where: str, thing: Any) -> None:
        """The program prints, converts or saves these numbers, so they are among its results."""
        if self.is_quiet or self._in_a_pass or self._readings[self.step] >= _READINGS_A_STEP:
            return
        self._readings[self.step] += 1
        with self._guard, unseen():
            if self._readings[self.step] <= _LOOKS_A_STEP:
                self._add_variables(self.variables(), with_computed=True)
            for found in itertools.islice(search([("", thing)]), _MOST_VARIABLES):
                self._add(RESULT, NO_TENSOR, sketch(found.tensor), f"value{found.name} read at {where}")

    def run_pass(
        self, roots: Sequence[Any], inputs: Sequence[Any], accumulates: bool, run: Callable[[], Any]
    ) -> Any:
        if self._in_a_pass:
            return run()
        self.is_quiet |= len(self._entries) > _ENTRIES_IN_DETAIL
        leaves = [] if self.is_quiet else graph.leaves_below(roots)
        if not self.is_quiet:
            self.detailed_steps = self.step
            with self._looking():
                self.slots.add_reached(leaves)
                self._add_variables(self.variables(), with_computed=False)
        if self.step == 1:
            self.note_starts()
        with unseen():
            for root in memory.tensors_in(roots):
                self._add(LOSS, NO_TENSOR, sketch(root))
        self._in_a_pass = True
        try:
            gradients = run()
        finally:
            self._in_a_pass = False
        if not self.is_quiet:
            self._add_gradients(
                ((leaf, leaf.grad) for leaf in leaves) if accumulates else zip(inputs, gradients)
            )
        self._after_pass()
        return gradients

    def close(self) -> None:
        with self._looking():
            for index, start in self._starts.items():
                self._add(START, index, start)
            for slot in self.slots:
                if slot.kind != "tensor":
                    self._add(VALUE, slot.index, sketch(slot.tensor), at_mark=True)
            self._large.clear()  # a write through `.data` moves no version
            self._add_variables(self.variables(), with_computed=True, at_mark=True)

    def _add_gradients(self, gradients: Iterable[tuple[Any, Any]]) -> None:
        with unseen():
            named = [(self.slots.of(tensor), gradient) for tensor, gradient in gradients]
            # torch's order of the leaves is no part of the program.
            for index, gradient in sorted({slot.index: gradient for slot, gradient in named if slot}.items()):
                self._add(GRADIENT, index, None if gradient is None else sketch(gradient), "computed")
            for at, (slot, gradient) in enumerate(named):
                if not slot and gradient is not None:
                    self._add(RESULT, NO_TENSOR, sketch(gradient), f"result {at + 1} of autograd.grad")
            for slot in self.slots:
                if slot.kind == "buffer":
                    self._add(VALUE, slot.index, self._sketch(slot.name, slot.tensor))

    def _add_applied(self, optimizer: Any) -> None:
        super()._add_applied(optimizer)
        for group in optimizer.param_groups:
            if group.get("lr") is not None and (
                first := group["params"] and self.slots.of(group["params"][0])
            ):
                self._add(RATE, first.index, sketch(torch.as_tensor(group["lr"], dtype=torch.float64)))

    def _add_variables(
        self, variables: Iterable[tuple[str, Any]], *, with_computed: bool, at_mark: bool = False
    ) -> None:
        plain = (
            found
            for found in search(variables)
            if found.kind == "tensor" and (with_computed or not found.tensor.requires_grad)
        )
        for found in itertools.islice(plain, _MOST_VARIABLES):
            self._add(VALUE, NO_TENSOR, self._sketch(found.name, found.tensor), found.name, at_mark)

    def _sketch(self, name: str, tensor: Any) -> Sketch | None:
        """A data set is read once, and not in every step."""
        known, version, found = self._large.get(name, (None, None, None))
        if known is not tensor or version is None or version != version_of(tensor):
            found = sketch(tensor)
            if found and tensor.numel() > _LARGE:
                self._large[name] = tensor, version_of(tensor), found
        return found
