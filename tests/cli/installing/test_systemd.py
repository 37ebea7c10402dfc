"""`taskq install` under real systemd, from the one file and from pip."""

import shlex
import shutil
import subprocess

import pytest

from taskq_cli.installing.code import Code
from tests.harness.box import Box
from tests.harness.environments import PYTHON, new_environment
from tests.harness.requirements import require
from tests.harness.waiting import eventually

# Each test tells a long story, as installing takes seconds.
pytestmark = pytest.mark.timeout(600)

ADDRESS = "tcp://127.0.0.1:7570"
UNTIL_TOLD = "'echo began; until [ -e go ]; do sleep 0.05; done; rm go; echo ended; exit 7'"
SAVER = """'trap "echo term" TERM; echo began; until [ -e go ]; do sleep 0.05; done 2>/dev/null'"""


@pytest.fixture
def box(sandbox):
    return Box(sandbox)


@pytest.fixture
def venv(sandbox):
    """An environment with taskq that belongs to no one in the box."""
    python = shutil.which(PYTHON, path="/usr/bin")
    require(python, f"/usr/bin/{PYTHON}")
    folder = sandbox.root / "venv"
    Code(extras=()).copy_to(new_environment(folder, python=python))
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    return folder


def start_job(box, taskq="taskq"):
    job = box.out(f"{taskq} submit -c {UNTIL_TOLD}", user="alice")
    eventually(lambda: box.sh(f"{taskq} logs {job}", user="alice", check=False).stdout)
    return job


def finish_job(box, job, taskq="taskq"):
    box.refusal(f"touch go; {taskq} wait {job} --timeout 60s", user="alice")
    info = box.json(f"{taskq} show {job}", user="alice")
    assert (info["exit_code"], info["attempt"]) == (7, 1)
    assert box.out(f"{taskq} logs {job}", user="alice") == "began\nended"


def services(box):
    listing = box.out("systemctl list-units --all --plain --no-legend 'taskq*.service'")
    return [line.split()[0] for line in listing.splitlines()]


def fields(text):
    return dict(line.split(":\t", 1) for line in text.splitlines() if ":\t" in line)


