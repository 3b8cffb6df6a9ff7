"""The reference run: a faulty program computes what it says.

Each tensor is copied as autograd saves it, so no later write can spoil a gradient, and every write still
happens. A view that autograd forbids writes to is replaced by one of the same memory that it can follow.
"""

from __future__ import annotations

import functools
import inspect
from types import FrameType
from typing import Any, Callable

import torch

from gradcase.guest.observe.methods import writing_methods
from gradcase.guest.record.copying import copy_around_operators
from gradcase.guest.torch_api import graph, hook_stack, memory, modules, operators, python
from gradcase.guest.torch_api.patches import Patches
from gradcase.guest.torch_api.tensors import is_view, refresh_view

_THIN = 4
_SPLITTING = ("unbind", "split", "split_with_sizes", "chunk")


def install(patches: Patches, on_saved: Callable[[Any], None], *, copies: bool = True) -> None:
    """Without `copies` the gradients are wrong, and the run costs what the faulty program would."""
    if hook_stack.AVAILABLE:
        _copy_when_saved(patches, on_saved, copies)
    elif copies:
        copy_around_operators(patches, on_saved)
    for owner in (torch, torch.Tensor):
        for name in _SPLITTING:
            operators.replace_operator(patches, owner, name, _as_single_views(getattr(owner, name)))
    for name in writing_methods():
        patches.replace(torch.Tensor, name, _allowing(getattr(torch.Tensor, name)))
    _free_function_outputs(patches)
    operators.replace_inference_mode(patches)


def _copy_when_saved(patches: Patches, on_saved: Callable[[Any], None], copies: bool) -> None:
    def copy(tensor: Any, depth: int = 1) -> Any:
        with memory.unobserved():
            on_saved(tensor)
            is_filled_later = graph.is_filled_later(tensor, python.frame(depth - 1).f_back)
        if not copies or is_filled_later:
            return tensor.detach()
        return _copy_of(tensor.detach(), python.frame(depth - 1).f_back)

    def inside_theirs(pack: hook_stack.Hook, unpack: hook_stack.Hook) -> hook_stack.Hooks:
        if hook_stack.is_inlined(pack):
            return hook_stack.Hooks(pack, unpack)
        return hook_stack.Hooks(lambda tensor: pack(copy(tensor, 2)), unpack)

    hooks = hook_stack.HookStack(hook_stack.Hooks(copy, lambda kept: kept), inside_theirs, lambda: None)
    hooks.install(patches)
    python.follow_new_threads(patches, hooks.enter_thread, hooks.leave_thread)
    hooks.enter_thread()
    patches.callback(hooks.leave_thread)


def _copy_of(tensor: Any, saver: FrameType | None) -> Any:
    """With its strides, on which a compiled or hand-written backward relies.

    torch's own nodes take any, so a thin slice of a large tensor is saved for them without its gaps.
    """
    if not memory.address_of(tensor) or not memory.is_readable(tensor) or tensor.is_contiguous():
        return tensor.clone()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    if span > _THIN * tensor.numel() and not (saver and saver.f_code.co_name.startswith("apply")):
        return tensor.clone()
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def _as_single_views(split: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(split)
    def single(*args: Any, **kwargs: Any) -> Any:
        views = split(*args, **kwargs)
        whole = args[0] if args else None
        if whole is None or not torch.is_grad_enabled() or not memory.address_of(whole):
            return views
        return tuple(whole.as_strided(view.shape, view.stride(), view.storage_offset()) for view in views)

    return single


def _allowing(write: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(write)
    def allowed(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled():
            refresh_view(target)
        return write(target, *args, **kwargs)

    return allowed


def _free_function_outputs(patches: Patches) -> None:
    apply = inspect.getattr_static(torch.autograd.Function, "apply")

    def apply_freely(function: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = apply.__get__(None, function)(*args, **kwargs)
        # A full backward hook has yet to find its node on these.
        return outputs if function.__name__ == modules.HOOK_FUNCTION else _freed(outputs)

    def freeing(wrap: Callable[..., Any]) -> Callable[..., Any]:
        def wrap_freely(hook: Any, values: Any) -> Any:
            views = wrap(hook, values)
            return views if views is values else _freed(views)

        return wrap_freely

    patches.replace(torch.autograd.Function, "apply", classmethod(apply_freely))
    for name in modules.HOOK_WRAPPERS if modules.BACKWARD_HOOK else ():
        patches.replace(modules.BACKWARD_HOOK, name, freeing(getattr(modules.BACKWARD_HOOK, name)))


def _freed(output: Any) -> Any:
    """The same memory and history, in a tensor that autograd does not know for a view."""
    if type(output) is tuple:
        return tuple(map(_freed, output))
    if type(output) is not torch.Tensor or not (
        output.requires_grad and is_view(output) and memory.address_of(output)
    ):
        return output
    free = output.clone()
    free.data = output.data
    return free
