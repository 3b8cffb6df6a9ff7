"""`pytest --gradcase-explain`: names the writing line in each test, and fails tests with a silent change."""

from __future__ import annotations

import importlib.util
from typing import Any, Generator

import pytest

from gradcase.guest.tracer import trace
from gradcase.guest.tracer.report import render, render_finding
from gradcase.guest.tracer.session import Session


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gradcase").addoption(
        "--gradcase-explain",
        action="store_true",
        help="name the line of each in-place write that breaks a backward pass, and fail on silent ones",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--gradcase-explain"):
        if importlib.util.find_spec("torch") is None:
            raise pytest.UsageError(
                "--gradcase-explain needs torch. Run pytest in an environment that has it."
            )
        config.pluginmanager.register(_Explainer())


class _Explainer:
    def __init__(self) -> None:
        self._test = Session()
        self._run = Session()
        self._reports: list[tuple[str, str]] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, None]:
        """One tracer for the whole run, since a fixture's graph may serve many tests."""
        with trace():
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        from gradcase.guest.tracer.attachment import examine  # imports torch

        with trace() as self._test:
            outcome = yield
            if outcome.excinfo:
                examine(outcome.excinfo[1])

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        # An error in a test that did not fail was expected, as under pytest.raises.
        findings = [finding for finding in self._test.findings if finding.silent or report.failed]
        text = "\n\n".join(map(render_finding, findings))
        if text and report.passed:
            report.outcome = "failed"
            report.longrepr = f"gradcase: {findings[0].summary}, with no error from torch."
        # An attribute of the report, because that is what reaches the main process under xdist.
        report.gradcase_explain = [text, self._test.backward_passes, self._test.unseen]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        text, backward_passes, unseen = getattr(report, "gradcase_explain", ("", 0, ()))
        self._run.backward_passes += backward_passes
        for blind_spot in unseen:
            self._run.admit(blind_spot)
        if text:
            self._reports.append((report.nodeid, text))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("gradcase explain")
        for test, text in self._reports:
            terminalreporter.write_line(f"{test}\n{text}\n")
        if not self._reports:
            terminalreporter.write_line(render(self._run))
