"""Services and their users in the broker's core: stories, and random queues that must drain."""

import random

import pytest
from msgspec.structs import replace

from taskq_broker.core import adopting, services
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.news import attempts, node_lifecycle
from taskq_broker.core.requests.retrying import on_retry
from taskq_broker.core.requests.updating import on_update
from taskq_broker.core.scheduling import schedule
from taskq_broker.model.callers import Caller
from taskq_broker.server.views.jobs import JobViews
from taskq_protocol.errors import Refused
from taskq_protocol.messages import requests
from taskq_protocol.messages.amendments import Amendment
from taskq_protocol.messages.attempts import (
    Ended,
    Endpoint,
    HandedBack,
    Held,
    Outcome,
    Probed,
    Relayed,
    Started,
    Sync,
)
from taskq_protocol.messages.specs import ArraySpec, Dependency
from tests.simulation.bench import Bench

EVERYWHERE, LOOPBACK = Endpoint("127.0.0.1", everywhere=True), Endpoint("127.0.0.1")


class Lab(Bench):
    def __init__(self, *nodes, quota=None):
        super().__init__(quota)
        for gpus in nodes:
            self.add_node(["A100"] * gpus, cpus=64)

    def serve(self, user="ann", **options):
        return self.submit(user, service=True, **options)

    def use(self, *needs, user="ann", after=(), **options):
        edges = [("needs", each) for each in needs] + [("afterok", each) for each in after]
        dependencies = [Dependency(kind, str(id)) for kind, id in edges]
        return self.submit(user, dependencies=dependencies, **options)

    def ready(self, number, endpoint=EVERYWHERE):
        key = self.runs[number].key
        for name in self.runs[number].allocations:
            services.on_probed(self.cluster, self.cluster.nodes[name], Probed(key, endpoint))
        self.settle()

    def pass_time(self, seconds):
        self.wait(seconds)
        self.settle()

    def see_out(self):
        """Those that were told to stop do."""
        for _ in range(100):
            if not (stopping := [id for id, run in self.runs.items() if run.stopping]):
                return
            self.end(stopping[0])
        pytest.fail(f"services are stopped and started without end\n{_describe(self)}")

    def restart(self):
        old = self.cluster
        self.cluster = Cluster(
            self.ledger, old.settings, old.now, epoch=old.new_key(), is_privileged=lambda _: False
        )
        adopting.resume(self.cluster)
        for name, box in self.boxes.items():
            runs = [run for run in self.runs.values() if name in run.allocations]
            held = [Held(run.key, run.allocations[name], Started(run.key, None)) for run in runs]
            node_lifecycle.on_sync(self.cluster, name, Sync("boot", box.report(), held))
        self.settle()

    def ask(self, rule, request, user="ann"):
        rule(self.cluster, Caller(user), request)
        self.settle()


def test_service_outlives_its_last_user_for_a_moment_and_succeeds():
    lab = Lab(2)
    service = lab.serve(gpus=1)
    lab.ready(service)
    lab.pass_time(1000)
    first, report = lab.use(service), lab.use(after=[service])
    lab.end(first)
    lab.pass_time(9)
    second = lab.use(service, gpus=1)
    held = lab.use(service, gpus=1)
    lab.hold(held)
    lab.end(second)
    lab.pass_time(1000)
    assert not lab.runs[service].stopping

    lab.cancel(held)
    lab.restart()
    lab.pass_time(10)
    with pytest.raises(Refused, match="is stopping"):
        lab.use(service)
    lab.see_out()
    assert lab.info(service).state == "succeeded"
    assert set(lab.runs) == {report}
    with pytest.raises(Refused, match="has ended"):
        lab.use(service)
    with pytest.raises(Refused) as refused:
        lab.ask(on_retry, requests.Retry(ids=[str(held)]))
    assert f"`taskq retry {service} {held}`" in refused.value.hint


