"""Where a step's tasks go, and what they are told. The expected values are Slurm 22.05's."""

import math
import shlex
import subprocess

import pytest

from taskq_agent.local.batch import signalling
from taskq_agent.local.batch.hosts import hosts_of
from taskq_agent.local.batch.job import BatchJob
from taskq_agent.local.batch.layout import Layout
from taskq_agent.local.batch.login_shells import LAUNCHERS, restoring_the_path
from taskq_agent.local.batch.plumbing import Lines
from taskq_agent.local.batch.tasks import Site, Tasks, words_of
from taskq_agent.local.visits.interior import Interior
from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.steps import options
from taskq_cli.slurm.steps.requesting import from_away, step_request
from taskq_protocol.errors import Refused
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.batch_facts import BatchFacts, BatchNode
from taskq_protocol.messages.steps import Plumbing, StartTasks, exit_code
from taskq_protocol.slurm.file_names import Names, expand

NODES = tuple(BatchNode(name=f"n{i}", address=f"192.0.2.{i}", cpus=4, gpus=2) for i in (1, 2))
FACTS = BatchFacts(number=7, name="fit", nodes=NODES, secret="00" * 32, submitted_at=0)
JOB = BatchJob(Batch(tasks=(2, 2)), FACTS, 0, "key", "ada", 30, (4, 6), ("n1", "n2"))
VARIABLES = JOB.variables() | {"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "2"}


def request(line, variables=VARIABLES):
    typed, command = options.read_line([*shlex.split(line), "true"])
    settings = options.in_effect(typed, variables)
    options.check_within_a_job(settings)
    return step_request(7, settings, typed, command, variables, Plumbing(), lambda _: None)


def shares(line, *beside):
    taken = []
    for other in beside:
        taken += Layout(JOB, request(other).shape).beside(taken)
    return Layout(JOB, request(line).shape).beside(taken)


def variables_of(line, rank, variables=VARIABLES, own=None):
    own = {"CUDA_VISIBLE_DEVICES": "a,b", "TASKQ_ATTEMPT_KEY": "key"} | (own or {})
    site = Site(JOB._replace(rank=rank), Interior(own, None), "/own/taskq-slurm-bin")
    step = request(line, variables)
    placed = Layout(JOB, step.shape).beside([])
    tasks = Tasks(site, StartTasks(step=step, number=3, shares=placed, hosts=JOB.hosts))
    return [tasks.variables(task) for task in tasks.ids]


@pytest.mark.parametrize(
    ("line", "tasks"),
    [
        ("", {0: (0, 1), 1: (2, 3)}),
        ("-n1", {0: (0,)}),
        ("-n2", {0: (0,), 1: (1,)}),
        ("-n5", {0: (0, 1, 2), 1: (3, 4)}),
        ("-N1", {0: (0, 1, 2, 3)}),
        ("-w n2", {0: (0, 1), 1: (2, 3)}),
        ("-w n2 -n1", {1: (0,)}),
        ("-x n1 -N1 -n1", {1: (0,)}),
        ("-r1 -N1 -n1", {1: (0,)}),
        ("-m cyclic", {0: (0, 2), 1: (1, 3)}),
        ("-m arbitrary -w n2,n1,n2", {0: (1,), 1: (0, 2)}),
        ("-n9 -O", {0: (0, 1, 2, 3, 4), 1: (5, 6, 7, 8)}),
    ],
)
def test_tasks_are_dealt_to_nodes(line, tasks):
    assert {share.rank: share.tasks for share in shares(line)} == tasks


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("-n9", "More processors"),
        ("-n1 -c9", "More processors"),
        ("-n5 --gpus-per-task=1", "More processors"),
        ("-N1 -n1 --gpus=3", "Invalid generic resource"),
        ("-N3", "Only allocated 2 nodes asked for 3"),
        ("-w n3", "Requested node configuration"),
        ("-w n1 -x n1 -n1", "Requested node configuration"),
    ],
)
def test_a_step_that_could_never_start_is_refused(line, why):
    with pytest.raises(Refused, match=why):
        shares(line)


