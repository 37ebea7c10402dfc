"""Records a lab that has used most features, and is stopped with work of each kind under way."""

import subprocess
from contextlib import chdir
from functools import partial

import tomlkit

from taskq_protocol.host.home import Home
from tests.formats import readings
from tests.formats.recordings import save_files, write_json
from tests.harness import accounts, eventually, postgresql, until
from tests.harness.cluster import Node
from tests.harness.daemons import AGENT_SETTINGS, write_config
from tests.harness.heads import Head
from tests.harness.lab import Lab
from tests.harness.waiting import saying

_AGENT = AGENT_SETTINGS | {"mem": "64G", "keep_logs": "forever", "container_runtime": "none"}
_AGENT |= {"isolation": False}
_UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"
_SCRIPT = """#!/bin/sh
#SBATCH -J batch --array=1,3%1 --nodes=2 --ntasks=2 --time=10 --requeue -o %x-%a.out -e %x-%a.err
echo $1 $SLURM_ARRAY_TASK_ID $SLURM_NTASKS $SLURM_JOB_NAME
"""
_STATE = """
    config.toml login.json notify.json managed joined hosts-broker knows-heads
    broker/ledger.db broker/*.json broker/uploads/*.db agent/**/* logs/**/* uploads/**/*
"""
_OF_THIS_MACHINE = "place"  # which whoever moves a node's state deletes


def on_sqlite(sandbox, monkeypatch, target):
    _record(sandbox, target, None)


def on_postgresql(sandbox, monkeypatch, target):
    url = postgresql.own_server(sandbox).new_database()
    _record(sandbox, target, url)
    options = "--schema=taskq", "--inserts", "--no-owner", "--no-privileges"
    command = [postgresql.programs() / "pg_dump", *options, url]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    statements = (line for line in lines if line and not line.startswith(("--", "\\", "SET ")))
    (target / "ledger.sql").write_text("\n".join(statements) + "\n")


def _record(sandbox, target, url):
    lab = _start(sandbox, url)
    ids = {}
    submit = partial(_submit, lab, ids)
    _finish_some(lab, submit)
    _administer(lab, url)
    token = lab.client.admin.invite(uses=2, expires="100y")
    _queue_some(lab, submit)
    if not url:  # it is large, and the same on any engine
        words = "--hold", "--clean-env", "--snapshot", "--on", "head", "sh", "code.sh"
        ids["snapshot"] = lab.shell.submit(*words, cwd=lab.work / "project")
    (lab.work / "project/code.sh").write_text("echo edited\n")
    scene = {"url": url, "host": _host(lab), "ids": ids, "token": token}
    scene["heads"] = readings.heads(lab.client)
    scene["timed log"] = readings.timed_log(lab.shell, ids["timed"])
    _stop_the_agents_midway(lab, submit)
    write_json(target / "answers.json", readings.from_the_broker(lab.client))
    lab.broker.stop()

    root = sandbox.root
    write_json(target / "stored.json", readings.from_the_files(root, url))
    homes = [node.home for node in lab.nodes] + list(root.glob("laptop-of-*"))
    paths = {path for home in homes for name in _STATE.split() for path in home.glob(name)}
    paths = {it for it in paths if it.name != _OF_THIS_MACHINE} | set(lab.work.rglob("*"))
    save_files(root, paths, target)
    write_json(target / "scene.json", scene | {"root": str(root)})


def _start(sandbox, url):
    lab = Lab(sandbox, ledger=url, keep_jobs="forever", backup_every="never", service_linger="0s")
    # A copy outside the checkout, since a snapshot names the taskq that took it.
    lab.shell.executable = accounts.ordinary("daemon", sandbox.tools).taskq
    config = tomlkit.parse((lab.home / "config.toml").read_text()).unwrap()
    vision = {"members": ["root"], "gpus": 1, "gpu_hours": 1000}
    write_config(lab.home, **config, agent=_AGENT, projects={"vision": vision})
    lab.client.admin.reload()
    lab.nodes.append(head := Node(lab, "head", lab.shell, None))
    head.agent.start()
    hook = f"echo $TASKQ_JOB_ID $TASKQ_OUTCOME >>{lab.work}/hooks"
    lab.join_node("gpu1", gpus=3, resources={"io": 1}, prolog=hook, epilog=hook, **_AGENT)
    return lab


def _submit(lab, ids, label, command, **options):
    job = lab.submit(command, clean_env=True, **{"env": {"NOTE": "kept"}} | options)
    ids[label] = job.id
    return job


