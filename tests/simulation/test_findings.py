"""The smallest form of each bug that the simulation or the properties have found."""


from taskq_broker.core import membership
from taskq_protocol.attempts import Allocation, Held, Ready, Stop, Sync
from tests.simulation.bench import Bench


def test_a_part_that_waits_for_a_forgotten_attempt_is_stopped():
    bench = Bench()
    box = bench.add_node(["T4"])
    part = Held("revoked-1", Allocation(gpus=("0",)), Ready("revoked-1"))
    membership.on_sync(bench.cluster, box.name, Sync("boot", box.report(), [part]))
    assert bench.cluster.orders[box.name] == [Stop("revoked-1")]