@pytest.mark.parametrize("user_notices_first", [False, True])
def test_users_start_again_with_their_service_and_use_no_retries(user_notices_first):
    lab = Lab(2)
    service = lab.serve(retries=1, retry_delay=0)
    user = lab.use(service)
    lab.ready(service)
    if user_notices_first:
        lab.end(user, exit_code=1)
        lab.restart()
    lab.end(service, exit_code=3)
    lab.see_out()
    assert lab.info(user).message == f"waits for job {service} to be ready"

    lab.ready(service)
    lab.end(service, exit_code=4)
    lab.see_out()
    info = lab.info(user)
    assert (info.state, info.reason, info.attempt) == ("cancelled", "dependency", 2)
    assert info.message == f"its service, job {service}, exited with code 4"

    lab.ask(on_retry, requests.Retry(ids=[str(service)]))
    lab.ready(service)
    assert lab.info(user).state == "running"


def test_workers_of_a_service_are_stopped_when_its_server_exits():
    lab = Lab(1, 1)
    service = lab.serve(nodes=2)
    user = lab.use(service)
    run = lab.runs[service]
    first = lab.cluster.nodes[next(iter(run.allocations))]
    node_lifecycle.on_progress(lab.cluster, first, Ended(key=run.key, outcome=Outcome()))
    lab.settle()
    lab.see_out()
    assert (lab.info(service).state, lab.info(user).state) == ("succeeded", "cancelled")


def test_crash_of_a_service_counts_from_before_its_epilog():
    lab = Lab(1)
    service = lab.serve()
    user = lab.use(service)
    lab.ready(service)
    crash = Outcome("exit", "exited with code 3", 3)
    word = Relayed(lab.runs[service].key, message="epilog", of_a_hook=True, outcome=crash)
    attempts.on_relayed(lab.cluster, lab.cluster.nodes["node0"], word)
    lab.end(user, exit_code=1)
    lab.pass_time(5)
    assert lab.info(user).reason == "dependency"
    lab.runs[service].stopping = False
    lab.end(service, exit_code=3)
    assert (lab.info(service).state, lab.info(user).state) == ("failed", "cancelled")


def test_failure_of_a_user_is_not_judged_while_its_service_is_out_of_reach():
    lab = Lab(1, 1)
    service = lab.serve(on=("node0",), retries=1)
    user = lab.use(service, on=("node1",))
    lab.ready(service)
    node_lifecycle.on_disconnected(lab.cluster, lab.cluster.nodes["node0"], "it is silent")
    lab.end(user, exit_code=1)
    lab.pass_time(300)
    del lab.runs[service]
    node_lifecycle.on_sync(lab.cluster, "node0", Sync("anew", lab.boxes["node0"].report(), []))
    lab.settle()
    assert (lab.info(user).state, lab.info(user).reason) == ("pending", "dependency")


def test_update_cannot_make_a_service_wait_for_its_own_end():
    lab = Lab(1)
    lab.submit(gpus=1)
    service, preparation = lab.serve(), lab.submit(gpus=1)
    lab.use(service, after=[preparation])
    after = Amendment(dependencies=[Dependency("afterany", str(service))])
    with pytest.raises(Refused, match="and this job for it"):
        lab.ask(on_update, requests.Update(ids=[str(preparation)], amendment=after))


def test_user_that_fails_while_its_service_lives_has_failed():
    lab = Lab(1)
    service = lab.serve()
    user = lab.use(service)
    lab.ready(service)
    lab.end(user, exit_code=7)
    lab.pass_time(3)
    assert (lab.info(user).state, lab.info(user).exit_code) == ("failed", 7)


@pytest.mark.parametrize("owner", ["ann", "bob"])
@pytest.mark.parametrize("quota", [None, 4])
def test_only_what_a_service_waits_for_passes_the_job_that_waits_for_it(owner, quota):
    lab = Lab(4, quota=quota)
    service = lab.serve(gpus=2)
    big = lab.submit(owner, gpus=4)
    lab.promote(big, by_administrator=True)
    bystander, preparation = lab.submit("cy", gpus=1), lab.submit(gpus=1)
    user = lab.use(service, after=[preparation], gpus=2)
    if (owner, quota) == ("ann", 4):  # no room is kept for a job that waits for its quota
        lab.end(bystander)
    assert set(lab.runs) == {service, preparation}
    assert lab.info(user).expected_start is None

    lab.ready(service)
    assert lab.info(big).expected_start > lab.info(user).expected_start
    lab.end(preparation)
    assert set(lab.runs) == {service, user}
    assert lab.info(service).expected_end > lab.info(user).expected_end
    lab.end(user)
    lab.pass_time(10)
    lab.see_out()
    assert set(lab.runs) == {big}