def test_three_commands_make_a_cluster_whose_jobs_outlive_its_units(box, executable):
    box.sh(f"umask 077; {executable} install broker --listen {ADDRESS}")
    token = box.out("taskq invite node --uses 8")
    box.sh(f"umask 077; taskq install agent --join {token} --name gpu1; rm -r /opt/taskq/unpacked")
    assert [(n["name"], n["state"]) for n in box.json("taskq nodes", user="alice")] == [
        ("gpu1", "up")
    ]
    assert box.out("find /opt/taskq/current/ '(' ! -perm -444 -o -perm /7022 ')'") == ""
    assert box.out("systemctl is-enabled taskq-broker taskq-agent") == "enabled\nenabled"

    job = start_job(box)
    after = box.out(f"taskq submit --after-any {job} cat /proc/self/status", user="alice")
    box.sh("systemctl restart taskq-broker taskq-agent")
    box.sh("systemctl kill --kill-who=main --signal=KILL taskq-broker taskq-agent")
    restarts = "systemctl show -P NRestarts -P SubState taskq-broker taskq-agent"
    eventually(lambda: box.out(restarts).split() == ["1", "running"] * 2)
    box.sh("cp -p /etc/taskq/config.toml good; echo 'max_time = 1' >> /etc/taskq/config.toml")
    assert "failed" in box.refusal("systemctl reload taskq-broker")
    box.sh("cp -p good /etc/taskq/config.toml; systemctl reload taskq-broker taskq-agent")
    eventually(lambda: box.out("taskq events").count("reloaded") == 2)
    finish_job(box, job)

    # The broker is confined, and nothing of the kind reaches a job.
    broker = fields(box.out("cat /proc/$(systemctl show -P MainPID taskq-broker)/status"))
    assert broker["Uid"].split() == [box.out("id -u taskq")] * 4
    assert (broker["NoNewPrivs"], int(broker["CapBnd"], 16)) == ("1", 0)
    assert box.out("systemctl show -P MemoryMax taskq-broker") == str(4 << 30)
    in_broker = "nsenter --mount --target $(systemctl show -P MainPID taskq-broker)"
    assert "Read-only" in box.refusal(f"{in_broker} touch /etc/taskq/config.toml")
    status = fields(box.out(f"taskq wait {after}; taskq logs {after}", user="alice"))
    plain = fields(box.out("cat /proc/1/status"))
    assert status["Uid"].split() == ["1000"] * 4
    for key in ("NoNewPrivs", "Seccomp", "CapBnd"):
        assert status[key] == plain[key]
    assert int(box.out("taskq run -c 'ulimit -n'", user="alice")) > 1024
    assert "denied" in box.refusal("ls /var/lib/taskq/broker", user="alice")
    assert token not in box.journal() + box.out("systemctl cat taskq-broker taskq-agent")

    # Confined as it is, the broker writes a deleted ledger anew, but cannot make its folder.
    box.sh("rm /var/lib/taskq/broker/*")
    box.sh("taskq run true", user="alice")
    box.sh("test -e /var/lib/taskq/broker/ledger.db; rm -r /var/lib/taskq/broker")
    assert "taskq backup FILE" in box.refusal("taskq submit true", user="alice")
    box.sh("taskq backup ledger.db; systemctl stop taskq-broker")
    box.sh("taskq restore ledger.db; systemctl start taskq-broker")
    assert box.out(f"taskq status {after}", user="alice") == "succeeded"

    # Users fall back to personal servers, and a new installation finds all as it was.
    job = start_job(box)
    box.sh("taskq uninstall")
    assert services(box) == ["taskq-jobs.service", "taskq-mounts.service"]
    assert "personal server" in box.sh("taskq run true", user="alice").stderr
    assert ADDRESS in box.out("taskq install broker")
    assert "gpu1" in box.out("taskq install agent")
    assert "refuse" in box.refusal("systemctl restart 'taskq-*.service'")
    finish_job(box, job)

    eventually(lambda: not box.out("ls /var/lib/taskq/agent/spool"))
    box.sh("taskq uninstall")
    assert services(box) == []


def test_shutdown_ends_jobs_in_good_order_and_starts_no_other(box, executable):
    box.sh(f"{executable} install broker; {executable} install agent")
    [node] = box.json("taskq nodes")
    assert not [
        each for each in node["enforcement"] if each["of"] == "shutdown" and each["why_not"]
    ]
    job = box.out(f"taskq submit sh -c {SAVER}", user="alice")
    eventually(lambda: box.sh(f"taskq logs {job}", user="alice", check=False).stdout)
    box.sh("systemctl kill --kill-who=main taskq-jobs; taskq install agent")
    assert box.out(f"taskq logs {job}") == "began"

    # In the box this target only stops the services, so there is still a machine to ask.
    box.sh("systemctl start --no-block shutdown.target")
    eventually(lambda: "term" in box.out(f"taskq logs {job}"))
    assert "it is shutting down" in box.out("taskq nodes")
    agent = box.out("systemctl show -P MainPID taskq-agent")
    eventually(lambda: "sleeping" in fields(box.out(f"cat /proc/{agent}/status"))["State"])
    waiting = box.out("taskq submit true", user="alice")
    box.sh("touch go", user="alice")
    eventually(lambda: box.out("systemctl show -P ActiveState taskq-broker") == "inactive")

    box.sh("systemctl start taskq-broker")
    assert box.json(f"taskq show {job}")["reason"] == "shutdown"
    assert box.json(f"taskq show {waiting}")["state"] == "pending"
    assert box.out(f"cat /var/lib/taskq/logs/alice/{job}.1.log") == "began\nterm"