@pytest.mark.parametrize(
    ("line", "gpus"),
    [
        ("--exact", None),
        ("--gpus=1", None),
        ("--exact --gpus=1", (1,)),
        ("--exact --gres=gpu:2", None),
        ("--exact --gres=none", ()),
        ("--overlap", (0, 1)),
    ],
)
def test_a_step_gets_only_what_others_have_left(line, gpus):
    found = shares(f"-n1 -w n1 {line}", "-n1 --exact --gpus=1")
    assert (found and found[0].gpus) == gpus


def test_a_step_takes_the_node_that_is_free():
    assert [share.rank for share in shares("-n1", "-n1")] == [1]
    assert shares("-n1", "-n1", "-n1") is None


@pytest.mark.parametrize(
    ("line", "devices"),
    [
        ("", ["a,b", "a,b"]),
        ("--gpus-per-task=1", ["a", "b"]),
        ("--gpus-per-task=1 --gpu-bind=none", ["a,b", "a,b"]),
        ("--gpu-bind=single:1", ["a", "b"]),
        ("--gpu-bind=verbose,map_gpu:1,0", ["b", "a"]),
        ("--gpu-bind=mask_gpu:0x2*2", ["b", "b"]),
        ("--ntasks-per-gpu=2", ["a", "a"]),
        ("--gres=none", ["", ""]),
    ],
)
def test_each_task_sees_its_own_gpus(line, devices):
    assert [its["CUDA_VISIBLE_DEVICES"] for its in variables_of(line, 1)] == devices


def test_a_task_gets_its_own_nodes_folders_and_commands():
    theirs = {"TMPDIR": "/none/tq-bbbbbbbb", "PATH": "/first/taskq-slurm-bin:/bin"}
    given = VARIABLES | theirs | {"TASKQ_ATTEMPT_KEY": "key"}
    [its] = variables_of("-n1 -w n2", 1, given, {"TMPDIR": "/tmp/tq-cccccccc"})
    assert (its["TMPDIR"], its["PATH"]) == ("/tmp/tq-cccccccc", "/own/taskq-slurm-bin:/bin")


def test_export_chooses_among_the_callers_variables():
    given = VARIABLES | {"A": "1", "B": "2"}
    [its] = variables_of("""-n1 --export='A,C="x,y"'""", 0, given)
    assert [its.get(name) for name in ("A", "B", "C", "SLURM_JOB_ID")] == ["1", None, "x,y", "7"]


def test_a_laptop_sends_neither_its_variables_nor_its_folder():
    given = VARIABLES | {"TOKEN": "secret", "TASKQ_HOME": "/laptop", "TERM": "xterm"}
    step = from_away(request("--export=ALL,A=1", given), {"export": "ALL,A=1"})
    sent = {name for name in step.environment if not name.startswith("SLURM")}
    assert (sent, step.cwd) == ({"TERM", "A", "TASKQ_BATCH_JOB"}, ".")


