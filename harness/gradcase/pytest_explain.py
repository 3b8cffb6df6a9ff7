"""`pytest --gradcase-explain`: names the writing line in each test, and fails tests with a silent change."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any, Generator

import pytest

from gradcase.base.errors import InputError
from gradcase.guest.tracer import examine, trace
from gradcase.wire.report import closing_line, render_finding
from gradcase.wire.session import Session

if TYPE_CHECKING:
    from gradcase.results.acceptance import Acceptance


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gradcase")
    group.addoption(
        "--gradcase-explain",
        action="store_true",
        help="name the line of each in-place write that breaks a backward pass, and fail on silent ones",
    )
    group.addoption(
        "--gradcase-strict", action="store_true", help="as --gradcase-explain, and fail on warnings too"
    )


def pytest_configure(config: pytest.Config) -> None:
    is_strict = config.getoption("--gradcase-strict")
    if is_strict or config.getoption("--gradcase-explain"):
        from gradcase.results.acceptance import read_acceptance

        if importlib.util.find_spec("torch") is None:
            raise pytest.UsageError(
                "--gradcase-explain needs torch. Run pytest in an environment that has it."
            )
        try:
            config.pluginmanager.register(_Explainer(read_acceptance(config.rootpath), is_strict))
        except InputError as error:
            raise pytest.UsageError(str(error)) from None


class _Explainer:
    def __init__(self, acceptance: Acceptance, is_strict: bool) -> None:
        self._acceptance, self._is_strict = acceptance, is_strict
        self._test = Session()
        self._run = Session()
        self._counts = [0, 0, 0]  # findings, warnings, ignored
        self._reports: list[tuple[str, str]] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, None]:
        """One tracer for the whole run, since a fixture's graph may serve many tests."""
        with trace():
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        with trace() as self._test:
            outcome = yield
            if outcome.excinfo:
                examine(outcome.excinfo[1])

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        test, self._test = self._test, Session()
        # An error that did not end the test was expected, as under pytest.raises.
        test.findings[:] = [finding for finding in test.findings if finding.silent or call.excinfo]
        self._acceptance.apply(test)
        text = "\n\n".join(map(render_finding, (*test.findings, *test.warnings)))
        is_our_failure = call.excinfo is None and bool(test.findings or (self._is_strict and test.warnings))
        if is_our_failure:  # before pytest makes its report, so that xfail applies
            call.excinfo = _failure(text)
        report = (yield).get_result()
        if text and report.failed and not is_our_failure:
            if hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("gradcase", text)
            else:
                report.longrepr = f"{report.longrepr}\n\n{text}"
        is_shown = report.failed or (report.passed and not hasattr(report, "wasxfail"))
        # An attribute of the report, because that is what reaches the main process under xdist.
        report.gradcase_explain = {
            "text": text * is_shown,
            "counts": [len(test.findings) * is_shown, len(test.warnings) * is_shown, len(test.ignored)],
            "backward_passes": test.backward_passes,
            "unseen": test.unseen,
            "engine": test.engine,
        }

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if seen := getattr(report, "gradcase_explain", None):
            self._run.backward_passes += seen["backward_passes"]
            self._run.engine = seen["engine"] or self._run.engine
            self._counts = [total + count for total, count in zip(self._counts, seen["counts"])]
            for blind_spot in seen["unseen"]:
                self._run.admit(blind_spot)
            if seen["text"]:
                self._reports.append((report.nodeid, seen["text"]))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("gradcase explain")
        for test, text in self._reports:
            terminalreporter.write_line(f"{test}\n{text}\n")
        terminalreporter.write_line(closing_line(self._run, *self._counts))


def _failure(text: str) -> Any:
    with pytest.raises(pytest.fail.Exception) as caught:
        pytest.fail(text, pytrace=False)
    return caught
