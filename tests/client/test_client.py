"""The Python API on a real personal server."""

import pytest

from taskq import Client, InvalidInput, Refused, WaitTimeout


def test_bad_input_starts_no_server(personal):
    with pytest.raises(InvalidInput):
        personal.client.submit("true", mem="10")
    assert personal.process() is None


def test_pipeline_of_jobs(personal):
    notes = []
    with Client(personal.home, notify=notes.append) as queue:
        first = queue.submit("echo one; echo two")
        second = queue.submit(["false"], after=first)
        assert second.wait().exit_code == 1
        assert (first.logs(), first.logs(tail=1)) == ("one\ntwo\n", "two\n")
        assert [queue.job(info) for info in queue.graph(first).jobs] == [first, second]
        waited = queue.wait([first, second])
    assert [job.id for job in waited.unsuccessful] == [second.id]
    assert notes == [f"started your personal server in {personal.home}"]


def test_empty_list_of_ids_means_no_jobs(personal):
    queue = personal.client
    job = queue.submit("true", hold=True)
    assert queue.cancel([], state="pending").count == 0
    assert queue.wait([]).counts.total == 0
    with pytest.raises(WaitTimeout, match="1 job pending"):
        job.wait(timeout=0)


def test_listing_goes_through_every_page(personal):
    queue = personal.client
    array = queue.submit("true", array=range(1200), hold=True)
    assert [job.array_index for job in queue.jobs()] == list(range(1200))
    assert len(queue.jobs(limit=501)) == 501
    assert [job.id for job in queue.jobs("queuing", fold_arrays=True)] == [array.id]


def test_following_goes_on_through_retries_unless_an_attempt_is_named(personal, gate):
    job = personal.client.submit(f"echo try $TASKQ_ATTEMPT; {gate.command}", retries=2)
    pieces = job.stream_logs(follow=True)
    assert next(pieces) == b"try 1\n"
    gate.open(exit_code=1)
    assert b"".join(pieces) == b"try 2\ntry 3\n"
    assert b"".join(job.stream_logs(follow=True, attempt=2)) == b"try 2\n"


def test_unknown_id_is_refused_when_it_is_used(personal):
    job = personal.client.job(99)
    with pytest.raises(Refused, match="99"):
        job.info()


def test_cancelling_with_an_empty_list_of_states_cancels_nothing(cluster):
    job = cluster.submit("true", wait_for_node=True)
    assert cluster.client.cancel(job, state=[]).count == 0
    assert job.info().state == "pending"
