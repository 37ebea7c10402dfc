"""`taskq events` and `Client.events`."""

import json
from datetime import timedelta

import pytest

from taskq import InvalidInput, Refused


def test_events_are_read_from_a_cursor_an_age_or_a_time_and_outlast_pruning(cluster, node):
    client = cluster.client
    (job := cluster.submit("exit 3")).wait()
    own = [each for each in client.events() if each.job == job.id]
    assert [it.type for it in own] == ["submitted", "dispatched", "started", "aborted", "ended"]
    assert own[3].details["exit_code"] == 3
    assert set(own[3].details) == {"attempt", "reason", "message", "exit_code", "signal"}
    assert own[4].details == {"state": "failed", "reason": "exit", "message": "exited with code 3"}
    last = cluster.taskq("events", "--since", own[3].cursor).stdout
    assert last.startswith(f"{own[4].cursor}  ")
    assert f"ended  job {job} ({own[4].user})  state=failed" in last

    everything = list(client.events())
    first = next(each for each in everything if each.type != "leader")
    assert (first.type, first.node) == ("node_up", "node1")
    assert list(client.events("1h")) == everything
    assert list(client.events(own[0].at)) == own
    assert list(client.events(own[4].at + timedelta(seconds=1))) == list(client.events("now")) == []
    with pytest.raises(Refused, match="there has been no event 999"):
        client.events(999)
    with pytest.raises(InvalidInput, match="--since"):
        client.events("soon")

    cluster.submit("true", array="1-600", hold=True).cancel()
    cursors = [each.cursor for each in client.events(own[4].cursor)]
    assert len(cursors) > 600
    assert cursors == list(range(own[4].cursor + 1, cursors[-1] + 1))
    client.admin.prune("0s")
    assert {each.type for each in client.events(own[0].cursor)} == {"pruned"}


def test_follower_misses_and_repeats_nothing_when_the_broker_is_killed(cluster, node, gate):
    follower = cluster.shell.start("events", "-f", "--json")
    seen = []

    def read_until(kind):
        while not seen or seen[-1]["type"] != kind:
            seen.append(json.loads(follower.stdout.readline()))

    cluster.submit(gate.command)
    read_until("started")
    cluster.broker.kill()
    gate.open()
    cluster.broker.start()
    read_until("ended")
    follower.terminate()
    follower.communicate()
    assert [each["cursor"] for each in seen] == [each.cursor for each in cluster.client.events()]
    assert set(seen[-1]) == {"cursor", "at", "type", "job", "user", "node", "details"}


def test_others_see_the_outline_of_a_job_and_none_of_a_nodes_words(cluster, node, alice, bob):
    job = cluster.shell_of(alice).submit("--cwd", "/secret/folder", "--hold", "true")
    cluster.shell_of(alice).taskq("release", job)
    cluster.client.wait(job)
    own, others = (cluster.shell_of(it).taskq("events", "--json").stdout for it in (alice, bob))
    assert "/secret/folder" in own
    assert "secret" not in others
    ended = json.loads(others.splitlines()[-1])
    assert (ended["type"], ended["user"]) == ("ended", alice.name)
    assert ended["details"]["message"] == "it could not be started"
    assert len(own.splitlines()) == len(others.splitlines())