def _finish_some(lab, submit):
    submit("pruned", "true").wait()
    eventually(lambda: lab.client.admin.prune("0.001s"))

    (lab.work / "tasks").write_text("echo one;1\necho two;0\n")
    (lab.work / "batch.sh").write_text(_SCRIPT)
    (project := lab.work / "project").mkdir()
    (project / "code.sh").write_text("echo as submitted | tee result\n")
    (project / "link").symlink_to("code.sh")
    git = ["git", "-c", "user.name=Ann", "-c", "user.email=ann@example.org", "-C", project]
    for words in (["init", "--template="], ["add", "."], ["commit", "-m", "Begin"]):
        subprocess.run([*git, *words], check=True, capture_output=True)

    needs = {"gpus": 1, "cpus": 2, "mem": "1G", "time": "1h", "resource": "io", "priority": 7}
    timed = ["sh", "-c", "echo early; sleep 2.5; echo late", b"not \xff text"]
    failed = submit("failed", "test -e mended", retries=1, retry_delay="0s", notify="cmd:true")
    service = submit("served", "echo up; sleep 600", service=True, ready="log:up")
    results = "echo loss={lr} >$TASKQ_RESULT; echo taskq_return=sealed >>$TASKQ_RESULT; : {n}"
    jobs = [
        failed,
        service,
        submit("timed", timed, **needs),
        submit("blocked", "true", after=failed),
        submit("user", "true", needs=service),
        submit("sweep", results, sweep="lr,n=0.1:1,0.2:2", name="sweep {n}"),
        submit("tasks", None, file="tasks", max_running=1),
        submit("ranks", "echo rank $NODE_RANK", nodes=2, output="ranks.log"),
        submit("timeout", "sleep 600", time="0.5s"),
        submit("parent", [str(lab.shell.executable), "submit", "--clean-env", "true"], on="head"),
    ]
    with chdir(project):
        jobs.append(submit("uploaded", "sh link", upload=True, on="gpu1"))
    lab.client.wait(jobs)

    borrower = submit("preempted", "sleep 600", gpus=3, preemptible=True, grace="1s")
    until(borrower, state="running")
    submit("preempting", "true", gpus=0.5, gpu_model="A100", exclude_gpus="gpu1:0").wait()
    borrower.cancel()
    lab.client.wait_all()
    eventually(lambda: failed.info().notices[0].state == "sent")


def _administer(lab, url):
    admin = lab.client.admin
    alice, _ = lab.log_in("alice")
    alice.notices.set_default("cmd:true", on="fail")
    lab.log_in("gone")
    admin.revoke("gone")
    admin.drain("gpu1:2", "a noisy fan")
    admin.backup(lab.sandbox.root / "backup")
    lab.client.book("gpu1:0", from_="2099-01-01", until="2099-01-02", for_="alice")
    if url:
        standby = Head(lab.sandbox, "standby", url, f"tcp://{_host(lab)}:7571", None)
        standby.configure()
        standby.start()
        keys = [Home.at(lab.home).head_key, Home.at(lab.nodes[1].home).node_key]
        eventually(lambda: all(standby.address in key.read_text() for key in keys))
        standby.broker.stop()


def _queue_some(lab, submit):
    hold = partial(submit, hold=True)
    array = hold("revised", "echo $NOTE $TASKQ_ARRAY_INDEX", array="4,5%1", time="1h")
    lab.client.update(f"{array.id}_5", env={"NOTE": "revised"}, cpus=2)
    submit("follower", "echo followed", array="4,5", dependency=f"aftercorr:{array.id}")
    hold(
        "fed", "echo $SET $(cat)", stdin="given", setup="export SET=up", signal="USR1@5m", time="1h"
    )
    hold("batch", ["batch.sh", "word"])
    service = hold("service", "echo up; sleep 600", service=True, ready="log:up")
    submit("client", "test $TASKQ_SERVICE_PORT -ge 20000 && echo reached", needs=service)
    submit("later", "true", begin="2099-01-01", requeue=True, time="1h", dependency="singleton")
    submit("contained", "true", image="busybox", mount="/usr:/data:ro", wait_for_node=True)
    with chdir("project"):
        hold("upload", "sh link", upload=True, on="head")


def _stop_the_agents_midway(lab, submit):
    """A job ends, and a notice is sent, and only the node's own files say so."""
    notify = f"cmd:echo began >>notices; {_UNTIL_GO}"
    text = f"echo before; {_UNTIL_GO}; echo after; echo loss=1 >$TASKQ_RESULT; exit 7"
    job = submit("unreported", text, gpus=1, notify=notify, notify_on="start", time="1d")
    eventually((lab.work / "notices").exists)
    until(job, state="running")
    reserved = submit("reserved", "echo $TASKQ_GPUS GPUs", gpus=2, time="1h")
    saying(reserved, "it is next")
    state = Home.at(lab.nodes[1].home).agent_state
    eventually(lambda: list(state.glob("spool/*.figures")))
    for node in lab.nodes:
        node.agent.stop()
    (lab.work / "go").touch()
    eventually(lambda: any(b'"ended"' in it.read_bytes() for it in state.glob("spool/*.record")))
    eventually(lambda: all(it.read_text() == "sent" for it in state.glob("notices/*")))


def _host(lab):
    return lab.address.removeprefix("tcp://").rpartition(":")[0]
