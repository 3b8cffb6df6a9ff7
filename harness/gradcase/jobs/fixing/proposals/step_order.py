"""Patches to a loop in which weights are updated between a loss's forward pass and its backward pass."""

from __future__ import annotations

import itertools
import re
from typing import Iterator, Sequence

import libcst as cst

from gradcase.jobs.fixing.proposals import draws, flow
from gradcase.jobs.fixing.proposals.source import (
    Changes,
    Source,
    called,
    changed,
    inside,
    keyword,
    with_arguments,
)

_MOST_STARTS = 10
Line = cst.SimpleStatementLine


def to_own_parameters(source: Source, backward: Line) -> Iterator[Changes]:
    for inputs in _own_parameters(source, backward):
        yield {backward: _with_keywords(source, backward, inputs=inputs)}


def is_its_own_update(source: Source, backward: Line, update: Line | None) -> bool:
    return bool(
        update and set(flow.receivers(source, [update], "step")) & set(_own_optimizers(source, backward))
    )


def forward_again(source: Source, backward: Line, update: Line | None) -> Iterator[Changes]:
    """Ever more of the loss's statements go after the update. One that another loss needs is repeated."""
    above, leading = flow.preceding(source, backward), flow.leading_to(source, backward)
    block = _block_above(source, backward)
    updates = [line for line in block if flow.trains(line) or (update and update in inside(line, Line))]
    fresh = block[block.index(updates[-1]) + 1 :] if updates else block
    stale = [line for line in leading if line not in fresh]
    anchor = next((line for line in fresh if line in leading or _is_a_reset(line)), backward)
    starts = [at for at, line in enumerate(stale) if inside(line, cst.Call)][::-1]
    networks = [line for line in stale if _may_call_a_network(source, line, leading)]
    starts.sort(key=lambda at: stale[at] not in networks)
    for at in starts[:_MOST_STARTS]:
        for chosen in (
            _with_dependents(source, stale[at:], ()),
            _with_dependents(source, stale[at:], networks),
        ):
            staying: list[cst.BaseStatement] = []
            for line in reversed(chosen):
                between = above[above.index(line) + 1 : above.index(anchor) if anchor in above else None]
                readers = [each for each in between if each not in chosen or each in staying]
                if flow.are_read(source, flow.binds(source, line), readers) or _is_needed_anyway(
                    source, line, backward
                ):
                    staying.insert(0, line)
            is_carried = any(
                _is_carried(source, line, backward) for line in chosen if flow.is_an_assignment(line)
            )
            if not is_carried and not _build_on_themselves(source, staying):
                yield from _placed_at(source, anchor, chosen, staying)


def _placed_at(
    source: Source,
    anchor: cst.BaseStatement,
    lines: Sequence[cst.BaseStatement],
    staying: Sequence[cst.BaseStatement],
) -> Iterator[Changes]:
    """First with the earlier random numbers. That fails for a draw that has the old weights in its graph."""
    for first, again in (draws.kept(source, staying, flow.preceding(source, anchor)), ({}, {})):
        placed = [
            _bare(each) if line in staying else each
            for line in lines
            for each in changed(cst.Module([line]), again).body  # type: ignore[list-item]
        ]
        if placed:
            gone: Changes = {line: [] for line in lines if line not in staying}
            yield {**first, **gone, anchor: _ahead_of(anchor, placed)}


def backward_first(source: Source, backward: Line, update: Line | None) -> Iterator[Changes]:
    """Either the update waits for the backward pass, or that pass goes ahead of all updates."""
    early = _holding(source, backward, update)
    if early is None:
        return
    between = flow.preceding(source, backward)[flow.preceding(source, backward).index(early) :]
    is_only_update = (
        sum(bool(flow.receivers(source, [line], "step")) and flow.trains(line) for line in between) <= 1
    )
    for inputs in _own_parameters(source, backward):
        kept_apart = _with_keywords(source, backward, inputs=inputs)
        waiting = [_update_after(source, early, backward, kept_apart)]
        hoisted = list(_ahead_of_all_updates(source, backward, kept_apart))
        yield from [*waiting, *hoisted] if is_only_update else [*hoisted, *waiting]
    yield _update_after(source, early, backward, backward)


