"""Where torch keeps its operators, for those who must stand in for them."""

from __future__ import annotations

import sys
import types
from typing import Any, Iterator

import torch

from gradcase.guest.torch_api.patches import Patches

# torch.nn.functional calls some operators through this module.
HIDDEN_FUNCTIONS = torch._VF
_ARITHMETIC = "add sub mul truediv div floordiv mod pow matmul"


def all_operators() -> Iterator[tuple[Any, str]]:
    """Each namespace and name by which Python reaches an operator below torch 1.10, which has no modes."""
    public = [getattr(torch, name) for name in ("fft", "linalg", "special") if hasattr(torch, name)]
    for owner in (torch, torch.nn.functional, torch._C._nn, *public):
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if isinstance(value, types.BuiltinFunctionType) and (owner is not torch or _is_operator(name)):
                yield owner, name
    yield from ((HIDDEN_FUNCTIONS, name) for name in dir(torch._C._VariableFunctions) if name[0] != "_")
    special = {f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r", "i")}
    # Not __getitem__: once that has been replaced, Python takes every tensor for a sequence, for good.
    special |= {"__setitem__", "__abs__"}
    for name in dir(torch.Tensor):
        is_built_in = isinstance(getattr(torch.Tensor, name), types.MethodDescriptorType)
        if name in special or (is_built_in and name[0] != "_"):
            yield torch.Tensor, name


def writing_functions() -> Iterator[tuple[Any, str]]:
    """Those behind `inplace=True`, whose first argument is written."""
    for owner, names in ((torch, dir(torch._C._VariableFunctions)), (torch._C._nn, dir(torch._C._nn))):
        yield from (
            (owner, name) for name in names if name[0] != "_" and name[-1] == "_" and hasattr(owner, name)
        )
    yield HIDDEN_FUNCTIONS, "dropout_"


def _is_operator(name: str) -> bool:
    return hasattr(torch._C._VariableFunctions, name)


def replace_inference_mode(patches: Patches) -> None:
    """From torch 1.9. The class itself is changed, since decorators hold on to it."""
    mode = getattr(torch, "inference_mode", None)
    was_enabled: list[bool] = []

    def enter(self: Any) -> None:
        was_enabled.append(torch.is_grad_enabled())
        torch.set_grad_enabled(not self.mode)

    if mode is not None:
        patches.replace(mode, "__enter__", enter)
        patches.replace(mode, "__exit__", lambda *_: torch.set_grad_enabled(was_enabled.pop()) and None)


def replace_operator(patches: Patches, owner: Any, name: str, stand_in: Any) -> None:
    """TorchScript knows torch's functions by their identity, and would try to compile a stand-in."""
    builtins = sys.modules.get("torch.jit._builtins")
    if builtins and (operator := builtins._find_builtin(getattr(owner, name))):
        builtins._register_builtin(stand_in, operator)
        patches.callback(builtins._get_builtin_table().pop, id(stand_in), None)
    patches.replace(owner, name, stand_in)
