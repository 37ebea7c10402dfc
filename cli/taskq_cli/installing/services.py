"""The machine's broker and agent as services. An installation that fails is undone."""

import os
import pwd
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import tomlkit

from taskq.text import note
from taskq_cli.installing import heads, jobs_unit, releases
from taskq_cli.installing.ownership import require_roots
from taskq_cli.installing.programs import run
from taskq_cli.installing.reloading import reload_if_due
from taskq_cli.installing.unit import SYSTEM_FOLDER, Unit, require_systemd
from taskq_protocol.errors import BrokerUnavailable, InvalidInput, TaskqError
from taskq_protocol.host import locks
from taskq_protocol.host.config import BrokerConfig, load_config
from taskq_protocol.host.daemons import make_public_folder, mark_managed
from taskq_protocol.host.files import write_durably
from taskq_protocol.host.home import Home
from taskq_protocol.host.systemd import CONNECTED, CONNECTING, STILL_TRYING, runs_the_machine
from taskq_protocol.values.database_urls import parse_database_url
from taskq_protocol.values.text import decode_text
from taskq_protocol.wire.sockets import parse_tcp

ROLES = ("broker", "agent")

_HOME = Home.of_system()
_BROKER_USER = "taskq"
_CONNECT_SECONDS = 30.0
_NEW_CONFIG = b"# After a change, run `sudo taskq reload` on the broker's machine.\n"


def install_broker(listen: str | None, ledger: str | None, *, reload: bool) -> BrokerConfig:
    """Returns its settings. Each that is not given stays as it was."""
    if listen is not None:
        listen = "tcp://{}:{}".format(*parse_tcp(listen))
    if ledger is not None:
        ledger = parse_database_url(ledger)
    agent, is_new = Unit("agent"), not Unit("broker").installed
    with _installing("broker", reload) as undo:
        _add_broker_user()
        for key, value in (("listen", listen), ("ledger", ledger)):
            if value:
                _set(key, value, undo)
        settings = load_config(_HOME.config_file).broker
        if settings.ledger:
            heads.hand_over_credentials(_HOME, _BROKER_USER)
    if settings.ledger and is_new and agent.installed and agent.show("ActiveState") != "inactive":
        agent.restart()  # to find that it is on a head now
    return settings


def prepare_restore() -> None:
    """It runs as the broker's user, and a queue is moved before `install broker` can succeed."""
    if not os.geteuid() and Unit("broker").installed and _HOME.database_credentials.exists():
        heads.hand_over_credentials(_HOME, _BROKER_USER)


def install_agent(token: str | None, name: str | None, *, reload: bool) -> str:
    """Returns the node's name. The token is used up here, so no unit or journal ever has it."""
    from taskq_agent.daemon import enrol

    _require_root("install agent")
    if token is not None and not token.strip():
        raise InvalidInput("the token is empty", "give what `taskq invite node` printed")
    if not (token or _HOME.hosts_broker or _HOME.node_key.exists() or _HOME.head_key.exists()):
        raise InvalidInput(
            "this machine has no broker, and has not joined one",
            "add --join with a token from `taskq invite node`, or run `taskq install broker` first",
        )
    with _installing("agent", reload):
        logs = _HOME.log_folder(load_config(_HOME.config_file).agent.log_dir)
        make_public_folder(logs)
        require_roots(logs)
        node = enrol(_HOME, token=token, name=name).name
    _await_connection(Unit("agent"))
    return node


def uninstall(roles: tuple[str, ...], *, reload: bool) -> list[str]:
    """Returns the units that were removed."""
    from taskq_agent.daemon import retire

    _require_root("uninstall")
    units = [unit for unit in map(Unit, reversed(roles)) if unit.installed]
    for unit in units:
        unit.remove()
        if unit.name == Unit("agent").name:
            retire()
    if "agent" in roles:
        jobs_unit.remove()
    reload_if_due(asked=reload)
    if units:
        _drop_stale_markers()
    if "agent" in roles and runs_the_machine():
        jobs_unit.stop_if_idle()
    return [unit.name for unit in units]


