"""Skipping what a machine cannot run."""

import os

import pytest


def require(condition, what):
    """Skips the test unless `condition` holds. CI has everything, so there it fails instead."""
    __tracebackhide__ = True
    if not condition:
        if os.environ.get("CI") and os.geteuid() == 0:
            pytest.fail(f"needs {what}")
        pytest.skip(f"needs {what}")


def require_root():
    __tracebackhide__ = True
    require(os.geteuid() == 0, "root")
