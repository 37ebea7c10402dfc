"""What sbatch's options make of a job for taskq's nodes. The values are those of Slurm 22.05."""

import os
import re
import time
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from taskq import InvalidInput
from taskq.submit.drafts import Draft, in_one_request
from taskq.submit.notify_default import with_default
from taskq.submit.slurm import support
from taskq.submit.slurm.partitions import partitions_of
from taskq.submit.submission import build_submission
from taskq_protocol.messages.nodes import GpuInfo, NodeInfo
from taskq_protocol.slurm import amounts
from taskq_protocol.slurm.known_options import KNOWN
from taskq_protocol.slurm.moments import read_moment
from taskq_protocol.slurm.refitting import refitted, without_batch

MIB, GIB = 1 << 20, 1 << 30


def node(name, cpus=8, gib=16, gpus=(), tags=(), free=True, kind="local", **more):
    return NodeInfo(
        name=name,
        kind=kind,
        state="up",
        cpus=cpus,
        cpus_free=cpus * free,
        memory_total_mib=gib * 1024,
        memory_free_mib=gib * 1024,
        gpus=[GpuInfo(index=n, uuid=str(n), model=it, state="free") for n, it in enumerate(gpus)],
        resources=dict.fromkeys(tags),
        **more,
    )


A100 = ["NVIDIA A100-SXM4-80GB"] * 4
NODES = [
    node("cpu1", cpus=32, gib=64, tags=["slow"], free=False),
    node("gpu1", gpus=A100, tags=["ib"], partitions=["big"]),
    node("gpu2", gpus=A100, tags=["ib", "fast"], partitions=["big"]),
    node("hpc", cpus=0, gib=0, kind="slurm"),
]
RELAYS = [SimpleNamespace(name="hpc", kind="slurm", shared=False, ssh=None, max_jobs=2000)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("SBATCH_", "SLURM_"))]:
        monkeypatch.delenv(name)


def submitted(command="train.sh", listed=NODES, away_home=None, **options):
    return build_submission(
        command.split(), options, relays=lambda: RELAYS, nodes=lambda: listed, away_home=away_home
    )


def asking(line, **options):
    Path("train.sh").write_text(f"#!/bin/sh\n#SBATCH {line}\ntrue\n")
    return submitted(**options)


def told(spec):
    """Slurm's variables that say what was asked for."""
    variables = refitted(spec).variables.items()
    return " ".join(
        f"{name[6:]}={it}" for name, it in sorted(variables) if not re.search("SUB|CLU|NPR", name)
    )


def test_every_option_is_in_one_class_and_in_the_manual():
    classes = [support.HONOURED, support.OF_THE_COMMAND, support.HARMLESS, support.REFUSED]
    assert sorted(name for each in classes for name in each) == sorted(KNOWN)
    manual = (Path(__file__).parents[2] / "docs/slurm-reference.md").read_text()
    assert KNOWN - {"cluster", "tasks-per-node"} <= set(re.findall(r"`--([a-z-]+)", manual))


@pytest.mark.parametrize("name", sorted(support.REFUSED))
def test_what_cannot_be_honoured_is_refused_by_name(name):
    with pytest.raises(InvalidInput, match=f"^train.sh: .*cannot honour sbatch's --{name} "):
        asking(f"--{name}" if name in ("reboot", "external") else f"--{name}=1")


