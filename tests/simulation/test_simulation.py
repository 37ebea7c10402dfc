"""The real broker and reporters keep taskq's promises through seeded faults."""

import re
from collections import Counter

import pytest
from msgspec.structs import replace

from taskq_agent.session.reporter import Reporter
from taskq_broker.core import concluding, stopping
from taskq_broker.core.news import attempts, node_lifecycle, sick_gpus, silence
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.jobs import Attempt
from taskq_broker.model.nodes import Node
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.room import fleet
from taskq_broker.server import links
from taskq_broker.server.broker import Broker
from taskq_broker.server.calls import OpenCall
from taskq_protocol.host.clock import SteadyClock
from taskq_protocol.messages.attempts import Ended, Outcome, Stop
from tests.simulation.world import CHANCES, simulate

SEEDS = 200
_SEEDS_A_TEST = 100
_CANCELS = {"work": "churn", "faults": ["agent crash"]}
_RESTARTS = {"work": "submit", "faults": ["orderly reboot", "reboot at a start"]}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("first", range(0, SEEDS, _SEEDS_A_TEST))
def test_the_promises_hold(first):
    happened = sum(map(simulate, range(first, first + _SEEDS_A_TEST)), Counter())
    hard_cases = ["attempt ended: preempted", "part of several started", "gave up on a silent node"]
    assert {*CHANCES, *hard_cases, "launch sent ahead"} <= happened.keys()


@pytest.mark.parametrize("fault", ["broker crash", "full disk", "partition"])
def test_the_promises_hold_when_all_work_takes_many_rounds(fault):
    for seed in range(5):
        assert simulate(seed, "submit", ["work is split", fault])["work is split"]


def test_the_promises_hold_when_machines_reboot_before_they_tell_of_a_start():
    happened = sum((simulate(seed, **_RESTARTS) for seed in range(4)), Counter())
    assert happened["reboot at a start"]


def test_the_promises_hold_when_running_jobs_are_cancelled_for_others():
    happened = sum((simulate(seed, **_CANCELS) for seed in range(4)), Counter())
    assert happened["attempt ended: user"]


@pytest.mark.timeout(600)
def test_the_promises_hold_with_services_and_none_deadlocks():
    happened = sum((simulate(seed, "serving") for seed in [*range(20), 305, 553, 579]), Counter())
    assert happened["service retired"]
    assert happened["attempt ended: dependency"]


def test_a_seed_runs_the_same_way_again():
    assert simulate(7) == simulate(7)


def _reply_before_the_commit(patch):
    commit = Broker._commit
    patch(Broker, "_commit", lambda broker: (broker._commands.send_replies(), commit(broker)))


def _keep_memory_after_a_failed_commit(patch):
    patch(Broker, "_roll_back", lambda broker, error: broker._commands._replies.clear())


def _obey_a_repeated_call(patch):
    numbers = iter(range(10**9))
    patch(OpenCall, "key", property(lambda call: (str(next(numbers)), call.caller.user)))


def _overlook_reboots(patch):
    on_sync = node_lifecycle.on_sync
    patch(
        node_lifecycle, "on_sync", lambda c, name, sync: on_sync(c, name, replace(sync, boot="1"))
    )


def _trust_an_old_farewell(patch):
    def never_started(node, sync, key):
        return sync.farewell and key not in sync.farewell.keys

    patch(node_lifecycle, "_never_started", never_started)


def _go_once_one_part_is_ready(patch):
    def committed(attempt):
        return len(attempt.placements) == 1 or any(each.ready for each in attempt.placements)

    patch(Attempt, "committed", property(committed))


def _overlook_outsiders(patch):
    patch(Node, "offers", lambda node, gpu: gpu.uuid not in node.record.drained_gpus)


def _free_a_gpu_on_cancelling(patch):
    cancel = stopping.cancel

    def cancel_and_free(cluster, job, *arguments, **options):
        cancel(cluster, job, *arguments, **options)
        for placement in job.attempt.placements if job.attempt else ():
            if (node := cluster.nodes.get(placement.node)) and job.attempt.key in node.tenants:
                tenant = node.tenants[job.attempt.key]
                node.evict(job.attempt.key)
                empty = replace(tenant.allocation, gpus=())
                node.admit(job.attempt.key, tenant._replace(allocation=empty))
                cluster.scheduler.node_changed(node.name)

    patch(stopping, "cancel", cancel_and_free)


def _retry_once_too_often(patch):
    def has_retries_left(cluster, job):
        return job.retries_used <= cluster.submissions[job.number].spec.retries

    patch(concluding, "has_retries_left", has_retries_left)


