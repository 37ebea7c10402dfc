"""A job that was let in ahead of a booking is handed back, rather than started too late."""

from taskq_protocol.messages.attempts import HandedBack
from tests.agent.bench import Bench


def test_a_delay_on_the_node_counts_towards_the_time_to_start(sandbox):
    bench = Bench(sandbox)
    bench.reload(prolog="sleep 0.3")
    late = bench.launch("touch late", start_within=0.2)
    prompt = bench.launch("true", start_within=600.0)
    assert bench.result(late) == HandedBack(
        late, "it could no longer be gone in time for a booking"
    )
    assert not (sandbox.work / "late").exists()
    assert bench.result(prompt).outcome.exit_code == 0