def test_systemd_is_reloaded_only_for_a_change_and_not_under_a_gpu_container(box, executable):
    def reloads():
        return box.journal().count("systemd[1]: Reloading")

    def start_container(id, device):
        own_dev = f"unshare -m sh -c 'mount -t tmpfs dev /dev; : >/dev/{device}; exec sleep 600'"
        box.sh(f"systemd-run --unit docker-{id} {own_dev}")
        pid = box.out(f"systemctl show -P MainPID docker-{id}")
        eventually(lambda: box.out(f"ls /proc/{pid}/root/dev") == device)

    def go_back_to_an_earlier_unit():
        unit = "/etc/systemd/system/taskq-agent.service"
        box.sh(f"sed -i s/^Description=.*/Description=earlier/ {unit}; systemctl daemon-reload")
        return reloads()

    described = "systemctl show -P Description taskq-agent"
    start_container("a" * 64, "tty")
    box.sh(f"{executable} install broker; {executable} install agent")
    box.sh("taskq install broker; taskq install agent")
    assert reloads() == 0
    before = go_back_to_an_earlier_unit()
    assert "reload" not in box.sh("taskq install agent").stderr
    assert (reloads(), box.out(described)) == (before + 1, "taskq agent")

    before = go_back_to_an_earlier_unit()
    start_container("b" * 64, "nvidia0")
    for _ in range(2):
        assert f"containers ({'b' * 12})" in box.sh("taskq install agent").stderr
    assert (reloads(), box.out(described)) == (before, "earlier")
    box.sh("taskq run true", user="alice")
    box.sh("taskq install agent --reload")
    assert (reloads(), box.out(described)) == (before + 1, "taskq agent")

    eventually(lambda: not box.out("ls /var/lib/taskq/agent/spool"))
    assert "--reload" in box.sh("taskq uninstall").stderr
    assert reloads() == before + 1

    # Root's personal jobs are in the jobs' unit too, and the machine's spool knows nothing of them.
    box.sh("systemd-run --uid root -p Type=notify taskq server run")
    job = box.out(f"taskq submit -c {UNTIL_TOLD}")
    eventually(lambda: box.sh(f"taskq logs {job}", check=False).stdout)
    box.sh(f"systemctl stop docker-{'b' * 64}; taskq uninstall")
    box.refusal(f"touch go; taskq wait {job} --timeout 60s")
    assert box.out(f"taskq logs {job}") == "began\nended"
    box.sh("taskq server stop; taskq uninstall")
    assert services(box) == []


