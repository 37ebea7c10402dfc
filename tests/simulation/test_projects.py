"""Projects on simulated nodes: guarantees, fair share, quotas and budgets."""

import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from taskq_broker.core.requests.requeue_requests import on_requeue
from taskq_broker.core.requests.retrying import on_retry
from taskq_broker.model.callers import Caller
from taskq_broker.server.views.jobs import JobViews
from taskq_protocol.errors import Refused
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.requests import Requeue, Retry
from taskq_protocol.messages.specs import ArraySpec, Dependency
from tests.simulation.project_lab import HOUR, ProjectLab

ADMINISTRATOR = Caller("root", admin=True)


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    set_zone("UTC0")
    yield set_zone
    monkeypatch.undo()
    time.tzset()


def moment(*date):
    return datetime(*date, tzinfo=UTC).timestamp()


FEBRUARY = moment(1970, 2, 1)


def test_three_projects_reach_their_guarantees_lend_what_is_idle_and_keep_their_budgets():
    lab = ProjectLab(
        4, 4, 4, vision={"gpus": 6}, speech={"gpus": 4}, robots={"gpus": 2, "gpu_hours": 10}
    )
    had = Counter()

    def an_hour_passes():
        had.update(lab.held())
        lab.go_to(lab.now + HOUR)
        for id in list(lab.runs):
            lab.end(id)

    lab.flood("ann", 300, time_limit=HOUR)
    assert lab.held() == {"vision": 12}
    lab.flood("ben", 100, gpus=2, time_limit=HOUR)
    robots = lab.flood("cy", 100, time_limit=HOUR)
    assert not any(run.stopping for run in lab.runs.values())
    for _ in range(5):
        an_hour_passes()
        assert lab.held() == {"vision": 6, "speech": 4, "robots": 2}
    for _ in range(3):
        an_hour_passes()
        assert lab.held().keys() == {"vision", "speech"}
        assert lab.held().total() >= 11  # one may be kept for a job of two
    assert had["robots"] == 10
    waiting = lab.info(f"{robots}_99")
    assert waiting.reason == "limit"
    assert waiting.message.startswith(
        "project robots has used 10 of this month's budget of 10 GPU-hours (gpu_hours); "
        "the budget renews on 1970-02-01 00:00 UTC, in "
    )
    lab.go_to(FEBRUARY)
    an_hour_passes()
    assert lab.held()["robots"] == 2


def test_a_job_is_in_its_users_first_project_unless_it_names_another_of_theirs():
    lab = ProjectLab(4, speech={"members": ["ben", "ann"]}, vision={}, robots={})

    def project(user, **options):
        return lab.info(lab.submit(user, **options)).project

    def charged_to(account):
        return Batch(options={"account": account})

    assert [project("ann"), project("amy"), project("dee")] == ["speech", "vision", None]
    assert project("ann", project="vision") == "vision"
    assert project("ann", batch=charged_to("vision")) == "vision"
    assert project("ann", batch=charged_to("grant-7")) == "speech"
    for options, words in [
        ({"project": "robots"}, "ann is not in project robots"),
        ({"batch": charged_to("robots")}, "ann is not in project robots"),
        ({"project": "vison"}, "there is no project 'vison'"),
    ]:
        with pytest.raises(Refused, match=words) as refusal:
            project("ann", **options)
        assert refusal.value.hint == "ann can use speech, vision"


def test_a_waiting_job_can_be_moved_and_a_running_one_cannot():
    lab = ProjectLab(4, vision={"max_gpus": 1}, speech={"members": ["ann"]}, robots={})
    running, waiting = lab.submit(gpus=1, batch=Batch()), lab.submit(gpus=1)
    with pytest.raises(Refused, match="not in project robots"):
        lab.update(waiting, project="robots")
    with pytest.raises(Refused, match="--project cannot change"):
        lab.update(running, project="speech")
    lab.update(running, batch=Batch(options={"account": "speech"}))
    assert lab.held() == {"vision": 1}
    lab.update(waiting, ADMINISTRATOR, force=True, project="speech")
    assert lab.held() == {"vision": 1, "speech": 1}


