"""Planning a column for a user's own interpreter, from what it really holds."""

from __future__ import annotations

import contextlib
from typing import Sequence

from gradcase.cases import scripts
from gradcase.cases.schema import SIDES, Case, Device
from gradcase.environments.plan import ColumnPlan, plan_own_cell
from gradcase.environments.protocol import Environment
from gradcase.launch.worker import Worker


def plan_own_column(
    cases: Sequence[Case], environment: Environment, device: Device
) -> tuple[ColumnPlan, dict[str, str]]:
    """The plan and the provenance. Raises SetupError if torch cannot be imported, or drive the device."""
    needed = [level.requirements(side) for case in cases for level in case.levels.values() for side in SIDES]
    names = sorted({scripts.requirement_name(pin) for each in needed for pin in each.conda + each.pypi})
    with contextlib.closing(Worker(environment, device, distributions=names)) as worker:
        hello = worker.hello
    cells = [
        plan_own_cell(case, level, hello.provenance["python"], hello.installed)
        for case in cases
        for level in case.levels
    ]
    return ColumnPlan(hello.provenance["torch"], device, None, cells), {
        **environment.provenance,
        **hello.provenance,
    }
