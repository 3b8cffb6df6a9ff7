"""What a module holds, and how torch's own frames tell what is running."""

from __future__ import annotations

import os
from types import FrameType
from typing import Any, Iterator

import torch

from gradcase.guest.torch_api import memory

# The function that runs a module's forward, with the module as `self`.
CALL = "_call_impl"
# torch's functions whose calls are events: a layer's, an optimizer's, and the collectives that write.
TOLD_OF = frozenset((CALL, "step", "all_reduce", "reduce"))
_MODULE_FILE = torch.nn.Module.forward.__code__.co_filename
_FUNCTIONAL_FILE = torch.nn.functional.relu.__code__.co_filename
INIT_FILE = os.path.join("torch", "nn", "init.py")
OPTIMIZERS = os.path.join("torch", "optim", "")
# Public from torch 2.0.
SCHEDULER = getattr(torch.optim.lr_scheduler, "LRScheduler", None) or torch.optim.lr_scheduler._LRScheduler
DDP_FILE = os.path.join("torch", "nn", "parallel", "distributed.py")
# From torch 1.8, these methods of this class wrap a module's inputs and outputs in views, for a full hook.
BACKWARD_HOOK = getattr(torch.utils.hooks, "BackwardHook", None)
HOOK_FUNCTION = "BackwardHookFunction"
HOOK_WRAPPERS = ("setup_input_hook", "setup_output_hook")
# Up to torch 1.10 BatchNorm replaces its counter, and DDP's own list of buffers may keep the old one.
_BOOKKEEPING = frozenset((*vars(torch.nn.Module()), "modules_buffers"))


def is_module(thing: object) -> bool:
    """Not isinstance, which runs the code of proxies. A module that is still being built does not count."""
    return issubclass(type(thing), torch.nn.Module) and "_modules" in vars(thing)


def children(module: Any) -> list[tuple[str, Any]]:
    return [(name, child) for name, child in module._modules.items() if is_module(child)]


def own_tensors(module: Any) -> Iterator[tuple[str, str, Any]]:
    """`parameter` or `buffer`, its name and the tensor. The public methods may be overridden to do work."""
    for kind in ("parameter", "buffer"):
        for name, tensor in vars(module).get(f"_{kind}s", {}).items():
            if tensor is not None:
                yield kind, name, tensor


def all_tensors(module: Any) -> list[Any]:
    inner = [tensor for _, child in children(module) for tensor in all_tensors(child)]
    return [*(tensor for _, _, tensor in own_tensors(module)), *inner]


def own_attributes(module: Any) -> list[tuple[str, Any]]:
    """What the program has put on it, besides parameters, buffers and modules."""
    return [(name, value) for name, value in vars(module).items() if name not in _BOOKKEEPING]


def written_input(frame: FrameType) -> Any:
    """If the frame is a function of torch.nn.functional that was given `inplace=True`, what it writes to."""
    code = frame.f_code
    if (
        "inplace" not in code.co_varnames
        or code.co_filename != _FUNCTIONAL_FILE
        or not frame.f_locals["inplace"]
    ):
        return None
    target = frame.f_locals.get("input")
    return target if issubclass(type(target), torch.Tensor) else None


def is_forward_hook(frame: FrameType) -> bool:
    caller = frame.f_back
    if caller is None or caller.f_code.co_filename != _MODULE_FILE or frame.f_code.co_name == "forward":
        return False
    return "hook" in caller.f_locals and caller.f_code.co_name in (CALL, "inner")


def inputs_for_hooks(frame: FrameType | None) -> Iterator[tuple[Any, ...]]:
    """Of each running module that has forward hooks, the very tuple that they will be given."""
    while frame is not None:
        if frame.f_code.co_filename == _MODULE_FILE and frame.f_code.co_name in (CALL, "inner"):
            variables = frame.f_locals
            if variables["self"]._forward_hooks:
                yield variables.get("args", variables.get("input", ()))
        frame = frame.f_back


def is_passed_through(tensor: Any, frame: FrameType | None) -> bool:
    """Whether a module that is running was given it, or has returned it."""
    while frame is not None:
        if frame.f_code.co_filename == _MODULE_FILE:
            passed = (frame.f_locals.get(name) for name in ("input", "args", "result"))
            if any(each is tensor for each in memory.tensors_in(passed)):
                return True
        frame = frame.f_back
    return False


def parameters_of(optimizer: Any) -> list[Any]:
    groups = member(optimizer, "param_groups") or ()
    return [each for group in groups for each in memory.tensors_in(group["params"])]


def state_of(optimizer: Any) -> Iterator[tuple[Any, Any]]:
    """Each tensor of its state, after the parameter that it is for."""
    state = member(optimizer, "state")
    for parameter, entry in list(dict.items(state)) if issubclass(type(state), dict) else ():
        if issubclass(type(parameter), torch.Tensor):
            held = dict.values(entry) if issubclass(type(entry), dict) else [entry]
            yield from ((parameter, each) for each in memory.tensors_in(held))


def fields_of(owner: object) -> dict[str, Any]:
    try:
        return object.__getattribute__(owner, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def member(owner: object, name: str) -> Any:
    """Any object's plain attribute, or a module's parameter, buffer or child. No property runs."""
    fields = fields_of(owner)
    groups = [fields[key] for key in ("_parameters", "_buffers", "_modules")] if is_module(owner) else []
    return next((group[name] for group in (fields, *groups) if name in group), None)


def is_recomputed(module: object, name: str) -> bool:
    """Pruning, and the older weight_norm and spectral_norm, set this attribute anew before each forward."""
    if not is_module(module):
        return False
    fields = vars(module)
    hooks = fields["_forward_pre_hooks"].values()
    return name in fields and any(
        name in (member(hook, "name"), member(hook, "_tensor_name")) for hook in hooks
    )


def is_running(module: object, frame: FrameType | None) -> bool:
    while frame is not None and not (frame.f_code.co_name == CALL and frame.f_locals.get("self") is module):
        frame = frame.f_back
    return frame is not None


def is_loader(frame: FrameType | None) -> bool:
    return frame is not None and os.path.join("torch", "utils", "data", "") in frame.f_code.co_filename
