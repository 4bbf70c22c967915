import os
import tempfile

import pytest

# Keeps the tests' outputs out of the user's ledger.
_STATE = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = _STATE.name


def _no_skip(report):
    """CI installs every tool, so there a skipped check means that something is missing."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("DIMORPH_NO_SKIPS"):
        reason = report.longrepr[-1]
        if "SCIPY_ARRAY_API" not in reason:  # scikit-learn skips this check of its own accord
            report.outcome, report.longrepr = "failed", f"DIMORPH_NO_SKIPS: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skip((yield))
