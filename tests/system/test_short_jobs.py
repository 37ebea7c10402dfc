"""A stream of very short jobs is sent to the node ahead of time. No promise may notice."""

from collections import Counter

from tests.harness import eventually

COUNT = 400


def test_short_jobs_never_exceed_the_cpus_and_each_runs_once(cluster):
    cluster.add_node(cpus=2)
    command = ["/bin/sh", "-c", "echo +$TASKQ_ARRAY_INDEX >>journal; echo - >>journal"]
    job = cluster.submit(command, array=range(COUNT))
    assert job.wait().state == "succeeded"

    lines = (cluster.work / "journal").read_text().split()
    assert Counter(lines) == {"-": COUNT} | {f"+{index}": 1 for index in range(COUNT)}
    at_once = 0
    for line in lines:
        at_once += 1 if line.startswith("+") else -1
        assert at_once <= 2


def test_no_task_that_was_sent_ahead_escapes_a_hold(cluster, gate):
    cluster.add_node(cpus=2)
    text = f"i=$TASKQ_ARRAY_INDEX; echo $i >>journal; [ $i -lt 300 ] || {{ {gate.wait}; }}"
    array = cluster.submit(["/bin/sh", "-c", text], array=range(COUNT))
    eventually(lambda: len(gate.arrivals) == 2)
    # Usually 302, but on a slow machine an earlier task may have been handed back meanwhile.
    begun = (cluster.work / "journal").read_text().split()
    left = COUNT - len(begun)
    assert cluster.client.hold(array).count == left >= 98

    gate.open()
    eventually(lambda: array.info().task_counts.succeeded == len(begun))
    assert [job.reason for job in cluster.client.jobs("pending")] == ["held"] * left
    assert (cluster.work / "journal").read_text().split() == begun
    assert cluster.client.release(array).count == left
    assert array.wait().state == "succeeded"


def test_a_hold_amid_short_tasks_counts_exactly_those_that_do_not_run(cluster):
    cluster.add_node(cpus=2)
    array = cluster.submit(["/bin/true"], array=range(5000))
    eventually(lambda: array.info().task_counts.succeeded > 100)
    held = cluster.client.hold(array).count
    eventually(lambda: array.info().task_counts.succeeded >= 5000 - held)
    assert [job.reason for job in cluster.client.jobs("pending")] == ["held"] * held
    assert cluster.client.release(array).count == held
    array.cancel()


def test_a_hold_does_not_count_what_a_silent_node_may_still_start(cluster):
    node = cluster.add_node(cpus=2)
    array = cluster.submit(["/bin/true"], array=range(5000))
    eventually(lambda: array.info().task_counts.succeeded > 100)
    node.agent.process.suspend()
    held = cluster.client.hold(array).count
    node.agent.process.resume()

    def waiting():
        return [job.reason for job in cluster.client.jobs("pending")]

    eventually(lambda: not array.info().task_counts.running and set(waiting()) == {"held"})
    assert len(waiting()) >= held > 0
    array.cancel()


def test_jobs_lined_up_behind_a_long_one_return_to_the_queue(cluster, gate):
    cluster.add_node(cpus=1)
    text = (
        f'echo $TASKQ_ARRAY_INDEX >>journal; [ "$TASKQ_ARRAY_INDEX" != 60 ] || {{ {gate.wait}; }}'
    )
    array = cluster.submit(["/bin/sh", "-c", text], array=range(100))
    gate.reached()
    eventually(lambda: {job.reason for job in cluster.client.jobs("pending")} == {"resources"})

    urgent = cluster.submit("echo urgent >>journal", priority=1)
    gate.open()
    assert array.wait().state == urgent.wait().state == "succeeded"
    journal = (cluster.work / "journal").read_text().split()
    assert journal[journal.index("60") + 1] == "urgent"
    assert {job.attempt for job in cluster.client.jobs(all=True)} == {1}


def test_job_of_a_reused_keeper_keeps_its_own_result_across_a_crash(cluster, gate):
    node = cluster.add_node(cpus=1)
    cluster.submit(["/bin/sh", "-c", "exit 5"], array=range(5))
    job = cluster.submit(gate.command)
    gate.reached()
    node.agent.kill()
    gate.open(exit_code=9)
    node.agent.start()
    assert (job.wait().exit_code, job.info().attempt, len(gate.arrivals)) == (9, 1, 1)
    eventually(lambda: not list((node.home / "agent/spool").iterdir()))
