"""Heads on PostgreSQL, under real systemd."""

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


def behind_a_password(box, server, url):
    """Its URL in the box."""
    server.sql(f"ALTER ROLE {ROLE} PASSWORD 'secret'")
    rules = server.data / "pg_hba.conf"
    rules.write_text(f"local all {ROLE} scram-sha-256\n{rules.read_text()}")
    server.sql("SELECT pg_reload_conf()")
    box.sh(f"mkdir /run/database; mount --bind {server.folder} /run/database")
    return f"postgresql://{ROLE}@/{name_in(url)}?host=/run/database"


@pytest.fixture
def taskq(sandbox):
    venv, python = sandbox.root / "venv", shutil.which(PYTHON, path="/usr/bin")
    Code(extras=("postgresql",)).copy_to(new_environment(venv, python=python))
    subprocess.run(["chmod", "-R", "a+rX", venv], check=True)
    return f"{venv}/bin/python -m taskq_cli"


@pytest.fixture
def box(sandbox):
    return Box(sandbox)


def test_an_installed_queue_is_moved_as_the_manual_says(sandbox, box, taskq):
    server = own_server(sandbox)
    url = behind_a_password(box, server, database := server.new_database())
    box.sh(f"{taskq} install broker")
    box.sh("taskq submit --wait-for-node true", user="alice")
    box.sh(f"mkdir -m 700 /etc/taskq/postgresql; echo '*:*:*:{ROLE}:secret' > {PASSWORDS}")
    box.sh(f"""printf '[broker]\\nledger = "{url}"' >> /etc/taskq/config.toml""")
    box.sh(f"systemctl stop taskq-broker; {taskq} restore --move; {taskq} install broker")
    assert box.out("taskq submit --wait-for-node true", user="alice") == "2"
    assert server.sql("SELECT number FROM taskq.submissions ORDER BY 1", database) == [(1,), (2,)]


def test_second_head_is_installed_as_a_standby_and_takes_over(sandbox, box, taskq):
    server = own_server(sandbox)
    heads = Heads(sandbox, server.new_database())
    first = heads.add()
    url = behind_a_password(box, server, heads.url)
    install = f"{taskq} install broker --listen tcp://127.0.0.1:7570 --ledger"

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
