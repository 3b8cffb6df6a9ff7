"""Patches to a training loop."""

from __future__ import annotations

import re
from typing import Iterator, Sequence

import libcst as cst

from gradcase.jobs.fixing.proposals.source import (
    Changes,
    Source,
    called,
    changed,
    inside,
    keyword,
    with_arguments,
)


def step_after_backward(
    source: Source, step: cst.BaseSmallStatement, backward_line: int
) -> Iterator[Changes]:
    """The step waits for the backward pass, whose loss is kept to the parameters stepped after it."""
    early = source.whole_line(step)
    later = source.following(early) if early else []
    last = next((line for line in later if source.covers(line, backward_line)), None)
    calls = [call for call in inside(last, cst.Call) if called(call) == "backward"] if last else []
    if not early or not last or not calls:
        return
    optimizers = _stepped(source, later[later.index(last) + 1 :])
    # A reset of the gradients just after the step goes with it.
    stepped = _stepped(source, [early])
    resets = [
        line
        for line in later[: later.index(last)]
        if _receivers(source, line, "zero_grad") == stepped and stepped
    ]
    moved = [line.with_changes(leading_lines=[]) for line in (early, *resets)]
    removed: Changes = {line: [] for line in (early, *resets)}
    if optimizers:
        groups = " + ".join(f"{optimizer}.param_groups" for optimizer in optimizers)
        inputs = source.expression(f'[p for group in {groups} for p in group["params"] if p.requires_grad]')
        kept_apart = changed(
            last, {calls[0]: with_arguments(calls[0], [*calls[0].args, keyword("inputs", inputs)])}
        )
        yield {**removed, last: [kept_apart, *moved]}
    yield {**removed, last: [last, *moved]}


def detach_state(
    source: Source, backward: cst.BaseSmallStatement, carried: Sequence[Sequence[str]]
) -> Iterator[Changes]:
    """`carried` has, for each tensor that the next step takes over, its names at the backward call."""
    line = source.whole_line(backward)
    if not line or not carried or not all(carried):
        return
    unretained = {
        call: with_arguments(
            call, [each for each in call.args if not (each.keyword and each.keyword.value == "retain_graph")]
        )
        for call in inside(line, cst.Call)
        if called(call) == "backward"
    }
    choices = [
        [names[min(at, len(names) - 1)] for names in carried] for at in range(min(3, max(map(len, carried))))
    ]
    for chosen in (*choices, [name for names in carried for name in names]):
        detaching = [source.statement(code) for code in dict.fromkeys(map(_detaching, chosen))]
        for kept in (changed(line, dict(unretained.items())), line):
            yield {line: [kept, *detaching]}


def _detaching(name: str) -> str:
    if item := re.fullmatch(r"(.+?)((?:\[\d+\])+)", name):  # of a tuple, as an LSTM's state is
        whole = item[1]
        inner = "part.detach()" if item[2].count("[") == 1 else "tuple(each.detach() for each in part)"
        return f"{whole} = type({whole})({inner} for part in {whole})"
    name = re.sub(r"\.(\d+)(?=\.)", r"[\1]", name)
    return f"{name} = {name}.detach()"


def _stepped(source: Source, lines: Sequence[cst.CSTNode]) -> list[str]:
    steppers = dict.fromkeys(name for line in lines for name in _receivers(source, line, "step"))
    return [name for name in steppers if not re.search("sched|scaler|env", name, re.IGNORECASE)]


def _receivers(source: Source, line: cst.CSTNode, method: str) -> list[str]:
    functions = (call.func for call in inside(line, cst.Call) if called(call) == method)
    return [source.code(function.value) for function in functions if isinstance(function, cst.Attribute)]
