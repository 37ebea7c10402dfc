"""default_time, max_time and max_shell_time, on the real core."""

import random
from contextlib import closing
from math import inf

import pytest

from taskq_broker.core.launching import launch_order
from taskq_broker.core.news import node_lifecycle
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.core.requests.batches import on_submit_many
from taskq_broker.core.requests.reconfiguring import reconfigure
from taskq_broker.core.requests.retrying import on_retry
from taskq_broker.core.requests.updating import on_update
from taskq_broker.model.callers import Caller
from taskq_broker.model.nodes import NodeRecord, RelayRecord
from taskq_protocol.errors import Refused
from taskq_protocol.host.config import BrokerConfig, Config
from taskq_protocol.messages.amendments import Amendment
from taskq_protocol.messages.attempts import Sync
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.messages.relays import Abilities, RelayProfile, relay_node
from taskq_protocol.messages.requests import BatchEntry, Retry, Submit, SubmitMany, Update
from taskq_protocol.messages.specs import ArraySpec, JobSpec
from tests.simulation.bench import GRACE, Bench
from tests.simulation.project_lab import ProjectLab

HOUR, DAY = 3600.0, 86400.0
ANN, ADMIN = Caller("ann"), Caller("eve", admin=True)
SHELL = {"terminal_host": ("host",)}


@pytest.fixture
def bench():
    bench = Bench()
    with closing(bench.ledger):
        bench.add_node(["T4"] * 4)
        configure(bench, default_time=8 * HOUR, max_time=DAY, max_shell_time=HOUR)
        yield bench


def configure(bench, **keys):
    reconfigure(bench.cluster, Config(BrokerConfig(**keys)))


def request(*, force=False, hold=False, **options):
    spec = JobSpec(command=("work",), cwd="/", name="job", **options)
    return Submit(spec=spec, environment={}, force=force, hold=hold)


def held(bench, **options):
    return int(on_submit(bench.cluster, ANN, request(hold=True, **options)).id)


def update(bench, id, caller=ANN, *, force=False, **changes):
    order = Update(ids=[str(id)], force=force, amendment=Amendment(changes=changes))
    changed = on_update(bench.cluster, caller, order)
    bench.settle()
    return changed


def retry(bench, number, **fields):
    changed = on_retry(bench.cluster, ANN, Retry(ids=[str(number)], **fields))
    bench.settle()
    return changed


def enforced(bench, id):
    """By the order that its node got."""
    run = bench.runs[id]
    return run.gone_by - run.started_at - GRACE


def add_relay(bench, name="hpc"):
    profile = RelayProfile(id="1", kind="slurm", max_jobs=9, crosses=False, abilities=Abilities())
    name, report = relay_node(None, name), NodeReport(cpus=0, memory=0)
    record = NodeRecord(name=name, report=report, relay=RelayRecord(None, "node0", profile))
    bench.cluster.add_node(record)
    node_lifecycle.on_sync(bench.cluster, name, Sync("boot", report, []))


@pytest.mark.parametrize(
    ("keys", "of_a_job", "of_a_shell"),
    [
        ({}, inf, inf),
        ({"default_time": HOUR}, HOUR, HOUR),
        ({"max_time": DAY}, DAY, DAY),
        ({"max_shell_time": HOUR}, inf, HOUR),
        ({"default_time": HOUR, "max_shell_time": DAY}, HOUR, HOUR),
        ({"max_time": HOUR, "max_shell_time": DAY}, HOUR, HOUR),
    ],
)
def test_a_job_without_a_limit_gets_the_least_that_applies(bench, keys, of_a_job, of_a_shell):
    configure(bench, **keys)
    for options in ({}, {"time_limit": 0}, {"batch": Batch()}):
        assert enforced(bench, bench.submit(**options)) == of_a_job
    salloc, srun = Batch(made_by="salloc"), Batch(made_by="srun", options={"pty": "true"})
    for options in (SHELL, {"batch": salloc}, {"batch": srun}):
        assert enforced(bench, bench.submit(**options)) == of_a_shell


def test_the_submitter_hears_of_a_default_and_of_nothing_else(bench):
    said = on_submit(bench.cluster, ANN, request()).default_limit
    assert said == "with no --time, it is limited to 8h (default_time); the most is 1d"
    assert on_submit(bench.cluster, ANN, request(time_limit=DAY)).default_limit is None
    assert enforced(bench, bench.submit(requeue=True)) == 8 * HOUR


@pytest.mark.parametrize(("caller", "force"), [(ANN, False), (ANN, True), (ADMIN, False)])
def test_no_path_leads_past_the_maximum(bench, caller, force):
    cluster, long = bench.cluster, request(time_limit=DAY + 1, force=force)
    failed, running = bench.submit(caller.user), bench.submit(caller.user)
    array = bench.submit(caller.user, array=ArraySpec([1, 2]))
    bench.end(failed, 1)
    many = SubmitMany(environments=[{}], entries=[BatchEntry(request(), 0), BatchEntry(long, 0)])
    again = Retry(ids=[str(failed)], time_limit=DAY + 1, force=force)
    for act in (
        lambda: on_submit(cluster, caller, long),
        lambda: on_submit_many(cluster, caller, many),
        lambda: on_retry(cluster, caller, again),
        lambda: update(bench, running, caller, force=force, time_limit=DAY + 1),
        lambda: update(bench, failed, caller, force=force, time_limit=DAY + 1),
        lambda: update(bench, f"{array}_2", caller, force=force, time_limit=DAY + 1),
    ):
        with pytest.raises(Refused, match=r"more than a job may have, which is 1d \(max_time\)"):
            act()
    with pytest.raises(Refused, match=r"a shell may have, which is 1h \(max_shell_time\)"):
        on_submit(cluster, caller, request(time_limit=2 * HOUR, force=force, **SHELL))
    assert cluster.last_number == array
    assert bench.info(running).time_limit_seconds == 8 * HOUR


