"""`taskq logs` of a long log beside `cat`, each through a pipe to another process."""

import subprocess
from functools import partial
from pathlib import Path

from benchmarks import servers
from benchmarks.measuring import MB, medians, quietly, table
from benchmarks.servers import TASKQ

LOG_BYTES, ROUNDS = 300 * 10**6, 7

# With the log's folder hidden, the command must go to the node for it, as from another machine.
_HIDING = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"')


def run() -> None:
    with servers.personal() as server, server.client() as client:
        job = client.submit(f"yes {'x' * 99} | head -c {LOG_BYTES}", cwd="/")
        log = Path(str(job.wait().log_path))
        quietly("sync", log)
        commands: dict[str, list[str | Path]] = {
            "cat": ["cat", log],
            "`taskq logs`, on the log's machine": [TASKQ, "logs", job.id],
        }
        if subprocess.run([*_HIDING, log.parent, "true"], check=False).returncode == 0:
            commands["`taskq logs`, on a stream"] = [*_HIDING, log.parent, TASKQ, "logs", job.id]
        actions = {name: partial(_pipe, each, server.env) for name, each in commands.items()}
        times = medians(dict(actions), ROUNDS)
        log.unlink()
    table(
        [f"a log of {LOG_BYTES / MB:.0f} MB", "time", "MB/s", "of cat"],
        [
            [name, f"{time:.2f} s", f"{LOG_BYTES / MB / time:,.0f}", f"{times['cat'] / time:.2f}"]
            for name, time in times.items()
        ],
    )


def _pipe(command: list[str | Path], env: dict[str, str]) -> None:
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as writer:
        assert int(quietly("wc", "-c", stdin=writer.stdout)) == LOG_BYTES
