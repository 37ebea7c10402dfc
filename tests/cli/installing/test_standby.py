"""`install broker` on a second head, under real systemd."""

import shutil
import subprocess

import pytest

from taskq_cli.installing.code import Code
from tests.harness.box import Box
from tests.harness.environments import PYTHON, new_environment
from tests.harness.heads import Heads
from tests.harness.postgresql import ROLE, name_in, own_server
from tests.harness.waiting import eventually

pytestmark = pytest.mark.timeout(600)

PASSWORDS = "/etc/taskq/postgresql/pgpass"


def test_second_head_is_installed_as_a_standby_and_takes_over(sandbox):
    box, server, venv = Box(sandbox), own_server(sandbox), sandbox.root / "venv"
    python = shutil.which(PYTHON, path="/usr/bin")
    Code(extras=("postgresql",)).copy_to(new_environment(venv, python=python))
    subprocess.run(["chmod", "-R", "a+rX", venv], check=True)
    heads = Heads(sandbox, server.new_database())
    first = heads.add()
    server.sql(f"ALTER ROLE {ROLE} PASSWORD 'secret'")
    rules = server.data / "pg_hba.conf"
    rules.write_text(f"local all {ROLE} scram-sha-256\n{rules.read_text()}")
    server.sql("SELECT pg_reload_conf()")
    box.sh(f"mkdir /run/database; mount --bind {server.folder} /run/database")
    url = f"postgresql://{ROLE}@/{name_in(heads.url)}?host=/run/database"
    install = (
        f"{venv}/bin/python -m taskq_cli install broker --listen tcp://127.0.0.1:7570 --ledger"
    )

    assert "postgresql/pgpass" in box.refusal(f"{install} '{url}'")
    assert "ledger" not in box.out("cat /etc/taskq/config.toml")
    box.sh(f"echo '*:*:*:{ROLE}:secret' > {PASSWORDS}")
    assert "stands by" in box.out(f"{install} '{url}'")
    assert box.out(f"stat -c '%U %a' {PASSWORDS}") == "taskq 600"
    assert "denied" in box.refusal(f"cat {PASSWORDS}", user="alice")
    assert "waiting for the database" in box.refusal(f"{install} '{url}/absent'")

    def show(name):
        return box.out(f"systemctl show -P {name} taskq-broker")

    eventually(lambda: show("StatusText").endswith("leads, in term 1"))
    pid = show("MainPID")
    first.broker.kill()
    eventually(lambda: show("StatusText") == "leading, in term 2")
    server.restart()
    eventually(lambda: show("StatusText") == "leading, in term 3")
    assert (show("MainPID"), show("NRestarts")) == (pid, "0")
    assert box.json("taskq nodes --heads", user="alice")[0]["address"] == "tcp://127.0.0.1:7570"
