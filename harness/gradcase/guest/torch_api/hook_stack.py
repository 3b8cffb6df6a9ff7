"""Keeps the tracer's saved-tensor hooks in force beneath those of the program.

torch applies only the innermost pair, 1.10 allows only one, and torch.func allows none.
"""

from __future__ import annotations

import threading
from typing import Any, Callable, NamedTuple

import torch

from gradcase.guest.torch_api.patches import Patches

_API: Any = getattr(torch._C, "_autograd", None)
_NESTS = hasattr(_API, "_push_saved_tensors_default_hooks")
_PUSH = "_push_saved_tensors_default_hooks" if _NESTS else "_register_saved_tensors_default_hooks"
_POP = "_pop_saved_tensors_default_hooks" if _NESTS else "_reset_saved_tensors_default_hooks"
AVAILABLE = hasattr(_API, _PUSH)  # from torch 1.10

# Under hooks, its `saved_tensors` gives a custom Function copies, which lack their Python attributes.
FUNCTION_CONTEXT = torch.autograd.function.BackwardCFunction

# What a node's `_raw_saved_` attributes give. It takes one pair of hooks, and the tracer's is already there.
SAVED_TENSOR: Any = getattr(_API, "SavedTensor", None)
# How the errors begin that torch raises without hooks, and the tracer in its stead.
DETACHED_AFTER_SAVING = "Trying to use a saved tensor that has been detached in-place, i.e. with .detach_()."
PACK_HOOK_WROTE = "A saved tensor pack hook is modifying its input in place."

Hook = Callable[[Any], Any]


def recomputes(pack: Hook) -> bool:
    """From torch 1.11, a non-reentrant checkpoint is a pair of hooks that drops what it is given."""
    return getattr(pack, "__module__", None) == "torch.utils.checkpoint"


def is_inlined(pack: Hook) -> bool:
    """torch.compile inlines hooks that are modules, and knows them by their type."""
    return isinstance(pack, torch.nn.Module)


class Hooks(NamedTuple):
    pack: Hook
    unpack: Hook
    on_pop: Callable[[], None] = lambda: None


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.entered = False
        self.set_aside = False
        self.pushed: list[Hooks] = []


class HookStack:
    def __init__(
        self, own: Hooks, wrap: Callable[[Hook, Hook], Hooks], on_set_aside: Callable[[], None]
    ) -> None:
        self._own = own
        self._wrap = wrap
        self._on_set_aside = on_set_aside
        self._push, self._pop = getattr(_API, _PUSH), getattr(_API, _POP)
        self._thread = _ThreadState()

    def install(self, patches: Patches) -> None:
        patches.replace(_API, _PUSH, self._push_theirs)
        patches.replace(_API, _POP, self._pop_theirs)
        if hasattr(_API, "_saved_tensors_hooks_disable"):  # from torch 1.13, for torch.func
            self._disable = _API._saved_tensors_hooks_disable
            self._enable = _API._saved_tensors_hooks_enable
            patches.replace(_API, "_saved_tensors_hooks_disable", self._set_aside)
            patches.replace(_API, "_saved_tensors_hooks_enable", self._take_back)

    def enter_thread(self) -> None:
        self._push(self._own.pack, self._own.unpack)
        self._thread.entered = True

    def leave_thread(self) -> None:
        if self._thread.entered and not self._thread.set_aside:
            self._pop()
        self._thread.entered = False

    def _push_theirs(self, pack: Hook, unpack: Hook) -> None:
        hooks = self._wrap(pack, unpack)
        if not _NESTS and self._thread.entered and not self._thread.pushed:
            self._pop()
        self._push(hooks.pack, hooks.unpack)
        self._thread.pushed.append(hooks)

    def _pop_theirs(self) -> None:
        self._pop()
        if self._thread.pushed:
            self._thread.pushed.pop().on_pop()
        if not _NESTS and self._thread.entered:
            self._push(self._own.pack, self._own.unpack)

    def _set_aside(self, *args: Any) -> None:
        state = self._thread
        if not state.set_aside and not state.pushed and (state.entered or self._has_inherited_hooks()):
            self._pop()
            state.set_aside = True
            self._on_set_aside()
        self._disable(*args)

    def _has_inherited_hooks(self) -> bool:
        """Autograd's own threads, which run every CUDA backward, get the hooks of the caller."""
        if not _API._saved_tensors_hooks_is_enabled():
            return False
        try:
            self._disable("")
        except RuntimeError:  # which is how every release says that it has hooks
            return True
        finally:
            self._enable()
        return False

    def _take_back(self) -> None:
        self._enable()
        if self._thread.set_aside:
            self._thread.set_aside = False
            self._push(self._own.pack, self._own.unpack)
