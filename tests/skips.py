"""A pytest plugin. With MAY_SKIP set, a test fails if it skips for a reason that does not match it."""

import os
import re

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _judged((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _judged((yield))


def _judged(report):
    allowed = os.environ.get("MAY_SKIP")
    if allowed and report.skipped and not re.search(allowed, reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"This test should be able to run here. {reason}"
    return report
