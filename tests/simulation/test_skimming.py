"""A pass sets aside whole families of waiting jobs: that saves work, and changes no decision."""

from contextlib import closing
from math import inf
from random import Random
from unittest import mock

import pytest

from benchmarks.shapes import CASES, crowded, run_short_job
from taskq_broker.core.requests.commands import on_release
from taskq_broker.scheduler.passes import skimming
from taskq_protocol.messages.requests import Release
from tests.simulation.bench import GIB
from tests.simulation.counting import calls
from tests.simulation.crowds import decisions
from tests.simulation.project_lab import ProjectLab


@pytest.mark.parametrize("seed", range(20))
def test_a_pass_decides_as_one_that_tries_every_demand(seed):
    with mock.patch.object(skimming, "_FEW_DEMANDS", inf):
        expected = list(decisions(seed))
    with mock.patch.object(skimming, "_FEW_DEMANDS", 2):
        for event, pair in enumerate(zip(decisions(seed), expected, strict=True)):
            assert pair[0] == pair[1], f"after event {event}"


@pytest.mark.parametrize("projects", [{}, {"vision": {}}], ids=["users", "projects"])
def test_a_family_that_a_decision_revives_goes_on_from_its_place_in_the_line(projects):
    """Real decisions seldom revive one, so here they do at random. All users are tied."""
    rng, lab = Random(1), ProjectLab(**projects)
    with closing(lab.ledger):
        for n in range(200):
            options = {"gpus": rng.choice([1, 2]), "priority": rng.choice([1, 100, 100])}
            lab.submit(rng.choice(["ann", "amy", "ben"]), mem=GIB + n, **options)
        scheduler = lab.cluster.scheduler
        families, demands = scheduler.families.all(), list(scheduler.backlog.queues)

        def tries(seed, demands, families):
            rng, futile, useful, count = Random(seed), set(), [], 0
            skimmer = skimming.Skimmer(scheduler, demands, families, lambda it, _: it in futile)
            for entry, demand, _ in skimmer.line:
                count += 1
                has_decided = False
                if not any(demand in family.places for family in futile):
                    useful.append(entry.number)
                    if has_decided := rng.random() < 0.3:
                        futile = set(rng.sample(scheduler.families.all(), 7))
                skimmer.note_try(entry, demand, has_decided=has_decided)
            return useful, count

        for seed in range(10):
            expected, all_tries = tries(seed, demands, [])
            useful, fewer_tries = tries(seed, [], families)
            assert useful == expected
            assert fewer_tries < all_tries


def test_a_job_takes_the_gpus_that_are_saved_for_it_from_the_middle_of_its_family():
    lab, on = ProjectLab(7, 1, vision={"gpus": 4}), {"on": ("node0",)}
    elder, borrowed = lab.submit("ann", gpus=2, **on), lab.flood("dee", 3, **on)
    lab.flood("dee", 2, on=("node1",))  # which has the reservation
    family = [lab.submit("amy", gpus=3, mem=GIB + n, **on) for n in range(5)]
    for number in family[:2]:
        lab.hold(number)
    lab.go_to(lab.now + 60)
    lab.flood("ann", 2, gpus=2, **on)
    lab.end(elder)
    lab.ask(on_release, Release(ids=list(map(str, family[:2]))), user="amy")
    lab.end(f"{borrowed}_0")
    assert family[2] in lab.runs


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_a_short_job_costs_the_same_however_many_shapes_wait(case):
    def work(count, shapes):
        bench = crowded(case._replace(users=min(case.users, 3)), count, shapes)
        with closing(bench.ledger):
            run_short_job(bench)
            return calls(lambda: run_short_job(bench))

    one, many, more = work(3, 1), work(150, 150), work(450, 450)
    assert many < 3 * one
    assert more < 1.05 * many
