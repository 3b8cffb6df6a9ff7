"""A checkpointed function that gives other values when backward runs it again.

The gradient is then not that of the loss that was computed. A sample of each tensor is kept from the first
run, since a checksum could not allow for kernels that round differently each time.
"""

from __future__ import annotations

import ast
import collections
import functools
import re
from types import FunctionType, MethodType
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import torch

from gradcase.base.places import Place
from gradcase.guest.checks.findings import spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.frames import Stack, capture, place_at
from gradcase.guest.observe.saving import Saver
from gradcase.guest.observe.watchlist import Watched, Watchlist
from gradcase.guest.torch_api import checkpoints, graph, memory, modules, python
from gradcase.guest.torch_api.compiling import is_compiling
from gradcase.guest.torch_api.patches import Patches
from gradcase.wire.findings import Finding

_SAMPLE = 509  # elements; a prime, so that it does not fall on one column
_RUNS_WITH_STATE, _MOST_STATE = 20, 16  # runs of one checkpoint in which its function's tensors are watched
_DRAWS = re.compile(r"dropout|rrelu|\brand|bernoulli|normal|uniform|multinomial|gumbel", re.IGNORECASE)
_SUMMARY = (
    "backward ran a checkpointed function again and got other values, so the gradient is not that of the loss"
)
_FOR_NOISE = (
    "The recomputation stops when RReLU saves its noise, before it has drawn it. Run the checkpoint under "
    "torch.utils.checkpoint.set_checkpoint_early_stop(False), or keep RReLU outside it."
)
_FOR_DRAW = (
    "Draw these random numbers outside the checkpoint and pass them in. preserve_rng_state=True restores "
    "torch's default generators, and no others."
)
_FOR_STATE = (
    "Change this tensor after backward, or write to a clone. The second run must start from the same values."
)
_FOR_UNKNOWN = (
    "Look for anything that the function reads and that changes before backward: an attribute, train() or "
    "eval() mode, or a loop's variable inside a lambda."
)

Guard = Callable[[Callable[[], Any]], Any]


class _Save(NamedTuple):
    order: int
    sample: Any
    is_activation: bool


class Recomputations:
    def __init__(
        self,
        watchlist: Watchlist,
        report: Callable[[Finding], None],
        saver_of: Callable[[Watched], Saver | None],
        guarded: Guard,
    ) -> None:
        self.watchlist, self.saver_of = watchlist, saver_of
        self._report, self._guarded = report, guarded
        self._runs: dict[Place, int] = collections.Counter()
        self.differing: dict[Region, None] = {}

    def install(self, patches: Patches) -> None:
        """A reentrant checkpoint saves nothing in its first run, so its outputs are compared."""
        forward = checkpoints.REENTRANT.forward

        @functools.wraps(forward)
        def forward_and_sample(ctx: Any, function: Any, *args: Any) -> Any:
            region = self._guarded(lambda: self.begin(function, args))
            outputs = forward(ctx, function, *args)
            if region:
                self._guarded(lambda: self._compare_later(ctx, region, outputs))
            return outputs

        patches.replace(checkpoints.REENTRANT, "forward", staticmethod(forward_and_sample))

    def begin(self, function: Any, arguments: Sequence[Any] = ()) -> Region:
        stack = capture(python.frame(), whole=True)
        self._runs[stack.outside_torch] += 1
        if self._runs[stack.outside_torch] > _RUNS_WITH_STATE:
            return Region(self, stack, [])
        given = filter(memory.is_readable, memory.tensors_in(arguments))
        return Region(self, stack, [*given, *_state_of(function)][:_MOST_STATE])

    def after_pass(self) -> None:
        for region in list(self.differing):
            del self.differing[region]
            if not region.was_reported:
                self._report(region.finding())

    def _compare_later(self, ctx: Any, region: Region, outputs: Any) -> None:
        samples, function = list(map(_sample, values.tensors_within(outputs))), ctx.run_function
        restores_generators = ctx.preserve_rng_state

        def compare(again: Any, earlier: set[Watched]) -> None:
            if any(map(_differ, samples, map(_sample, values.tensors_within(again)))):
                saves = [each.saved for each in list(self.watchlist.alive) if each not in earlier]
                draws = {stack.outside_torch: stack for stack in saves if _is_a_draw(stack)}
                region.note_difference(
                    0, draws.popitem()[1] if len(draws) == 1 and not restores_generators else None
                )

        def run_again(*args: Any) -> Any:
            if is_compiling():
                return function(*args)
            earlier = set(self.watchlist.alive)
            again = function(*args)
            self._guarded(lambda: compare(again, earlier))
            return again

        ctx.run_function = run_again