def test_projects_share_by_weight_and_their_users_equally():
    lab = ProjectLab(8, vision={"weight": 2}, speech={})
    arrays = {lab.flood(user, 200): user for user in ("ann", "amy", "ben", "dee")}
    had = Counter()
    for _ in range(160):
        lab.go_to(lab.now + 75)
        had[arrays[lab.job(lab.oldest())[0].number]] += 1
        lab.end(lab.oldest())
    assert had == pytest.approx(dict.fromkeys(arrays.values(), 40), abs=3)


def test_a_guaranteed_job_takes_the_reservation_and_nothing_passes_it():
    lab = ProjectLab(4, vision={}, speech={"gpus": 2})
    lab.flood("ann", 4, time_limit=9 * HOUR)
    large = lab.submit("amy", gpus=4)
    lab.end(lab.oldest())
    assert lab.reserved == large
    owed = lab.submit("ben", gpus=2)
    assert lab.reserved == owed
    short = lab.submit("dee", gpus=1, time_limit=60)
    assert lab.info(short).message.startswith(
        f"the room on node0 is kept for job {owed}, which is ahead in the queue, "
        "within the guarantee of project speech; in the way"
    )
    assert lab.submit("dee", gpus=0, time_limit=60) in lab.runs
    lab.end(lab.oldest())
    assert owed in lab.runs


def test_a_guaranteed_job_leaves_a_reservation_alone_unless_it_needs_the_room():
    lab = ProjectLab(4, 1, speech={"gpus": 2})
    lab.submit("ann", gpus=1, on=("node0",))
    large = lab.submit("amy", gpus=4)
    first, second = lab.submit("ben", gpus=1), lab.submit("ben", gpus=1)
    assert (first in lab.on("node1"), second in lab.on("node0")) == (True, True)
    assert lab.reserved == large
    assert lab.submit("ben", gpus=1) not in lab.runs


def test_gpus_that_come_free_beside_the_reservation_are_not_lent_again():
    lab = ProjectLab(2, 2, vision={}, speech={"gpus": 2})
    flood = lab.flood("ann", 20)
    owed = lab.submit("ben", gpus=2)
    (other,) = {"node0", "node1"} - lab.cluster.scheduler.plan.reservation.nodes.keys()
    lab.end(lab.on(other)[0])
    assert len(lab.on(other)) == 1
    assert f"{other} is kept for job {owed}" in lab.info(f"{flood}_19").message
    lab.end(lab.on(other)[0])
    assert lab.on(other) == [owed]


def test_a_guarantee_is_taken_back_from_preemptible_jobs_even_those_that_leave_for_a_borrower():
    lab = ProjectLab(2, vision={}, speech={"gpus": 2})
    lab.flood("ben", 2, preemptible=True)  # which use none of the guarantee
    borrower, owed = lab.submit("ann", gpus=2), lab.submit("ben", gpus=2)
    lab.see_out()
    assert list(lab.runs) == [owed]
    assert lab.reserved == borrower


def test_an_administrators_word_comes_before_a_guarantee():
    lab = ProjectLab(2, speech={"gpus": 2})
    first, owed, urgent = (lab.submit(user, gpus=2) for user in ("ann", "ben", "amy"))
    assert lab.reserved == owed
    lab.promote(urgent, by_administrator=True)
    lab.end(first)
    assert list(lab.runs) == [urgent]


def test_a_projects_quota_holds_for_all_its_users_and_starves_none():
    lab = ProjectLab(8, vision={"max_gpus": 3})
    flood = lab.flood("ann", 20)
    lab.go_to(lab.now + HOUR)
    large = lab.submit("amy", gpus=3)
    assert lab.info(large).message.startswith(
        f"project vision may hold 3 GPUs (max_gpus), and holds 3; in the way: job {flood}_0 "
    )
    lab.end(lab.oldest())
    assert f"holds 2; job {large} is ahead of it" in lab.info(f"{flood}_19").message
    lab.end(lab.oldest())
    lab.end(lab.oldest())
    assert list(lab.runs) == [large]
    assert lab.submit("ben", gpus=2) in lab.runs
    assert lab.submit("ann", gpus=2, preemptible=True) in lab.runs
    with pytest.raises(Refused, match=r"may hold 3 GPUs \(max_gpus\), and the job needs 4"):
        lab.submit("amy", gpus=4)