def update_last(source: Source, backward: Line, update: Line | None) -> Iterator[Changes]:
    """Where the later loss has no other optimizer, the update applies the gradients of both together."""
    early = _holding(source, backward, update)
    if early is None:
        return
    stepped, own = flow.receivers(source, [early], "step"), _own_optimizers(source, backward)
    if not own:
        yield _update_after(source, early, backward, backward)
    elif set(stepped) & set(own):
        yield {line: [] for line in _with_its_resets(source, early, backward)}


def _ahead_of_all_updates(source: Source, backward: Line, new: Line) -> Iterator[Changes]:
    block, leading = _block_above(source, backward), flow.leading_to(source, backward)
    last_needed = max((at for at, line in enumerate(block) if line in leading), default=-1)
    passes = [line for line in block[last_needed + 1 :] if flow.trains(line)]
    if first := next((line for line in passes if flow.receivers(source, [line], "step")), None):
        own = _own_optimizers(source, backward)
        resets = [line for line in block[block.index(first) :] if _resets(source, line, own)]
        hoisted: Changes = {
            **{line: [] for line in (*resets, backward)},
            first: [*map(_bare, (*resets, new)), first],
        }
        yield hoisted
        earlier = [
            line for line in passes[: passes.index(first)] if isinstance(line, Line) and _backward_calls(line)
        ]
        yield {**hoisted, **{line: _with_keywords(source, line, retain_graph="True") for line in earlier}}


def _holding(source: Source, backward: Line, update: Line | None) -> cst.BaseStatement | None:
    """The statement above the backward pass that is the update, or has it inside."""
    return next((line for line in flow.preceding(source, backward) if update in inside(line, Line)), None)


def _update_after(source: Source, update: cst.BaseStatement, backward: Line, new: Line) -> Changes:
    """If the backward pass is under a condition, the update follows that whole statement."""
    outer = next(line for line in source.following(update) if backward in inside(line, Line))
    lines = _with_its_resets(source, update, backward)
    return {**{line: [] for line in lines}, outer: [changed(outer, {backward: new}), *map(_bare, lines)]}


def _with_its_resets(source: Source, update: cst.BaseStatement, backward: Line) -> list[cst.BaseStatement]:
    stepped, above = flow.receivers(source, [update], "step"), flow.preceding(source, backward)
    return [
        update,
        *(line for line in source.following(update) if line in above and _resets(source, line, stepped)),
    ]


def _own_optimizers(source: Source, backward: Line) -> list[str]:
    """Those that step after this pass and before the next. A scheduler has no gradients to reset."""
    rest = [
        line for each in (backward, *source.enclosing(backward, cst.With)) for line in source.following(each)
    ]
    later = list(itertools.takewhile(lambda line: not _backward_calls(line), rest))
    steps = [call for line in later for call in inside(line, cst.Call) if called(call) == "step"]
    names = [source.code(call.args[0].value) for call in steps if call.args]  # a gradient scaler's
    names += flow.receivers(source, later, "step")
    reset = flow.receivers(source, [source.module], "zero_grad")
    return [name for name in dict.fromkeys(names) if name in reset or _parameters_given_to(source, name)]


def _own_parameters(source: Source, backward: Line) -> Iterator[str]:
    """As the optimizers were given them, or else as they hold them."""
    own = _own_optimizers(source, backward) if _backward_calls(backward) else []
    given = [_parameters_given_to(source, name) for name in own]
    if own and all(given):
        yield f"list({given[0]})" if len(own) == 1 else f"[{', '.join(f'*{each}' for each in given)}]"
    if own:
        groups = " + ".join(f"{name}.param_groups" for name in own)
        yield f'[p for group in {groups} for p in group["params"] if p.requires_grad]'