@pytest.mark.parametrize(
    ("line", "tasks", "cpus", "gpus", "mib", "variables"),
    [
        ("-J x", (1,), 1, 0, None, ""),
        ("-c3 --mem=1g", (1,), 3, 0, 1024, "CPUS_PER_TASK=3 MEM_PER_NODE=1024"),
        ("-N2", (1, 1), 1, 0, None, ""),
        ("-N1-3", (1, 1), 1, 0, None, ""),  # one of the three is busy
        ("-N1-3 --use-min-nodes", (1,), 1, 0, None, ""),
        ("-N2 -n1", (1,), 1, 0, None, "NTASKS=1"),
        ("-N2 -n5 --mem-per-cpu=1500K", (3, 2), 3, 0, 6, "MEM_PER_CPU=2 NTASKS=5"),
        ("-n10", (10,), 10, 0, None, "NTASKS=10"),
        ("-n10 -p big", (5, 5), 5, 0, None, "NTASKS=10"),
        ("-n3 --ntasks-per-node=2", (2, 1), 2, 0, None, "NTASKS=3 NTASKS_PER_NODE=2"),
        ("-N2 --tasks-per-node=2", (2, 2), 2, 0, None, "NTASKS=4 NTASKS_PER_NODE=2"),
        ("-w gpu[1-2]", (1, 1), 1, 0, None, ""),
        ("--mincpus=4", (1,), 4, 0, None, ""),
        ("-O -n4 -c2", (4,), 2, 0, None, "CPUS_PER_TASK=2 NTASKS=4 OVERCOMMIT=1"),
        ("--gres=gpu", (1,), 1, 1, None, ""),
        ("--gres=gpu:0", (1,), 1, 0, None, ""),
        ("--gres=gpu:1 --gpus-per-node=2", (1,), 1, 1, None, "GPUS_PER_NODE=2"),
        ("--gres=gpu:1 -n2 --gpus-per-task=1", (1, 1), 1, 1, None, "GPUS_PER_TASK=1 NTASKS=2"),
        ("-G 8", (1, 1), 1, 4, None, "GPUS=8"),
        ("-G 6 --gpus-per-node=3", (1, 1), 1, 3, None, "GPUS=6 GPUS_PER_NODE=3"),
        ("-G2 --gpus-per-task=1", (2,), 2, 2, None, "GPUS=2 GPUS_PER_TASK=1 NTASKS=2"),
        ("-n4 --gpus-per-task=2", (2, 2), 2, 4, None, "GPUS_PER_TASK=2 NTASKS=4"),
        ("--gres=gpu:2 --ntasks-per-gpu=2", (4,), 4, 2, None, "NTASKS=4 NTASKS_PER_GPU=2"),
        ("-n4 --ntasks-per-gpu=2", (4,), 4, 2, None, "NTASKS=4 NTASKS_PER_GPU=2"),
        (
            "--gres=gpu:2 --cpus-per-gpu=3 --mem-per-gpu=1G",
            *((1,), 6, 2, 2048, "CPUS_PER_GPU=3 MEM_PER_GPU=1024"),
        ),
        ("--exclusive", (1,), 8, 4, None, ""),
        ("--exclusive -c 9 --mem=0", (1,), 32, 0, 64 * 1024, "CPUS_PER_TASK=9"),
        ("--mem=0 -N2", (1, 1), 1, 0, 16 * 1024, ""),
    ],
)
def test_counts(line, tasks, cpus, gpus, mib, variables):
    spec = asking(line).spec
    assert (spec.batch.tasks, spec.nodes or 1) == (tasks, len(tasks))
    assert (spec.cpus, spec.gpus, spec.mem) == (cpus, gpus, mib and mib * MIB)
    assert told(spec) == variables


@pytest.mark.parametrize(
    ("line", "on", "resources", "partition"),
    [
        ("-J x", (), {}, "all"),
        ("-p big", ("gpu1", "gpu2"), {}, "big"),
        ("-p ib", (), {"ib": 1}, "ib"),
        ("-p slow,fast", ("cpu1", "gpu2"), {}, "slow"),
        ("-p ib -x gpu1", ("gpu2",), {}, "ib"),
        ("-x gpu[1-2]", ("cpu1",), {}, "all"),
        ("-N1 -w gpu2,cpu1", ("cpu1", "gpu2"), {}, "all"),
        ("-C a100", ("gpu1", "gpu2"), {}, "all"),
        ("-C 'slow|ib&fast'", ("gpu2",), {}, "all"),
        ("-C 'slow|(ib&fast)'", ("cpu1", "gpu2"), {}, "all"),
        ("--exclusive", ("gpu1", "gpu2"), {}, "all"),
        ("--mem=0", ("cpu1",), {}, "all"),
        ("-L matlab@db:2,x --gres=disk:2k", (), {"matlab": 2, "x": 1, "disk": 2048}, "all"),
    ],
)
def test_choice_of_nodes(line, on, resources, partition):
    spec = asking(line).spec
    assert (spec.on, dict(spec.resources), spec.batch.partition) == (on, resources, partition)


@pytest.mark.parametrize(("unhealthy", "gpus"), [(1, 3), (4, 4)])
def test_whole_node_has_its_healthy_gpus_or_waits_for_them_all(unhealthy, gpus):
    only = node("gpu1", gpus=A100)
    for gpu in only.gpus[:unhealthy]:
        gpu.state = "unhealthy"
    assert asking("--exclusive", listed=[only]).spec.gpus == gpus


