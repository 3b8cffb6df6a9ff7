"""Keeping every core busy: groups run side by side while the next column is installed."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import threading
from concurrent.futures import Future
from typing import Callable, Sequence, TypeVar

from gradcase.base.errors import SetupError
from gradcase.environments.plan import ColumnPlan
from gradcase.environments.protocol import Environment
from gradcase.jobs.running.column import ColumnRun, Group

Result = TypeVar("Result")
# Two of the default releases unpack on one core each for a minute, and the others can run meanwhile.
_STARTED_AHEAD = 3


def run_columns(
    runs: Sequence[ColumnRun],
    prepare: Callable[[ColumnPlan], Environment],
    *,
    jobs: int,
    on_done: Callable[[ColumnRun], None],
    one_at_a_time: bool = False,
) -> None:
    slots = threading.Semaphore(jobs)

    def start(run: ColumnRun) -> SetupError | None:
        try:
            if run.groups:
                run.start(prepare(run.column))
        except SetupError as error:
            return error
        return None

    def work(run: ColumnRun, group: Group) -> None:
        try:
            run.run(group)
        finally:
            slots.release()

    def finish(run: ColumnRun, groups: list[Future[None]]) -> None:
        for group in concurrent.futures.as_completed(groups):
            group.result()
        run.close()
        on_done(run)

    waiting = iter(runs)
    starting: dict[Future[SetupError | None], ColumnRun] = {}
    finishing = []
    try:
        for _ in runs:
            for upcoming in itertools.islice(
                waiting, (1 if one_at_a_time else _STARTED_AHEAD) - len(starting)
            ):
                starting[_in_background(functools.partial(start, upcoming))] = upcoming
            # A column that is slow to install does not hold up the next.
            concurrent.futures.wait(starting, return_when=concurrent.futures.FIRST_COMPLETED)
            ready = next(future for future in starting if future.done())
            run, error = starting.pop(ready), ready.result()
            run.settle_unavailable()
            groups = []
            for group in run.groups:
                if error:
                    run.fail(group, error)
                else:
                    slots.acquire()
                    groups.append(_in_background(functools.partial(work, run, group)))
            finishing.append(_in_background(functools.partial(finish, run, groups)))
            if one_at_a_time:
                finishing[-1].result()
        for column in finishing:
            column.result()
    finally:
        for run in runs:
            run.close()


def _in_background(function: Callable[[], Result]) -> Future[Result]:
    """A pool's threads are joined at exit, which would make Ctrl-C wait for a download."""
    future: Future[Result] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future