def test_a_users_own_quota_replaces_the_usual_one_across_their_projects():
    lab = ProjectLab(8, 8, quota=2, users={"ann": 3, "ben": 1}, vision={}, web={"members": ["ann"]})
    lab.flood("ann", 2)
    floods = [lab.flood("ann", 9, project="web"), lab.flood("ben", 9), lab.flood("cy", 9)]
    assert lab.held() == {"vision": 2, "web": 1, "ben": 1, "cy": 2}
    assert [lab.info(f"{each}_8").message.partition(";")[0] for each in floods] == [
        "ann may hold 3 GPUs (max_gpus), and holds 3",
        "ben may hold 1 GPU (max_gpus), and holds 1",
        "a user may hold 2 GPUs (max_gpus_per_user), and cy holds 2",
    ]


def test_a_budget_counts_shares_preemptible_jobs_and_what_running_jobs_may_still_use():
    lab = ProjectLab(8, vision={"gpu_hours": 3})
    half = lab.submit(gpus=1, gpu_fraction=0.5, time_limit=2 * HOUR)
    flood = lab.flood("amy", 5, preemptible=True, time_limit=HOUR)
    assert lab.held() == {"vision": 2.5}
    assert "its running jobs may use 3; this job's time limit takes 1;" in (
        lab.info(f"{flood}_4").message
    )
    assert lab.submit(gpus=0) in lab.runs
    lab.end(half)
    assert lab.held() == {"vision": 3}
    with pytest.raises(Refused, match=r"has 3 GPU-hours a month .* may use 4 in its time limit"):
        lab.submit(gpus=2, time_limit=2 * HOUR)


def test_jobs_without_a_limit_do_not_all_start_on_the_last_of_a_budget_and_are_never_stopped():
    lab = ProjectLab(8, vision={"gpu_hours": 0.03})
    lab.flood("ann", 8)
    assert lab.held() == {"vision": 2}
    lab.go_to(lab.now + 9 * HOUR)
    assert [run.stopping for run in lab.runs.values()] == [False, False]


def test_a_budget_outlives_a_restart_and_pruning():
    lab = ProjectLab(2, vision={"gpu_hours": 3})
    ended, _ = lab.submit(gpus=1), lab.submit(gpus=1)
    lab.go_to(lab.now + HOUR)
    lab.end(ended)
    lab.go_to(lab.now + 60)
    lab.cluster.changes.pruned.append(ended)
    lab.settle()
    lab.restart()
    assert lab.ledger.tally(ended) is None
    assert "has used 2.02 of" in lab.info(lab.submit(gpus=1, time_limit=HOUR)).message


def test_a_job_that_runs_out_of_budget_as_it_waits_gives_up_its_reservation():
    lab = ProjectLab(2, vision={"gpu_hours": 3})
    lab.submit(gpus=1)
    large, other = lab.submit(gpus=2, time_limit=HOUR), lab.submit("ben", gpus=1)
    assert (lab.reserved, other in lab.runs) == (large, False)
    lab.go_to(lab.now + HOUR + 60)
    assert (lab.reserved, other in lab.runs) == (None, True)
    assert lab.info(large).expected_start.timestamp() == FEBRUARY


def test_small_jobs_do_not_spend_the_budget_of_the_reserved_one():
    lab = ProjectLab(2, 1, vision={"gpu_hours": 4})
    first = lab.submit("ben", gpus=2)
    large, _ = lab.submit(gpus=2, time_limit=2 * HOUR), lab.submit(gpus=1, time_limit=HOUR)
    lab.end(first)
    assert list(lab.runs) == [large]


