"""Tests the engine once, and keeps it attached to torch for as long as a session is open."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import TYPE_CHECKING

from gradcase.wire.session import TRACER_FAILED, Session, Sessions

if TYPE_CHECKING:
    from gradcase.guest.tracer.engine import Engine

_sessions = Sessions()


def attach(session: Session, *, content_checks: bool, starts_late: bool = False) -> None:
    """Never raises for a fault of the tracer's: the session admits it."""
    engine = _tested_engine()
    _sessions.open.append(session)
    if isinstance(engine, str):
        session.admit(
            f"anything, {TRACER_FAILED} its self-test, so this torch is not supported yet ({engine})"
        )
        return
    session.engine = engine.name
    try:
        if len(_sessions.open) == 1:
            engine.start(content_checks=content_checks, starts_late=starts_late)
        engine.join(session)
    except Exception as error:
        _sessions.admit_failure("anything", error)


def examine(error: BaseException) -> None:
    """For an exception that may have passed through no traced frame."""
    if _sessions.open and not isinstance(engine := _tested_engine(), str):
        engine.examine(error)


def detach(session: Session) -> None:
    if len(_sessions.open) == 1 and not isinstance(engine := _tested_engine(), str):
        try:
            engine.stop()
        except Exception as error:
            _sessions.admit_failure("the end of the run", error)
    _sessions.open.remove(session)


@functools.lru_cache(maxsize=None)
def _tested_engine() -> Engine | str:
    """Or why there is none. It lasts, so that a graph from one block is still known in the next."""
    _sessions.open.append(trial := Session())
    try:
        from gradcase.guest.tracer import self_test
        from gradcase.guest.tracer.engine import Engine

        engine = Engine(_sessions)
        with contextlib.ExitStack() as stack:
            stack.callback(engine.stop)
            engine.start(content_checks=True, starts_late=False)
            self_test.run(engine, trial)
        return engine
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:200]}"
    finally:
        _sessions.open.remove(trial)


# Imported here for a process that forks its runs. If that fails, the self-test tells why.
with contextlib.suppress(Exception):
    importlib.import_module("gradcase.guest.tracer.engine")
