"""A batch job's numbers, what its nodes are told, and whose end is the job's."""

from collections import Counter

import pytest

from taskq_broker.core.news import silence
from taskq_broker.core.requests import commands
from taskq_broker.ledger.backing_up import skip_ids
from taskq_broker.model.callers import Caller
from taskq_broker.server.queries import JobReader
from taskq_protocol.errors import Refused
from taskq_protocol.messages.attempts import Outcome, Stop
from taskq_protocol.messages.requests import Cancel, ListJobs
from taskq_protocol.wire import codec
from tests.simulation.batch_bench import ANN, EXIT_3, STOPPED, SUCCESS, BatchBench
from tests.simulation.world import simulate

LOST = Outcome("lost", "the machine restarted")
TIMEOUT = Outcome("timeout", "its time is up", signal=15)


@pytest.fixture
def bench():
    return BatchBench()


def test_each_task_has_a_number_and_the_last_has_the_arrays(bench):
    array = bench.sbatch(tasks=[7, 1, 4])
    tasks = [f"{array}_{index}" for index in (1, 4, 7)]
    facts = [next(iter(bench.launches(task).values())).facts for task in tasks]
    assert [each.number for each in facts] == [array + 1, array + 2, array]
    assert [bench.show(task).task_number for task in tasks] == [array + 1, array + 2, array]
    assert (facts[1].array_number, facts[1].task, facts[1].array.last) == (array, 4, 7)
    assert [bench.show(array + n).id for n in range(3)] == [str(array), *tasks[:2]]
    with pytest.raises(Refused, match="there is no job"):
        bench.show(array + 3)
    assert bench.sbatch() == array + 3


def test_an_ordinary_array_takes_one_number(bench):
    array = bench.sbatch(tasks=[0, 1, 2], batch=None)
    assert bench.show(f"{array}_0").task_number is None
    assert bench.sbatch() == array + 1


def test_a_tasks_number_names_it_in_changes_ranges_and_dependencies(bench):
    array = bench.sbatch(tasks=[0, 1, 2, 3], hold=True)
    follower = bench.sbatch(dependency=f"afterany:{array + 1}")
    listed = JobReader(bench.cluster, bench.ledger, ANN).page(ListJobs(array=str(array + 1)))
    assert [job.array_index for job in listed.jobs] == [0, 1, 2, 3]
    assert bench.ask(commands.on_cancel, Cancel(ids=[str(array + 1)])).ids == [f"{array}_0"]
    assert bench.show(follower).state == "running"
    changed = bench.ask(commands.on_cancel, Cancel(ids=[f"{array + 2}-{follower}"]))
    assert changed.ids == [f"{array}_1", f"{array}_2", str(follower)]
    with pytest.raises(Refused, match="belongs to ann"):
        bench.ask(commands.on_cancel, Cancel(ids=[str(array + 1)]), Caller("ben"))


def test_no_number_is_given_twice(bench):
    array = bench.sbatch(tasks=[0, 1, 2], hold=True)
    bench.cancel(array)
    bench.restart()
    assert bench.show(array + 2).id == f"{array}_1"
    bench.cluster.changes.pruned.append(array)
    bench.settle()
    bench.restart()
    with pytest.raises(Refused, match="there is no job"):
        bench.show(array + 2)
    assert bench.sbatch() == array + 3

    bench.cluster.last_number = 10**6 - 2
    bench.sbatch(tasks=[0, 1, 2], hold=True)
    skip_ids(bench.ledger.db, "submissions")  # as a backup does
    assert bench.ledger.last_number() == 2 * 10**6


