"""The reference run below torch 1.10, where nothing can be done at the moment that a tensor is saved.

Each operator that autograd records works on copies of its operands, and hands out a copy of its result. So
the program never holds a saved tensor. torch's own check stays on, and stops the run if one slips by.
"""

from __future__ import annotations

import functools
import threading
from typing import Any, Callable

import torch

from gradcase.guest.torch_api import memory, operators
from gradcase.guest.torch_api.patches import Patches

# These change what a tensor is, or save nothing of it.
_WRITE_DIRECTLY = (
    "copy_ __setitem__ fill_ zero_ requires_grad_ detach_ squeeze_ unsqueeze_ t_ transpose_ resize_ "
    "resize_as_ set_ as_strided_ rename_"
)
_NEVER_RECORDED = (
    "size dim stride numel item data_ptr storage_offset element_size is_floating_point detach clone"
)
_busy = threading.local()


def copy_around_operators(patches: Patches, on_saved: Callable[[Any], None]) -> None:
    def copied(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(copied, value))
        if isinstance(value, torch.Tensor):
            on_saved(value)
            return value.clone()
        return value

    def write(operator: Callable[..., Any], name: str, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        operands = dict(zip(kwargs, copied(list(kwargs.values()))))
        if name in _WRITE_DIRECTLY.split():
            return operator(target, *copied(args), **operands)
        return target.copy_(operator(target.clone(), *copied(args), **operands))

    def compute(operator: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
        """The first call has the side effects, such as BatchNorm's, and tells a view from a new tensor."""
        tensors = list(memory.tensors_in([*args, *kwargs.values()]))
        copies, operands = copied(args), dict(zip(kwargs, copied(list(kwargs.values()))))
        with torch.random.fork_rng([each.device.index for each in tensors[:1] if each.is_cuda]):
            results = list(memory.tensors_in([result := operator(*args, **kwargs)]))
        results = results or (list(memory.tensors_in(result)) if isinstance(result, tuple) else [])
        if {*map(memory.address_of, results)} & {*map(memory.address_of, tensors)} - {0}:
            return result
        again = operator(*copies, **operands)
        if not any(each.requires_grad for each in results):
            return again if results else result
        return type(again)(copied(list(again))) if isinstance(again, tuple) else copied(again)

    def standing_in(operator: Callable[..., Any], name: str) -> Callable[..., Any]:
        writes = name == "__setitem__" or name.startswith("__i") or (name[-1] == "_" and name[-2] != "_")

        @functools.wraps(operator)
        def call(*args: Any, **kwargs: Any) -> Any:
            if getattr(_busy, "now", False) or not torch.is_grad_enabled():
                return operator(*args, **kwargs)
            if not any(each.requires_grad for each in memory.tensors_in([*args, *kwargs.values()])):
                return operator(*args, **kwargs)
            _busy.now = True
            try:
                return (write if writes else compute)(operator, name, *args, **kwargs)
            finally:
                _busy.now = False

        return call

    for owner, name in list(operators.all_operators()):
        if name not in _NEVER_RECORDED.split():
            operators.replace_operator(patches, owner, name, standing_in(getattr(owner, name), name))
