"""What the page is given to draw, from made-up states."""

from datetime import UTC, datetime
from types import SimpleNamespace

from taskq import BookingInfo, BrokerInfo, GpuInfo, Graph, JobInfo, NodeInfo
from taskq_broker.model.nodes import Node, NodeRecord
from taskq_broker.server.views.load_history import LoadRecorder
from taskq_cli.slurm import nodes as slurm_nodes
from taskq_cli.slurm.descriptions import text_of
from taskq_cli.slurm.reservations import of_booking
from taskq_cli.web import metrics
from taskq_cli.web.graph_layout import graph_view
from taskq_cli.web.load import Hour
from taskq_cli.web.node_views import cluster_view
from taskq_cli.web.source import Snapshot
from taskq_protocol.load import LoadHistory
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.messages.specs import Dependency

NO_CLUSTER = SimpleNamespace(nodes={}, now=SimpleNamespace(monotonic=0))


def gpu(index, **fields):
    return GpuInfo(**{"index": index, "uuid": f"GPU-{index}", "state": "free", **fields})


def job(id, *after):
    return JobInfo(
        id=str(id),
        name="train",
        user="alice",
        state="pending",
        command=["train"],
        cwd="/",
        priority=100,
        gpus=1,
        dependencies=[Dependency("afterok", str(each)) for each in after],
        submitted_at=datetime.now(UTC),
    )


def test_a_booking_shows_on_the_page_in_the_metrics_and_to_slurm_s_commands():
    booking = BookingInfo(
        id=3,
        node="gpu1",
        project="vision",
        starts_at=datetime(2031, 1, 1, tzinfo=UTC),
        ends_at=datetime(2031, 1, 3, tzinfo=UTC),
        active=True,
        booked_by="root",
    )
    room = {"cpus": 1, "cpus_free": 1, "memory_total_mib": 1, "memory_free_mib": 1}
    gpus = [gpu(0, state="booked", message="booked for project vision")]
    node = NodeInfo(name="gpu1", state="up", gpus=gpus, bookings=[booking], **room)
    broker = BrokerInfo(
        version="", pid=1, user="ann", admin=False, nodes_up=1, pending=0, running=0
    )
    snapshot = Snapshot(broker, [node])

    [card] = cluster_view(snapshot, Hour(LoadRecorder().history(NO_CLUSTER)), "vision", 0)["nodes"]
    assert card["bookings"][0].startswith("booking 3: the whole node for project vision, until")
    assert card["notes"] == []
    samples = list(metrics._samples(snapshot))
    assert ("node_bookings", {"node": "gpu1", "kind": "local", "state": "active"}, 1) in samples
    assert ("gpus", {"state": "booked"}, 1) in samples
    without = list(metrics._samples(Snapshot(broker, [])))
    assert all(("gpus", {"state": state}, 0) in without for state in ("booked", "settling"))
    assert slurm_nodes.Node(node).state == "reserved"
    described = text_of(of_booking(booking), on_one_line=True)
    assert "Duration=2-00:00:00 Nodes=gpu1" in described
    assert "Accounts=vision State=ACTIVE" in described


def test_the_hour_holds_what_the_broker_saw_and_has_gaps_where_it_saw_nothing():
    gpus = [gpu(0, utilization=100), gpu(1, utilization=0), gpu(2), gpu(3, utilization=1 << 32)]
    report = NodeReport(cpus=1, memory=1, gpus=gpus)
    node = Node(NodeRecord(name="gpu1", report=report), 0, "boot", gpus_held={"GPU-2": ["key"]})
    cluster = SimpleNamespace(nodes={"gpu1": node}, now=SimpleNamespace(monotonic=0))
    recorder = LoadRecorder()
    for cluster.now.monotonic in range(7200):
        minute = cluster.now.monotonic // 60
        node.boot = None if 100 <= minute < 110 else "boot"
        gpus[0].utilization = 100 if minute < 110 else 60
        recorder.sample(cluster)

    hour = Hour(recorder.history(cluster))
    assert hour.of("gpu1", "GPU-0") == [100] * 80 + [None] * 20 + [60] * 20
    assert hour.of("gpu1", "GPU-3") == hour.of("gpu2", "GPU-0") == [None] * 120
    assert hour.load == [50] * 80 + [None] * 20 + [30] * 20
    assert hour.held == [25] * 80 + [None] * 20 + [25] * 20

    node.boot, cluster.now.monotonic = None, 100_000
    assert Hour(recorder.history(cluster)).load == [None] * 120
    cluster.nodes.clear()
    assert recorder.history(cluster).nodes == {}


def test_nodes_are_found_by_what_is_on_them():
    def node(name, **fields):
        sizes = dict.fromkeys(("cpus", "cpus_free", "memory_total_mib", "memory_free_mib"), 0)
        return NodeInfo(**{"name": name, "state": "up", **sizes, **fields})

    idle = gpu(0, model="NVIDIA A100", state="allocated", jobs=["7_2"], warnings=["it is idle"])
    drained = [gpu(index, state="draining", message="draining: a fan") for index in (1, 2)]
    nodes = [
        node("gpu1", gpus=[idle], jobs={"7_2": "alice"}),
        node("gpu7", gpus=[gpu(0, model="NVIDIA GeForce RTX 4090"), *drained]),
        node("campus", kind="slurm", state="unreachable", jobs={"8": "bob"}),
    ]
    broker = BrokerInfo(version="", pid=1, user="a", admin=False, nodes_up=2, pending=0, running=2)
    hour = Hour(LoadHistory(step_seconds=30, nodes={}))

    def found(search):
        return cluster_view(Snapshot(broker, nodes), hour, search, page=99)["nodes"]

    for search, names in {
        "gpu": ["gpu1", "gpu7"],
        "a100 Alice": ["gpu1"],
        "4090": ["gpu7"],
        "free": ["gpu7"],
        "7_2": ["gpu1"],
        "slurm": ["campus"],
        "attention": ["gpu1", "campus"],
        "a100 bob": [],
    }.items():
        assert [each["name"] for each in found(search)] == names, search
    assert found("gpu1")[0]["warnings"] == ["it is idle"]
    assert found("gpu7")[0]["notes"] == ["GPU 1, 2: a fan"]
    assert found("campus")[0]["other_jobs"] == ["8"]


def test_a_job_stands_right_of_all_that_it_waits_for():
    jobs = [job(2, 1), job(3, 2), job(4, "2_0", "2_1"), job(10, 2, 3, 4)]
    view = graph_view(Graph(jobs, complete=True), "3")
    places = {box["id"]: (box["column"], box["row"]) for box in view["jobs"]}
    assert places == {"2": (0, 0.5), "3": (1, 0), "4": (1, 1), "10": (2, 0.5)}
    assert len(view["arrows"]) == 5
    assert view["complete"]


def test_a_large_graph_is_cut_to_the_nearest_jobs():
    chain = [job(id, id - 1) for id in range(1, 501)]
    view = graph_view(Graph(chain, complete=True), "250")
    assert [int(box["id"]) for box in view["jobs"]] == list(range(210, 290))
    assert not view["complete"]


def test_a_job_may_stand_right_of_a_later_one():
    view = graph_view(Graph([job(1, 3), job(2), job(3, 2)], complete=True), "1")
    assert {box["id"]: box["column"] for box in view["jobs"]} == {"2": 0, "3": 1, "1": 2}
