"""Real PostgreSQL servers: one that a test process shares, and others of a test's own."""

import os
import pwd
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg

from tests.harness import processes
from tests.harness.requirements import require
from tests.harness.sandbox import public_folder
from tests.harness.waiting import PATIENCE, eventually

ROLE = "taskq"  # which owns each database, and has no other right

_SETTINGS = {
    "shared_buffers": "16MB",
    "max_connections": 50,
    "dynamic_shared_memory_type": "mmap",  # so that a killed server leaves nothing in /dev/shm
    "listen_addresses": "",
}
_STOPS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_numbers = count(1)


@cache
def _find_programs():
    for folder in (os.environ.get("POSTGRESQL_TEST_BIN"), *os.get_exec_path()):
        if folder and (program := shutil.which("postgres", path=folder)):
            version = subprocess.run([program, "-V"], capture_output=True, text=True).stdout
            if int(re.search(r"\d+", version)[0]) >= 17:
                return Path(program).resolve().parent
    return None


def programs():
    require(_find_programs(), "PostgreSQL 17 or newer, on the PATH or in POSTGRESQL_TEST_BIN")
    return _find_programs()


class Server:
    """It listens on a Unix socket, and on a Machine also on that one's addresses."""

    def __init__(self, folder, *, on=None, copy_of=None, bin=None, **settings):
        self.folder, self.data, self.machine = folder, folder / "data", on
        self._bin, self._child = bin or programs(), None
        self.as_owner = []
        if os.geteuid() == 0:  # as whom it refuses to run
            owner = pwd.getpwnam("nobody")
            os.chown(folder, owner.pw_uid, owner.pw_gid)
            ids = f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}"
            self.as_owner = ["setpriv", *ids, "--clear-groups"]
        if copy_of:
            self._run("pg_basebackup", "-R", "-N", "-c", "fast", "-d", copy_of._url_for_copies())
        else:
            self._run("initdb", "-N", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C")
            with (self.data / "pg_hba.conf").open("a") as rules:
                rules.write("host all all samenet trust\nhost replication all samenet trust\n")
        own = {"unix_socket_directories": folder} | ({"listen_addresses": "*"} if on else {})
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{k} = '{v}'\n" for k, v in (_SETTINGS | own | settings).items())
        self.start()
        if not copy_of:
            self.sql(f"CREATE ROLE {ROLE} LOGIN")

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def url(self, database):
        if self.machine and self.machine.address:
            return f"postgresql://{ROLE}@{self.machine.address}/{database}?sslmode=disable"
        return f"postgresql://{ROLE}@/{database}?host={quote(str(self.folder))}"

    def new_database(self, options=""):
        """Returns its URL. `options` are those of CREATE DATABASE."""
        name = f"queue{next(_numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER {ROLE} {options}")
        return self.url(name)

    def sql(self, statement, database="postgres"):
        """As the superuser. `database` is a name or a URL."""
        with self.connect(database) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        command = [*self._prefix(), self._bin / "postgres", "-D", self.data]
        with (self.folder / "log").open("ab") as log:
            self._child = subprocess.Popen(command, stdout=log, stderr=log, cwd="/")
        eventually(self._answers, describe=lambda: self.log)

    def stop(self, mode="fast"):
        """`immediate` is as a crash."""
        if self._child.poll() is None:
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    process.resume()
            self._child.send_signal(_STOPS[mode])
            self._child.wait(PATIENCE)

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def processes(self):
        main = psutil.Process(self._child.pid)
        return [main, *main.children()]

    def add_replica(self, sandbox, *, synchronous=True, on=None):
        replica = own_server(sandbox, on=on, copy_of=self)
        if synchronous:
            self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
            self.sql("SELECT pg_reload_conf()")
        wanted = ("sync" if synchronous else "async",)
        eventually(lambda: wanted in self.sql("SELECT sync_state FROM pg_stat_replication"))
        return replica

    def _url_for_copies(self):
        return f"host={(self.machine and self.machine.address) or self.folder} user=postgres"

    def _prefix(self):
        return [*(self.machine.prefix if self.machine else ()), *self.as_owner]

    def _run(self, program, *arguments):
        command = [*self._prefix(), self._bin / program, "-D", self.data, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd="/")
        assert not done.returncode, done.stderr

    def connect(self, database):
        where = {"host": str(self.folder), "dbname": name_in(database), "user": "postgres"}
        return psycopg.connect(**where, autocommit=True, client_encoding="UTF8")

    def _answers(self):
        assert self._child.poll() is None, self.log
        with suppress(psycopg.OperationalError), self.connect("postgres"):
            return True


def name_in(url):
    return url.partition("?")[0].rpartition("/")[2]


def own_server(sandbox, **options):
    """One that the test may stop or freeze. `on` is a Machine, and the rest are its settings."""
    server = Server(sandbox.folder(f"postgresql{next(_numbers)}"), **options)
    sandbox.cleanups.callback(server.stop, "immediate")
    return server


def behind_a_pooler(sandbox, server, url, mode):
    """The URL of that database through PgBouncer."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    require(program, "PgBouncer")
    folder = sandbox.folder("pooler")
    folder.chmod(0o777)
    (settings := folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={server.folder} user={ROLE}\n"
        f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 5432\n"
        f"auth_type = any\npool_mode = {mode}\n"
    )
    pooler = subprocess.Popen([*server.as_owner, program, "-q", settings])
    sandbox.cleanups.callback(pooler.wait)
    sandbox.cleanups.callback(pooler.kill)
    eventually((folder / ".s.PGSQL.5432").exists)
    return f"postgresql://{ROLE}@/{name_in(url)}?host={quote(str(folder))}"


def use_chosen_engine(sandbox, request):
    is_chosen = os.environ.get("LEDGER_TEST_ENGINE") == "postgresql"
    if is_chosen and not request.node.get_closest_marker("on_sqlite"):
        sandbox.new_database = request.getfixturevalue("postgresql").new_database


@contextmanager
def shared_server():
    with public_folder() as folder:
        server = Server(folder, fsync="off")
        processes.spared_families.add(pid := server.processes()[0].pid)
        try:
            yield server
        finally:
            server.stop("immediate")
            processes.spared_families.discard(pid)
