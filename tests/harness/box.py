"""A throwaway machine with real systemd, which systemd-box.sh boots. Its users: root and alice."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil

from tests.harness.environments import PYTHON
from tests.harness.requirements import require, require_root
from tests.harness.waiting import eventually

_UIDS = {"root": "0", "alice": "1000"}
_HOMES = {"root": "/root", "alice": "/home/alice"}
_SECONDS = "600"
_BOOT = """
install -d -o alice -g alice /home/alice
sed -i 's|::/tmp:|::/home/alice:|' /etc/passwd
echo 'PATH=/usr/sbin:/usr/bin; for f in /etc/profile.d/*.sh; do [ ! -e $f ] || . $f; done' \
    >/etc/profile
touch /run/booted
sleep infinity
"""


class Box:
    """The sandbox's folder is there too, read-only."""

    def __init__(self, sandbox):
        require_root()
        require(os.path.exists("/usr/lib/systemd/systemd"), "systemd")
        require(shutil.which(PYTHON, path="/usr/bin"), f"/usr/bin/{PYTHON}")
        mounts = psutil.disk_partitions(all=True)
        require(any(m.fstype == "cgroup2" and "rw" in m.opts for m in mounts), "cgroup v2")
        script = sandbox.root / "boot.sh"
        script.write_text(_BOOT)
        self._process = psutil.Popen(
            [Path(__file__).with_name("systemd-box.sh"), script, sandbox.root, sandbox.tools],
            env=os.environ | {"BOX_TIMEOUT": _SECONDS},
            umask=0o022,
        )
        self._init = eventually(self._booted)
        sandbox.cleanups.callback(self._halt)

    def sh(self, script, *, user="root", check=True):
        """Runs `script` in a login shell. With `check` it must succeed."""
        __tracebackhide__ = True
        uid = _UIDS[user]
        enter = ["nsenter", "--all", "--target", str(self._init.pid)]
        become = ["setpriv", "--reuid", uid, "--regid", uid, "--clear-groups"]
        done = subprocess.run(
            [*enter, *become, "bash", "-lec", f"cd; {script}"],
            env={"HOME": _HOMES[user], "PATH": "/usr/sbin:/usr/bin"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert not (check and done.returncode), f"{script}\n{done.stderr}\n{self.journal()}"
        return done

    def out(self, script, **options):
        __tracebackhide__ = True
        return self.sh(script, **options).stdout.strip()

    def json(self, script, **options):
        return json.loads(self.out(f"{script} --json", **options))

    def refusal(self, script, **options):
        """What a command that must fail says."""
        done = self.sh(script, check=False, **options)
        assert done.returncode, done.stdout
        return done.stderr

    def journal(self):
        return self.sh("journalctl --sync; journalctl", check=False).stdout

    def _booted(self):
        assert self._process.poll() is None, "the box did not boot"
        for process in self._process.children(recursive=True):
            if os.path.exists(f"/proc/{process.pid}/root/run/booted") and (
                process.name() == "systemd"
            ):
                return process
        return None

    def _halt(self):
        self._init.kill()
        self._process.wait()
