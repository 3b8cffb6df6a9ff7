"""Finding a program's tensors, each by the shortest path from one of its variables."""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import types
from typing import Any, Iterable, Iterator, NamedTuple

import torch

from gradcase.guest.torch_api import modules
from gradcase.guest.torch_api.tensors import is_leaf

_DEEPEST = 6  # in objects other than modules
_MOST_OBJECTS = 20_000
_LONGEST_CONTAINER = 1000
_OPAQUE = (str, bytes, int, float, type, type(None), types.ModuleType, torch.optim.Optimizer)


class Found(NamedTuple):
    name: str
    kind: str
    tensor: Any


def search(
    variables: Iterable[tuple[str, Any]], *, with_arrays: bool = False, with_aliases: bool = False
) -> Iterator[Found]:
    """`with_aliases` gives a tensor again for each further variable or container that holds it."""
    arrays = getattr(sys.modules.get("numpy"), "ndarray", ()) if with_arrays else ()
    waiting = collections.deque((name, value, 0) for name, value in variables)
    seen: dict[int, object] = {}
    names: collections.Counter[str] = collections.Counter()

    def found(name: str, tensor: Any, is_buffer: bool = False) -> Found:
        names[name] += 1  # two functions may each have a variable of one name
        return Found(name + f"#{names[name]}" * (names[name] > 1), kind_of(tensor, is_buffer), tensor)

    while waiting and len(seen) < _MOST_OBJECTS:
        name, thing, depth = waiting.popleft()
        is_an_alias = with_aliases and issubclass(type(thing), (torch.Tensor, arrays))
        if (id(thing) in seen and not is_an_alias) or issubclass(type(thing), _OPAQUE):
            continue
        seen[id(thing)] = thing
        if issubclass(type(thing), torch.Tensor):
            yield found(name, thing)
        elif issubclass(type(thing), arrays):
            if thing.dtype.kind in "biufc":
                yield Found(name, "tensor", thing)
        elif modules.is_module(thing):
            for kind, own, tensor in modules.own_tensors(thing):
                if id(tensor) not in seen:
                    seen[id(tensor)] = tensor
                    yield found(f"{name}.{own}", tensor, kind == "buffer")
            waiting.extendleft(
                (f"{name}.{own}", child, depth) for own, child in modules.children(thing)[::-1]
            )
            waiting.extend(
                (f"{name}.{own}", value, depth + 1) for own, value in modules.own_attributes(thing)
            )
        elif depth < _DEEPEST:
            waiting.extend((path, part, depth + 1) for path, part in _parts(name, thing))


def kind_of(tensor: Any, is_buffer: bool = False) -> str:
    if isinstance(tensor, torch.nn.Parameter):
        return "parameter"
    return "leaf" if tensor.requires_grad and is_leaf(tensor) else "buffer" if is_buffer else "tensor"


def captured(function: Any) -> Iterator[tuple[str, Any]]:
    """The variables of enclosing functions that it uses, and its defaults."""
    if not isinstance(function, types.FunctionType):
        yield from _parts("step", function)
        return
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not bound yet
            continue
    yield from zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])


def _parts(name: str, thing: Any) -> Iterable[tuple[str, Any]]:
    kind = type(thing)
    if kind is types.FunctionType:
        return captured(thing)
    if kind is types.MethodType:
        return [(name, thing.__self__)]
    if kind is functools.partial:
        return [(name, thing.func), *_parts(name, thing.args), *thing.keywords.items()]
    items: Iterable[tuple[Any, Any]]
    if issubclass(kind, dict):
        items = (
            (key if isinstance(key, (str, int)) else at, value)
            for at, (key, value) in enumerate(dict.items(thing))
        )
    elif issubclass(kind, (list, tuple, collections.deque)):
        items = enumerate(thing)
    else:
        try:  # past any __getattribute__ of a proxy
            return [
                (f"{name}.{own}", value) for own, value in object.__getattribute__(thing, "__dict__").items()
            ]
        except AttributeError:
            return []
    return [(f"{name}[{key!r}]", value) for key, value in itertools.islice(items, _LONGEST_CONTAINER)]
