"""What the lines of a function may do, judged from the names in its bytecode."""

from __future__ import annotations

import dis
import functools
import re
from types import CodeType
from typing import Iterator

import torch

from gradcase.guest.torch_api import memory

_TORCH_NAMESPACES = {"torch", "F", "functional", "_nn", "_VF", "aten", "init", "Tensor"}
_WRITING_METHOD = re.compile(r"[a-z]\w*_|__i(add|sub|mul|truediv|pow)__|__setitem__")
# These write to their arguments, and their names do not say so.
_UNMARKED_WRITERS = {
    "_broadcast_coalesced",
    "_allgather_base",
    "_reduce_scatter_base",
    "allgather",
    "allreduce",
    "alltoall_base",
    "broadcast",
    "recv",
}


@functools.lru_cache(maxsize=None)
def _writing_functions() -> frozenset[str]:
    names = [*dir(torch._C._VariableFunctions), *dir(torch._C._nn)]
    return frozenset(name for name in names if name.endswith("_") and not name.endswith("__"))


def writing_lines(code: CodeType) -> set[int]:
    """The lines that call an in-place function of torch, or pass `out=`. Methods are seen without this."""
    names = {name for name in code.co_names if name in _writing_functions() or name in _UNMARKED_WRITERS}
    if "Tensor" in code.co_names:  # as in torch.Tensor.add_(x, 1), which passes the stand-in by
        names |= {
            name for name in code.co_names if _WRITING_METHOD.fullmatch(name) and hasattr(torch.Tensor, name)
        }
    if not names and not any(_holds_out_keyword(constant, code) for constant in code.co_consts):
        return set()
    lines = set()
    previous: object = None
    for line, instruction in _instructions(code):
        # Python 3.11 does not resolve the argument of KW_NAMES.
        value = (
            code.co_consts[instruction.arg or 0] if instruction.opname == "KW_NAMES" else instruction.argval
        )
        if instruction.opcode in dis.hasname and value in names:
            is_attribute = instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")
            is_method = is_attribute and hasattr(torch.Tensor, value) and previous not in _TORCH_NAMESPACES
            if not is_method:
                lines.add(line)
        elif instruction.opcode in dis.hasconst and _holds_out_keyword(value, code):
            lines.add(line)
        previous = value if isinstance(value, str) else None
    return lines


def has_writing_lines(code: CodeType) -> bool:
    """Whether it has, or any function within it. NumPy counts where a save cannot show its aliases."""
    if not memory.TELLS_BORROWED and {"numpy", "from_numpy", "as_tensor"} & {*code.co_names}:
        return True
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return bool(writing_lines(code)) or any(map(has_writing_lines, inner))


def assigned_names(code: CodeType) -> dict[int, list[str]]:
    """For each line, the variables that it binds. An attribute of `self` has a leading dot."""
    names: dict[int, list[str]] = {}
    for line, instruction in _instructions(code):
        operation, value = instruction.opname, instruction.argval
        if operation == "STORE_ATTR":
            names.setdefault(line, []).append(f".{value}")
        elif operation.startswith(("STORE_FAST", "STORE_NAME", "STORE_DEREF")):
            # Python 3.13 fuses two instructions, such as STORE_FAST_LOAD_FAST, into one.
            bound = value[: operation.count("STORE")] if isinstance(value, tuple) else [value]
            names.setdefault(line, []).extend(bound)
    return names


def _holds_out_keyword(constant: object, code: CodeType) -> bool:
    if isinstance(constant, str):  # beside `*args`, a single keyword is put in a dict
        return constant == "out" and dis.opmap["CALL_FUNCTION_EX"] in code.co_code[::2]
    return isinstance(constant, tuple) and "out" in constant


def _instructions(code: CodeType) -> Iterator[tuple[int, dis.Instruction]]:
    starts = dict(dis.findlinestarts(code))
    line = code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        yield line, instruction
