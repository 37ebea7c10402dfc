from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from taskq import Enforcement, GpuInfo, GpuProcess, JobInfo, NodeInfo, TaskCounts
from taskq_cli.drawing.dot import to_dot
from taskq_cli.drawing.job_details import job_details
from taskq_cli.drawing.job_table import job_table
from taskq_cli.drawing.job_tree import job_tree
from taskq_cli.drawing.node_table import node_table
from taskq_cli.drawing.phrases import ranges
from taskq_cli.outcomes import exit_code
from taskq_cli.output import to_json
from taskq_protocol.messages.specs import Dependency

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


@pytest.fixture(autouse=True, scope="module")
def eighty_columns():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("COLUMNS", "80")
        yield


def job(id="1", *, after=(), **fields):
    defaults = {"name": "train.py", "user": "alice", "state": "pending", "gpus": 1}
    return JobInfo(
        id=id,
        priority=100,
        submitted_at=NOON,
        dependencies=[Dependency("afterok", str(parent)) for parent in after],
        **defaults | {"command": ["true"], "cwd": "/"} | fields,
    )


def node(*gpus, **fields):
    sizes = {"cpus": 64, "cpus_free": 62, "memory_total_mib": 512_000, "memory_free_mib": 512_000}
    return NodeInfo(name="gpu1", state="up", gpus=list(gpus), **sizes | fields)


def gpu(index, state, **fields):
    model = {"model": "NVIDIA A100-SXM4-80GB", "memory_total_mib": 81920}
    return GpuInfo(index=index, uuid=f"GPU-{index}", state=state, **model | fields)


def plain(lines):
    return "\n".join(line.plain for line in lines).split("\n")


@settings(max_examples=40)
@given(st.text(max_size=120) | st.text("界\x1b\udcff\n[/b] ", min_size=60, max_size=120))
def test_any_text_fits_and_is_inert(text):
    jobs = [
        job("123456_99999", name=text, user=text, message=text, command=[text], cwd=text),
        job("1234567", name=text, user=text, state="succeeded", after=range(40)),
    ]
    process = GpuProcess(pid=1, user=text, memory_mib=80_000)
    busy = gpu(10, "unhealthy", model=text, message=text, processes=[process], temperature=100)
    pages = (job_table(jobs), job_details(jobs[0]), job_tree(jobs[1:], ""))
    for lines in (*pages, node_table([node(busy, message=text)])):
        assert all(line.isprintable() and cell_len(line) <= 80 for line in plain(lines))
    assert plain(pages[0])[1].startswith("123456_99999 ")


def test_list_says_once_why_like_jobs_wait():
    waiting = {"reason": "resources", "message": "needs 1 GPU; gpu1 has 0 free"}
    counts = TaskCounts(running=2, succeeded=7, failed=1)
    jobs = [
        job("1", state="running", node="gpu1", gpu_indices=[0, 1, 2, 5], gpus=4),
        job("2", state="running", task_counts=counts),
        job("3", **waiting),
        job("4", **waiting),
        job("5", reason="dependency", after=[3, 4], name="[bold]x"),
        job("6", state="failed", reason="signal", signal=11),
    ]
    assert plain(job_table(jobs)) == [
        "ID  NAME      USER   STATE    GPUS  TIME  DETAIL",
        "1   train.py  alice  running     4     -  gpu1:0-2,5",
        "2   train.py  alice  running     1     -  7/10 ok, 1 failed, 2 running",
        "3   train.py  alice  pending     1     -  resources",
        "  └ needs 1 GPU; gpu1 has 0 free",
        "4   train.py  alice  pending     1     -  resources",
        "5   [bold]x   alice  pending     1     -  after 3, 4",
        "6   train.py  alice  failed      1     -  SIGSEGV",
    ]


def test_an_array_whose_tasks_all_wait_again_is_drawn_as_pending():
    waiting = {"state": "running", "reason": "resources", "message": "gpu1 has 0 free"}
    jobs = [
        job("1", task_counts=TaskCounts(pending=2), **waiting),
        job("2", task_counts=TaskCounts(pending=2, succeeded=1), **waiting),
    ]
    assert plain(job_table(jobs))[1:] == [
        "1   train.py  alice  pending     1     -  2 tasks, resources",
        "  └ gpu1 has 0 free",
        "2   train.py  alice  pending     1     -  1/3 ok, resources",
    ]
    assert "pending (resources)" in "".join(plain(job_details(jobs[0])))
    assert "pending" in plain(job_tree(jobs[:1], ""))[1]


def test_nodes_names_jobs_and_outsiders_but_not_the_desktop():
    processes = [
        GpuProcess(pid=1, user="alice", job="12", memory_mib=1024),
        GpuProcess(pid=2, user="alice", job="12", memory_mib=1024),
        GpuProcess(pid=3, user="bob", memory_mib=512),
        GpuProcess(pid=4, user="gdm", memory_mib=300, graphics=True),
    ]
    shared = gpu(0, "allocated", jobs=["12"], processes=processes)
    lost = gpu(1, "unhealthy", message="lost")
    *_, first, second = plain(node_table([node(shared, lost, jobs={"12": "alice"})]))
    assert first.endswith("allocated  job 12 alice(2G), bob(512M)")
    assert second.endswith("unhealthy  lost")


def test_nodes_gives_each_reason_for_not_enforcing_once():
    enforcement = [
        Enforcement("gpus", "the agent is not root", "install it as root"),
        Enforcement("memory"),
        Enforcement("cpus"),
        Enforcement("of-a-newer-node", "the agent is not root"),
    ]
    assert plain(node_table([node(enforcement=enforcement)]))[1:] == [
        "  enforced: --mem, --cpus",
        "  not enforced: own GPUs only, of-a-newer-node (the agent is not root)",
    ]


def test_graph_shows_each_job_once():
    jobs = [job("1"), job("2", after=[1]), job("3", after=[1]), job("4", after=[2, "3_0"])]
    assert plain(job_tree(jobs, "1"))[1:] == [
        "1 train.py      pending",
        "├ 2 train.py    pending  after 1",
        "└ 3 train.py    pending  after 1",
        "  └ 4 train.py  pending  after 2, 3_0",
    ]


def test_long_chain_keeps_its_ids_on_the_screen():
    chain = [job(str(number), after=[number - 1]) for number in range(1, 1201)]
    assert "└ 1200 train.py" in plain(job_tree(chain, "1"))[-1]


def test_dot_keeps_a_name_inside_its_label():
    dot = to_dot([job("1", name='a"\\'), job("2", after=["1_3"])])
    assert r'label="1 a\"\\\npending"' in dot
    assert '"1" -> "2" [label="afterok 1_3"]' in dot


def test_json_has_nulls_and_six_digits_of_microseconds():
    text = to_json(job(name="\udcff"))
    assert '"submitted_at": "2030-01-02T12:00:00.000000Z"' in text
    assert '"ended_at": null' in text
    assert r'"name": "\udcff"' in text


def test_gpu_indices_fold_into_ranges():
    assert ranges([7, 0, 1, 3, 4, 5]) == "0,1,3-5,7"


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"state": "succeeded", "exit_code": 0}, 0),
        ({"state": "failed", "reason": "exit", "exit_code": 3}, 3),
        ({"state": "failed", "reason": "signal", "signal": 9}, 137),
        ({"state": "failed", "reason": "launch"}, 127),
        ({"state": "failed", "reason": "timeout", "exit_code": 0}, 1),
        ({"state": "cancelled", "reason": "dependency"}, 1),
    ],
)
def test_exit_code_of_run(fields, code):
    assert exit_code(job(**fields)) == code