def _parameters_given_to(source: Source, optimizer: str) -> str | None:
    for each in inside(source.module, cst.Assign):
        if source.code(each.targets[0].target) == optimizer and isinstance(each.value, cst.Call):
            first = next((argument.value for argument in each.value.args), None)
            if isinstance(first, cst.Call) and called(first) == "parameters":
                return source.code(first)
    return None


def _with_keywords(source: Source, line: Line, **values: str) -> Line:
    call = _backward_calls(line)[0]
    kept = [each for each in call.args if not (each.keyword and each.keyword.value in values)]
    added = [keyword(name, source.expression(code)) for name, code in values.items()]
    return changed(line, {call: with_arguments(call, [*kept, *added])})


def _may_call_a_network(
    source: Source, line: cst.BaseStatement, leading: Sequence[cst.BaseStatement]
) -> bool:
    """Not only torch's functions, and the methods of the values that lead to the loss."""
    known = {"torch", "F", *(name for each in leading for name in flow.binds(source, each))}
    callees = (source.code(call.func) for call in inside(line, cst.Call))
    return any(
        re.fullmatch(r"[\w.\[\]'\"]+", each) and each.rpartition(".")[0] not in known for each in callees
    )


def _is_carried(source: Source, line: cst.BaseStatement, backward: Line) -> bool:
    """It gives the first value of a variable that a loop around the backward pass moves on."""
    loops = [
        loop for loop in flow.loops_around(source, backward) if not source.covers(loop, source.line_of(line))
    ]
    return any(flow.binds(source, line) & flow.binds(source, loop) for loop in loops)


def _with_dependents(
    source: Source, lines: Sequence[cst.BaseStatement], others: Sequence[cst.BaseStatement]
) -> list[cst.BaseStatement]:
    """The first line, those of the `others` that follow it, and all that depend on them."""
    found, bound = [lines[0]], flow.binds(source, lines[0])
    for line in lines[1:]:
        if line in others or bound & flow.reads(source, line):
            found.append(line)
            bound |= flow.binds(source, line)
    return found


def _build_on_themselves(source: Source, lines: Sequence[cst.BaseStatement]) -> bool:
    """As `loss += term` does, which would count twice if it were repeated."""
    given: set[str] = set()
    bound: set[str] = set()
    for line in flow.one_by_one(lines):
        own = {source.code(name) for loop in inside(line, cst.For) for name in inside(loop.target, cst.Name)}
        given |= flow.reads(source, line) - bound - own
        bound |= flow.binds(source, line)
    return bool(given & bound)


def _is_needed_anyway(source: Source, line: cst.BaseStatement, backward: Line) -> bool:
    """The backward pass is under a condition, and the value is read after that."""
    tests = [
        each for each in source.enclosing(backward, cst.If) if not source.covers(each, source.line_of(line))
    ]
    return any(flow.are_read(source, flow.binds(source, line), source.following(each)) for each in tests)


def _block_above(source: Source, line: Line) -> list[cst.BaseStatement]:
    return [each for each in flow.preceding(source, line) if source.parent(each) is source.parent(line)]


def _ahead_of(anchor: cst.BaseStatement, lines: Sequence[cst.BaseStatement]) -> list[cst.BaseStatement]:
    """The comments above the anchor stay on top."""
    first, *rest = lines
    comments = [each for each in first.leading_lines if each.comment]  # type: ignore[attr-defined]
    return [first.with_changes(leading_lines=[*anchor.leading_lines, *comments]), *rest, _bare(anchor)]  # type: ignore[attr-defined]


def _backward_calls(line: cst.CSTNode) -> list[cst.Call]:
    return [call for call in inside(line, cst.Call) if called(call).endswith("backward")]


def _is_a_reset(line: cst.CSTNode) -> bool:
    return any(called(call) == "zero_grad" for call in inside(line, cst.Call))


def _resets(source: Source, line: cst.CSTNode, optimizers: Sequence[str]) -> bool:
    reset = flow.receivers(source, [line], "zero_grad")
    return bool(reset) and set(reset) <= set(optimizers) and not flow.trains(line)


def _bare(line: cst.BaseStatement) -> cst.BaseStatement:
    return line.with_changes(leading_lines=[])
