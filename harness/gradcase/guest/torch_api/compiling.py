"""Keeps torch.compile away from the tracer's code, which Python calls from within compiled regions."""

from __future__ import annotations

import sys
from types import CodeType, FrameType, FunctionType
from typing import Any, Callable, Iterable, Iterator, TypeVar

import torch

_FRAMES: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)  # None in torch 1
_TRACER = ("gradcase.guest.", "gradcase.wire.", "gradcase.base.")
_exempted: set[object] = set()
Result = TypeVar("Result")
# True only to torch.compile, as it reads the code. Before torch 2.3 it reads none of the tracer's.
is_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", bool)


def uncompiled(function: Callable[..., Result], *args: Any) -> Result:
    """For code that runs generators of the standard library, on which `fullgraph=True` would fail."""
    if _FRAMES is None:
        return function(*args)
    compiler = _FRAMES.set_eval_frame(None)
    try:
        return function(*args)
    finally:
        _FRAMES.set_eval_frame(compiler)


def compiles_backward() -> bool:
    """Whether compiled autograd is on. It calls the unpack hooks from within its graph."""
    return bool(
        getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
    )


def starts_compiling(code: CodeType) -> bool:
    return code.co_name == "_compile" and code.co_filename.endswith("convert_frame.py")


def runs_a_graph(frame: FrameType, line: int | None) -> bool:
    """torch.compile files its call of a compiled graph under the first line, which wrote nothing."""
    code = frame.f_code
    return (line or frame.f_lineno) == code.co_firstlineno and "__compiled_fn" in "".join(code.co_names)


def exempt_tracer() -> None:
    if _FRAMES is None:
        return
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(_TRACER)]
    for module in set(modules) - _exempted:
        _exempted.add(module)
        for code in _code_in(list(vars(module).values()), module.__name__):
            if hasattr(_FRAMES, "_FrameExecStrategy"):  # it replaced skip_code in torch 2.7
                skip = _FRAMES._FrameAction.SKIP
                _FRAMES.set_code_exec_strategy(
                    code, _FRAMES._FrameExecStrategy(skip, _FRAMES._FrameAction.DEFAULT)
                )
            else:
                _FRAMES.skip_code(code)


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