@contextmanager
def _installing(role: str, reload: bool) -> Iterator[ExitStack]:
    """The body prepares the role, and adds to the stack whatever would undo that."""
    _require_root(f"install {role}")
    require_systemd(f"run `taskq {role}` under the service manager that it has")
    _prepare_folders()
    locks.acquire(releases.ROOT / ".lock", wait=True)
    load_config(_HOME.config_file)
    unit, other = Unit(role), Unit(next(each for each in ROLES if each != role))
    if not unit.installed and (pid := locks.holder(_HOME.lock_file(role))):
        raise TaskqError(
            f"this machine's {role} was started by hand (pid {pid})", "stop it first; jobs go on"
        )
    earlier, release = releases.current(), releases.stage()
    with ExitStack() as revive, ExitStack() as undo:
        yield undo
        if unit.installed:
            was_running = unit.show("ActiveState") != "inactive"
            revive.callback(_revive if was_running else Unit.stop, unit)
            revive.callback(reload_if_due, asked=reload)
            undo.callback(unit.install, unit.file.read_text())
        else:
            undo.callback(uninstall, (role,), reload=reload)
        undo.callback(releases.make_current, earlier)
        releases.make_current(release)
        if other.installed and release != earlier:  # both daemons of a machine run one release
            undo.callback(other.install, other.file.read_text())
            other.install(other.template)
        if is_node := role == "agent" or other.installed:
            jobs_unit.install(undo)
        unit.install(unit.template)
        reload_if_due(asked=reload)
        if is_node:
            jobs_unit.start()
        mark_managed(_HOME, role)
        unit.restart()
        if role == "broker" and load_config(_HOME.config_file).broker.ledger:
            heads.await_role(unit)
        undo.pop_all()
        revive.pop_all()
    if other.installed and release != earlier and other.show("ActiveState") != "inactive":
        other.restart()
        note(f"restarted {other.name} on this version too")
    releases.remove_unused()
    if caveat := releases.put_on_path():
        note(caveat)


def _revive(unit: Unit) -> None:
    try:
        unit.restart()
    except TaskqError as error:
        note(f"as it was before, {error.message}")
    else:
        note(f"{unit.name} runs as it did before")


def _require_root(command: str) -> None:
    if os.geteuid():
        verb = command.split()[0]
        raise TaskqError(
            f"`taskq {command}` needs root",
            f"run it with sudo; for your personal server, use `taskq {verb} server`",
        )


def _prepare_folders() -> None:
    """Every user must see the markers and the code, and the broker must read the config."""
    os.umask(0o022)
    public = (releases.ROOT, _HOME.config_file.parent, _HOME.state, _HOME.runtime)
    for path in (*public, _HOME.config_file, _HOME.agent_state, SYSTEM_FOLDER):
        require_roots(path)
    for folder in public:
        make_public_folder(folder)
        folder.chmod(0o755)
    if not _HOME.config_file.exists():
        write_durably(_HOME.config_file, _NEW_CONFIG)
    if not _HOME.config_file.stat().st_mode & 0o004:
        _HOME.config_file.chmod(0o644)


def _add_broker_user() -> None:
    try:
        pwd.getpwnam(_BROKER_USER)
    except KeyError:
        run("systemd-sysusers", "--inline", f'u {_BROKER_USER} - "taskq broker"')


def _set(key: str, value: str, undo: ExitStack) -> None:
    path = _HOME.config_file.resolve()
    before = path.read_bytes()
    config = tomlkit.parse(decode_text(before))
    config.setdefault("broker", tomlkit.table())[key] = value
    undo.callback(write_durably, path, before, 0o644)
    write_durably(path, config.as_string().encode(errors="surrogateescape"), 0o644)


def _await_connection(agent: Unit) -> None:
    deadline = time.monotonic() + _CONNECT_SECONDS
    while _is_undecided(status := agent.show("StatusText")) and time.monotonic() < deadline:
        time.sleep(0.05)
    if status != CONNECTED:
        raise BrokerUnavailable(
            f"{agent.name} is installed, but: {status or 'it does not stay up'}",
            f"see `journalctl -u {agent.name}`",
        )


def _is_undecided(status: str) -> bool:
    return status in ("", CONNECTING) or status.endswith(STILL_TRYING)


def _drop_stale_markers() -> None:
    """With the last of them gone, users get personal servers again."""
    broker, agent = (Unit(role).installed for role in ROLES)
    wanted = {
        _HOME.marker("managed"): broker or agent,
        _HOME.marker("hosts-broker"): broker,
        _HOME.marker("joined"): agent,
        _HOME.marker("knows-heads"): agent,
    }
    for marker, holds in wanted.items():
        if not holds:
            marker.unlink(missing_ok=True)
