"""A pytest plugin that reports how each test ended and, when asked, which line wrote in place."""

from __future__ import annotations

import dataclasses
from typing import Any, Generator

import pytest

from gradcase.guest.script.instrument import for_tests
from gradcase.guest.script.uncaught import Errors
from gradcase.guest.tracer import examine, trace
from gradcase.wire.journal import Journal


class Tests:
    def __init__(self, journal: Journal, errors: Errors, explained: list[str]) -> None:
        self._journal, self._errors, self._explained = journal, errors, set(explained)

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if self._explained:
            items[:] = [item for item in items if item.nodeid in self._explained]

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._journal.write("test", [report.nodeid, "skipped", None])

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        if report.when == "collect":
            error = call.excinfo.value
            is_wrapped = type(error).__name__ == "CollectError" and error.__cause__
            self._fail(report, error.__cause__ if is_wrapped else error)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed and call.excinfo:
            self._fail(report, call.excinfo.value)
        elif call.when == "call" or not report.passed:
            self._journal.write("test", [report.nodeid, report.outcome, None])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self._journal.write("test", [item.nodeid, "started", None])
        if not self._explained:
            yield
            return
        with trace() as session:
            yield
        for finding in session.findings:
            if finding.write and not finding.silent:
                self._journal.write(
                    "write", [item.nodeid, dataclasses.asdict(self._errors.shown(finding.write))]
                )

    def _fail(self, report: Any, error: BaseException) -> None:
        if self._explained:
            examine(error)
        self._journal.write("test", [report.nodeid, "failed", self._errors.describe(error)])


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(Tests(*for_tests))
