"""The manual against the product: nothing is missing, and nothing is invented."""

import re
from importlib import import_module
from typing import get_args

import msgspec
import pytest
import typer

from taskq_cli.commands import COMMANDS
from taskq_cli.root import root_app
from taskq_protocol.host.config import Config
from taskq_protocol.messages.events import Event
from tests.harness.docs import DOCS

OPTION = r"(?<![\w-])--?[a-z][a-z-]*"
# What --json prints, as `module.Struct`; the structs inside these are found from them.
REPORTS = (
    "jobs.JobInfo",
    "nodes.NodeInfo",
    "usage.UserUsage",
    "quotas.QuotaInfo",
    "checkups.Finding",
    "relays.RelayInfo",
    "notices.Tried",
    "fetching.Fetched",
)


def text_of(page):
    return (DOCS / page).read_text()


def options(command):
    """Its own, and those of the commands below it."""
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (*parameter.opts, *parameter.secondary_opts)
    for name in command.list_commands(None) if isinstance(command, typer.core.TyperGroup) else ():
        yield from options(command.get_command(None, name))


def fields(kind):
    for field in getattr(kind, "fields", ()):
        yield field.encode_name
        yield from fields(field.type)
    for inner in (*getattr(kind, "types", ()), getattr(kind, "item_type", None)):
        yield from fields(inner) if inner else ()


def test_reference_opens_with_every_command():
    table = text_of("cli.md").partition("## Conventions")[0]
    cells = "".join(re.findall(r"(?m)^\| (.*?) \|", table))
    assert set(re.findall(r"`([a-z]+)", cells)) == set(COMMANDS)


def test_reference_has_every_option_and_no_other():
    documented = set(re.findall(OPTION, text_of("cli.md")))
    of_other_programs = {"--gres", "--model", "--seed"}
    real = {"-h", "--help", *options(typer.main.get_command(root_app))}
    assert sorted((documented - of_other_programs) ^ real) == []


@pytest.mark.parametrize("report", REPORTS)
def test_reference_has_every_json_field(report):
    module, name = report.split(".")
    struct = getattr(import_module(f"taskq_protocol.messages.{module}"), name)
    documented = set(re.findall(r"`(\w+)(?:\[\])?`", text_of("cli.md").partition("## JSON")[2]))
    assert set(fields(msgspec.inspect.type_info(struct))) - documented == set()


@pytest.mark.parametrize("section", msgspec.structs.fields(Config), ids=lambda each: each.name)
def test_configuration_has_every_key_and_no_other(section):
    table = text_of("configuration.md").partition(f"## {section.name}\n")[2].partition("\n## ")[0]
    struct = (section.type, *get_args(section.type))[-1]  # of a section for each name, too
    assert set(re.findall(r"(?m)^\| `(\w+)`", table)) == set(struct.__struct_fields__)


@pytest.mark.parametrize("kind", get_args(Event), ids=lambda kind: kind.__name__)
def test_every_event_has_its_row_with_its_details(kind):
    rows = (set(re.findall(r"`(\w+)`", line)) for line in text_of("events.md").splitlines())
    details = set(kind.__struct_fields__) - {"job", "user", "node", "outcome"}
    assert any({kind.__struct_config__.tag, *details} <= row for row in rows)