def test_user_passes_a_reservation_that_waits_for_its_service_through_another():
    lab = Lab(4)
    small, large = lab.serve(gpus=1), lab.serve(gpus=2)
    lab.ready(small)
    reserved = lab.submit("bob", gpus=2)
    lab.promote(reserved, by_administrator=True)
    passer = lab.use(large, gpus=1)
    lab.use(small, gpus=2)
    lab.ready(large)
    assert passer in lab.runs


def test_service_waits_rather_than_take_the_room_of_anothers_user():
    lab = Lab(4)
    first = lab.serve(gpus=2)
    user = lab.use(first, gpus=2)
    second = lab.serve("bob", gpus=2)
    assert f"room that job {user} needs" in lab.info(second).message
    lab.ready(first)
    lab.end(user)
    assert second in lab.runs


def test_younger_service_gives_way_when_the_users_come_late():
    lab = Lab(4)
    first, second = lab.serve(gpus=2), lab.serve("bob", gpus=2)
    lab.ready(first)
    lab.ready(second)
    user = lab.use(first, gpus=2)
    assert lab.info(user).blocked_by == [str(second)]
    other = lab.use(second, user="bob", gpus=2)
    lab.see_out()
    assert set(lab.runs) == {first, user}
    lab.end(user)
    lab.pass_time(10)
    lab.see_out()
    lab.ready(second)
    assert set(lab.runs) == {second, other}


def test_service_that_gave_way_does_not_preempt_its_way_back():
    lab = Lab(3, 3)
    lent = lab.serve(gpus=3, preemptible=True)
    other = lab.serve("bob", gpus=2)
    lab.ready(lent)
    user = lab.use(lent, gpus=2)
    lab.use(other, user="bob", gpus=3)
    lab.see_out()
    assert set(lab.runs) == {lent, user}
    lab.end(user)
    assert other in lab.runs


def test_user_does_not_preempt_its_own_service():
    lab = Lab(2)
    service, other = lab.serve(gpus=1, preemptible=True), lab.submit("bob", gpus=1)
    user = lab.use(service, gpus=1)
    lab.ready(service)
    assert not lab.runs[service].stopping
    lab.end(other)
    assert set(lab.runs) == {service, user}


def test_server_on_loopback_keeps_its_users_on_its_node():
    lab = Lab(2, 2)
    service = lab.serve(gpus=1, on=("node0",))
    near, next_, large = (lab.use(service, gpus=count) for count in (1, 1, 2))
    lab.ready(service, LOOPBACK)
    assert set(lab.runs) == {service, near}
    assert "loopback" in lab.info(next_).message
    assert lab.info(large).state == "cancelled"
    assert "0.0.0.0" in lab.info(large).message
    with pytest.raises(Refused, match="loopback of node0"):
        lab.use(service, on=("node1",))


def test_users_are_given_an_address_that_all_their_nodes_reach():
    lab = Lab(0, 0, 0)
    for name, report in [("node0", {"address": "10.0.0.1"}), ("node2", {"features": ()})]:
        node_lifecycle.on_report(
            lab.cluster, lab.cluster.nodes[name], replace(lab.boxes[name].report(), **report)
        )
    service = lab.serve(on=("node2", "node0"))  # the first is too old to probe it
    users = [
        lab.use(service, **it) for it in ({"on": ("node0",)}, {"on": ("node2",)}, {"nodes": 3})
    ]
    lab.ready(service)
    uses = [lab.cluster.submissions[user].jobs[None].attempt.services[service] for user in users]
    assert [use.host for use in uses] == ["127.0.0.1", "10.0.0.1", "10.0.0.1"]


