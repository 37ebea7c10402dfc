"""A batch script on its node, and the steps that it starts. tests/system/slurm has the formats."""

import os
import signal
import socket
import sys

import psutil
import pytest

from taskq_protocol.errors import StreamBroken
from taskq_protocol.wire.steps import call_node
from tests.harness import eventually, until
from tests.harness.processes import alive, descendants

TWO_NODES = "--nodes=2 --ntasks-per-node=1"


def lines(job):
    info = job.wait()
    assert info.state == "succeeded", f"{info.message}\n{job.logs()}"
    return job.logs().splitlines()


def arrived(gate, count):
    gate.reached(count)
    return [psutil.Process(pid) for pid in gate.arrivals]


def test_errors_have_their_own_file_and_logs_shows_both(sbatch, work):
    (work / "old.err").write_text("of an earlier job\n")
    job = sbatch("--output=new/%j/out --error=old.err", "echo out; echo err >/dev/stderr; exit 3")
    assert job.wait().exit_code == 3
    assert (work / f"new/{job.id}/out").read_text() == "out\n"
    assert (work / "old.err").read_text() == "err\n"
    assert sorted(job.logs().split()) == ["err", "out"]


def test_tasks_have_their_own_nodes_folders_and_reach_the_first_by_its_listed_name(sbatch, work):
    (work / "task.py").write_text(
        "import os, socket\n"
        "assert os.path.isdir(os.environ['TMPDIR'])\n"
        "first = os.environ['SLURM_JOB_NODELIST'].split(',')[0]\n"
        "socket.create_connection((first, int(os.environ['PORT']))).close()\n"
        "print(*map(os.environ.get, ['SLURM_PROCID', 'SLURMD_NODENAME', 'TASKQ_RESULT']))"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        job = sbatch(TWO_NODES, f"PORT={port} srun python3 -S task.py | sort")
        first, second = (line.split() for line in lines(job))
    assert (first[:2], second[:2]) == (["0", "127.0.0.1"], ["1", "127.0.0.2"])
    assert first[2] != second[2]


def test_much_input_reaches_every_task_whole(sbatch):
    job = sbatch(TWO_NODES, "seq 500000 | cksum; seq 500000 | srun cksum")
    assert len(sums := lines(job)) == 3
    assert len(set(sums)) == 1


def test_steps_at_once_share_no_gpu_and_a_third_waits(sbatch, gate, work):
    (work / "task").write_text(f"echo $CUDA_VISIBLE_DEVICES >>gpus; {gate.wait}")
    script = "for _ in 1 2 3; do srun -n1 --exact --gpus=1 sh task & done; wait"
    job = sbatch("--ntasks-per-node=3 --gpus-per-node=2", script)
    gate.reached(2)
    eventually(lambda: "step creation temporarily disabled" in job.logs())
    assert sorted((work / "gpus").read_text().split()) == ["0", "1"]
    gate.open()
    lines(job)
    assert len(gate.arrivals) == 3


def test_steps_need_neither_daemons_nor_slurms_variables(cluster, sbatch, sandbox, work):
    before, during = sandbox.gate(), sandbox.gate()
    (work / "task").write_text(f"{during.wait}; echo task $SLURM_PROCID")
    bare = 'env -i PATH="$PATH" SLURM_JOB_ID=$SLURM_JOB_ID'
    job = sbatch(TWO_NODES, f"{before.wait}; {bare} srun sh task | sort; touch done")
    before.reached()
    daemons = [cluster.broker, *(node.agent for node in cluster.nodes)]
    for daemon in daemons:
        daemon.kill()
    try:
        before.open()
        during.reached(2)
        during.open()
        eventually((work / "done").exists)
    finally:
        for daemon in daemons:
            daemon.start()
    assert lines(job) == ["task 0", "task 1"]


def test_nothing_of_a_step_outlives_its_srun(sbatch, sandbox, work):
    tasks, script = sandbox.gate(), sandbox.gate()
    (work / "task").write_text(f"trap '' TERM; {tasks.wait}")
    job = sbatch(TWO_NODES, f"srun sh -c 'setsid sh task & sh task'; {script.wait}")
    running = arrived(tasks, 4)
    [srun] = descendants("srun")
    srun.kill()
    eventually(lambda: not any(map(alive, running)))
    assert job.info().state == "running"


def test_nothing_of_a_step_outlives_its_foreman(sbatch, sandbox, work):
    tasks, script = sandbox.gate(), sandbox.gate()
    (work / "task").write_text(tasks.wait)
    job = sbatch("", f"srun sh -c 'sh task; :' || {{ {script.wait}; }}")
    child = tasks.reached()
    child.parent().parent().kill()
    script.reached()
    eventually(lambda: not alive(child))
    assert job.info().state == "running"


@pytest.mark.parametrize(("shape", "keeper"), [(TWO_NODES, "kept"), ("--ntasks=2", "killed")])
def test_a_cancel_gives_each_task_one_sigterm_and_time(sbatch, sandbox, work, shape, keeper):
    started, saving = sandbox.gate(), sandbox.gate()
    (work / "task").write_text(
        f"trap 'echo term $SLURM_PROCID; touch told.$SLURM_PROCID' TERM; {started.wait} &\n"
        f"until [ -e told.$SLURM_PROCID ]; do sleep 0.05; done; {saving.wait}; echo saved"
    )
    job = sbatch(shape, "srun bash task; echo went on", grace="10m")
    started.reached(2)
    until(job, state="running")
    if keeper == "killed":
        descendants("srun")[0].parent().parent().kill()
    job.cancel()
    saving.reached(2)
    saving.open()
    assert job.wait().state == "cancelled"
    said = job.logs()
    assert [said.count(it) for it in ("term 0", "term 1", "saved", "went on")] == [1, 1, 2, 0]
    assert keeper == "killed" or f"*** JOB {job.id} ON " in said


def test_tasks_that_outlast_the_grace_are_killed(sbatch, gate, work):
    (work / "task").write_text(f"trap '' TERM; {gate.wait}")
    job = sbatch(TWO_NODES, "srun sh task")
    running = arrived(gate, 2)
    job.cancel()
    job.wait()
    assert not any(map(alive, running))


@pytest.mark.parametrize(("prefix", "told"), [("", ["0", "1"]), ("B:", ["script"])])
def test_the_warning_goes_to_the_tasks_or_to_the_script(cluster, sbatch, gate, work, prefix, told):
    (work / "task").write_text(f"trap 'echo $SLURM_PROCID >>told' USR1; {gate.wait}")
    script = "trap 'echo script >>told' USR1; srun bash task & until wait; do :; done"
    job = sbatch(f"{TWO_NODES} --time=120 --signal={prefix}USR1@3600", script)
    gate.reached(2)
    until(job, state="running")
    cluster.taskq("update", job.id, "--time", "30m")
    (work / "told").touch()
    eventually(lambda: len((work / "told").read_text().split()) == len(told))
    gate.open()
    job.wait()
    assert sorted((work / "told").read_text().split()) == told


def test_srun_passes_a_signal_on(sbatch, gate, work):
    (work / "task").write_text(f"trap 'exit 7' USR2; {gate.wait}")
    job = sbatch("", "srun sh task")
    gate.reached()
    [srun] = descendants("srun")
    srun.send_signal(signal.SIGUSR2)
    assert job.wait().exit_code == 7


def test_a_node_serves_no_caller_without_the_jobs_secret(sbatch, gate):
    job = sbatch(TWO_NODES, f"{gate.wait}; srun echo served")
    gate.reached()
    eventually(lambda: len(descendants("job-steward")) == 2)
    for steward in descendants("job-steward"):
        [door] = steward.net_connections("tcp")
        assert door.laddr.ip == "127.0.0.1"
        with pytest.raises(StreamBroken, match="does not answer as this job"):
            call_node(*door.laddr, os.urandom(32).hex())
    gate.open()
    assert lines(job) == ["served"] * 2


def test_a_node_keeps_its_output_until_a_slow_reader_has_it(sbatch, sandbox, work):
    reading, typing = sandbox.gate(), sandbox.gate()
    (work / "task").write_text("echo $$ $PPID >pids; head -c 1000000 /dev/zero; touch written")
    step = f"({typing.wait}; echo) | srun -N1 -n1 -r1 sh task | ({reading.wait}; wc -c)"
    job = sbatch(TWO_NODES, f"set -o pipefail; {step}")
    eventually((work / "written").exists)
    task, foreman = map(int, (work / "pids").read_text().split())
    eventually(lambda: not psutil.pid_exists(task))
    typing.open()
    # Once it had shut its socket, it would close it within seconds, and input would reset it.
    assert [it.status for it in psutil.Process(foreman).net_connections("tcp")] == ["ESTABLISHED"]
    reading.open()
    assert lines(job) == ["1000000"]


def test_labelled_output_that_a_disk_refuses_fails_the_step(sbatch, work):
    (work / "out.0").symlink_to("/dev/full")
    job = sbatch("", "srun --label --output=out.%t seq 100000")
    assert job.wait().exit_code == 1
    assert job.logs().count("out.0: No space left on device") == 1


TRAINER = """
import os, signal, subprocess, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
try:
    open("training", "w").close()
    while True:
        signal.sigtimedwait({signal.SIGURG}, 0.05)
finally:
    os.system(sys.argv[1])
    worker.communicate(b"saved\\n")
    print("its worker gave", worker.returncode)
"""


@pytest.mark.parametrize("launcher", ["", "srun -N1 -n1 -r1"])
def test_a_trap_runs_at_once_and_a_trainer_saves_with_its_worker(sbatch, gate, work, launcher):
    (work / "train.py").write_text(TRAINER)
    (work / "save").write_text(gate.wait)
    (work / "task").write_text(
        "trap 'touch trapped' TERM; python3 -S train.py 'sh save' | tee out | cat & wait; wait"
    )
    job = sbatch(TWO_NODES, f"{launcher} bash task", grace="10m")
    eventually((work / "training").exists)
    job.cancel()
    gate.reached()
    eventually((work / "trapped").exists)
    gate.open()
    assert job.wait().state == "cancelled"
    assert (work / "out").read_text() == "saved\nits worker gave 0\n"


def test_setup_changes_nothing_of_how_its_script_is_run(cluster, work):
    (work / "beside").write_text("found\n")
    (work / "beside.py").write_text("print('found')\n")
    scripts = {
        "finds.sh": '#!/bin/bash\n#SBATCH -n1\ncat "$(dirname "$0")/beside"\n',
        "imports.py": f"#!{sys.executable}\n#SBATCH -n1\nimport beside\n",
        "logs_in.sh": '#!/bin/bash -l\n#SBATCH -n1\ncd "${PATH%%:*}" && [ -e srun ] && echo found',
    }
    for name, text in scripts.items():
        (work / name).write_text(text)
    jobs = [cluster.submit([name], setup="true") for name in scripts]
    assert [lines(job)[-1] for job in jobs] == ["found"] * 3


def test_script_that_finds_its_folder_starts_in_the_one_that_setup_chose(sbatch):
    assert lines(sbatch("", ': "$(dirname "$0")"; pwd', setup="cd /usr")) == ["/usr"]


def test_step_with_too_many_tasks_is_refused_and_the_next_one_runs(sbatch):
    refusal, last = lines(sbatch("", "srun --overcommit -n 60000 true; srun echo next"))
    assert "so many tasks in one step" in refusal
    assert last == "next"
