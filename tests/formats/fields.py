"""Every field of every stored struct, as plain data. No recorded cluster fills them all."""

import msgspec
from msgspec import inspect

from taskq.dask.briefing import Briefing
from taskq_agent.local import claims, records
from taskq_agent.local.hooks.runner import Verdict
from taskq_agent.local.hooks.subjects import Subject
from taskq_agent.relays.definition import Definition
from taskq_agent.relays.store import Record
from taskq_broker.ledger.irrevocable import Irrevocable
from taskq_broker.ledger.whereabouts import Note
from taskq_broker.model.bookings import Booking
from taskq_broker.model.heads import HeadRecord
from taskq_broker.model.jobs import Job
from taskq_broker.model.members import Member, Revocation
from taskq_broker.model.nodes import NodeRecord
from taskq_broker.model.notices import Notice
from taskq_broker.model.submissions import Template
from taskq_broker.scheduler.queue.fair_share import Usage
from taskq_broker.scheduler.reservation import SavedReservation
from taskq_broker.scheduler.run_times import Kind, Runs
from taskq_protocol.host.clock import SteadyClock
from taskq_protocol.messages.attempts import Farewell
from taskq_protocol.messages.events import Event
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.usage import Consumption
from taskq_protocol.wire.keys import Credentials, KeyPair
from taskq_protocol.wire.manifests import Manifest

STORED = {
    "template": Template,
    "job": Job,
    "event": Event,
    "node": NodeRecord,
    "member": Member,
    "revocation": Revocation,
    "booking": Booking,
    "notice": Notice,
    "notice_job": JobInfo,
    "head": HeadRecord,
    "keys": KeyPair,
    "clock": SteadyClock,
    "usage": Usage,
    "run_times": tuple[Kind, Runs],
    "reservation": SavedReservation,
    "irrevocable": Irrevocable,
    "whereabouts": Note,
    "credentials": Credentials,
    "manifest": Manifest,
    "claim": claims.Claim,
    "record": records.Entry,
    "figures": Consumption,
    "farewell": Farewell,
    "hook_subject": Subject,
    "hook_verdict": Verdict,
    "dask_worker": Briefing,
    "relay": Definition,
    "relayed": Record,
}

_LEAST, _MOST = ("ge", "gt", "min_length"), ("le", "lt", "max_length")
# These are always written, so their defaults may rise.
_VERSIONS = [f"{name}.version" for name in ("claim", "irrevocable", "manifest", "whereabouts")]


def describe(roots=STORED):
    """By path, as in `job.attempts[].key`: what each may hold, and what its absence means.

    Paths go by stored names and positions, so a class can be renamed or moved.
    """
    found = {}
    for name, kind in roots.items():
        _walk(inspect.type_info(kind), name, found, {})
    return found


def misread(then, now):
    """How code with the fields `now` would fail on what code with the fields `then` stored."""
    for path, old in then.items():
        if (new := now.get(path)) is None:
            yield f"{path} is gone"
            continue
        for kind, bounds in old["holds"].items():
            if not _takes(new["holds"], kind, bounds):
                yield f"{path} no longer takes every {kind}"
        if "default" in old and new.get("default", ...) != old["default"] and path not in _VERSIONS:
            yield f"{path} has another default"
        if old.get("name") != new.get("name"):
            yield f"{path} was {old.get('name')}, and is {new.get('name')}"
    for path in now.keys() - then.keys():
        struct, dot, name = path.rpartition(".")
        is_field = dot and name.replace("_", "").isalnum()
        if is_field and "default" not in now[path] and any(_is_in(it, struct) for it in then):
            yield f"{path} is new, and has no default"


def _is_in(path, struct):
    return path.startswith(f"{struct}.")


def _takes(holds, kind, bounds):
    if "any" in holds or (kind.startswith("'") and holds.get("str") == {}):
        return True
    return kind in holds and all(
        name in bounds and _is_no_tighter(name, value, bounds[name])
        for name, value in holds[kind].items()
    )


def _is_no_tighter(name, new, old):
    return new <= old if name in _LEAST else new >= old if name in _MOST else new == old


def _walk(info, path, found, within):
    holds = found.setdefault(path, {"holds": {}})["holds"]
    match info:
        case inspect.Metadata():
            _walk(info.type, path, found, within)
        case inspect.UnionType():
            for each in info.types:
                _walk(each, path, found, within)
        case inspect.LiteralType():
            holds |= {repr(value): {} for value in info.values}
        case inspect.EnumType():
            holds |= {repr(each.value): {} for each in info.cls}
        case inspect.StructType() if info.cls in within:
            holds[f"another {within[info.cls]}"] = {}
        case inspect.StructType() | inspect.NamedTupleType():
            _walk_fields(info, path, found, within)
        case inspect.TupleType():
            holds["row"] = {}
            for place, each in enumerate(info.item_types):
                _walk(each, f"{path}.{place}", found, within)
        case inspect.CollectionType():
            holds["list"] = _bounds(info)
            _walk(info.item_type, f"{path}[]", found, within)
        case inspect.DictType():
            holds["map"] = _bounds(info)
            _walk(info.key_type, f"{path}{{key}}", found, within)
            _walk(info.value_type, f"{path}{{}}", found, within)
        case _:
            assert not hasattr(info, "fields"), f"{path} is of a kind that is not followed here"
            holds[type(info).__name__.removesuffix("Type").lower()] = _bounds(info)


def _walk_fields(info, path, found, within):
    is_row = getattr(info, "array_like", True)
    tag = f"<{info.tag_field}={info.tag}>" if getattr(info, "tag", None) else ""
    found[path]["holds"][("row" if is_row else "struct") + tag] = {}
    for place, field in enumerate(info.fields):
        inner = f"{path}{tag}.{place if is_row else field.encode_name}"
        _walk(field.type, inner, found, within | {info.cls: path})
        if is_row:
            found[inner]["name"] = field.name
        if not field.required:
            found[inner]["default"] = _default(field)


def _default(field):
    if field.default_factory is not msgspec.NODEFAULT:
        value = field.default_factory()
    else:
        value = None if field.default is msgspec.NODEFAULT else field.default
    # A struct's own fields say what their defaults are, and it may gain more.
    if isinstance(value, msgspec.Struct):
        return "its own"
    return msgspec.json.decode(msgspec.json.encode(value))


def _bounds(info):
    names = (*_LEAST, *_MOST, "pattern")
    return {name: value for name in names if (value := getattr(info, name, None)) is not None}
