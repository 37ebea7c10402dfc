"""The broker's part of `taskq doctor`: itself, and passing the rest on to agents."""

from collections.abc import Iterator
from pathlib import Path

from taskq_broker.core.cluster import Cluster
from taskq_broker.ledger.backup_files import backups_beside, restore_command
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.server.automatic_backups import AutomaticBackups
from taskq_broker.server.ledger_health import LedgerHealth
from taskq_broker.server.questions import AgentQuestion, agent_for
from taskq_broker.server.views import blockers
from taskq_protocol.errors import Refused
from taskq_protocol.host.disks import disk_finding
from taskq_protocol.messages.checkups import (
    Checkup,
    ExamineNode,
    ExamineRelay,
    Finding,
)
from taskq_protocol.messages.questions import CheckMachine, CheckRelay, Question


def examine_broker(
    cluster: Cluster, ledger: Ledger, health: LedgerHealth, backups: AutomaticBackups
) -> Checkup:
    remedy = "free some space there, or run `taskq prune` and shorten keep_jobs"
    findings = [disk_finding("backups" if ledger.url else "the ledger", ledger.path.parent, remedy)]
    if health.notice:
        findings.append(Finding("broker", "fault", health.notice, health.remedy))
    if health.rescued:
        remedy = "find out what did that; to use a backup, stop the broker and run `taskq restore`"
        findings.append(Finding("broker", "warning", health.rescued, remedy))
    findings += _of_backups(ledger.path, backups)
    findings += [*_of_gpus(cluster), *blockers.findings(cluster)]
    return Checkup(findings)


def _of_gpus(cluster: Cluster) -> Iterator[Finding]:
    """Those that the broker has set aside, of which their agents know nothing."""
    for node in cluster.nodes.values():
        for gpu in (gpu for gpu in node.report.gpus if gpu.uuid in node.set_aside):
            message = f"GPU {gpu.label} of {node.name} is {node.set_aside[gpu.uuid]}"
            reset = f"nvidia-smi --gpu-reset -i {gpu.index}"
            remedy = f"try `{reset}` there, and then `taskq undrain {node.name}`"
            yield Finding("driver", "fault", message, remedy)


def _of_backups(ledger: Path, backups: AutomaticBackups) -> Iterator[Finding]:
    if made := backups_beside(ledger):
        yield Finding("broker", "ok", f"the newest automatic backup is {made[-1].path}")
    message = f"no automatic backup can be made: {backups.failure}"
    if backups.found_damage:
        remedy = f"stop the broker, and run {restore_command(ledger)}"
        yield Finding("broker", "fault", message, remedy)
    elif backups.failure:
        yield Finding("broker", "warning", message, "make room there, or run `taskq backup FILE`")


def question_for(
    cluster: Cluster, caller: Caller, request: ExamineNode | ExamineRelay
) -> AgentQuestion:
    question: Question
    if isinstance(request, ExamineNode):
        node, question = request.node, CheckMachine()
    elif (relay := cluster.relay(caller.user, request.name)) and relay.relay:
        node, question = relay.host, CheckRelay(request.name, shared=relay.relay.owner is None)
    else:
        raise Refused(f"you have no relay named {request.name}", "see `taskq relay list`")
    return AgentQuestion(
        agent_for(cluster, caller, node).name, question, Checkup, lambda _, found: found
    )