def _overlook_aftercorr(patch):
    patch(
        Submission, "blocks", lambda submission, job: None in submission.unmet and not job.started
    )


def _store_events_a_commit_late(patch):
    commit, late = Ledger.commit, []

    def commit_late(ledger, changes):
        changes.events, late[:] = late.copy(), changes.events
        commit(ledger, changes)

    patch(Ledger, "commit", commit_late)


def _blame_a_job_for_a_sick_disk(patch):
    def on_handed_back(cluster, node, news):
        attempts.on_ended(cluster, node, Ended(key=news.key, outcome=Outcome("launch", news.why)))

    patch(attempts, "on_handed_back", on_handed_back)


def _overlook_a_sick_node(patch):
    patch(fleet, "unavailability", lambda node: node.record.drained or not node.connected)


def _overlook_a_sick_gpu(patch):
    patch(sick_gpus, "weigh", lambda *_: None)


def _launch_without_a_roll_call(patch):
    patch(links, "_JUST_HEARD_SECONDS", float("inf"))


def _renew_leases_unanswered(patch):
    flush = Reporter.flush
    patch(Reporter, "flush", lambda it, now: (it._executor.renew_leases(now), flush(it, now)))


def _retry_what_may_be_alive(patch):
    patch(Attempt, "maybe_alive", property(lambda attempt: []))


def _throw_a_late_success_away(patch):
    patch(silence, "honour_late_success", lambda *_: None)


def _age_by_the_wall_clock(patch):
    def observe(clock, wall, uptime):
        clock.wall = wall

    patch(SteadyClock, "observe", observe)


def _welcome_a_clone(patch):
    on_hello = links.Links.on_hello
    patch(
        links.Links, "on_hello", lambda it, to, hello: on_hello(it, to, replace(hello, seat=None))
    )


def _wait_out_any_grace(patch):
    patch(stopping, "stop_order", lambda attempt: Stop(attempt.key))


_FAILED_COMMITS = {"work": "submit", "faults": ["crash before a commit", "full disk"]}
_PARTITIONS = {"work": "training", "faults": ["partition", "agent hangs"]}


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("plant", "complaint", "steering"),
    [
        (_reply_before_the_commit, "acknowledged but not stored", _FAILED_COMMITS),
        (_keep_memory_after_a_failed_commit, "memory .* the ledger", {}),
        (_obey_a_repeated_call, "one call made two jobs", {}),
        (_overlook_reboots, "started twice", _RESTARTS),
        (_trust_an_old_farewell, "ran, and was", _RESTARTS),
        (_go_once_one_part_is_ready, "before all were ready", {}),
        (_overlook_outsiders, "an outsider's GPU", {}),
        (_free_a_gpu_on_cancelling, "promised twice", _CANCELS),
        (_retry_once_too_often, "another attempt without a cause", {}),
        (_overlook_aftercorr, "ahead of its dependencies|wrong reason", {}),
        (_store_events_a_commit_late, "tell another story", {}),
        (_blame_a_job_for_a_sick_disk, "a fault of its node", {"faults": ["sick disk"]}),
        (_overlook_a_sick_node, "sent to a sick node", {"faults": ["sick disk"]}),
        (_overlook_a_sick_gpu, "to a sick GPU", {"work": "gpu_sweep", "faults": ["sick GPU"]}),
        (_launch_without_a_roll_call, "waits for a dead agent", {"faults": ["agent hangs"]}),
        (_renew_leases_unanswered, "two attempts .* run together", _PARTITIONS),
        (_retry_what_may_be_alive, "two attempts .* run together", _PARTITIONS),
        (_throw_a_late_success_away, "wrongly failed", _PARTITIONS),
        (_age_by_the_wall_clock, "pruned before", {"faults": ["clock jump", "broker crash"]}),
        (_welcome_a_clone, "started twice|run together", {"faults": ["clone"]}),
        (_wait_out_any_grace, "outstayed its grace", {"faults": ["outsider"]}),
    ],
)
def test_a_planted_bug_is_caught(plant, complaint, steering, monkeypatch):
    """One bug can break several promises, and the one that is named must be among them."""
    plant(monkeypatch.setattr)
    complaints = (_complaint(seed, steering) for seed in range(SEEDS))
    assert any(re.search(complaint, each) for each in complaints)


def _complaint(seed, steering):
    try:
        simulate(seed, **steering)
    except AssertionError as error:
        return str(error)
    return ""