def test_default_partition_and_a_file_of_hosts():
    listed = [replace(each, default_partition="big") for each in NODES]
    assert asking("-J x", listed=listed).spec.on == ("gpu1", "gpu2")
    partitions = [(it.name, it.is_default) for it in partitions_of(listed)]
    assert partitions == [("big", True), ("fast", False), ("ib", False), ("slow", False)]
    Path("hosts").write_text("gpu2 # the fast one\ngpu2\ncpu1\n")
    assert asking("-F hosts").spec.on == asking("-w ./hosts").spec.on == ("cpu1", "gpu2")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "-p gpu",
            "invalid partition specified: gpu; the partitions are: all, big, fast, ib, slow",
        ),
        ("-w gpu9", r"no node named gpu9 \(the nodes are: cpu1,gpu\[1-2\]"),
        ("-p big -w cpu1", "too few nodes are left by --partition=big and --nodelist=cpu1"),
        ("-N2 -w gpu1", "a --nodelist with fewer nodes than --nodes"),
        ("-C v100", "no node meets --constraint=v100"),
        ("-C '(ib'", "cannot read --constraint"),
        ("-C ib*2", "counts or brackets"),
        ("-N2 -G3", "--gpus=3 on 2 nodes"),
        ("-N2 -n5 --ntasks-per-node=2", "5 tasks do not fit on 2 nodes"),
        ("-N3 --exclusive", "not 3 nodes of one size"),
        ("--gres=gpu:a100:1,gpu:v100:1", "several types"),
        ("--gres=gpu:x:y", "cannot read --gres"),
        ("--gpus-per-task=1", "needs --gpus"),
        ("-G1 -c1 --cpus-per-gpu=2", "mutually exclusive"),
        ("-G1 --gpu-bind=map_gpu:0", "--gpu-bind=map_gpu:0"),
        ("-m arbitrary", "--distribution=arbitrary"),
        ("-M other", "--clusters=other"),
        ("--signal=KILL@10", "--signal=KILL@10"),
        ("--signal=FOO", "--signal does not take"),
        ("--mem=1.5G", "--mem does not take '1.5G'"),
        ("-t 1:2:3:4", "--time does not take"),
        ("-n0", "--ntasks does not take '0'"),
        ("-n 99999 -O -N1", "at most 65,533 tasks"),
        ("-N 2-1", "--nodes does not take"),
        ("-b 3pm", "--begin does not take"),
        ("-a 3-1", "runs backwards"),
        ("-d whenever:1", "cannot read 'whenever:1'"),
        ("--mail-type=sometimes", "--mail-type does not take"),
        ("--gpu=1", "ambiguous"),
        ("--partiton=big", "no option --partiton"),
        ("--wait", "taskq run"),
        ("--exclusive=user", "cannot honour --exclusive=user"),
        ("-N1 -n2 --gres=gpu:1 --gpus-per-task=1", "do not fit on 1 node by --gpus-per-task"),
        ("--ntasks-per-node=2 --gres=gpu:1 --gpus-per-task=1", "too few for its tasks"),
        ("-N2 --no-kill", "--no-kill on several nodes"),
        ("-o ~/logs/%j.out", "--output=~/logs/%j.out: .* not expanded"),
        ("-e /scratch/${USER}/%j.err", "--error=.* not expanded"),
    ],
)
def test_refusals(line, words):
    with pytest.raises(InvalidInput, match=rf"^train\.sh: .*{words}"):
        asking(line)


def test_the_other_options():
    request = asking(
        "-J fit -t 1:01 --nice=50 -H -a 0-8:4%2 -d afterok:7 -b now+1hour --no-requeue -A lab "
        "-o logs/%j.out -e none -i in.txt --open-mode=a --signal=B:sigusr2@30 --gres=gpu:a100:1"
    )
    spec, batch, array = request.spec, request.spec.batch, request.array
    assert (spec.name, spec.time_limit, spec.priority) == ("fit", 120, 150)
    assert (array.indices, array.limit, spec.gpu_models) == ([0, 4, 8], 2, ("a100",))
    assert (request.hold, request.dependencies[0].id, request.begin.delay) == (True, "7", 3600)
    assert request.begin.at == pytest.approx(time.time() + 3600, abs=600)
    assert (batch.output, batch.error, batch.input) == ("logs/%j.out", "/dev/null", "in.txt")
    assert (spec.signal, batch.signal_to, batch.open_mode) == ("USR2@30", "shell", "append")
    assert not batch.requeueable
    assert told(spec) == "JOB_ACCOUNT=lab JOB_DEPENDENCY=afterok:7 OPEN_MODE=a"
    assert not asking("--requeue").spec.requeue
    assert asking("-b 2001-01-01").begin is None


