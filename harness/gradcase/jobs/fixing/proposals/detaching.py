"""Patches that end a graph: at a carried state, at a target, or at the input of a second network."""

from __future__ import annotations

import re
from typing import Iterator, Sequence

import libcst as cst

from gradcase.jobs.fixing.proposals import flow
from gradcase.jobs.fixing.proposals.source import Changes, Source, called, changed, inside, with_arguments

_MOST_INPUTS = 8


def of_an_input(source: Source, backward: cst.SimpleStatementLine, is_least: bool) -> Iterator[Changes]:
    """Each value that the loss is computed from. First come those that another loss shares.

    With `is_least`, those furthest from the loss come first, which cut the least of its graph.
    """
    leading, above = flow.leading_to(source, backward), flow.preceding(source, backward)
    others = [line for line in above if line not in leading]
    inputs = [
        (line, name)
        for line in (leading if is_least else leading[::-1])
        if isinstance(line, cst.SimpleStatementLine)
        and (not is_least or flow.loops_around(source, line))
        and any((inside(line, cst.Call), inside(line, cst.BinaryOperation)))
        for name in sorted(flow.binds(source, line))
    ]

    def is_shared(line: cst.BaseStatement, name: str) -> bool:
        return flow.are_read(
            source, {name}, [each for each in others if above.index(each) > above.index(line)]
        )

    for line, name in sorted(inputs, key=lambda each: not (is_least or is_shared(*each)))[:_MOST_INPUTS]:
        later = (*leading[leading.index(line) + 1 :], backward)
        uses = [use for each in later for use in flow.loads(source, each) if source.code(use) == name]
        if not uses or any(_is_called_or_the_loss(source, use) for use in uses):
            continue
        if not is_shared(line, name):
            yield {line: source.within(line, "torch.no_grad()")}
        yield {use: source.expression(f"{name}.detach()") for use in uses}


def _is_called_or_the_loss(source: Source, use: cst.CSTNode) -> bool:
    parent = source.parent(use)
    if isinstance(parent, cst.Attribute):
        return parent.attr.value == "backward"
    return isinstance(parent, cst.Call) and parent.func is use


def of_state(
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
