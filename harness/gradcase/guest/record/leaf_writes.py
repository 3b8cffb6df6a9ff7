"""What a script means by a write to a leaf that requires grad, which torch refuses.

It is either an update of the leaf, which autograd is not to see, or a part of the forward pass, through
which the gradient flows back to the value that the leaf had. Where both are plausible, the run stops.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple, Sequence

import torch

from gradcase.base.places import Place
from gradcase.guest.observe.frames import capture
from gradcase.guest.observe.methods import writing_methods
from gradcase.guest.record.sketch import sketch
from gradcase.guest.record.slots import Slots
from gradcase.guest.torch_api import graph, memory, operators, python
from gradcase.guest.torch_api.patches import Patches
from gradcase.guest.torch_api.tensors import base_of

UPDATE, FORWARD = "update", "forward"


class TwoMeanings(RuntimeError):
    pass


class _Written(NamedTuple):
    leaf: Any
    value: Any
    """Its sketch after the write."""


class LeafWrites:
    def __init__(self, slots: Slots, initialises: bool) -> None:
        """With `initialises`, what is written before the first backward pass is a starting value."""
        self.meanings: dict[Place, str] = {}
        self._slots = slots
        self._initialises = initialises
        self._has_trained = False
        self._in_the_graph: list[Any] = []
        self._written: dict[int, _Written] = {}

    def install(self, patches: Patches) -> None:
        methods = [(torch.Tensor, name) for name in writing_methods()]
        for owner, name in (*methods, *operators.writing_functions()):
            operators.replace_operator(patches, owner, name, self._allowing(getattr(owner, name)))

    def before_pass(self, roots: Sequence[Any]) -> None:
        """Each becomes a leaf again, unless it is the loss itself. The graph keeps the write."""
        self._has_trained = True
        losses = [id(base_of(root)) for root in memory.tensors_in(roots)]
        written, self._in_the_graph = (
            self._in_the_graph,
            [each for each in self._in_the_graph if id(each) in losses],
        )
        for leaf in written:
            if id(leaf) not in losses:
                self._written[id(leaf)] = _Written(leaf.detach_().requires_grad_(), sketch(leaf))

    @property
    def spared(self) -> list[str]:
        """The names of the leaves that a patch may leave unwritten."""
        slots = (self._slots.of(each.leaf) for each in self._written.values())
        return [slot.name for slot in slots if slot]

    @property
    def were_starting_values(self) -> bool:
        """A leaf that was taken for an input has been trained since."""
        return any(sketch(each.leaf) != each.value for each in self._written.values())

    def _allowing(self, write: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(write)
        def allowed(target: Any, /, *args: Any, **kwargs: Any) -> Any:
            leaf = base_of(target) if isinstance(target, torch.Tensor) and torch.is_grad_enabled() else None
            if leaf is None or not (leaf.requires_grad and leaf.is_leaf):
                return write(target, *args, **kwargs)
            stack = capture(python.frame(), whole=True)
            meaning = self._meaning(leaf, [*args, *kwargs.values()], in_a_module=stack.module is not None)
            self.meanings.setdefault(stack.outside_torch, meaning)
            if meaning == FORWARD:
                self._put_in_the_graph(leaf)
                return write(target, *args, **kwargs)
            with torch.no_grad():
                return write(target, *args, **kwargs)

        return allowed

    def _meaning(self, leaf: Any, operands: list[Any], in_a_module: bool) -> str:
        slot = self._slots.of(leaf)
        is_parameter = isinstance(leaf, torch.nn.Parameter)
        is_optimized = bool(slot and slot.is_optimized)
        was_an_input = id(leaf) in self._written and in_a_module
        is_trained = is_parameter or is_optimized or (leaf.grad is not None and not was_an_input)
        if not is_trained and (in_a_module or self._has_trained or not self._initialises):
            return FORWARD
        if in_a_module:
            raise TwoMeanings(
                "a forward pass writes to a parameter, which may be meant to last or to be differentiated"
            )
        tensors = [each for each in memory.tensors_in(operands) if each.requires_grad]
        sources = [*graph.leaves_below(tensors), *(each for each in tensors if each.is_leaf)]
        if (
            self._has_trained
            and (is_optimized or not is_parameter)
            and any(each is not leaf for each in sources)
        ):
            raise TwoMeanings("a trained tensor is written with values that have gradients of their own")
        return UPDATE

    def _put_in_the_graph(self, leaf: Any) -> None:
        def hand_over(gradient: Any) -> None:
            leaf.grad = gradient.clone() if leaf.grad is None else leaf.grad + gradient

        self._slots.add_reached([leaf])
        earlier = leaf.detach().clone().requires_grad_()
        earlier.register_hook(hand_over)
        self._slots.hide(earlier, leaf)
        leaf.requires_grad_(False).copy_(earlier)
        self._in_the_graph.append(leaf)
