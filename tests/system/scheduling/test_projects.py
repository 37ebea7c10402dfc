"""Projects through the real commands. tests/simulation/ has their rules."""

import csv

import pytest

from taskq import Executor, Refused
from tests.harness import eventually, until
from tests.harness.accounts import ME
from tests.harness.daemons import write_config
from tests.harness.machines import Machine


def reload(cluster, **sections):
    write_config(cluster.home, **sections)
    cluster.client.admin.reload()


def test_a_lab_runs_on_projects(cluster, start):
    projects = {
        "vision": {"members": [ME], "max_gpus": 3, "gpu_hours": 3},
        "speech": {"members": [ME, "nobody-here"], "gpus": 2},
        "robots": {"gpus": 9},
    }
    reload(cluster, projects=projects, users={ME: {"max_gpus": 4}})
    cluster.add_node(gpus=2)
    client, taskq = cluster.client, cluster.taskq
    lent = start(gpus=2, preemptible=True, time="1h")
    over = cluster.submit("true", gpus=1, time="2h")
    assert "the budget renews on" in over.info().message
    owed = cluster.submit("sleep 1000", gpus=1, project="speech")
    until(owed, state="running")
    assert lent.info().attempts[0].reason == "preempted"
    lent.cancel()
    assert over.wait().state == "succeeded"

    refusal = taskq("submit", "--project", "robots", "true", check=False)
    assert refusal.stderr.endswith(f"hint: {ME} can use vision, speech\n")
    assert cluster.submit("true", dry_run=True).job.project == "vision"
    heading, row = taskq("list", "--project", "speech").stdout.splitlines()
    assert (heading.split()[3], row.split()[0], row.split()[3]) == ("PROJECT", owed.id, "speech")
    array = cluster.submit("true", array="0-1", hold=True)
    taskq("update", f"{array.id}_1", "--project", "speech")
    assert [job.id for job in client.jobs(project="speech")] == [owed.id, f"{array.id}_1"]
    assert taskq("quota").stdout.splitlines()[1] == "GPUs        1 held of at most 4; 3 left"
    rows = csv.DictReader(taskq("usage", "--by", "project", "--csv").stdout.splitlines())
    hours = {row["project"]: float(row["allocated_gpu_hours"]) for row in rows}
    assert hours.keys() == {"vision", "speech"}
    assert taskq("usage", "--by", "\uff4eode", "--csv").stdout.startswith("node,")
    assert [row.node for row in client.usage(by="node,month")][-1] == "node1"
    for ask in (client.usage, client.quota):
        with pytest.raises(Refused, match="there is no user") as misspelt:
            ask(user=f"{ME}t")
        assert misspelt.value.hint == f"did you mean {ME}?"
    with pytest.raises(Refused, match="there is no project 'vison'"):
        client.jobs(project="vison")
    warnings = [each.message for each in client.doctor() if each.status == "warning"]
    assert "projects are guaranteed 11 GPUs, and the nodes have 2" in warnings
    assert "config.toml names users or groups that are not known: nobody-here" in warnings

    taskq("run", "--project", "speech", "true")
    with Executor(client=client, project="speech") as executor:
        assert executor.submit(abs, -1).result() == 1
    assert len(client.jobs("succeeded", project="speech")) == 2

    used = client.quota().projects[0].gpu_hours_used
    taskq("prune", "--older-than", "0s")
    cluster.broker.kill()
    cluster.broker.start()
    assert client.quota().projects[0].gpu_hours_used == used > 0


def test_a_change_of_group_needs_no_reload(cluster, sandbox, alice):
    cluster.shell.machine = machine = Machine(sandbox)
    write_config(cluster.home, projects={"lab": {"members": ["@g4242"]}})
    cluster.broker.restart()

    def projects():
        return [each.name for each in cluster.client.quota(alice.name).projects]

    assert projects() == []
    machine.add_users(groups={4242: [alice]})
    eventually(lambda: projects() == ["lab"])
    job = cluster.shell_of(alice).submit("--wait-for-node", "true")
    assert cluster.client.job(job).info().project == "lab"
