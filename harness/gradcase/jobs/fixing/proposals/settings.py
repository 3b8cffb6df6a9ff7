"""Patches to how a layer or a mode is set up."""

from __future__ import annotations

from typing import Iterator

import libcst as cst

from gradcase.jobs.fixing.proposals.source import Changes, Source, called, inside, keyword, with_arguments

_FLAGGED = ("ReLU", "LU", "Dropout", "Hard", "Threshold", "Mish", "relu", "dropout")


def flags_at(source: Source, line: int | None) -> list[cst.BaseExpression]:
    return [
        argument.value
        for call in inside(source.module, cst.Call)
        for argument in call.args
        if (line is None or source.covers(call, line)) and _is_the_flag(source, call, argument)
    ]


def inplace_off(source: Source, line: int | None) -> Iterator[Changes]:
    """At that line or, where it is not known, anywhere in the file."""
    flags = flags_at(source, line)
    on_the_line = [flag for flag in flags if source.line_of(flag) == line] or flags
    for chosen in (*([flag] for flag in on_the_line[::-1][:4]), flags) if flags else ():
        yield dict.fromkeys(chosen, cst.Name("False"))


def every_flag_off(source: Source, statement: cst.BaseSmallStatement) -> Iterator[Changes]:
    """For a model that a library builds."""
    line = source.whole_line(statement)
    if line and isinstance(statement, cst.Assign):
        model = source.code(statement.targets[0].target)
        loop = f'for layer in {model}.modules():\n\tif hasattr(layer, "inplace"):\n\t\tlayer.inplace = False'
        yield {line: [line, source.statement(loop)]}


def no_broadcast(source: Source) -> Iterator[Changes]:
    off = keyword("broadcast_buffers", cst.Name("False"))
    calls = [
        call for call in inside(source.module, cst.Call) if called(call) in ("DistributedDataParallel", "DDP")
    ]
    if calls:
        yield {call: with_arguments(call, [*call.args, off]) for call in calls}


def no_grad_for_inference(source: Source) -> Iterator[Changes]:
    modes = [
        each.attr for each in inside(source.module, cst.Attribute) if each.attr.value == "inference_mode"
    ]
    for chosen in (*([mode] for mode in modes[:3]), modes) if modes else ():
        yield dict.fromkeys(chosen, cst.Name("no_grad"))


def _is_the_flag(source: Source, call: cst.Call, argument: cst.Arg) -> bool:
    if argument.keyword:
        return argument.keyword.value == "inplace" and source.code(argument.value) != "False"
    is_flag = source.code(argument.value) == "True" or "inplace" in source.code(argument.value)
    return is_flag and argument is call.args[-1] and any(part in called(call) for part in _FLAGGED)
