"""The heads on the page and in /metrics."""

import pytest
from playwright.sync_api import expect

from tests.cli.web.metrics import DOCUMENTED, OF_HEADS, served
from tests.harness.heads import Heads


@pytest.fixture
def heads(sandbox, database):
    made = Heads(sandbox, database)
    made.add()
    made.add()
    made.join_node("gpu1")
    return made


@pytest.fixture
def site(heads, serve):
    return serve(heads[1].shell)


def test_page_and_metrics_follow_a_takeover(heads, site, page):
    first, second = heads
    page.goto(site.link)
    rows = page.locator(".heads tbody tr")
    expect(rows).to_contain_text([f"leader{first.address}", f"standby{second.address}"])
    first.broker.stop()
    expect(rows).to_contain_text([f"leader{second.address}", f"down{first.address}"])
    lines = site.get("/metrics").text.splitlines()

    def value(name, head):
        return next(it.split()[-1] for it in lines if it.startswith(name) and head.address in it)

    assert [value("taskq_head_up", head) for head in heads] == ["0.0", "1.0"]
    assert [value("taskq_head_leader", head) for head in heads] == ["0.0", "1.0"]
    assert "taskq_term 2.0" in lines
    assert OF_HEADS <= served(site) <= DOCUMENTED
