"""A forward hook reads a module's input, which the module has overwritten by then."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Dict, NamedTuple

import torch

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.earlier_values import Earlier
from gradcase.guest.observe.events import BackwardEnded, Begin, Write
from gradcase.guest.observe.frames import Stack, capture, place_of
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules, python
from gradcase.guest.torch_api.tensors import Lifeline

SUBJECT = "inputs that a hook reads"
_SUMMARY = "a forward hook reads the module's input, which this layer has already overwritten: {}"
_ADVICE = "Set inplace=False on the layer, or clone the input in a forward pre-hook."
_MOST_INPUTS = 64


class _Input(NamedTuple):
    original: Lifeline
    earlier: Earlier
    write: Stack


class _Inputs(Dict[int, _Input]):
    """By the identity of their tuple, which tells the hook's input from its output."""


@on(Write)
def note(write: Write, stream: Stream) -> None:
    tensor, inputs = write.tensor, stream.notes(_Inputs)
    for given in modules.inputs_for_hooks(python.frame(1)) if write.by == "layer" else ():
        if any(each is tensor for each in given) and memory.is_readable(tensor):
            if len(inputs) >= _MOST_INPUTS:
                inputs.clear()
            stack = capture(python.frame(), whole=True)
            inputs[id(given)] = _Input(Lifeline(tensor), Earlier(tensor), stack)


@on(BackwardEnded)
def forget(event: BackwardEnded, stream: Stream) -> None:
    stream.notes(_Inputs).clear()


@on(Begin)
def warn(begin: Begin, stream: Stream) -> None:
    """Only a tensor's method counts, since a function that is given the input may want just its shape."""
    statement, frame = begin
    inputs = stream.notes(_Inputs)
    for read in syntax.reads(statement) if inputs else ():
        if not isinstance(read, ast.Attribute) or not callable(getattr(torch.Tensor, read.attr, None)):
            continue
        given = _tuple_behind(syntax.root_name(read), statement, frame)
        if (known := inputs.get(id(given))) and any(
            each is given for each in modules.inputs_for_hooks(frame)
        ):
            for tensor in filter(known.original.is_of, given):
                if distance := known.earlier.distance(tensor):
                    summary, needed = _SUMMARY.format(distance), place_of(frame)
                    stream.report(
                        spoilt_values("hook", summary, _ADVICE, known.write, is_certain=False, needed=needed)
                    )


def _tuple_behind(name: str | None, statement: Statement, frame: FrameType) -> tuple[object, ...]:
    """That which the variable is, or was taken from."""
    loops = (node for node in statement.walk() if isinstance(node, ast.comprehension))
    binding = statements.binding_of(name or "", frame.f_code.co_filename, statement)
    sources = [
        syntax.variable(name or ""),
        *(loop.iter for loop in loops if syntax.last_name(loop.target) == name),
        *(syntax.aliased(syntax.bound_from(binding)) if binding else ()),
    ]
    found = (values.value_of(syntax.variable(syntax.root_name(each) or ""), frame) for each in sources)
    return next((each for each in found if type(each) is tuple), ())
