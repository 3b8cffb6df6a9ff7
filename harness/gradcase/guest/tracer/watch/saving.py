"""Records each tensor that autograd saves, and checks it when backward takes it out again."""

from __future__ import annotations

import threading
import weakref
from types import FrameType
from typing import Any, Callable, NamedTuple

import torch

from gradcase.guest.tracer.compat import graph, hook_stack, memory, python
from gradcase.guest.tracer.compat.hook_stack import Hook, Hooks
from gradcase.guest.tracer.compat.patches import Patches
from gradcase.guest.tracer.compat.tensors import base_of, identity, version
from gradcase.guest.tracer.compat.version_error import VersionError
from gradcase.guest.tracer.watch.frames import capture
from gradcase.guest.tracer.watch.passes import Pass, Passes
from gradcase.guest.tracer.watch.watchlist import Watched, Watchlist


class Saver(NamedTuple):
    """The node that holds a saved tensor."""

    name: str
    is_scratch: bool  # the node's own kernels change the tensor, so a change is no harm
    has_version_check: bool  # without the tracer; the program's own hooks switch it off


# The tensor, its saver if that was found, and the error, which is None for a silent change.
OnChange = Callable[[Watched, "Saver | None", "RuntimeError | None"], None]


class _Packed:
    """What autograd holds in place of a tensor. The tensor is watched for as long as this lives."""

    __slots__ = ("theirs", "watched", "watchlist")

    def __init__(self, watchlist: Watchlist, watched: Watched | None, theirs: Any = None) -> None:
        self.watchlist = watchlist
        self.watched = watched
        self.theirs = theirs

    def __del__(self) -> None:
        if self.watched is not None:
            self.watchlist.remove(self.watched)


class _ThreadState(threading.local):
    surveyed: list[tuple[Watched, bool]] | None = None  # set while the graph is being read, not run
    taken: list[Watched] | None = None  # set while a custom Function reads its saved tensors


