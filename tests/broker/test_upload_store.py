"""What the store of uploads keeps, and the room that it leaves."""

import sqlite3
import time
from contextlib import closing
from hashlib import sha256

import pytest

from taskq_broker.ledger.postgresql.uploads import PostgresStores
from taskq_broker.ledger.upload_store import FileStores, store_name
from taskq_protocol.errors import Refused
from taskq_protocol.messages.uploads import Upload
from taskq_protocol.wire.manifests import Entry, Manifest, digest_of

_ONLY_FILES = pytest.mark.parametrize("engine", ["sqlite"])


@pytest.fixture
def stores(ledger):
    return PostgresStores(ledger.url) if ledger.url else FileStores(ledger.path)


@pytest.fixture
def store(stores):
    with stores.open("me", 1 << 30) as store:
        yield store


def begin(store, token, *contents):
    """The upload, its chunks, and what it has yet to send."""
    digests = {sha256(each).digest(): each for each in contents}
    entries = [Entry(it.hex(), "file", size=len(digests[it]), digests=it) for it in digests]
    manifest = Manifest(entries=entries)
    upload, chunks = Upload(digest=digest_of(manifest.pack()), token=token), manifest.chunks()
    wanted = [chunks[place].digest for place in store.hold(upload, manifest.pack(), chunks)]
    return upload, chunks, [(each, digests[each]) for each in wanted]


def test_prune_spares_what_an_upload_under_way_was_told_is_there(store):
    old, old_chunks, wanted = begin(store, "old", b"shared", b"own")
    store.add(old, wanted)
    new, chunks, wanted = begin(store, "new", b"shared", b"more")
    assert [data for _, data in wanted] == [b"more"]
    store.sweep(needed=(), released={"old"}, before=0)
    store.add(new, wanted)
    assert list(map(store.chunk, chunks)) == [b"shared", b"more"]
    assert (store.manifest(old), store.chunk(old_chunks[1])) == (None, None)


def test_abandoned_upload_goes_and_gives_its_room_back(store, tmp_path, engine, ledger, request):
    kept, kept_chunks, wanted = begin(store, "kept", b"kept")
    store.add(kept, wanted)
    abandoned, _, wanted = begin(store, "abandoned", bytes(1 << 20))
    store.add(abandoned, wanted)
    store.sweep(needed={"kept"}, released={"kept"}, before=time.time() + 1)
    assert store.chunk(kept_chunks[0]) == b"kept"
    with pytest.raises(Refused, match="stood still"):
        store.add(abandoned, wanted)
    store.close()
    if engine == "sqlite":
        assert (tmp_path / "uploads/me.db").stat().st_size < 100_000
    else:
        sizes = "SELECT length(data) FROM taskq.upload_chunks"
        assert request.getfixturevalue("postgresql").sql(sizes, ledger.url) == [(4,)]


def test_users_share_nothing(stores, store):
    upload, chunks, wanted = begin(store, "mine", b"data")
    store.add(upload, wanted)
    with stores.open(name := store_name("o'~\udcff/é"), 1000) as other:
        assert (other.manifest(upload), other.chunk(chunks[0])) == (None, None)
        assert begin(other, "mine", b"data")[2] == wanted
        assert sorted(stores.names()) == ["me", name]
        with pytest.raises(Refused, match="a user may keep"):
            begin(other, "large", bytes(1000))
        other.sweep(needed=(), released={"mine"}, before=0)
    assert store.chunk(chunks[0]) == b"data"


@_ONLY_FILES
def test_damaged_chunk_is_not_served_and_is_asked_for_again(store, tmp_path):
    upload, chunks, wanted = begin(store, "first", b"data")
    store.add(upload, wanted)
    with closing(sqlite3.connect(tmp_path / "uploads/me.db")) as db, db:
        db.execute("UPDATE chunks SET data = ?", (b"dada",))
    assert store.chunk(chunks[0]) is None
    assert begin(store, "second", b"data")[2] == wanted


@_ONLY_FILES
def test_ledger_is_left_its_room(store, monkeypatch):
    upload, _, wanted = begin(store, "begun", b"data")
    monkeypatch.setattr("taskq_protocol.limits.SPARE_DISK_BYTES", 1 << 60)
    with pytest.raises(Refused, match="for the ledger"):
        store.add(upload, wanted)
    with pytest.raises(Refused, match="for the ledger"):
        begin(store, "later", b"other")
