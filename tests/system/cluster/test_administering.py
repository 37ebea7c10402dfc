"""`reload`, time limits, `drain --wait`, `list --node` and `cancel -u`, on real daemons."""

import pwd
import signal

import pytest

from taskq import Refused, WaitTimeout
from tests.harness import until
from tests.harness.accounts import ME
from tests.harness.daemons import AGENT_SETTINGS, write_config
from tests.harness.waiting import eventually


def test_a_reload_says_what_changed_where_and_a_bad_file_changes_nothing(cluster):
    good, bad, away = (cluster.add_node(name) for name in ("good", "bad", "away"))
    away.agent.stop()
    until(away, state="unreachable")
    write_config(good.home, agent=AGENT_SETTINGS | {"cpus": 3})
    write_config(bad.home, agent={"cpsu": 3})
    for key, value in ("max_tiem", "1h"), ("listen", "tcp://a b"):
        write_config(cluster.home, broker={"default_time": "5m", key: value})
        with pytest.raises(Refused, match=key):
            cluster.client.admin.reload()
    assert (good.info().cpus, cluster.submit("true").info().time_limit_seconds) == (64, None)

    write_config(cluster.home, broker={"max_time": "1h", "listen": "tcp://127.0.0.1:1"})
    done = cluster.taskq("reload", check=False)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        "broker:",
        "  broker.max_time: (not set) -> 1h",
        "  broker.listen: still (not set); tcp://127.0.0.1:1 takes a restart",
        "node good:",
        "  agent.cpus: 64 -> 3",
    ]
    assert "unreachable: away" in done.stderr
    assert "bad did not reload" in done.stderr
    assert "'cpsu'" in done.stderr
    until(good, cpus=3)
    acts = [(it.node, it.details) for it in cluster.client.events() if "reloaded" in it.type]
    assert acts == [
        (None, {"by": ME, "changed": {"broker.max_time": "1h"}}),
        ("good", {"by": ME, "changed": ["agent.cpus"]}),
    ]
    again = cluster.client.admin.reload().broker
    assert (again.applied, [it.key for it in again.need_restart]) == ([], ["broker.listen"])


def test_sighup_reloads_the_broker_and_a_default_limit_ends_a_job(cluster):
    cluster.add_node()
    write_config(cluster.home, broker={"max_time": 5})
    cluster.broker.process.send_signal(signal.SIGHUP)
    eventually(lambda: "nothing was reloaded" in cluster.broker.log)
    write_config(cluster.home, broker={"max_time": "0.2s"})
    cluster.broker.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded by SIGHUP: broker.max_time changed" in cluster.broker.log)

    submitted = cluster.taskq("submit", "sleep", "1000")
    assert "limited to 0.2s (max_time)" in submitted.stderr
    assert cluster.client.job(int(submitted.stdout)).wait().reason == "timeout"
    assert "use --requeue" in cluster.taskq("show", submitted.stdout.strip()).stdout
    sinfo = cluster.taskq("--slurm", "sinfo", "-h", "-o", "%l %L")
    assert sinfo.stdout.split() == ["0:01", "0:01"]
    with pytest.raises(Refused, match="--force allows more"):
        cluster.submit("true", time="1h")
    forced = cluster.taskq("submit", "--force", "--time", "1h", "true")
    assert cluster.client.job(int(forced.stdout)).wait().time_limit_seconds == 3600
    with pytest.raises(Refused, match="--force allows more"):
        cluster.client.submit_many(["true"], time="1h")
    (one,) = cluster.client.submit_many(["true"], time="1h", force=True)
    assert one.info().time_limit_seconds == 3600


def test_a_node_is_emptied(cluster, gate):
    cluster.add_node("a"), cluster.add_node("b")
    client, admin = cluster.client, cluster.client.admin
    ended = cluster.submit("true", on="a").wait()
    here, there = (cluster.submit(gate.command, on=name) for name in "ab")
    waiting = cluster.submit("true", on="a", hold=True)
    until(here, state="running"), until(there, state="running")
    assert [job.id for job in client.jobs(node="a")] == [ended.id, here.id]
    rows = cluster.taskq("list", "--node", "a").stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == [ended.id, here.id]
    with pytest.raises(Refused, match="no node named c"):
        client.jobs(node="c")
    with pytest.raises(Refused, match="a is not drained"):
        admin.wait_until_empty("a")

    draining = cluster.shell.start("drain", "a", "--wait", text=True)
    assert f"waiting for job {here.id} ({ME}) on a" in draining.stderr.readline()
    with pytest.raises(WaitTimeout, match=f"a still has job {here.id}"):
        admin.wait_until_empty("a", timeout="0.01s")
    cluster.broker.restart()
    assert draining.poll() is None
    here.cancel()
    assert draining.communicate()[0].splitlines()[-1] == "no job is left on a"
    assert (draining.returncode, here.info().state) == (0, "cancelled")

    with pytest.raises(Refused, match="there is no user nobdoy"):
        client.cancel_all(user="nobdoy", force=True)
    with pytest.raises(Refused, match="add --force"):
        client.cancel_all(user="nobody")
    assert client.cancel_all(user="nobody", force=True).count == 0
    assert client.cancel_all(user=ME).ids == [there.id, waiting.id]


def test_an_act_under_sudo_names_who_ran_it(cluster, alice, monkeypatch):
    cluster.add_node("a")
    for uid in (str(pwd.getpwnam(alice.name).pw_uid), "0", "nonsense", "9999999999"):
        monkeypatch.setenv("SUDO_UID", uid)
        cluster.taskq("drain", "a")
    named = [it.details["by"] for it in cluster.client.events() if it.type == "drained"]
    assert named == [f"{alice.name} (sudo)", "root", "root", "9999999999 (sudo)"]