@pytest.mark.parametrize(
    "option",
    [
        "--mpi=pmix",
        "--bcast",
        "--task-prolog=x",
        "--x11",
        "--constraint=a",
        "--distribution=plane=2",
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(option):
    with pytest.raises(Failure, match=f"{option.partition('=')[0]}.* not supported"):
        request(option)


@pytest.mark.parametrize(
    "option",
    ["-n0", "-nx", "-N2-1", "-c-1", "-t1x", "--gpus=x", "--gpu-bind=x", "--cpu-bind=map_cpu:x"],
)
def test_a_bad_value_is_named(option):
    with pytest.raises(Failure, match=r"Invalid --[-a-z]+ specification"):
        request(option)


@pytest.mark.parametrize("option", ["", "-w n1,n2 -n3", "-w n1,n2 -n1k"])
def test_an_arbitrary_distribution_names_a_node_for_each_task(option):
    with pytest.raises(Failure, match="a node for each task"):
        request(f"-m arbitrary {option}")


def test_each_task_has_its_line_of_a_multi_prog_file(tmp_path):
    (tmp_path / "tasks").write_text("# ranks\n0 head\n1,3-4 work '%t %o'\n* idle\n")
    programs = request(f"--multi-prog {tmp_path}/tasks").programs
    assert [" ".join(words_of(programs, task)) for task in range(5)] == [
        *("head true", "work 1 0 true", "idle true", "work 3 1 true", "work 4 2 true")
    ]


@pytest.mark.parametrize(
    ("batch", "slots"),
    [
        (Batch(tasks=(1, 1)), "4(x2)"),
        (Batch(tasks=(1, 1), cpus_per_task=3), "1(x2)"),
        (Batch(tasks=(2, 1), variables={"SLURM_NTASKS": "3"}), "2,1"),
    ],
)
def test_a_job_that_asked_for_no_tasks_has_as_many_as_its_cpus_hold(batch, slots):
    assert JOB._replace(batch=batch).variables()["SLURM_TASKS_PER_NODE"] == slots


@pytest.mark.parametrize(
    ("header", "before"),
    [
        ("#!/bin/bash -eul\n#SBATCH -n1\n\n", []),
        ("#!/usr/bin/env -S bash --login\n", []),
        ("#!/bin/sh\n", ["bash", "-l"]),
        ("#!/bin/bash\n#SBATCH -n1\n source /etc/profile  # for modules\n# Now\n", []),
    ],
)
def test_a_script_that_reads_the_profile_puts_our_commands_back(header, before):
    text = restoring_the_path(header + 'echo $LINENO "$PATH" ${TASKQ_SLURM_BIN-gone}\n', before)
    assert text.startswith(header)
    assert restoring_the_path(text, before) == text  # as when it submits itself
    body = "\n" * header.count("\n") + text.removeprefix(header)
    said = subprocess.check_output(["/bin/bash", "-uc", body], env={"PATH": "/p", LAUNCHERS: "/o"})
    assert said.split() == [b"%d" % (header.count("\n") + 1), b"/o:/p", b"gone"]


@pytest.mark.parametrize(
    "script",
    [
        "#!/bin/bash -e\nls -l\n",
        "#!/usr/bin/perl -l\n1\n",
        "#!/bin/sh\ncat <<E\n. /etc/profile\nE\n",
    ],
)
def test_any_other_script_is_left_as_it_is(script):
    assert restoring_the_path(script, []) is None


def test_a_signal_counts_before_any_exit_code():
    assert [exit_code(it) for it in ([0, 0], [2, 3, 0], [200, -11])] == [0, 3, 139]


def test_a_label_begins_each_line_however_it_arrives():
    written = []
    lines = Lines(written.append, b"3: ", waits=True)
    for piece in (b"a", b"b\n\nc"):
        lines.add(piece)
    lines.end()
    assert written == [b"3: ab\n3: \n", b"3: c\n"]


def test_patterns_are_filled_in():
    names = Names(9, "fit", "ada", "n1", array=7, array_task=2, step=4, task=5)
    assert expand("%x/%A_%3a-%J-%2t-%N-%%j-%z", names) == "fit/7_002-9.4-05-n1-%j-%z"
    assert expand(r"\%j", names) == "%j"


@pytest.mark.parametrize(
    ("own", "known", "hosts"),
    [
        ("n1.lab", {"n1": "127.0.1.1", "n2": "192.0.2.2"}, ("n1", "n2")),
        ("n1", {"n1": "127.0.1.1"}, ("192.0.2.1", "192.0.2.2")),
        ("n1", {"n1": "192.0.2.1", "n2": "198.51.100.9"}, ("192.0.2.1", "192.0.2.2")),
        ("other", {"n1": "198.51.100.9", "n2": "192.0.2.2"}, ("192.0.2.1", "192.0.2.2")),
    ],
)
def test_nodes_are_listed_by_name_only_if_that_leads_to_them(own, known, hosts):
    def look_up(name):
        return {known.get(name, name)} - {"n1", "n2"}

    assert hosts_of(NODES, own, look_up) == hosts


def test_a_warning_that_is_due_from_the_start_leaves_time_to_set_a_handler(monkeypatch):
    given, now = [], [0.0]
    monkeypatch.setattr(signalling.time, "monotonic", lambda: now[0])
    warning = signalling.SlurmWarning("USR2@90", given.append)
    now[0] = warning.advance(60.0)
    assert (now, given) == ([30.0], [])
    assert warning.advance(60.0) == warning.advance(60.0) == math.inf
    assert len(given) == 1
    now[0] = warning.advance(600.0)
    warning.advance(600.0)
    assert (now, len(given)) == ([510.0], 2)
