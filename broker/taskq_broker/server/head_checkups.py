"""What `taskq doctor` says of the heads, and of the database that they share."""

import re
from collections.abc import Iterator

from taskq_broker.model.heads import Replication
from taskq_broker.server.roster import PREFIX, Roster
from taskq_protocol.host.config import BrokerConfig
from taskq_protocol.messages.checkups import Finding, Status
from taskq_protocol.values.units import format_duration

_SHORT_LEASE_SECONDS = 60.0
_MAKE_SYNCHRONOUS = "name it in the server's synchronous_standby_names"


def findings(roster: Roster, config: BrokerConfig) -> Iterator[Finding]:
    yield from _of_heads(roster)
    yield from of_replication(roster.replication())
    if config.lost_after and config.lost_after < _SHORT_LEASE_SECONDS:
        short = format_duration(config.lost_after)
        message = f"lost_after is {short}, so a change of leader may end jobs that have retries"
        yield _finding("warning", message, "make it a minute or more")


def _of_heads(roster: Roster) -> Iterator[Finding]:
    others = roster.others
    leader, *views = roster.views(others)
    yield _finding("ok", f"{leader.title} leads, in term {leader.term}")
    for (record, _), head in zip(others, views, strict=True):
        if head.role == "down":
            remedy = (
                "see `systemctl status taskq-broker` there; "
                f"if it has gone for good, `taskq revoke {PREFIX}{head.address or head.name}`"
            )
            yield _finding("fault", f"{head.title} is {head.message}", remedy)
        elif head.message:
            remedy = "mend that, and run `taskq install broker` there"
            yield _finding("fault", f"{head.title} stands by, but {head.message}", remedy)
        else:
            yield _finding("ok", f"{head.title} stands by")
            keys = sorted({key for key, _ in roster.own.settings.items() ^ record.settings.items()})
            if keys:
                message = f"{head.title} would lead with other settings: {', '.join(keys)}"
                remedy = "make config.toml the same on both but for `listen`, and `taskq reload`"
                yield _finding("warning", message, remedy)
    if not others:
        remedy = "run `taskq install broker` on a second machine, with the same `ledger`"
        yield _finding("warning", "there is no standby", remedy)
    running = [head for head in (leader, *views) if head.role != "down"]
    for head in running if others else ():
        if not head.address or sum(head.address == each.address for each in running) > 1:
            message = f"{head.title} has no TCP address of its own, so nodes cannot follow it"
            yield _finding("fault", message, "give `taskq install broker` --listen there")


def of_replication(state: Replication) -> Iterator[Finding]:
    if not state.fsync:
        message = "the database has fsync off, so a power cut can lose or damage the ledger"
        yield _finding("fault", message, "set fsync = on in postgresql.conf")
    if not state.autovacuum:
        message = "the database has autovacuum off, so the ledger swells and its queries slow down"
        yield _finding("fault", message, "set autovacuum and track_counts on in postgresql.conf")
    names = [*(replica.name for replica in state.replicas), *state.idle_slots]
    if not state.synchronous_names.strip():
        if names:
            message = (
                f"replication is asynchronous ({', '.join(names)}): after a promotion, "
                "acknowledged jobs can be lost or run twice, and two brokers can lead"
            )
            yield _finding("fault", message, _MAKE_SYNCHRONOUS)
        else:
            message = "the database has no replica, so the queue stops with its machine"
            yield _finding("warning", message, "add a synchronous one")
        return
    # The leader's own commits would not return if no replica confirmed them.
    yield _finding("ok", f"replication is synchronous ({state.synchronous_names})")
    listed = _listed(state.synchronous_names)
    for name, sync_state in state.replicas:
        if sync_state == "async" if sync_state else not listed & {"*", name.lower()}:
            message = f"replica {name} is asynchronous, and may lack acknowledged jobs"
            yield _finding("warning", message, f"never promote it, or {_MAKE_SYNCHRONOUS}")


def _listed(setting: str) -> set[str]:
    """The names in such as `FIRST 1 (a, "b c")`, which PostgreSQL compares in either case."""
    names = re.sub(r"(?i)^\s*(first|any)?\s*\d+\s*\(", "", setting)
    found = re.findall(r'"((?:[^"]|"")*)"|([^\s,()"]+)', names)
    return {(quoted.replace('""', '"') or bare).lower() for quoted, bare in found}


def _finding(status: Status, message: str, remedy: str | None = None) -> Finding:
    return Finding("heads", status, message, remedy)
