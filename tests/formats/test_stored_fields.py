"""No field that a release stored is dropped or read otherwise, and the newest record has all."""

import sqlite3
from contextlib import closing
from typing import Annotated, Literal

import pytest
from msgspec import Meta, defstruct, field

from taskq_broker.ledger.migrations import migrate
from taskq_broker.ledger.postgresql import schema
from tests.formats.fields import describe, misread
from tests.formats.recordings import NEWEST, read_json, releases_with

RECORD_IT = "run `python -m tests.formats.record`; if this version is released, raise it first"

SIZE = ("size", Annotated[int, Meta(le=10)])
STATE = ("state", Literal["up", "down"], "up")


@pytest.mark.parametrize("record", releases_with("fields.json"), ids=lambda it: it.parent.name)
def test_every_field_is_read_as_it_was(record):
    assert list(misread(read_json(record), describe())) == []


def test_newest_record_has_every_field():
    assert sorted(describe().keys() - read_json(NEWEST / "fields.json").keys()) == [], RECORD_IT


def test_newest_record_has_rows_in_every_table():
    with closing(sqlite3.connect(":memory:")) as db:
        migrate(db)
        names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        wanted = [("lab/broker-ledger.sql", f'"{name}"') for (name,) in names]
    wanted += [("heads/ledger.sql", f"taskq.{name}") for name in schema._TABLES]
    empty = [it for it in wanted if f"INSERT INTO {it[1]} " not in (NEWEST / it[0]).read_text()]
    assert empty == [], RECORD_IT


@pytest.mark.parametrize(
    ("fields", "array_like", "problem"),
    [
        ([SIZE, STATE, ("added", int, 0)], True, None),
        ([("size", int), ("state", str, "up")], False, None),
        ([("bytes", SIZE[1], field(name="size")), STATE], False, None),
        ([SIZE], False, "it.state is gone"),
        ([SIZE, ("added", int), STATE], False, "it.added is new, and has no default"),
        ([("size", str), STATE], False, "it.size no longer takes every int"),
        ([("size", Annotated[int, Meta(le=9)]), STATE], False, "it.size no longer takes every int"),
        ([SIZE, ("state", Literal["up"], "up")], False, "it.state no longer takes every 'down'"),
        ([SIZE, (*STATE[:2], "down")], False, "it.state has another default"),
        ([("count", SIZE[1]), STATE], True, "it.0 was size, and is count"),
    ],
)
def test_what_counts_as_reading_otherwise(fields, array_like, problem):
    then = describe({"it": defstruct("Then", [SIZE, STATE], array_like=array_like)})
    now = describe({"it": defstruct("Now", fields, array_like=array_like)})
    assert list(misread(then, now)) == ([problem] if problem else [])
