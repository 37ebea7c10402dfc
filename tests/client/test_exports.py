"""A typed program can name all that the API gives it, from `taskq` alone."""

import inspect
import re

import taskq
from taskq.admin import Admin
from taskq.relays import Relays

OF_PYTHON = {"Any", "CompletedProcess", "Iterator", "None", "Self", "T"}
FOR_OUR_COMMANDS = {"machines", "survey"}


def test_every_export_is_there():
    assert all(hasattr(taskq, name) for name in taskq.__all__)


def test_what_a_method_returns_is_exported():
    returned = {
        word
        for owner in (taskq.Client, taskq.Job, taskq.Executor, Admin, Relays)
        for name, method in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_") and name not in FOR_OUR_COMMANDS
        for word in re.findall(r"\b[A-Z]\w*", str(method.__annotations__["return"]))
    }
    assert "JobInfo" in returned
    assert returned - OF_PYTHON - set(taskq.__all__) == set()
