"""The names of `taskq`, which are loaded when they are first used."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import taskq


def test_each_name_is_the_one_that_type_checkers_see():
    declared = {
        alias.name: getattr(import_module(statement.module), alias.name)
        for statement in ast.walk(ast.parse(Path(taskq.__file__).read_text()))
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("taskq")
        for alias in statement.names
    }
    assert {name: getattr(taskq, name) for name in taskq.__all__} == declared
    assert set(dir(taskq)) >= declared.keys()
    assert not hasattr(taskq, "Connection")


def test_a_part_of_the_package_is_loaded_without_the_client():
    command = [sys.executable, "-c", "import sys, taskq.text; print(*sys.modules)"]
    imported = subprocess.check_output(command, text=True).split()
    assert not {"taskq.client", "msgspec"} & set(imported)
