"""A broker that has reloaded is as one that was started with those settings."""

import os
import sqlite3
from collections import deque
from contextlib import closing

import pytest
from msgspec import Struct

from taskq_broker.core.requests.admission import on_submit
from taskq_broker.core.requests.reconfiguring import FIXED, SECTIONS, reconfigure
from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.model.instant import Instant
from taskq_broker.server.broker import Broker
from taskq_protocol.errors import ConfigError
from taskq_protocol.host.config import (
    BrokerConfig,
    Config,
    ProjectConfig,
    UserConfig,
    load_config,
)
from taskq_protocol.host.config_changes import differences
from taskq_protocol.messages.administration import Reload
from taskq_protocol.messages.requests import Submit
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Reply
from tests.simulation.bench import Bench

BEFORE = "[projects.p]\n[users.u]\n[broker]\n"
TITLES = {"broker": BrokerConfig, "projects.p": ProjectConfig, "users.u": UserConfig}
KEYS = [(title, key) for title, kind in TITLES.items() for key in kind.__struct_fields__]
# One of these suits any key.
VALUES = ('"17h"', "17", "true", '"17G"', '{ gpu = "a" }', '"postgresql:///queue"')


class Head:
    """A broker, and an administrator's connection to it."""

    credential = os.geteuid()

    def __init__(self, ledger, settings):
        self.file = settings
        self.broker = Broker(ledger, settings, Instant(0, 0), reread=lambda: self.file)

    def reload(self, settings):
        self.file = settings
        self.broker.receive(self, codec.encode(Call(os.urandom(4).hex(), Reload())))
        self.broker.end_round()
        return self.reply

    def send(self, data):
        self.reply = codec.Decoder(Reply).decode(data)
        return True


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    path = tmp_path_factory.mktemp("reloading") / "ledger.db"
    with closing(Ledger(open_database(path), path)) as ledger:
        yield ledger


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "config.toml").write_text(text)
        return load_config(tmp_path / "config.toml")

    return read


def changed(read, title, key):
    for value in VALUES if key != "default_partition" else ['"gpu"']:
        try:
            return read(BEFORE.replace(f"[{title}]\n", f"[{title}]\n{key} = {value}\n"))
        except ConfigError:
            continue
    raise AssertionError(f"add a value that suits {key}")


def state_of(broker):
    """Every plain value that can be reached from it, by its shortest path."""
    found, seen, queue = {}, set(), deque([("broker", broker)])
    while queue:
        path, value = queue.popleft()
        if value is None or isinstance(value, int | float | str):
            found[path] = value
        elif id(value) not in seen or isinstance(value, tuple | Struct):
            seen.add(id(value))
            queue += ((f"{path}.{name}", inner) for name, inner in parts_of(value))
    return found


def parts_of(value):
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        return enumerate(value)
    if not type(value).__module__.startswith("taskq"):
        return ()
    slots = getattr(value, "__struct_fields__", getattr(value, "__slots__", ()))
    return {name: getattr(value, name) for name in slots}.items() if slots else vars(value).items()


def test_the_keys_are_those_of_every_section_but_the_agents():
    assert {title.partition(".")[0] for title in TITLES} == SECTIONS


@pytest.mark.parametrize(("title", "key"), KEYS)
def test_every_key_takes_effect_or_is_named_as_needing_a_restart(ledger, read, title, key):
    old, new, name = read(BEFORE), changed(read, title, key), f"{title}.{key}"
    head = Head(ledger, old)
    before, again = state_of(head.broker), state_of(Head(ledger, old).broker)
    started = state_of(Head(ledger, new).broker)
    # Where the key shows in a broker that is started with it; an epoch differs by chance.
    traces = {
        path: value
        for path, value in started.items()
        if before.get(path) == again.get(path) != value
    }
    assert traces
    result, after = head.reload(new).result, state_of(head.broker)
    named = {kind: [it["key"].removesuffix(".gpu") for it in its] for kind, its in result.items()}
    if name in FIXED:
        assert named == {"applied": [], "need_restart": [name]}
    else:
        assert named == {"applied": [name], "need_restart": []}
        assert {path: after.get(path) for path in traces} == traces


def test_a_reload_that_cannot_be_stored_has_not_happened(ledger, read, monkeypatch):
    def fail(_):
        raise sqlite3.IntegrityError

    head = Head(ledger, Config())
    monkeypatch.setattr(ledger, "commit", fail)
    assert head.reload(read("[broker]\nadmins = ['eve']")).refusal
    assert head.broker.cluster.settings == Config()
    assert not head.broker.cluster.is_privileged("eve")


def test_another_order_of_projects_is_a_change(read):
    (change,) = differences(read("[projects.a]\n[projects.b]"), read("[projects.b]\n[projects.a]"))
    assert (change.key, change.old, change.new) == ("projects", "[a, b]", "[b, a]")


def test_a_larger_quota_starts_jobs_and_a_smaller_one_stops_none():
    bench = Bench(quota=1)
    with closing(bench.ledger):
        bench.add_node(["T4"] * 4)
        *first, last = (bench.submit(gpus=1) for _ in range(4))
        for quota in (3, 1):
            reconfigure(bench.cluster, Config(BrokerConfig(max_gpus_per_user=quota)))
            bench.settle()
            assert (list(bench.runs), bench.waiting) == (first, [last])


def test_what_a_node_queued_for_a_new_administrator_stays_off_the_head():
    bench = Bench()
    with closing(bench.ledger):
        cluster = bench.cluster
        cluster.is_privileged = lambda user: user in cluster.config.admins
        bench.add_node(["T4"])
        cluster.nodes["node0"].report.beside_broker = True
        running = bench.submit("bob", gpus=1)
        request = Submit(spec=bench.specs[running], environment={})
        vouched = int(on_submit(cluster, Caller("eve", vouched_by="elsewhere"), request).id)
        reconfigure(cluster, Config(BrokerConfig(admins=("eve",))))
        bench.end(running)
        assert bench.waiting == [vouched]
        reconfigure(cluster, Config())
        bench.settle()
        assert vouched in bench.runs


@pytest.mark.parametrize("text", [None, "", "\ufeff\r\n", "# Our lab's settings\n"])
def test_a_file_that_is_missing_or_empty_drops_no_setting(ledger, read, tmp_path, text):
    blank = load_config(tmp_path / "none") if text is None else read(text)
    assert not Head(ledger, read("[agent]\ncpus = 1")).reload(blank).refusal
    head = Head(ledger, settings := read("[broker]\nadmins = ['eve']"))
    assert "missing or empty" in head.reload(blank).refusal.error().message
    assert head.broker.cluster.settings == settings
    assert head.broker.cluster.is_privileged("eve")
    assert not head.reload(read("[broker]")).refusal
    assert head.broker.cluster.settings == Config()


def test_a_link_to_nothing_is_not_taken_for_no_file(tmp_path):
    (link := tmp_path / "config.toml").symlink_to("unmounted/config.toml")
    with pytest.raises(ConfigError, match="what it links to is missing"):
        load_config(link)
