"""A real Slurm: partitions `cpu` and `gpu` on one node, with 8 CPUs and two stand-in GPUs."""

import importlib.util
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.harness.accounts import ME
from tests.harness.requirements import require
from tests.harness.sites import Daemons, Site, free_ports
from tests.harness.waiting import eventually


class Slurm(Site):
    kind = "slurm"
    waiting = {"begin": "now+3600"}
    keeps_accounts = False

    def __init__(
        self, sandbox, monkeypatch, *, conf="", forget_after=300, second_node=False, cpus=8
    ):
        """`conf` is more lines for slurm.conf."""
        super().__init__(sandbox, monkeypatch)
        self.daemons = Daemons("slurm-up.sh", sandbox.root / "slurm", "slurmctld", "SLURM_PORT")
        if second_node:
            host = socket.gethostname().partition(".")[0]
            node = f"NodeName=node2 NodeHostname={host} NodeAddr={socket.gethostbyname(host)}"
            node += f" Port={self.daemons.port + 2} CPUs={cpus} RealMemory=8000 Gres=gpu:2"
            conf = f"{node}\nPartitionName=both Nodes=node1,node2 State=UP\n{conf}"
        self.daemons.settings |= {
            "SLURM_EXTRA_CONF": conf,
            "SLURM_MIN_JOB_AGE": str(forget_after),
            "SLURM_NODE_CPUS": str(cpus),
            "SLURM_SECOND_NODE": "yes" if second_node else "",
            "SLURM_ACCOUNTING": "yes" if self.keeps_accounts else "",
        }
        self.daemons.start()
        self.export(**self.daemons.variables)

    def jobs(self):
        """The state of each job and task that it remembers, by id."""
        lines = self.run("squeue", "-h", "-r", "-t", "all", "-o", "%i %T").splitlines()
        return dict(line.split() for line in lines)

    def show(self, remote_id):
        words = self.run("scontrol", "-o", "show", "job", remote_id).split()
        return dict(word.partition("=")[::2] for word in words)

    def cancel(self, remote_id):
        self.run("scancel", remote_id)

    def go_down(self):
        self.daemons.stop("slurmctld")

    def come_back(self):
        self.daemons.start()


class SlurmWithAccounts(Slurm):
    """With a real slurmdbd and database, and the QOS that slurmdbd-up.sh lists."""

    keeps_accounts = True

    def __init__(self, sandbox, monkeypatch, **settings):
        require(shutil.which("slurmdbd") and shutil.which("mariadbd"), "slurmdbd and MariaDB")
        super().__init__(sandbox, monkeypatch, **settings)


class Pyslurm(Slurm):
    """The real module wherever it is installed, and otherwise stand-ins/pyslurm.py."""

    kind = "pyslurm"
    waiting = {"begin_time": "2099-01-01T00:00:00"}

    def __init__(self, sandbox, monkeypatch, **settings):
        super().__init__(sandbox, monkeypatch, **settings)
        if importlib.util.find_spec("pyslurm") is None:
            monkeypatch.setenv(
                "PYTHONPATH", str(Path(__file__).with_name("stand-ins")), prepend=":"
            )


class SlurmOverSsh(Slurm):
    """Slurm behind a real sshd, as the host `login`. Only a login shell there can find it."""

    def __init__(self, sandbox, monkeypatch, **settings):
        super().__init__(sandbox, monkeypatch, **settings)
        require(shutil.which("sshd"), "sshd")
        self.remote_home, folder = sandbox.folder("remote"), sandbox.folder("ssh", mode=0o700)
        self._folder, self._port = folder, free_ports(1)
        profile = f"export PATH={os.environ['PATH']} SLURM_CONF={os.environ['SLURM_CONF']}"
        (self.remote_home / ".profile").write_text(f"echo Welcome to the cluster\n{profile}\n")
        for key in ("host", "user"):
            self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        (folder / "known_hosts").write_text(f"login {(folder / 'host.pub').read_text()}")
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self._port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\n"
            f"PasswordAuthentication no\nSetEnv HOME={self.remote_home}\n"
            "KexAlgorithms curve25519-sha256\n"  # the default costs each login a tenth of a second
        )
        self.config = folder / "config"
        self.config.write_text(
            f"Host *\nHostName 127.0.0.1\nPort {self._port}\nUser {ME}\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {folder}/known_hosts\nCheckHostIP no\n"
            f"Host login\nHostKeyAlias login\nIdentityFile {folder}/user\n"
        )
        # ssh finds a user's config through the password file, which tests leave alone.
        self.wrap("ssh", f'exec /usr/bin/ssh -F {self.config} "$@"')
        self.arguments = {"ssh": "login"}
        self.start_sshd()

    def start_sshd(self):
        os.makedirs("/run/sshd", exist_ok=True)
        with (self._folder / "log").open("ab") as log:
            command = [shutil.which("sshd"), "-D", "-e", "-f", self._folder / "sshd_config"]
            self.sshd = subprocess.Popen(command, stderr=log)
        eventually(self._listens)

    @property
    def logins(self):
        return (self._folder / "log").read_text().count("Accepted publickey")

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
            return True
