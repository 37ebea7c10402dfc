"""`--dependency singleton`, and alternatives that `?` joins."""

from typing import get_args

import pytest

from taskq.outstanding import _not_behind
from taskq.submit.dependencies import parse_dependency
from taskq_broker.core.requests.recalling import recall
from taskq_broker.core.requests.retrying import on_retry
from taskq_broker.core.requests.updating import on_update
from taskq_broker.core.steps import step
from taskq_protocol.errors import Refused
from taskq_protocol.messages.amendments import Amendment
from taskq_protocol.messages.requests import Recall, Retry, Update
from taskq_protocol.messages.specs import DependencyKind
from tests.simulation.batch_bench import ANN, EXIT_3, STOPPED, SUCCESS, BatchBench


@pytest.fixture
def bench():
    return BatchBench()


def states(bench, *jobs):
    return " ".join(bench.show(job).state for job in jobs)


def redirect(bench, job, text):
    dependencies = parse_dependency(text) if text else []
    amendment = Amendment(replaced=get_args(DependencyKind), dependencies=dependencies)
    bench.ask(on_update, Update(ids=[str(job)], amendment=amendment))


def test_singletons_take_turns_behind_their_owners_jobs_of_that_name(bench):
    plain = bench.sbatch()
    first, dropped, last = chain = [bench.sbatch(dependency="singleton") for _ in range(3)]
    free = [bench.sbatch(dependency="singleton", **it) for it in ({"name": "x"}, {"user": "ben"})]
    assert states(bench, *free) == "running running"
    assert bench.show(first).message == f"waits for job {plain} to end, since it has the same name"
    bench.cancel(dropped)
    bench.restart()
    assert states(bench, *chain) == "pending cancelled pending"
    bench.end_rank(plain, 0, EXIT_3)
    assert states(bench, *chain) == "running cancelled pending"
    bench.cancel(first)
    assert states(bench, last) == "pending"  # until its processes are gone
    bench.end_rank(first, 0, STOPPED)
    assert states(bench, last) == "running"


def test_an_older_singleton_that_runs_again_waits_for_a_later_one_that_has_started(bench):
    old, new = (bench.sbatch(dependency="singleton", retries=n) for n in (0, 1))
    bench.end_rank(old, 0, EXIT_3)
    bench.ask(on_retry, Retry(ids=[str(old)]))
    bench.end_rank(new, 0, EXIT_3)
    assert states(bench, old, new) == "pending pending"
    bench.pass_time(10)
    bench.end_rank(new, 0, SUCCESS)
    assert states(bench, old, new) == "running succeeded"


def test_the_tasks_of_a_singleton_array_run_one_at_a_time(bench):
    array = bench.sbatch(dependency="singleton", tasks=[0, 1])
    assert states(bench, f"{array}_0", f"{array}_1") == "running pending"
    bench.end_rank(f"{array}_0", 0, SUCCESS)
    assert states(bench, f"{array}_1") == "running"


def test_a_singleton_follows_changes_of_names_and_dependencies(bench):
    other, held = bench.sbatch(), bench.sbatch(name="held", hold=True)
    job = bench.sbatch(dependency=f"afterok:{held}")
    redirect(bench, job, "singleton")
    redirect(bench, job, "singleton")
    assert (states(bench, job), bench.show(job).singleton) == ("pending", True)
    bench.ask(on_update, Update(ids=[str(other)], amendment=Amendment(changes={"name": "x"})))
    assert states(bench, job) == "running"
    second = bench.sbatch(dependency="singleton")
    redirect(bench, second, "")
    assert (states(bench, second), bench.show(second).singleton) == ("running", False)


def test_no_update_leaves_a_singleton_behind_a_job_that_waits_for_it(bench):
    def rename(job, name):
        bench.ask(on_update, Update(ids=[str(job)], amendment=Amendment(changes={"name": name})))

    def refused():
        return pytest.raises(Refused, match="job 1 would wait for job 3, which by way of a single")

    old, between, new = (bench.sbatch(hold=True) for _ in range(3))
    redirect(bench, old, f"afterok:{new}")
    with refused():
        redirect(bench, new, "singleton")
    rename(old, "x")
    redirect(bench, new, "singleton")
    with refused():
        rename(old, "job")
    redirect(bench, old, "")
    rename(old, "job")
    redirect(bench, between, "singleton")
    with refused():
        redirect(bench, old, f"afterany:{new}")
    follower = bench.sbatch(name="x", dependency=f"afterok:{new}")
    with pytest.raises(Refused, match=f"job {old} would wait for job {follower},"):
        redirect(bench, old, f"afterok:{follower}")


def test_a_job_that_has_failed_may_follow_the_singleton_that_took_its_place(bench):
    old, new = bench.sbatch(), bench.sbatch(dependency="singleton")
    bench.end_rank(old, 0, EXIT_3)
    redirect(bench, old, f"afterok:{new}")
    bench.ask(on_retry, Retry(ids=[str(old)]))
    bench.end_rank(new, 0, SUCCESS)
    assert states(bench, old, new) == "running succeeded"


def test_a_job_that_waits_for_all_others_leaves_out_the_singletons_behind_it(bench):
    names = ("job", "job", "x", "job")
    jobs = [bench.show(bench.sbatch(name=name, dependency="singleton")) for name in names]
    assert _not_behind(["1"], jobs) == [jobs[2]]


def test_one_alternative_is_enough(bench):
    a, b, c = (bench.sbatch() for _ in range(3))
    job = bench.sbatch(dependency=f"afterok:{a}:{b}?afternotok:{c}")
    assert f"job {a} to succeed or job {b} to succeed or job {c} to" in bench.show(job).message
    bench.end_rank(a, 0, EXIT_3)
    bench.restart()
    assert states(bench, job) == "pending"
    bench.end_rank(b, 0, SUCCESS)
    assert states(bench, job, c) == "running running"
    assert states(bench, bench.sbatch(dependency=f"afterok:{a}?afterok:{b}")) == "running"


def test_a_job_is_cancelled_with_its_last_alternative_and_comes_back_with_any(bench):
    a, b = bench.sbatch(), bench.sbatch()
    job = bench.sbatch(dependency=f"afterok:{a}?afterok:{b}")
    for each in (a, b):
        bench.end_rank(each, 0, EXIT_3)
    assert states(bench, job) == "cancelled"
    assert "none of its alternatives" in bench.show(job).message
    with pytest.raises(Refused, match="could never start"):
        redirect(bench, job, f"afterok:{b}?afterok:{a}")
    bench.ask(on_retry, Retry(ids=[str(a)]))
    redirect(bench, job, f"afterok:{b}?afterok:{a}")
    assert states(bench, job) == "pending"
    bench.end_rank(a, 0, SUCCESS)
    assert states(bench, job) == "running"


@pytest.mark.parametrize("text", ["afterok:1?afterany:1", "singleton,afterok:1"])
def test_a_job_that_is_resubmitted_waits_as_it_did(bench, text):
    bench.sbatch()
    request = Recall(ids=[str(bench.sbatch(dependency=text))])
    (job,) = step(bench.cluster.pace, recall(bench.cluster, ANN, request)).jobs
    assert job.submit.dependencies == parse_dependency(text)


@pytest.mark.parametrize("text", ["singleton?afterok:1", "aftercorr:1?afterok:1"])
def test_some_kinds_cannot_be_alternatives(bench, text):
    bench.sbatch(tasks=[0, 1])
    with pytest.raises(Refused, match="cannot be one of the alternatives"):
        bench.sbatch(dependency=text, tasks=[0, 1])