class Saving:
    def __init__(
        self,
        watchlist: Watchlist,
        passes: Passes,
        on_change: OnChange,
        untraced: Callable[[Hook], Hook],
        content_checks: bool,
    ) -> None:
        self._watchlist = watchlist
        self._passes = passes
        self._on_change = on_change
        self._content_checks = content_checks
        self._version_error = VersionError()
        self._thread = _ThreadState()
        self.hooks = Hooks(untraced(self._pack), untraced(self._unpack))

    def install(self, patches: Patches) -> None:
        """Give a custom Function back the very tensors that it saved."""
        context = hook_stack.FUNCTION_CONTEXT
        original = context.saved_tensors

        def saved_tensors(ctx: Any) -> tuple[Any, ...]:
            taken: list[Watched] = []
            outer, self._thread.taken = self._thread.taken, taken
            try:
                tensors = original.__get__(ctx)
            finally:
                self._thread.taken = outer
            if len(taken) != sum(tensor is not None for tensor in tensors):
                return tuple(tensors)
            watched = iter(taken)
            pairs = ((tensor, tensor is not None and next(watched)) for tensor in tensors)
            return tuple(each.tensor if each and not each.output_of else tensor for tensor, each in pairs)

        patches.replace(context, "saved_tensors", property(saved_tensors))

    def wrap(self, pack: Hook, unpack: Hook) -> Hooks:
        """Watch from within the program's own hooks, without keeping memory that they mean to free."""
        if hook_stack.is_inlined(pack):
            return Hooks(pack, unpack)
        recomputes = hook_stack.recomputes(pack)
        temporary: list[tuple[Watched, weakref.ref[Any]]] = []

        def pack_both(tensor: Any) -> _Packed:
            theirs = pack(tensor)
            with memory.unobserved():
                kept = {memory.address_of(each) for each in memory.tensors_in(_parts_of(theirs))}
                if not self._content_checks or not (recomputes or memory.address_of(tensor) in kept):
                    return _Packed(self._watchlist, None, theirs)
                watched = self._watch(tensor, python.frame(1), detached=True)
                if recomputes:
                    temporary.append((watched, weakref.ref(base_of(tensor))))
            return _Packed(self._watchlist, watched, theirs)

        def unpack_both(packed: _Packed) -> Any:
            watched = packed.watched
            if self._thread.surveyed is not None:
                self._thread.surveyed += [(watched, False)] if watched else []
                return torch.empty(0)  # their hook might run the whole forward again
            outer, self._thread.taken = self._thread.taken, None
            try:
                tensor = unpack(packed.theirs)
            finally:
                self._thread.taken = outer
            if watched is not None:
                with memory.unobserved():
                    self._watchlist.update(watched)
                    was_written = watched.writes or watched.hidden_write
                    if was_written and memory.fingerprint(tensor) != watched.fingerprint:
                        self._report_silent(watched)
            return tensor

        def release() -> None:
            # What the checkpointed region dropped is computed anew, and no later write can reach it.
            for watched, owner in temporary:
                if owner() is None:
                    self._watchlist.remove(watched)
                    watched.tensor = None
            temporary.clear()

        return Hooks(pack_both, unpack_both, release)

    def check_the_rest(self, failed: Pass) -> None:
        """The first error ends a pass. Report the changed tensors that it did not get to."""
        with memory.unobserved():
            failed.savers = None
            for watched, saver in self._savers(failed).items():
                if saver.has_version_check:
                    self._check(watched)

    def _pack(self, tensor: Any) -> _Packed:
        return _Packed(self._watchlist, self._watch(tensor, python.frame(2), detached=False))

    def _unpack(self, packed: _Packed) -> Any:
        watched = packed.watched
        assert watched is not None
        if self._thread.surveyed is not None:
            self._thread.surveyed.append((watched, True))
            return watched.tensor
        error = self._check(watched)
        if error is not None:
            raise error
        watched.used = True
        if self._thread.taken is not None:
            self._thread.taken.append(watched)
        return watched.tensor

    def _watch(self, tensor: Any, frame: FrameType, *, detached: bool) -> Watched:
        # Hold what torch would: an input itself, but an output detached, or it would keep its own node alive.
        node, address = tensor.grad_fn, memory.address_of(tensor)
        is_output = node is not None and self._is_output(tensor, type(node), address)
        watched = Watched(tensor.detach() if is_output or detached else tensor, capture(frame), address)
        if is_output:
            watched.output_of, watched.position, watched.source = (
                node.name(),
                tensor.output_nr,
                identity(tensor),
            )
        if self._content_checks and not graph.is_running_statistic(tensor, frame):
            watched.take_fingerprint()
        self._watchlist.add(watched)
        if watched.fingerprint is not None and not tensor.requires_grad and memory.is_borrowed(tensor):
            self._watchlist.share([watched])
        return watched

    def _is_output(self, tensor: Any, maker: type, address: int) -> bool:
        """Whether the node that saves it may be the one that made it. A hook is not told."""
        if not graph.is_written_view(tensor) and not graph.may_save_output(maker, tensor.output_nr):
            return False
        # A built-in node saves its output once, and before any other node can.
        saved_as_output = [(earlier.source, earlier.version) for earlier in self._watchlist.at(address)]
        return not graph.is_built_in(maker) or (identity(tensor), version(tensor)) not in saved_as_output

    def _check(self, watched: Watched) -> RuntimeError | None:
        self._watchlist.update(watched)
        if version(watched.tensor) != watched.version:
            error = self._version_error.for_change_in(
                watched.tensor, watched.version, watched.output_of, watched.position
            )
            self._on_change(watched, self._saver_of(watched), error)
            return error
        if watched.hidden_write is not None:
            self._report_silent(watched)
        return None

    def _report_silent(self, watched: Watched) -> None:
        saver = self._saver_of(watched)
        if saver is None or not saver.is_scratch:
            self._on_change(watched, saver, None)

    def _saver_of(self, watched: Watched) -> Saver | None:
        current = self._passes.current()
        return self._savers(current).get(watched) if current else None

    def _savers(self, backward: Pass) -> dict[Watched, Saver]:
        """Ask each node of the pass for its saved tensors, and see which of the watched come out."""
        if backward.savers is not None:
            return backward.savers
        savers = backward.savers = {}
        try:
            for node in graph.nodes_to_run(backward.roots, backward.inputs):
                for slot in graph.slots_of(node.__class__):
                    surveyed = self._thread.surveyed = []
                    try:
                        getattr(node, slot)
                    except RuntimeError:  # the node has run, and freed them
                        continue
                    for watched, is_checked in surveyed:
                        savers[watched] = Saver(node.name(), graph.is_scratch(node, slot), is_checked)
        finally:
            self._thread.surveyed = None
        return savers


def _parts_of(packed: Any) -> list[Any]:
    if isinstance(packed, (tuple, list)):
        return list(packed)
    fields = packed if isinstance(packed, dict) else getattr(packed, "__dict__", {})
    return [packed, *fields.values()]
