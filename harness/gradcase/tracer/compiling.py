"""Keeps torch.compile away from the tracer's code, which Python calls from within compiled regions."""

from __future__ import annotations

import functools
import sys
from types import CodeType, FunctionType
from typing import Iterable, Iterator

import torch


@functools.lru_cache(maxsize=None)
def exempt_tracer() -> None:
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if frames is None:  # torch 1
        return
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    for module in modules:
        for code in _code_in(list(vars(module).values()), module.__name__):
            if hasattr(frames, "_FrameExecStrategy"):
                skip = frames._FrameAction.SKIP
                frames.set_code_exec_strategy(
                    code, frames._FrameExecStrategy(skip, frames._FrameAction.DEFAULT)
                )
            else:
                frames.skip_code(code)


def _code_in(things: Iterable[object], module: str) -> Iterator[CodeType]:
    for thing in things:
        if isinstance(thing, CodeType):
            yield thing
            yield from _code_in(thing.co_consts, module)
        elif isinstance(thing, property):
            yield from _code_in([thing.fget], module)
        elif getattr(thing, "__module__", None) != module:
            continue
        elif isinstance(thing, FunctionType):
            yield from _code_in([thing.__code__], module)
        elif isinstance(thing, type):
            yield from _code_in(vars(thing).values(), module)
        elif hasattr(thing, "__wrapped__"):
            yield from _code_in([thing.__wrapped__], module)
