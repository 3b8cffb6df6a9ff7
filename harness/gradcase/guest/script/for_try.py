"""Sets a run of `try` up in each of the program's processes."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from typing import Any

from gradcase.guest.after_import import after_import
from gradcase.guest.script import future_warnings, seeding, uncaught
from gradcase.guest.warden.inside import Surroundings, settle_in
from gradcase.wire.fix_settings import Extent
from gradcase.wire.journal import Journal
from gradcase.wire.try_settings import WEIGHTS, Handling

_HAS_STARTED = "GRADCASE_TRY"
for_tests: list[Any] = []  # the arguments of the plugin, which pytest imports later


def start(
    journal: Journal,
    script: str | None,
    surroundings: list[Any],
    steps: int | None,
    is_seeded: bool,
    handling: list[Any] | None,
    explained: list[str],
) -> None:
    """With a `handling`, the numbers are recorded. `explained` are the only tests to run, if any."""
    is_first = _HAS_STARTED not in os.environ
    os.environ[_HAS_STARTED] = "1"
    where = Surroundings(*surroundings)
    settle_in(journal, where)
    errors = uncaught.Errors(script, (os.getcwd(), where.directory))
    if is_first:
        atexit.register(errors.report_last, journal, os.getpid())
    future_warnings.report_to(journal, errors)
    for_tests.extend((journal, errors, explained))
    if is_seeded:
        seeding.seed_everything()
    if handling or steps:
        weights = os.path.join(where.shared, WEIGHTS)
        after_import("torch", lambda _: _attach(journal, steps, handling, weights))


def _attach(journal: Journal, steps: int | None, handling: list[Any] | None, weights: str) -> None:
    from gradcase.guest.script.passes import Part, Passes
    from gradcase.guest.script.watching import Watching
    from gradcase.guest.torch_api import compiling
    from gradcase.guest.torch_api.patches import Patches

    patches = Patches()
    part = Watching(patches, Handling(*handling), weights) if handling else Part()
    passes = Passes(Extent(0, sys.maxsize, steps), part, functools.partial(journal.write, "numbers"))
    passes.install(patches)
    compiling.exempt_tracer()
    atexit.register(patches.close)
    atexit.register(passes.finish)
