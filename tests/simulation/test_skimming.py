"""A pass sets aside whole families of waiting jobs: that saves work, and changes no decision."""

from contextlib import closing
from math import inf
from unittest import mock

import pytest

from benchmarks.shapes import CASES, crowded, run_short_job
from taskq_broker.scheduler import skimming
from tests.simulation.counting import calls
from tests.simulation.crowds import decisions


@pytest.mark.parametrize("seed", range(20))
def test_a_pass_decides_as_one_that_tries_every_demand(seed):
    with mock.patch.object(skimming, "_FEW_DEMANDS", inf):
        expected = list(decisions(seed))
    with mock.patch.object(skimming, "_FEW_DEMANDS", 2):
        for event, pair in enumerate(zip(decisions(seed), expected, strict=True)):
            assert pair[0] == pair[1], f"after event {event}"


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
