"""Ways to write in place that no line of Python shows, which matter below torch 1.10."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import inspect
import os
import sys

import torch

from gradcase.guest.torch_api.operators import writing_functions

# A library's symbols include those of what it links to, and every extension links to this one's.
_SYMBOL_OF_C10 = "_ZTIN3c1010TensorImplE"
_WRITING_NO_ARGUMENT = ("torch", "torchvision")


def may_have_written() -> bool:
    return _has_an_extension() or _has_a_renamed_writer()


def _has_an_extension() -> bool:
    files = {str(inspect.getattr_static(module, "__file__", "")) for module in list(sys.modules.values())}
    return any(
        _links_to_torch(file)
        for file in {*files, *torch.ops.loaded_libraries}
        if ".so" in file and os.path.basename(os.path.dirname(file)) not in _WRITING_NO_ARGUMENT
    )


def _links_to_torch(file: str) -> bool:
    with contextlib.suppress(OSError):
        return hasattr(ctypes.CDLL(file, os.RTLD_NOLOAD), _SYMBOL_OF_C10)
    return False


def _has_a_renamed_writer() -> bool:
    """As after `self.activation = torch.relu_`."""
    functions = (getattr(owner, name) for owner, name in writing_functions())
    writers = {id(function): function for function in functions}
    return any(
        id(value) in writers and isinstance(name, str) and not name.endswith("_")
        for holder in gc.get_referrers(*writers.values())
        if isinstance(holder, dict)
        for name, value in list(holder.items())
    )