def test_every_rank_is_told_of_all_and_no_one_else_of_the_secret(bench):
    bench.connect("node0", address="10.0.0.1")
    bench.connect("node1", address="10.0.0.2")
    job, other = bench.sbatch(nodes=2), bench.sbatch(nodes=2)
    first, second = bench.launches(job).values()
    assert first.facts == second.facts
    nodes = first.facts.nodes
    assert {(it.name, it.address) for it in nodes} == {("node0", "10.0.0.1"), ("node1", "10.0.0.2")}
    assert [it.name for it in nodes] == [*bench.launches(job)]
    assert len({first.port, *(it.port for it in nodes)} - {None}) == 3
    assert not any(name.startswith("PET_") or name == "NODE_RANK" for name in first.environment)
    assert first.facts.secret != bench.launches(other)["node0"].facts.secret
    assert first.facts.secret.encode() not in codec.pack([bench.show(job), bench.events()])

    del bench.runs[job]
    bench.cluster.submissions[job].jobs[None].attempt.placements[1].started = False
    bench.connect(nodes[1].name)  # which never got its launch
    assert bench.cluster.orders[nodes[1].name][0].facts == first.facts


@pytest.mark.parametrize("busier", ["node0", "node1"])
def test_ranks_go_by_the_nodes_names(bench, busier):
    bench.sbatch(on=(busier,))
    job = bench.sbatch(nodes=2)
    assert [it.name for it in bench.launches(job)["node0"].facts.nodes] == ["node0", "node1"]


@pytest.mark.parametrize(("outcome", "state"), [(SUCCESS, "succeeded"), (EXIT_3, "failed")])
def test_the_scripts_end_is_the_jobs(bench, outcome, state):
    job = bench.sbatch(nodes=2)
    bench.end_rank(job, 0, outcome)
    assert bench.show(job).stopping
    bench.orders = [each for each in bench.orders if not isinstance(each[1], Stop)]
    bench.restart()
    assert [node for node, _ in bench.sent(Stop)] == [*bench.launches(job)][1:]
    bench.end_rank(job, 1, STOPPED)
    info = bench.show(job)
    assert (info.state, info.exit_code, info.message) == (state, outcome.exit_code, outcome.message)


def test_a_silent_rank_does_not_keep_the_scripts_result_back(bench):
    job = bench.sbatch(nodes=2)
    bench.disconnect(silent := [*bench.launches(job)][1])
    bench.end_rank(job, 0, SUCCESS)
    bench.pass_time(100)
    silence.on_silence(bench.cluster, bench.cluster.nodes[silent])
    bench.settle()
    assert (bench.show(job).state, bench.show(job).exit_code) == ("succeeded", 0)


@pytest.mark.parametrize(
    ("other", "script", "age", "reason"),
    [
        (LOST, STOPPED, 0, "lost"),
        (LOST, SUCCESS, 0, "lost"),  # it went on without its tasks
        (TIMEOUT, SUCCESS, 500, None),  # it had ended long before, while the broker was away
        (SUCCESS, EXIT_3, 0, "exit"),
    ],
)
def test_another_rank_that_is_lost_first_fails_the_job(bench, other, script, age, reason):
    job = bench.sbatch(nodes=2)
    bench.pass_time(1000)
    bench.end_rank(job, 1, other)
    assert bench.show(job).stopping == bool(other.reason)
    bench.pass_time(1)
    bench.end_rank(job, 0, script, age)
    assert bench.show(job).ended
    assert bench.show(job).reason == reason


@pytest.mark.parametrize("heard", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("earlier_by", "reason"), [(2, "shutdown"), (500, None)])
def test_another_ranks_shutdown_fails_only_a_script_that_may_have_felt_it(
    bench, heard, earlier_by, reason
):
    job = bench.sbatch(nodes=2)
    bench.pass_time(1000)
    ends = [(SUCCESS, earlier_by), (Outcome("shutdown", "its node is shutting down"), 0)]
    for rank in heard:
        bench.end_rank(job, rank, *ends[rank])
    assert (bench.show(job).ended, bench.show(job).reason) == (True, reason)


def test_the_promises_hold_for_batch_jobs():
    happened = sum((simulate(seed, "batch_work") for seed in range(10)), Counter())
    assert happened["attempt ended: requeued"]
    assert happened["part of several started"]