def test_a_month_is_the_brokers_and_a_job_is_split_at_its_end(zone):
    zone("JST-9")
    lab, midnight = ProjectLab(2, vision={"gpu_hours": 2}), moment(1970, 12, 31, 15)
    lab.go_to(midnight - 3 * HOUR)
    long = lab.submit(gpus=1)
    lab.go_to(midnight - 1)
    waiting = lab.submit(gpus=1, time_limit=HOUR)
    assert "renews on 1971-01-01 00:00 JST" in lab.info(waiting).message
    lab.go_to(midnight)
    assert waiting in lab.runs
    lab.go_to(midnight + HOUR)
    lab.end(long)
    assert lab.ledger.spending() == {(197012, "vision"): 3 * HOUR, (197101, "vision"): HOUR}


def test_more_time_for_running_jobs_comes_out_of_the_budget():
    lab = ProjectLab(2, vision={"gpu_hours": 5})
    pair = lab.flood("ann", 2, time_limit=HOUR)
    with pytest.raises(Refused, match="takes 4 GPU-hours more, and project vision has 3 "):
        lab.update(pair, time_limit=3 * HOUR)
    lab.update(pair, time_limit=2 * HOUR)
    waiting = lab.submit(gpus=1, time_limit=HOUR)
    with pytest.raises(Refused, match="5 GPU-hours a month"):
        lab.update(waiting, time_limit=6 * HOUR)
    lab.update(pair, ADMINISTRATOR, force=True, time_limit=9 * HOUR)


def test_a_reload_stops_no_job_and_lets_those_go_that_it_frees():
    lab = ProjectLab(8)
    early = lab.flood("ann", 2)
    lab.reload(vision={"max_gpus": 1, "gpu_hours": 2})
    flood = lab.flood("ann", 5, time_limit=HOUR)
    assert lab.held() == {"ann": 2, "vision": 1}
    lab.reload(vision={"gpu_hours": 2, "members": []})
    assert lab.held() == {"ann": 2, "vision": 2}
    lab.reload(vision={"gpu_hours": 3, "max_gpus": 0})
    assert not any(run.stopping for run in lab.runs.values())
    lab.reload()
    assert lab.held() == {"ann": 2, "vision": 5}
    assert [lab.info(f"{each}_0").project for each in (early, flood)] == [None, "vision"]


def test_a_job_that_a_reload_rules_out_holds_up_none_and_waits_for_the_limit_to_rise():
    lab = ProjectLab(4, vision={})
    first, large, small = lab.submit("ben", gpus=4), lab.submit(gpus=4), lab.submit(gpus=1)
    lab.reload(vision={"max_gpus": 2})
    lab.end(first)
    assert list(lab.runs) == [small]
    rule = "project vision may hold 2 GPUs (max_gpus), and the job alone needs 4"
    lab.go_to(lab.now + 60 * 24 * HOUR)
    assert lab.info(large).message.startswith(f"{rule}; it waits for the limit to be raised")
    lab.end(small)
    lab.reload(vision={"max_gpus": 4})
    assert list(lab.runs) == [large]


def test_services_of_one_project_do_not_fill_its_quota_against_their_own_users():
    lab = ProjectLab(8, vision={"max_gpus": 4})
    first = lab.serve("ann", gpus=2)
    user = lab.use(first, gpus=2)
    second = lab.serve("amy", gpus=2)
    assert second not in lab.runs
    with pytest.raises(Refused, match=r"beside its service.*project vision may hold 4"):
        lab.use(first, gpus=3)
    lab.ready(first)
    assert user in lab.runs


@pytest.mark.parametrize("release", ["month", "reload", "update"])
def test_a_service_holds_no_gpu_while_its_users_wait_for_the_budget(release):
    lab = ProjectLab(2, vision={"gpu_hours": 2})
    service = lab.serve(gpus=1)
    user = lab.use(service, gpus=1, time_limit=HOUR)
    lab.go_to(lab.now + 1.5 * HOUR)
    lab.see_out()
    lab.restart()
    assert not lab.runs
    assert lab.info(service).message.startswith(f"its user, job {user}, cannot start: project")
    assert lab.cluster.forecaster.start(*lab.job(service)) == FEBRUARY
    if release == "month":
        lab.go_to(FEBRUARY)
    elif release == "reload":
        lab.reload(vision={"gpu_hours": 3})
    else:
        lab.update(user, time_limit=60)
    lab.ready(service)
    assert list(lab.runs) == [service, user]