def test_warning_that_is_due_at_the_start_leaves_time_to_set_a_handler():
    assert asking("-t 1 --signal=USR1@90").spec.signal == "USR1@30"
    assert asking("-t 1 --signal=10@59").spec.signal == "USR1@59"


@pytest.mark.parametrize(
    ("text", "seconds"),
    {"5": 300, "0:30": 60, "90:90": 5520, "2:0:0": 7200, "1-2": 93600, "1-2:3": 93780}.items(),
)
def test_time_limits(text, seconds):
    assert amounts.seconds_of_limit(text) == seconds
    assert {amounts.seconds_of_limit(each) for each in ("0", "-1", "unlimited")} == {None}


@pytest.mark.parametrize(
    ("text", "moment"),
    {
        "now+2": "2026-12-31 05:17:02",
        "now+2days": "2027-01-02 05:17",
        "tomorrow": "2027-01-01",
        "tomorrowT10:00": "2027-01-01 10:00",
        "tomorrow noon": "2027-01-01 12:00",
        "midnight": "2027-01-01",
        "3:30 PM": "2026-12-31 15:30",
        "04:00": "2027-01-01 04:00",
        "0102": "2027-01-02",
        "01/02-10:00": "2027-01-02 10:00",
        "01.02.30": "2030-01-02",
        "2030-01-02T03:04": "2030-01-02 03:04",
    }.items(),
)
def test_moments(text, moment):
    assert read_moment(text, datetime(2026, 12, 31, 5, 17)) == datetime.fromisoformat(moment)


def test_export(monkeypatch):
    for name in ("MINE", "OTHER", "SLURM_X"):
        monkeypatch.setenv(name, "own")
    monkeypatch.delenv("TASKQ_HOME", raising=False)
    everything = asking("""--export='ALL,MINE=given,C="x,y"'""")
    assert everything.environment.items() >= {"MINE": "given", "C": '"x,y"', "OTHER": "own"}.items()
    assert not everything.spec.batch.login
    assert everything.spec.batch.shown().options == {"export": "ALL,MINE=..."}
    assert asking("--export=MINE,B=", away_home="/Users/me").environment == {"MINE": "own", "B": ""}
    some = asking("--export=MINE,UNSET,CUDA_VISIBLE_DEVICES=7")
    assert (some.environment, some.spec.batch.login) == ({"MINE": "own", "SLURM_X": "own"}, True)
    drafts = [Draft(["train.sh"]), Draft(["true"])]
    with in_one_request(drafts, {}, lambda request, _: request, nodes=lambda: NODES) as many:
        got = [many.environments[it.environment] | it.submit.environment for it in many.entries]
    assert ["OTHER" in each for each in got] == [False, True]


def test_mail_goes_to_the_default_target_or_else_by_mail():
    spec = asking("--mail-type=begin,FAIL,TIME_LIMIT_90 '--mail-user=a@b;c'").spec
    assert spec.notify_on == ("start", "fail")
    assert with_default(spec, Path("none.json")).notify[0].endswith(" -- 'a@b;c'")
    Path("notify.json").write_text('{"version": 1, "targets": ["cmd:true"], "on": null}')
    assert with_default(spec, Path("notify.json")).notify == ("cmd:true",)
    assert with_default(asking("--mail-user=a@b").spec, Path("none.json")).notify is None


def test_command_line_then_variables_then_the_script(monkeypatch):
    line = "-J script -p nowhere -t 5 -n2 -c2 --gpus-per-task=4 --mem-per-gpu=1G -a 1-2 -D /x"
    monkeypatch.setenv("SBATCH_PARTITION", "big")
    monkeypatch.setenv("SBATCH_TIMELIMIT", "7")
    spec = asking(line).spec
    assert (spec.on, spec.time_limit, spec.nodes, spec.cwd) == (("gpu1", "gpu2"), 420, 2, "/x")
    assert spec.command == (f"{Path.cwd()}/train.sh",)
    assert refitted(spec).variables["SLURM_SUBMIT_DIR"] == str(Path.cwd())
    monkeypatch.delenv("SBATCH_PARTITION")
    own = {"on": "local", "name": "own", "time": "1h", "array": "5", "cwd": ".", "nodes": 1}
    request = asking(line, gpus=2, cpus=6, **own)
    spec = request.spec
    assert (spec.on, spec.name, spec.time_limit) == (("local",), "own", 3600)
    assert (spec.gpus, spec.cpus, spec.mem, request.array.indices) == (2, 6, 2 * GIB, [5])
    assert told(spec) == "CPUS_PER_TASK=3 GPUS_PER_TASK=1 MEM_PER_NODE=2048 NTASKS=2"
    assert asking("--gres=gpu:3", gpu_model="A100").spec.gpus == 3
    assert asking("-J x", gpu_model="A100").spec.gpus == 1
    assert asking("-a 1-9", max_running=2).array.limit == 2
    assert asking("--gres=gpu:2", command="train.sh --gpus 2").spec.batch.arguments == 2


