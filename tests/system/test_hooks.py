"""A site's prolog and epilog, on a cluster."""

from tests.harness import eventually, until
from tests.harness.waiting import saying


def test_failing_prolog_sets_the_node_aside_and_not_the_job(cluster, sandbox):
    mounted = sandbox.root / "mounted"
    sick = cluster.add_node("sick", prolog=f"test -e {mounted} || {{ echo no /data; exit 1; }}")
    job = cluster.submit("true")
    why = "the prolog of job 1 exited with code 1: no /data"
    assert until(sick, state="unhealthy").message.startswith(why)
    saying(job, f"on sick, {why}")
    cluster.add_node("well")
    assert (job.wait().state, job.info().attempt, job.info().node) == ("succeeded", 1, "well")

    bound = cluster.submit("true", on="sick")
    mounted.touch()
    cluster.taskq("undrain", "sick")
    assert (bound.wait().state, bound.info().attempt) == ("succeeded", 1)
    assert (sick.info().state, sick.info().message) == ("up", None)


def test_gpu_is_held_from_the_prolog_until_the_epilog_has_ended(cluster, sandbox):
    before, after, diary = sandbox.gate(), sandbox.gate(), sandbox.root / "diary"
    note = f'echo "$TASKQ_JOB_ID $TASKQ_GPU_INDICES $TASKQ_OUTCOME" >>{diary}'
    node = cluster.add_node(
        gpus=2,
        exclude_gpus=[0],
        foreign_cooldown="1h",
        prolog=f"{note}; {before.command}",
        epilog=f"{note}; {after.command}",
    )
    first, second = (cluster.submit("true", gpus=1) for _ in range(2))
    info = saying(first, "running the prolog on node1")
    assert (info.reason, info.expected_start) == ("starting", None)
    with node.outside_process(1):  # as when the prolog has a daemon test the GPU
        pass
    before.open()
    after.reached()
    node.agent.kill()
    cluster.broker.restart()
    node.agent.start()
    assert saying(first, "running the epilog on node1").state == "running"
    assert "has already succeeded" in cluster.taskq("cancel", first.id).stderr
    assert (node.gpu_states()[1], second.info().state) == ("allocated", "pending")
    after.open()
    assert first.wait().state == second.wait().state == "succeeded"
    assert diary.read_text().splitlines() == ["1 1 ", "1 1 succeeded", "2 1 ", "2 1 succeeded"]


def test_job_on_two_nodes_starts_on_neither_if_one_prolog_fails(cluster, sandbox):
    diary, gate = sandbox.root / "diary", sandbox.gate()
    epilog = f"echo $TASKQ_NODE $TASKQ_OUTCOME >>{diary}"
    cluster.add_node(prolog=gate.wait, epilog=epilog)
    cluster.add_node(prolog=gate.command, epilog=epilog)
    job = cluster.submit(f"echo ran >>{diary}", nodes=2)
    gate.reached(2)
    gate.open(1)
    eventually(lambda: not any(node.jobs for node in cluster.client.nodes()))
    assert sorted(diary.read_text().splitlines()) == ["node1 unstarted", "node2 unstarted"]
    gate.open(0)
    cluster.taskq("undrain", "node2")
    assert (job.wait().state, job.info().attempt) == ("succeeded", 1)


def test_rank_that_fails_stops_the_others_while_its_epilog_runs(cluster, sandbox):
    slow, never = sandbox.gate(), sandbox.gate()
    epilog = f'test "$TASKQ_OUTCOME" = stopped || {{ {slow.command}; }}'
    nodes = [cluster.add_node(epilog=epilog) for _ in range(2)]
    job = cluster.submit(f'test "$NODE_RANK" = 0 || exit 7; {never.command}', nodes=2)
    slow.reached()
    eventually(lambda: sum(bool(node.info().jobs) for node in nodes) == 1)
    assert not job.info().ended
    slow.open()
    assert (job.wait().state, job.info().exit_code) == ("failed", 7)


def test_hooks_are_the_agents_and_a_users_job_reaches_nothing_in_them(cluster, alice):
    hook = 'echo "$(id -un) in $PWD for $TASKQ_USER, ${HERS-nothing of hers}"'
    node = cluster.add_node(executable=alice.taskq, prolog=hook, epilog=hook)
    job = cluster.client.job(cluster.shell_of(alice).submit("--env", "HERS=1", "id", "-un"))
    assert (job.wait().state, job.logs()) == ("succeeded", f"{alice.name}\n")
    assert node.agent.log.count(f"of job 1: root in / for {alice.name}, nothing of hers\n") == 2
