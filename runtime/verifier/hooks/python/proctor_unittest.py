"""Reports each test that unittest's runner runs."""

from __future__ import annotations

import os
import re
import sys
import unittest
from typing import Any

from proctor_report import Report

STATUSES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addSubTest": "failed",
}


def install() -> None:
    run = unittest.TextTestRunner.run

    def reporting_run(runner: Any, tests: Any) -> Any:
        # A test may run a runner of its own, on tests that are meant to fail.
        if "PROCTOR_IN_TEST" in os.environ:
            return run(runner, tests)
        report, make_result, root = Report(), runner._makeResult, os.getcwd()
        runner._makeResult = lambda: _listening(make_result(), report, root)
        os.environ["PROCTOR_IN_TEST"] = "1"
        try:
            result = run(runner, tests)
        finally:
            del runner._makeResult
            os.environ.pop("PROCTOR_IN_TEST", None)
        report.unittest_canaries(unittest.TestResult)
        report.end()
        if "PROCTOR_CARRY_ON" in os.environ:
            result.wasSuccessful = lambda: True  # type: ignore[method-assign]
        return result

    unittest.TextTestRunner.run = reporting_run  # type: ignore[method-assign, assignment]


def _listening(result: Any, report: Report, root: str) -> Any:
    def listen(method: str, status: str) -> None:
        original = getattr(result, method)

        def record(test: Any, *details: Any) -> Any:
            if method == "addSubTest":
                report.test(*_describe(details[0], status if details[1] else "passed", root))
            else:
                report.test(*_describe(test, status, root))
            return original(test, *details)

        setattr(result, method, record)

    for method, status in STATUSES.items():
        if hasattr(result, method):
            listen(method, status)
    return result


def _describe(test: Any, status: str, root: str) -> tuple[str, str]:
    kind = type(test)
    if kind.__name__ == "_SubTest":
        name, _ = _describe(test.test_case, status, root)
        return f"{name}[{test._subDescription()}]", status
    if kind.__module__ in ("unittest.loader", "unittest.suite"):
        # A module that did not load, or a class whose set-up failed: "setUpClass (module.Class)".
        suite = re.sub(r"^unittest\.loader\.\w+\.|^\w+ \(|\)$", "", test.id())
        return suite, "broken" if status == "failed" else status
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not file or kind.__module__ in ("doctest", "unittest.case"):
        return test.id(), status
    path = os.path.relpath(os.path.join(root, file), "/proctor/work")
    return f"{path}::{kind.__qualname__}::{test._testMethodName}", status
