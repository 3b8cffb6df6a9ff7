"""What a module holds, and how torch's own frames tell what is running."""

from __future__ import annotations

import os
from typing import Any, Iterator

import torch

# The function that runs a module's forward, with the module as `self`.
CALL = "_call_impl"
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


def own_attributes(module: Any) -> list[tuple[str, Any]]:
    """What the program has put on it, besides parameters, buffers and modules."""
    return [(name, value) for name, value in vars(module).items() if name not in _BOOKKEEPING]


def attribute(owner: object, name: str) -> Any:
    """A module's attribute or buffer, read so that no property runs."""
    fields = vars(owner) if is_module(owner) else {}
    return fields.get(name, fields.get("_buffers", {}).get(name))