def test_a_service_stays_for_a_user_that_runs_and_not_for_one_that_a_quota_rules_out():
    lab = ProjectLab(4, vision={})
    service = lab.serve(gpus=2)
    lab.ready(service)
    running, _ = lab.use(service, gpus=1), lab.use(service, gpus=2)
    lab.reload(vision={"max_gpus": 3})
    assert not lab.runs[service].stopping
    lab.end(running)
    lab.go_to(lab.now + 10)
    lab.see_out()
    assert not lab.runs
    assert "needs more with its services" in lab.info(service).message


def test_estimates_follow_guarantees():
    lab = ProjectLab(2, vision={}, speech={"gpus": 2})
    lab.submit("ben", gpus=2, time_limit=HOUR)
    lab.go_to(lab.now + HOUR / 2)
    borrower, owed = (lab.submit(user, gpus=2, time_limit=HOUR) for user in ("ann", "ben"))
    starts = [lab.cluster.forecaster.start(*lab.job(each)) for each in (owed, borrower)]
    assert starts == [1000 + HOUR, 1000 + 2 * HOUR]
    lab.end(lab.oldest())
    assert list(lab.runs) == [owed]


@pytest.mark.parametrize("nodes", [(8,), (4, 4), (2, 2, 2, 2)])
@pytest.mark.parametrize("owner", ["amy", "ann"])
@pytest.mark.parametrize("most", [None, 4])
def test_a_projects_small_jobs_do_not_starve_its_large_one_by_their_guarantee(nodes, owner, most):
    lab = ProjectLab(*nodes, vision={"gpus": 4, "max_gpus": most}, speech={"gpus": 4})
    lab.flood("ben", 4)
    lab.flood("ann", 4)
    large = lab.submit(owner, gpus=2)
    for user in ("ann", "ben", "dee"):
        lab.flood(user, 50)
    for _ in range(20):
        lab.go_to(lab.now + HOUR)
        lab.end(lab.oldest())
        assert lab.held()["vision"] <= 4
        if large in lab.runs:
            return
    pytest.fail(lab.info(large).message)


def test_a_guarantee_is_saved_only_from_its_jobs_turn_and_only_while_that_waits():
    lab = ProjectLab(4, vision={"gpus": 4})
    long, brief = lab.submit("ann", gpus=3), lab.submit("ann", gpus=1)
    large, flood = lab.submit("amy", gpus=4), lab.flood("ann", 9)
    lab.flood("dee", 9)
    lab.go_to(lab.now + HOUR)
    lab.end(brief)
    assert list(lab.runs) == [long, f"{flood}_0"]
    lab.end(long)
    assert list(lab.runs) == [f"{flood}_0"]
    assert lab.info(f"{flood}_1").message.startswith(
        f"what is left of the guarantee of project vision is kept for job {large}"
    )
    lab.hold(large)
    assert lab.held() == {"vision": 4}


@pytest.mark.parametrize("order", [1, -1])
def test_a_listing_tells_the_job_that_a_guarantee_is_saved_for_from_its_like(order):
    lab = ProjectLab(4, 1, vision={"gpus": 4})
    long, brief = lab.submit("ann", gpus=3), lab.submit("ann", gpus=1, on=("node0",))
    lab.flood("dee", 2, on=("node1",))  # which has the reservation
    alike = [lab.submit("amy", gpus=4) for _ in range(2)]
    lab.flood("ann", 9, on=("node0",))
    lab.go_to(lab.now + HOUR)
    lab.end(brief)
    lab.end(long)
    views = JobViews(lab.cluster)
    said = {number: views.job(*lab.job(number)).message for number in alike[::order]}
    assert said[alike[0]].startswith("needs 4 GPUs")
    assert f"guarantee of project vision is kept for job {alike[0]}" in said[alike[1]]


