"""What a lab's stored state says. The recorder keeps these, and the tests ask again."""

import json
from contextlib import closing
from datetime import date

import msgspec

import taskq
from taskq_broker.ledger import irrevocable
from taskq_broker.ledger.backing_up import read_only
from taskq_broker.ledger.store import Ledger
from taskq_cli.output import to_json
from taskq_protocol.host.home import Home
from tests.harness.ledgers import in_postgresql

# Of an unfinished job, these go by the nodes that are up, or move when the clock is set.
_CHANGING = """
    message warnings blocked_by blocking usage started_at expected_start expected_end estimated
"""


def from_the_broker(client):
    """As users see it, while no agent runs."""
    found = {}
    for job in client.jobs(all=True):
        for id in filter(None, (job.array_id, job.id)):
            found[f"job {id}"] = _job(client.job(id).info())
    found |= {f"event {event.cursor}": _plain(event) for event in client.events()}
    found["members"] = [it | {"expires_at": None} for it in _plain(client.admin.members())]
    found["bookings"] = [it | {"in_the_way": {}} for it in _plain(client.bookings())]
    return found


def from_the_files(root, url):
    """What no view gives whole, while no broker runs."""
    path = Home.at(root / "home").ledger
    ledger = in_postgresql(url, path.parent) if url else Ledger(read_only(path), path)
    with closing(ledger):
        found = {
            "key": ledger.keys().public,
            "last number": ledger.last_number(),
            "gpu time": list(ledger.gpu_time(0, date.max.toordinal())),
            "spending": sorted(ledger.spending().items()),
            "fair share": ledger.usage(),
            "run times": {user: list(it.items()) for user, it in ledger.run_times().items()},
            "reservation": ledger.reservation(),
            "revocations": ledger.revocations(),
            "nodes": {node.name: node for node in ledger.nodes()},
            "irrevocable": irrevocable.load(path),
        }
    with taskq.Client(root / "laptop-of-alice") as laptop:
        found["default notices"] = laptop.notices.default()
    return msgspec.json.decode(msgspec.json.encode(found, order="deterministic"))


def heads(client):
    """For a moment, the last leader is listed beside the one that has its address now."""
    return sorted({head.address for head in client.heads()})


def timed_log(shell, id):
    return shell.taskq("logs", "--timestamps", id, env={"TZ": "UTC"}).stdout


def _job(info):
    job = {key: value for key, value in _plain(info).items() if value is not None}
    if not info.ended:
        for each in (job, *job["attempts"]):
            for key in _CHANGING.split():
                each.pop(key, None)
    return job


def _plain(value):
    return json.loads(to_json(value))
