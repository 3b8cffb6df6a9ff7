"""The checks, by the event that each hears of."""

from __future__ import annotations

import collections
import inspect

from gradcase.guest.checks import (
    arguments,
    assignments,
    autocast,
    averages,
    carried_graphs,
    changed_saves,
    contexts,
    datasets,
    dropped_hooks,
    dropped_results,
    gradients,
    hook_inputs,
    hooks,
    lists,
    lost,
    merged_states,
    other_names,
    overlap,
    owners,
    recomputation,
    refusals,
    snapshots,
    states,
    tables,
    untrained,
    weights,
)
from gradcase.guest.observe.stream import Check

# Of two that name one line, the earlier is heard.
_RULES = (
    *(arguments, other_names, hooks, states, snapshots, lists, contexts, datasets),
    *(overlap, assignments, gradients, lost, dropped_results, owners, weights, autocast, untrained),
    *(tables, averages, merged_states),
    *(recomputation, carried_graphs, dropped_hooks, hook_inputs, changed_saves, refusals),
)


def checks_by_event() -> dict[type, list[Check]]:
    checks = collections.defaultdict(list)
    for rule in _RULES:
        for _, function in inspect.getmembers(rule, lambda member: hasattr(member, "event")):
            checks[function.event].append(Check(rule.SUBJECT, function))
    return dict(checks)
