"""The scheduler against an oracle that tries everything, on any cluster and run of events."""

from unittest import mock

import pytest
from hypothesis import given, settings

from taskq_broker.scheduler.passes import room_search
from tests.simulation import rules
from tests.simulation.scenarios import play, scenarios

pytestmark = pytest.mark.timeout(600)


@settings(max_examples=100)
@given(scenarios())
def test_nothing_is_over_allocated_and_nothing_waits_needlessly(scenario):
    play(
        scenario,
        rules.nothing_is_over_allocated,
        rules.no_job_waits_needlessly,
        rules.some_blocked_job_has_a_reservation,
    )


@settings(max_examples=100)
@given(scenarios())
def test_a_reserved_job_starts_in_time_and_every_wait_is_truly_explained(scenario):
    play(scenario, rules.explanations_are_true)


@settings(max_examples=60)
@given(scenarios())
def test_the_shortcuts_of_a_large_cluster_change_nothing(scenario):
    quota, hardware, events = scenario
    with mock.patch.object(room_search, "_NODES_WEIGHED", 1):
        play(
            (quota, hardware * 2, events),
            rules.shortcuts_hide_nothing,
            rules.some_blocked_job_has_a_reservation,
        )