def test_shares_that_add_up_to_a_quota_are_told_which_job_is_ahead_for_it():
    lab = ProjectLab(4, quota=1)
    for share in (0.2, 0.4, 0.3):
        lab.submit(gpus=1, gpu_fraction=share)
    whole, rest = lab.submit(gpus=1), lab.submit(gpus=1, gpu_fraction=0.1)
    assert f"job {whole} is ahead of it for the rest" in lab.info(rest).message


def test_a_retry_is_no_way_round_the_projects_that_its_owner_is_in_now():
    both = {"members": ["ann"]}
    lab = ProjectLab(8)
    early = lab.flood("ann", 3)
    lab.reload(old=both, speech=both)
    left, kept = lab.submit(gpus=1), lab.submit(gpus=1, project="speech")
    for id in list(lab.runs):
        lab.end(id, exit_code=1)
    lab.reload(vision={"max_gpus": 2}, old={}, speech=both)
    lab.ask(on_retry, Retry(ids=[f"{early}_0", f"{early}_1", str(left), str(kept)]))
    assert lab.held() == {"vision": 2, "speech": 1}
    ids = (f"{early}_0", f"{early}_2", left, kept)
    assert [lab.info(id).project for id in ids] == ["vision", None, "vision", "speech"]


def test_nor_is_running_again_as_a_dependent_or_by_a_requeue():
    lab = ProjectLab(8, old={"members": ["ann"]})
    first, batch = lab.submit(), lab.submit(batch=Batch())
    ran = lab.submit(dependencies=[Dependency("afterany", str(first))])
    after = [Dependency("afterok", str(first))]
    cancelled = lab.submit(dependencies=after, array=ArraySpec([0, 1]))
    for id in (first, batch, ran):
        lab.end(id, exit_code=1)
    lab.reload(vision={}, old={})
    lab.ask(on_retry, Retry(ids=[str(first)], downstream=True))
    lab.ask(on_requeue, Requeue(ids=[str(batch)]))
    ids = (first, batch, ran, f"{cancelled}_0", f"{cancelled}_1")
    assert [lab.info(id).project for id in ids] == ["vision"] * 5


def test_a_guaranteed_job_that_has_stopped_another_takes_that_room_and_not_the_reserved():
    lab = ProjectLab(3, 2, vision={"gpus": 2})
    lab.submit("ben", gpus=1, on=("node0",))
    lab.submit("dee", gpus=2, on=("node1",), preemptible=True)
    large, owed = lab.submit("cy", gpus=3), lab.submit("ann", gpus=2)
    lab.submit("dee")
    lab.see_out()
    assert (lab.reserved, owed in lab.on("node1")) == (large, True)


def test_a_job_keeps_to_the_room_that_is_cleared_for_it_and_so_no_more_are_stopped():
    lab = ProjectLab(3, 2, 3)
    for node, gpus, count in [("node2", 1, 3), ("node1", 2, 1), ("node0", 1, 3)]:
        lab.flood("dee", count, gpus=gpus, on=(node,), preemptible=True)
        lab.go_to(lab.now + 60)
    lab.submit("ann", gpus=2)
    lab.submit("ben", gpus=3)
    lab.submit("cy")
    assert not any(lab.runs[id].stopping for id in lab.on("node2"))


def test_a_service_does_not_spend_each_months_budget_on_a_user_that_none_would_cover():
    lab = ProjectLab(2, vision={"gpu_hours": 1})
    service = lab.serve(gpus=1)
    lab.use(service, gpus=1, time_limit=HOUR)
    lab.go_to(lab.now + 10)
    lab.see_out()
    lab.go_to(FEBRUARY)
    assert not lab.runs
    assert "(gpu_hours), and the job needs more with its services" in lab.info(service).message


def test_a_guaranteed_job_that_is_put_level_with_the_reserved_one_starts_at_once():
    lab = ProjectLab(2, vision={"gpus": 1})
    lab.submit("ben", gpus=1)
    lab.promote(lab.submit("cy", gpus=2), by_administrator=True)
    owed = lab.submit("ann", gpus=1)
    assert owed not in lab.runs
    lab.promote(owed, by_administrator=True)
    assert owed in lab.runs
