"""Work trees to upload, and what the head and a node have of them."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from taskq_broker.ledger.postgresql.connecting import connect
from taskq_protocol.host.config import load_config


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    subprocess.run(["git", *identity, "-C", folder, *arguments], check=True, capture_output=True)


def project(folder, files):
    """With `files` tracked."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    git(folder, "init")
    git(folder, "add", ".")
    return folder


def stored_bytes(cluster):
    if url := load_config(cluster.home / "config.toml").broker.ledger:
        with connect(url) as db:
            return sum(size for (size,) in db.execute("SELECT length(data) FROM upload_chunks"))
    total = 0
    for path in (cluster.home / "broker/uploads").glob("*.db"):
        with closing(sqlite3.connect(path)) as db:
            total += db.execute("SELECT total(length(data)) FROM chunks").fetchone()[0]
    return total


def copies_on(node):
    return sorted(Path(node.home).glob("uploads/*/[0-9]*"))


def output(job):
    info = job.wait(timeout=60)
    assert info.state == "succeeded", (info.message, job.logs())
    return job.logs()
