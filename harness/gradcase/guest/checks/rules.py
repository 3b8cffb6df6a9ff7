"""The checks of a program's own values and graphs, by the event that each hears of."""

from __future__ import annotations

import collections
import inspect

from gradcase.guest.checks import (
    arguments,
    assignments,
    autocast,
    carried_graphs,
    contexts,
    datasets,
    dropped_hooks,
    dropped_results,
    gradients,
    hook_inputs,
    hooks,
    lists,
    lost,
    other_names,
    overlap,
    owners,
    recomputation,
    snapshots,
    states,
    untrained,
    weights,
)
from gradcase.guest.observe.stream import Check

_RULES = (
    *(arguments, other_names, hooks, states, snapshots, lists, contexts, datasets),
    *(
        overlap,
        assignments,
        gradients,
        lost,
        dropped_results,
        owners,
        weights,
        autocast,
        untrained,
        recomputation,
        carried_graphs,
        dropped_hooks,
        hook_inputs,
    ),
)


def checks_by_event() -> dict[type, list[Check]]:
    checks = collections.defaultdict(list)
    for rule in _RULES:
        for _, function in inspect.getmembers(rule, lambda member: hasattr(member, "event")):
            checks[function.event].append(Check(rule.SUBJECT, function))
    return dict(checks)