def test_install_upgrades_and_a_failed_one_leaves_things_working(box, venv):
    box.sh(f"cp -r --preserve=timestamps {venv} /home/alice/venv")  # or its bytecode is stale
    box.sh("chown -R alice /home/alice/venv")
    theirs = "/home/alice/venv/bin/python -m taskq_cli"
    assert "needs root" in box.refusal(f"{theirs} install broker", user="alice")
    assert "--join" in box.refusal(f"{theirs} install agent")
    box.sh("mkdir -m 777 /opt")
    assert "chmod go-w /opt" in box.refusal(f"{theirs} install broker")
    box.sh("chmod go-w /opt")

    # An address in the range for documentation is not this machine's.
    bad_address = "install broker --listen tcp://192.0.2.1:7570"
    assert "cannot listen on tcp://192.0.2.1:7570" in box.refusal(f"{theirs} {bad_address}")
    assert box.out("find /etc/systemd /var/lib/taskq -name 'taskq-*' -o -name managed") == ""

    config = '# ours\n[agent]\nlog_dir = "output"\n'
    box.sh(f"cd /etc/taskq; rm config.toml; umask 077; printf {shlex.quote(config)} >config.toml")
    box.sh(f"{theirs} install broker --listen {ADDRESS}")
    box.sh("taskq install agent --name head")
    assert box.out("cat /etc/taskq/config.toml").startswith(config)
    job = start_job(box)
    log = box.json(f"taskq show {job}")["log_path"]
    assert (log, box.out(f"cat {log}", user="alice")) == (
        f"/var/lib/taskq/output/alice/{job}.1.log",
        "began",
    )

    assert "cannot listen" in box.refusal(f"taskq {bad_address}")
    token = box.out("taskq invite node; taskq revoke --invitations >&2")
    assert "used up, expired or revoked" in box.refusal(f"taskq install agent --join {token}")
    assert "not a whole taskq token" in box.refusal(f"taskq install agent --join {token[:-9]}")
    assert len(box.out("ls /opt/taskq/releases").split()) == 1

    version = f"/home/alice/venv/lib/{PYTHON}/site-packages/taskq_protocol/__init__.py"
    box.sh(f"echo '__version__ = \"99.0\"' >>{version}; {theirs} install broker")
    box.sh("rm -r /home/alice/venv")
    assert box.out("taskq --version", user="alice") == "taskq 99.0"
    assert "taskq 99.0 runs node head" in box.journal()
    assert box.out("find /opt/taskq ! -type l '(' ! -user root -o -perm /022 ')'") == ""
    assert len(box.out("ls /opt/taskq/releases").split()) == 2  # the job's keeper uses the first
    finish_job(box, job)

    # As a plain node of another broker, it forwards its users' requests.
    box.sh("taskq uninstall")
    other = "TASKQ_HOME=/root/other taskq"
    box.sh(f"{other} broker --listen {ADDRESS} >other.log 2>&1 &")
    eventually(lambda: "serves" in box.out("cat other.log"))
    box.sh(f"{other} invite node | taskq install agent --join -")
    assert box.out("taskq run id -un", user="alice") == "alice"
    assert [job["user"] for job in box.json(f"{other} list")] == ["alice"]
    assert box.out("ls /opt/taskq/releases").startswith("99.0-")
    assert "refuses this node" in box.refusal(f"{other} revoke head; taskq install agent")


def test_a_user_unit_takes_the_personal_server_over(box, venv):
    taskq = f"TASKQ_HOME=~/'my 100% \"queue\"' {venv}/bin/python -m taskq_cli"
    systemctl = "XDG_RUNTIME_DIR=/run/user/1000 systemctl --user"

    def alice(script):
        return box.out(script, user="alice")

    def is_under_systemd():
        pid = box.json(f"{taskq} server show", user="alice")["pid"]
        return alice(f"{systemctl} show -P MainPID taskq-server") == str(pid)

    assert "enable-linger alice" in box.refusal(f"{taskq} install server", user="alice")
    # The box has no logind to do this.
    box.sh(
        "install -D /dev/null /var/lib/systemd/linger/alice; install -d -o alice /run/user/1000;"
        "systemd-run --unit user --uid alice -p Type=notify -p Delegate=yes "
        "-E XDG_RUNTIME_DIR=/run/user/1000 /usr/lib/systemd/systemd --user"
    )
    changes = "~/.config/systemd/user/taskq-server.service.d"
    alice(f"mkdir -p {changes}; printf '[Service]\\nExecStartPre=/bin/false' >{changes}/fail.conf")
    assert "journalctl --user-unit=taskq-server" in box.refusal(
        f"{taskq} install server", user="alice"
    )
    alice(f"rm -r {changes}; {taskq} uninstall server")

    job = start_job(box, taskq)
    alice(f"{taskq} install server; {systemctl} reload taskq-server")
    eventually(lambda: " reloaded" in alice(f"{taskq} events"))
    assert is_under_systemd()
    finish_job(box, job, taskq)

    job = start_job(box, taskq)
    alice(f"{systemctl} restart taskq-server; {taskq} server restart")
    assert is_under_systemd()
    alice(f"{taskq} server stop")
    eventually(lambda: alice(f"{systemctl} show -P ActiveState taskq-server") == "inactive")
    assert alice(f"{taskq} status {job}") == "running"
    assert is_under_systemd()

    alice(f"{taskq} uninstall server")
    finish_job(box, job, taskq)
    assert not is_under_systemd()
