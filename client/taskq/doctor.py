"""Checking an installation, from the broker outwards."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from taskq.connection import Connection, version_order
from taskq.discovery import Route
from taskq_protocol import __version__
from taskq_protocol.errors import Refused, TaskqError
from taskq_protocol.messages.checkups import (
    Checkup,
    Examine,
    ExamineBroker,
    ExamineNode,
    ExamineRelay,
    Finding,
    Status,
)
from taskq_protocol.messages.nodes import Enforcement, NodeInfo
from taskq_protocol.messages.requests import BrokerInfo, ListNodes, NodeList, Ping
from taskq_protocol.values.units import counted, first_few

_ORDER = ("broker", "heads", "nodes", "versions", "driver", "cgroups", "disk", "relays", "queue")
_AT_ONCE = 4
_NAMES_SHOWN = 5


def examine(connection: Connection, node: str | None) -> list[Finding]:
    """It looks closely at `node` or else this machine, and at each node that reports trouble."""
    try:
        broker = connection.call(Ping(), BrokerInfo)
        everything = connection.call(ListNodes(), NodeList).nodes
    except TaskqError as error:
        message = error.message + _newest_backup(connection.route, error.message)
        return [Finding("broker", "fault", message, error.hint or connection.route.remedy)]
    nodes = [each for each in everything if each.kind == "local"]
    if node is not None and node not in [each.name for each in nodes]:
        raise Refused(f"there is no node named {node}", "see `taskq nodes`")
    chosen = [each for each in nodes if each.name == node or (node is None and each.here)]
    examined = [n for n in nodes if n.state != "unreachable" and (n in chosen or _is_troubled(n))]
    requests: list[tuple[str, Examine]] = [
        ("broker", ExamineBroker()),
        *(("nodes", ExamineNode(each.name)) for each in examined),
        *(("relays", ExamineRelay(each.name)) for each in everything if each.kind != "local"),
    ]
    findings = [
        Finding("broker", "ok", f"answers at {connection.route}, and knows you as {broker.user}"),
        *_nodes(nodes),
        *_versions(connection, broker, nodes),
        *enforcement_findings([each for each in nodes if node in (None, each.name)]),
    ]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for found in pool.map(lambda request: _ask(connection, *request), requests):
            findings += found
    return sorted(findings, key=lambda each: [*_ORDER, each.check].index(each.check))


def _newest_backup(route: Route, said: str) -> str:
    """A broker whose ledger is damaged does not start, so it cannot be asked."""
    with suppress(OSError):
        newest = max(route.home.broker_state.glob("backup-*.db"), default=None)
        if newest and not route.login and str(newest) not in said:
            return f"; should its ledger be damaged, the newest automatic backup is {newest}"
    return ""


def _ask(connection: Connection, check: str, request: Examine) -> list[Finding]:
    try:
        return connection.call(request, Checkup).findings
    except TaskqError as error:
        subject = f"{request.name}: " if isinstance(request, ExamineRelay) else ""
        return [Finding(check, "fault", subject + error.message, error.hint or "see its log")]


def _is_troubled(node: NodeInfo) -> bool:
    unhealthy = any(gpu.state == "unhealthy" for gpu in node.gpus)
    return unhealthy or (node.state in ("up", "unhealthy") and node.message is not None)


def _nodes(nodes: list[NodeInfo]) -> Iterator[Finding]:
    if not nodes:
        yield Finding("nodes", "fault", "no node has joined", "run `sudo taskq install agent`")
    elif up := sum(node.state == "up" for node in nodes):
        yield Finding("nodes", "ok", f"{up} of {counted(len(nodes), 'node')} up")
    for node in nodes:
        if node.state == "unreachable":
            remedy = (
                "see `systemctl status taskq-agent` there, and that it can reach the broker; "
                f"if it has gone for good, `taskq revoke {node.name}`"
            )
            yield Finding("nodes", "fault", f"{node.name} is {node.message}", remedy)
        elif node.state == "draining":
            remedy = f"when it is ready, `taskq undrain {node.name}`"
            yield Finding("nodes", "warning", f"{node.name} takes no jobs: {node.message}", remedy)


def enforcement_findings(nodes: list[NodeInfo]) -> Iterator[Finding]:
    """Nodes that are alike share their lines."""
    names: dict[tuple[Enforcement, ...], list[str]] = {}
    for node in nodes:
        by_verdict: dict[Enforcement, list[Enforcement]] = {}
        for each in node.enforcement:
            by_verdict.setdefault(replace(each, of=""), []).append(each)
        for alike in map(tuple, by_verdict.values()):
            names.setdefault(alike, []).append(node.name)
    for alike, where in names.items():
        verdict, listed = alike[0], ", ".join(each.subject for each in alike)
        named = first_few(where, _NAMES_SHOWN)
        if verdict.why_not is None:
            yield Finding("cgroups", "ok", f"enforced on {named}: {listed}")
        else:
            message = f"not enforced on {named}: {listed} ({verdict.why_not})"
            status: Status = "fault" if verdict.fault else "warning" if verdict.remedy else "ok"
            yield Finding("cgroups", status, message, verdict.remedy)


def _versions(
    connection: Connection, broker: BrokerInfo, nodes: list[NodeInfo]
) -> Iterator[Finding]:
    by_version = {__version__: ["this command"]}
    by_version.setdefault(broker.version, []).append("the broker")
    for head in (each for each in broker.heads if each.role == "standby"):
        by_version.setdefault(head.version, []).append(f"the standby on {head.name}")
    for node in nodes:
        if node.version:
            by_version.setdefault(node.version, []).append(node.name)
    if len(by_version) == 1:
        yield Finding("versions", "ok", f"taskq {__version__} everywhere")
        return
    newest = max(by_version, key=version_order)
    remedy = f"install {newest} there; for a daemon, run its `sudo taskq install` again"
    if connection.route.server and newest == __version__:
        remedy = "`taskq server restart`; jobs run on"
    for version, parts in by_version.items():
        if version != newest:
            message = f"{version} is older than {newest}: {first_few(parts, _NAMES_SHOWN)}"
            yield Finding("versions", "warning", message, remedy)
