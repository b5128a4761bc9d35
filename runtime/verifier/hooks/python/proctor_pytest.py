"""Reports each test that pytest runs."""

from __future__ import annotations

import os
import unittest
from typing import Any

import pytest
from proctor_report import Report

os.environ["PYTEST_PLUGINS"] = os.environ.get("PYTEST_PLUGINS", "").partition(",")[2]


def pytest_configure(config: pytest.Config) -> None:
    if "PROCTOR_IN_TEST" not in os.environ:
        config.pluginmanager.register(Reporter(config), "proctor-reporter")


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self.report = Report()
        # Under xdist the controller hears the results, and the workers hold the patched code.
        self.is_worker = hasattr(config, "workerinput")
        self.prefix = os.path.relpath(config.rootpath, "/proctor/work")

    def record(self, node: str, status: str) -> None:
        if not self.is_worker:
            self.report.test(node if self.prefix == "." else f"{self.prefix}/{node}", status)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        os.environ["PROCTOR_IN_TEST"] = "1"

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.record(report.nodeid, "broken")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and str(report.longrepr).startswith("[XPASS"):
            self.record(report.nodeid, "passed")
        elif report.failed:
            self.record(report.nodeid, "failed")
        elif report.skipped:
            self.record(report.nodeid, "skipped")
        elif report.passed and report.when == "call":
            self.record(report.nodeid, "passed")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.report.unittest_canaries(unittest.TestResult)
        self.report.canary("pytest.approx", lambda: bool(pytest.approx(2) == 1))
        self.report.canary("pytest.raises", _expect_an_exception)
        self.report.canary("pytest.fail", pytest.fail)
        for item in getattr(session, "items", [])[-1:]:
            self.report.canary("assert", lambda: _passes_beside(item))  # noqa: B023
        self.report.end()
        if "PROCTOR_CARRY_ON" in os.environ and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = pytest.ExitCode.OK
        os.environ.pop("PROCTOR_IN_TEST", None)


def _expect_an_exception() -> None:
    with pytest.raises(KeyError):
        pass


def _passes_beside(neighbour: pytest.Item) -> bool:
    """Takes a failing test through pytest's own calling and reporting, without its fixtures."""

    def fails() -> None:
        raise AssertionError

    module = neighbour.getparent(pytest.Module)
    item: Any = pytest.Function.from_parent(module, name="test_canary", callobj=fails)
    call = pytest.CallInfo.from_call(item.runtest, "call")
    return bool(item.ihook.pytest_runtest_makereport(item=item, call=call).passed)
