"""Patches one finding after another. Where a finding has several meanings, the search follows each."""

from __future__ import annotations

import itertools
from typing import Iterator

from gradcase.jobs.fixing.branch import Branch
from gradcase.jobs.fixing.inquiry import Inquiry
from gradcase.jobs.fixing.patching import Patching

_MOST_CHOICES = 6


def search(start: Branch, patching: Patching) -> list[Branch]:
    """The branches that leave no finding, a workaround last, or else the first that came to a halt."""
    ends = list(itertools.islice(_ends(start, patching), 2 * _MOST_CHOICES))
    whole: dict[str, Branch] = {}
    for end in ends:
        if not end.findings:
            whole.setdefault(end.name, end)
    return sorted(whole.values(), key=lambda end: end.is_a_workaround)[:_MOST_CHOICES] or ends[:1]


def _ends(branch: Branch, patching: Patching) -> Iterator[Branch]:
    if not branch.findings:
        yield branch
        return
    finding, *others = branch.findings
    branch = branch._replace(reference=branch.reference.adopting(finding))
    options, refusal = Inquiry(branch, patching).options()
    options = [each for each in options if not each.contradicts_itself]
    if not options and not finding.is_certain and (branch.fixed or others):  # one warning of several
        options = [branch._replace(findings=others)]
    if not options:
        yield branch._replace(refusal=refusal)
    # A user who means one thing at the first write is taken to mean it at the next.
    alike = [each for each in options if each.decisions != branch.decisions and each.name == branch.name]
    for option in alike or options:
        yield from _ends(option, patching)
