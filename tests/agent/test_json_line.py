"""The line between a fork of the keeper and its parent, or an attendant."""

from contextlib import closing

from taskq_agent.local.json_line import JsonLine


def test_telling_never_waits_for_an_end_that_does_not_read():
    keeper, stopped = JsonLine.pair()
    with closing(keeper), closing(stopped):
        for number in range(20_000):
            keeper.tell(number=number)
        assert stopped.hear() == {"number": 0, "descriptors": []}