def test_what_an_administrator_grants_lasts_and_can_only_be_shortened(bench):
    own = on_submit(bench.cluster, ADMIN, request(time_limit=9 * DAY, force=True))
    job = bench.submit()
    update(bench, job, ADMIN, force=True, time_limit=5 * DAY)
    with pytest.raises(Refused, match="max_time"):
        update(bench, job, time_limit=6 * DAY)
    update(bench, job, time_limit=4 * DAY)
    update(bench, job, name="renamed")
    bench.end(job, 1)
    retry(bench, job)
    assert (enforced(bench, int(own.id)), enforced(bench, job)) == (9 * DAY, 4 * DAY)


def test_taking_a_limit_away_brings_the_default(bench):
    job = held(bench, time_limit=HOUR)
    (note,) = update(bench, job, time_limit=None).notes
    assert "limited to 8h (default_time)" in note
    assert bench.info(job).time_limit_seconds == 8 * HOUR


def test_new_settings_leave_jobs_alone_until_they_are_retried(bench):
    defaulted = held(bench)
    configure(bench)
    endless, long, waiting = bench.submit(), bench.submit(time_limit=9 * DAY), held(bench)
    configure(bench, default_time=HOUR, max_time=DAY)
    for job in (defaulted, waiting, long):
        update(bench, job, name="renamed")
    limits = [bench.info(job).time_limit_seconds for job in (defaulted, endless, long, waiting)]
    assert limits == [8 * HOUR, None, 9 * DAY, None]
    update(bench, long, time_limit=7 * DAY)

    bench.end(endless, 1), bench.end(long, 1)
    assert retry(bench, endless).notes == [f"job {endless} is now limited to 1h (default_time)"]
    assert retry(bench, long).notes == [f"job {long} is now limited to 1d (max_time)"]
    assert (enforced(bench, endless), enforced(bench, long)) == (HOUR, DAY)


def test_relayed_jobs_are_left_to_their_scheduler(bench):
    add_relay(bench)
    assert enforced(bench, bench.submit(on=("hpc",))) == inf
    assert enforced(bench, bench.submit(on=("hpc",), time_limit=9 * DAY)) == 9 * DAY
    assert enforced(bench, bench.submit(on=("local", "hpc"), gpus=4)) == 8 * HOUR
    spilled = bench.submit(on=("local", "hpc"), gpus=4)
    job = bench.cluster.submissions[spilled].jobs[None]
    order = launch_order(bench.cluster, job, job.attempt, job.attempt.placements[0])
    assert (job.attempt.relayed, order.time_limit) == (True, None)
    assert bench.info(spilled).time_limit_seconds is None


def test_a_job_that_moves_from_a_relay_to_the_nodes_meets_the_limits(bench):
    add_relay(bench)
    plain, long = held(bench, on=("hpc",)), held(bench, on=("hpc",), time_limit=9 * DAY)
    for changes in ({}, {"time_limit": 8 * DAY}):
        with pytest.raises(Refused, match="max_time"):
            update(bench, long, on=("local",), **changes)
    update(bench, plain, on=("local",))
    assert bench.info(plain).time_limit_seconds == 8 * HOUR
    update(bench, plain, on=("hpc",))
    assert bench.info(plain).time_limit_seconds is None


def test_jobs_of_a_relay_meet_the_limits_when_a_node_joins_under_its_name(bench):
    add_relay(bench, "node1")
    plain, long = held(bench, on=("node1",)), held(bench, on=("node1",), time_limit=9 * DAY)
    either = held(bench, on=("local", "node1"))
    configure(bench, default_time=HOUR, max_time=DAY)
    bench.add_node(["T4"])
    limits = [bench.info(job).time_limit_seconds for job in (plain, long, either)]
    assert limits == [HOUR, DAY, 8 * HOUR]


def starts_and_estimates(seed, **keys):
    """Of a few days' jobs, some with a --time of their own, none of which reaches its limit."""
    bench, chance, ends, seen = Bench(), random.Random(seed), {}, []
    with closing(bench.ledger):
        bench.add_node(["T4"] * 4), bench.add_node(["T4"] * 4)
        configure(bench, **keys)
        for _ in range(60):
            kind, stated = chance.randrange(4), chance.choice([None, None, 40 * HOUR])
            user, gpus = chance.choice(["ann", "bob"]), (1, 1, 2, 4)[kind]
            job = bench.submit(user, name=f"kind{kind}", gpus=gpus, time_limit=stated)
            ends[job] = (300, 9000, 2000, 5000)[kind] * chance.uniform(0.8, 1.2)
            bench.wait(chance.uniform(0, 2000))
            for number, run in list(bench.runs.items()):
                if bench.now >= run.started_at + ends[number]:
                    bench.end(number)
            bench.settle()
            estimates = [bench.info(number).expected_start for number in bench.waiting]
            seen.append((sorted(bench.runs), estimates))
    return seen


@pytest.mark.parametrize("seed", range(3))
def test_a_default_changes_no_start_and_no_estimate(seed):
    assert starts_and_estimates(seed, default_time=7 * DAY) == starts_and_estimates(seed)


def test_a_limit_of_zero_is_none_to_the_scheduler_as_it_is_to_a_node():
    lab = ProjectLab(2)
    running, _ = lab.submit(gpus=1, time_limit=60), lab.submit(gpus=2)
    assert lab.submit(gpus=1, time_limit=0) not in lab.runs
    with pytest.raises(Refused, match="not taken away"):
        lab.update(running, time_limit=0)
