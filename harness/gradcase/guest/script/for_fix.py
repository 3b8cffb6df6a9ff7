"""Sets a run up in each of the script's processes."""

from __future__ import annotations

import atexit
import os
import sys
from typing import Any, Callable

from gradcase.guest.after_import import after_import
from gradcase.guest.failures import Describer
from gradcase.guest.script import for_explain, seeding
from gradcase.guest.warden.inside import Surroundings, settle_in
from gradcase.wire.fix_settings import Extent, Meaning
from gradcase.wire.journal import Journal


def start(
    journal: Journal, role: str, surroundings: list[Any], extent: list[Any], meaning: list[bool]
) -> None:
    """`role` is trace, plain, reference, second reference or measure."""
    where = Surroundings(*surroundings)
    settle_in(journal, where)
    seeding.seed_everything()
    if role == "second reference":
        seeding.skew_clocks(tuple(where.project))
    if role == "trace":
        for_explain.start(journal, content_checks=True, steps=None)
    environment = dict(os.environ)
    changed: list[bool] = []

    def report(fields: dict[str, Any]) -> None:
        journal.write("process", {**fields, "set_variables": any(changed)})

    after_import(
        "torch",
        lambda torch: _attach(journal, report, role, Extent(*extent), Meaning(*meaning)),
        before=lambda: changed.append(environment != dict(os.environ)),
    )
    atexit.register(_report_error, journal)


def _attach(
    journal: Journal, report: Callable[[dict[str, Any]], None], role: str, extent: Extent, meaning: Meaning
) -> None:
    from gradcase.guest.script import parts
    from gradcase.guest.script.passes import Part, Passes
    from gradcase.guest.torch_api import compiling
    from gradcase.guest.torch_api.patches import Patches

    patches = Patches()
    part = Part()
    if role == "measure":
        part = parts.Measuring(patches, meaning)
    elif role != "trace":
        part = parts.Recording(patches, extent, None if role == "plain" else meaning)
    passes = Passes(extent, part, report)
    passes.install(patches)
    passes.answer_to_the_warden(journal)
    compiling.exempt_tracer()
    atexit.register(patches.close)
    atexit.register(passes.finish)


def _report_error(journal: Journal) -> None:
    if (error := getattr(sys, "last_value", None)) is not None:
        journal.write(
            "error", Describer(sys.argv[0], os.path.basename(sys.argv[0])).failure(error, "forward")
        )
