"""A pytest plug-in that fails the run if a test was skipped. `make test` provides all they need."""

import pytest


def pytest_sessionfinish(session: pytest.Session) -> None:
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and (skipped := reporter.stats.get("skipped")):
        reporter.write_line(f"\nSkipped, which fails the run: {[test.nodeid for test in skipped]}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