def test_user_fails_if_the_only_node_with_room_beside_its_service_is_unfit():
    lab = Lab(1, 0)
    service = lab.serve(gpus=1, cpus=64)
    lab.ready(service)
    lab.toggle_drain(lab.boxes["node1"])
    user = lab.use(service)
    lab.cluster.nodes["node1"].record.drained = False
    lab.cluster.scheduler.node_changed("node1")
    schedule(lab.cluster)
    [launch] = lab.cluster.orders.pop("node1")
    refusal = HandedBack(launch.key, "no such folder", unfit=True)
    node_lifecycle.on_progress(lab.cluster, lab.cluster.nodes["node1"], refusal)
    lab.settle()
    assert (lab.info(user).state, lab.info(user).reason) == ("failed", "launch")


def test_what_could_never_work_is_refused():
    lab = Lab(4, 4, quota=4)
    service, plain = lab.serve(gpus=3), lab.submit()
    report = lab.use(after=[service])
    user = lab.use(service, gpus=1)
    for words, needs, options in [
        ("max_gpus_per_user", service, {"gpus": 2}),
        ("not a service", plain, {}),
        ("ann's service", service, {"user": "bob"}),
        ("and this job for it", service, {"after": [report]}),
    ]:
        with pytest.raises(Refused, match=words):
            lab.use(needs, **options)
    growth = requests.Update(ids=[str(user)], amendment=Amendment(changes={"gpus": 2}))
    with pytest.raises(Refused, match="never run beside"):
        lab.ask(on_update, growth)


@pytest.mark.parametrize("seed", [*range(25), 64, 204, 398, 524])
def test_no_queue_with_services_deadlocks(seed):
    """Whatever came before: if all that runs ends or gets ready, every job ends."""
    rng = random.Random(seed)
    lab = Lab(*rng.choice([[4], [4], [4, 2], [3, 3]]), quota=rng.choice([None, None, 4]))
    for _ in range(45):
        _act(lab, rng)
        _check_users_have_their_services(lab)
    for _ in range(300):
        if not lab.cluster.submissions:
            return
        lab.see_out()
        for id in list(lab.runs):
            if not _is_service(lab, id):
                lab.end(id)
            elif id in lab.runs:
                lab.ready(id)
        lab.pass_time(11)
        for number, job in list(lab.cluster.services.unfinished.items()):
            if not job.had_users:
                lab.cancel(number)
        _check_users_have_their_services(lab)
    pytest.fail(_describe(lab))


def _act(lab, rng):
    user, roll = rng.choice(["ann", "bob"]), rng.random()
    own = [n for n in lab.cluster.services.unfinished if lab.users[n] == user]
    running = list(lab.runs)
    if roll < 0.55:
        is_service = rng.random() < 0.35
        needs = rng.sample(
            own, min(len(own), rng.choice([0, 0, 0, 1] if is_service else [0, 1, 1, 2]))
        )
        after = [n for n in lab.cluster.submissions if rng.random() < 0.05 and n not in own]
        options = {"gpus": rng.randint(0, 3), "preemptible": rng.random() < 0.1}
        options |= {"service": True, "retries": 1} if is_service else {}
        if not is_service and rng.random() < 0.2:
            options["array"] = ArraySpec([0, 1, 2])
        try:
            lab.use(*needs, user=user, after=after, wait_for_node=False, **options)
        except Refused:
            return
    elif roll < 0.75 and (warming := [id for id in running if _is_service(lab, id)]):
        lab.ready(rng.choice(warming), rng.choice([EVERYWHERE] * 4 + [LOOPBACK]))
    elif roll < 0.85 and running:
        lab.end(rng.choice(running), exit_code=rng.choice([0, 0, 1]))
    elif roll < 0.88:
        lab.restart()
    elif roll < 0.95:
        lab.see_out()
    else:
        lab.pass_time(rng.choice([1, 5]))


def _describe(lab):
    views, lines = JobViews(lab.cluster), []
    for submission in lab.cluster.submissions.values():
        job = submission.jobs[max(submission.jobs, key=lambda task: task or 0)]
        info = views.job(submission, job)
        lines.append(f"{info.id}: {info.gpus} GPUs, needs {info.needs}: {info.message}")
    return "\n".join(lines)


def _is_service(lab, id):
    return isinstance(id, int) and lab.specs[id].service


def _check_users_have_their_services(lab):
    for id, run in lab.runs.items():
        for number in lab.cluster.submissions[int(str(id).partition("_")[0])].needs:
            assert run.stopping or (number in lab.runs and not lab.runs[number].stopping)