@pytest.mark.parametrize(
    ("line", "mib"), [("-c2", 100), ("-c2 --mem=70", 100), ("-c2 --mem-per-cpu=30", 60)]
)
def test_a_variable_for_memory_gives_way_to_an_option_of_another_kind(line, mib, monkeypatch):
    monkeypatch.setenv("SBATCH_MEM_PER_NODE", "100")
    assert asking(line).spec.mem == mib * MIB


def test_variables_follow_a_later_change():
    spec = asking("-N2 --ntasks-per-node=2 --gpus-per-node=2 --mem=1G --signal=B:USR1").spec
    spec = replace(spec, nodes=3, gpus=4, mem=2 * GIB, signal="TERM@5", cwd="/new")
    assert told(spec) == "GPUS_PER_NODE=4 MEM_PER_NODE=2048 NTASKS=6 NTASKS_PER_NODE=2"
    batch = refitted(spec)
    assert (batch.tasks, batch.signal_to) == ((2, 2, 2), None)
    assert batch.variables["SLURM_SUBMIT_DIR"] == "/new"


def test_job_that_names_a_relay_too():
    line = "-p theirs -C theirs --gres=gpu:theirs:2 -c4 --mem=1G -t 5 --signal=USR1 -a 1-2"
    request = asking(line, on="local,hpc", mem="2G")
    spec = request.spec
    assert (spec.on, spec.gpus, spec.gpu_models, spec.cpus) == (("local", "hpc"), 2, (), 4)
    assert (spec.script, request.array.indices) == (spec.batch.script, [1, 2])
    alone = submitted(on="hpc", mem="2G").spec
    assert alone.batch is None
    assert without_batch(spec) == replace(alone, on=spec.on)
    assert asking("--exclusive", on="hpc,local").spec.on == ("hpc", "gpu1", "gpu2")
    for twice in ("--begin=noon", "--hold", "--chdir=x", "--dependency=afterok:1", "--export=NONE"):
        with pytest.raises(InvalidInput, match=f"{twice.partition('=')[0]} would be obeyed twice"):
            asking(twice, on="local,hpc")


def test_which_commands_have_a_batch_script(monkeypatch):
    text = "#!/bin/sh\n\n  # note\n#SBATCH -c 2\necho caf\udce9\n"
    Path("train.sh").write_bytes(b"\xef\xbb\xbf" + os.fsencode(text))
    for command, arguments in {"train.sh": 0, "./train.sh a": 1, "bash -e train.sh a b": 2}.items():
        batch = submitted(command).spec.batch
        assert (batch.script, batch.arguments, batch.cpus_per_task) == (text, arguments, 2)
    with pytest.raises(InvalidInput, match="--sweep chooses the script"):
        submitted("{script}.sh", sweep="script=train,test")
    assert submitted("train.sh {x}", sweep="x=1,2").spec.cpus == 2
    Path("bin").mkdir()
    Path("train.sh").rename("bin/train.sh").chmod(0o755)
    assert submitted(env={"PATH": "bin"}).spec.cpus == 2

    monkeypatch.setenv("SBATCH_GRES", "gpu:1")
    Path("late.sh").write_text("#!/bin/sh\n##SBATCH -c 2\n#PBS -t 1-2\ntrue\n#SBATCH -c 2\n")
    for command in (["late.sh"], ["cat", "bin/train.sh"], ["missing.sh"], "bin/train.sh"):
        request = build_submission(command, {}, nodes=lambda: pytest.fail("it asked the broker"))
        assert (request.spec.batch, request.spec.gpus) == (None, 0)


def test_sweep_is_refused_with_the_scripts_own_array():
    with pytest.raises(InvalidInput, match="--sweep makes an array of its own"):
        asking("-a 1-2", command="train.sh {x}", sweep="x=1,2")