class Region:
    """One first run of a checkpointed function."""

    def __init__(self, owner: Recomputations, stack: Stack, state: Sequence[Any]) -> None:
        self._owner, self._stack = owner, stack
        self._saves: dict[Watched, _Save] = {}
        self._first: tuple[int, Stack | None] | None = None
        self._is_noise = self.was_reported = False
        self._state = []
        for tensor in state:
            watched = Watched(memory.unversioned(tensor), stack, memory.address_of(tensor))
            watched.on_hidden_write = functools.partial(lambda each, _: owner.watchlist.remove(each), watched)
            owner.watchlist.add(watched, with_contents=True)
            self._state.append(watched)

    def __del__(self) -> None:
        for watched in self._state:
            self._owner.watchlist.remove(watched)
            watched.tensor = watched.on_hidden_write = None

    def on_save(self, watched: Watched, tensor: Any) -> None:
        if watched.fingerprint is not None:
            sample = _sample(tensor) if tensor.requires_grad else None
            self._saves[watched] = _Save(len(self._saves), sample, tensor.requires_grad)

    def on_end(self) -> None:
        """Some kernels fill a tensor only after it has been saved."""
        with memory.unobserved():
            for watched, save in self._saves.items():
                if not save.is_activation:
                    self._saves[watched] = save._replace(sample=_sample(watched.tensor))

    def on_recomputed(self, watched: Watched, tensor: Any, was_reported: bool) -> None:
        self.was_reported |= was_reported
        save = self._saves.get(watched)
        if save is None or not _differ(save.sample, _sample(tensor)):
            return
        saver = self._owner.saver_of(watched)
        is_mask = tensor.dtype == torch.bool
        if save.is_activation or is_mask or (saver and graph.holds_an_operand(saver.slot)):
            self._is_noise |= bool(
                saver and saver.slot.endswith("noise") and save.order >= len(self._saves) - 2
            )
            self.note_difference(save.order, watched.saved)

    def note_difference(self, order: int, saved: Stack | None) -> None:
        if self._first is None or order < self._first[0]:
            self._first = (order, saved)
        self._owner.differing[self] = None

    def finding(self) -> Finding:
        saved = self._first[1] if self._first else None
        writes = [each.hidden_write.stack for each in self._state if each.hidden_write]
        write, advice = None, _FOR_UNKNOWN
        if writes:
            write, advice = (
                writes[0] if len({each and each.outside_torch for each in writes}) == 1 else None,
                _FOR_STATE,
            )
        elif saved and (place := _line_that_drew(saved)):
            write = saved._replace(outside_torch=place, in_user_code=None)
            advice = _FOR_NOISE if self._is_noise else _FOR_DRAW
        places = {"saved": (saved or self._stack).outside_torch, "needed": self._stack.outside_torch}
        return spoilt_values("recomputation", _SUMMARY, advice, write, is_certain=True, **places)


def _state_of(function: Any, depth: int = 2) -> Iterator[Any]:
    """The tensors that it can read besides its arguments, but for parameters and running statistics."""
    if values.is_a(function, torch.Tensor):
        if not function.requires_grad and memory.is_readable(function):
            yield function
    elif modules.is_module(function):
        if not hasattr(function, "track_running_stats"):
            buffers = [tensor for kind, _, tensor in modules.own_tensors(function) if kind == "buffer"]
            attributes = list(memory.tensors_in(value for _, value in modules.own_attributes(function)))
            for each in (*buffers, *attributes, *(child for _, child in modules.children(function))):
                yield from _state_of(each, depth)
    elif depth and type(function) in (list, tuple):
        yield from (state for each in values.items_of(function) for state in _state_of(each, depth - 1))
    elif depth and type(function) is MethodType:
        yield from _state_of(function.__self__, depth - 1)
    elif depth and type(function) is functools.partial:
        yield from (state for each in (function.func, *function.args) for state in _state_of(each, depth - 1))
    elif depth and type(function) is FunctionType:
        for each in python.named_by(function):
            yield from _state_of(each, depth - 1)


def _is_a_draw(stack: Stack) -> bool:
    return bool(_DRAWS.search((stack.in_torch or stack.outside_torch).source.partition("#")[0]))


def _line_that_drew(saved: Stack) -> Place | None:
    """The one that saved the tensor, or the one that bound a variable which it uses."""
    place = saved.outside_torch
    if _is_a_draw(saved):
        return place
    statement = statements.at(place.file, place.line)
    names = [node.id for node in statement.walk() if isinstance(node, ast.Name)] if statement else []
    bindings = [statements.binding_of(name, place.file, statement) for name in names if statement]
    lines = {
        binding.lines.start
        for binding in filter(None, bindings)
        if any(
            isinstance(node, ast.Call) and _DRAWS.search(syntax.last_name(node)) for node in binding.walk()
        )
    }
    return place_at(place.file, lines.pop()) if len(lines) == 1 else None


def _sample(tensor: Any) -> Any:
    if (
        tensor is None
        or not memory.is_readable(tensor)
        or not (tensor.is_floating_point() or tensor.dtype == torch.bool)
    ):
        return None
    with memory.out_of_sight():
        flat = memory.detached(tensor).reshape(-1)
        return flat[:: flat.numel() // _SAMPLE | 1].clone()


def _differ(first: Any, second: Any) -> bool:
    if first is None or second is None or first.shape != second.shape or first.dtype != second.dtype:
        return False
    # A GPU's kernels may add in another order each time, and in half precision that shows.
    is_exact = first.device.type == "cpu" and first.dtype in (torch.float32, torch.float64)
    with memory.out_of_sight():
        first, second = first.cpu().double(), second.cpu().double()
        finite = first.isfinite()
        if not torch.equal(finite, second.isfinite()):
            return True
        return bool((first - second)[finite].norm() > (1e-3 if is_exact else 5e-2) * first[finite].norm())
