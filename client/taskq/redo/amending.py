"""From the options of `update`, `retry` and `resubmit` to the changes that they stand for."""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

from msgspec import UNSET

from taskq.away import away_home
from taskq.connection import Connection
from taskq.latest import origin
from taskq.submit.dependencies import DEPENDENCY_KINDS
from taskq.submit.environment import visible_devices, working_folder
from taskq.submit.options import OPTIONS, Texts, flag, read_fields, refuse_unknown
from taskq.submit.submission import given_dependencies, relay_fields
from taskq.values import listed, switch
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.amendments import Amendment, validated
from taskq_protocol.messages.requests import Retry
from taskq_protocol.messages.specs import DependencyKind, JobSpec

_NAME_PATHS = {"cwd", "output", "input", "image", "mount", "env"}


class Wishes(NamedTuple):
    amendment: Amendment
    others: dict[str, Any]  # by keyword, what is no part of it. None takes one away


def read_amendment(options: Mapping[str, Any], unset: Texts, command: str) -> Wishes:
    refuse_unknown(options, OPTIONS, command)
    given = {key: value for key, value in options.items() if value is not None}
    taken = _keywords(unset, given)
    fields = _fields(given, command) | relay_fields(given)
    if "cwd" in fields:
        fields["cwd"] = working_folder(fields["cwd"])
    fields |= dict.fromkeys(map(_field, taken))
    changes = {name: it for name, it in fields.items() if name in JobSpec.__struct_fields__}
    validated(changes)
    named = {*given, *taken}
    amendment = Amendment(
        changes=changes,
        hold=bool(fields["hold"]) if "hold" in fields else None,
        wait_for_node=bool(fields.get("wait_for_node")),
        visible_devices=visible_devices() if changes else None,
        replaced=_kinds_replaced(named),
        dependencies=given_dependencies(given),
        begin=fields.get("begin", UNSET),
        max_running=fields.get("max_running", UNSET),
    )
    others = {key: given.get(key) for key in named if OPTIONS[key].fixed}
    return Wishes(amendment, others)


def from_here(connection: Connection, amendment: Amendment) -> str | None:
    """Adjusts it for a machine that is away, and then returns its home."""
    if home := away_home(connection):
        amendment.visible_devices = None
        if any(home in str(amendment.changes.get(name)) for name in _NAME_PATHS):
            amendment.changes["away_home"] = home
    return home


def retry_request(
    ids: list[str], options: Mapping[str, Any], force: bool, downstream: bool
) -> Retry:
    fields = _fields(options, "retry")
    variables, downstream = fields.pop("env", {}), switch("--downstream", downstream)
    return Retry(
        ids=ids, force=force, variables=variables, downstream=downstream, origin=origin(), **fields
    )


def _fields(options: Mapping[str, Any], command: str) -> dict[str, Any]:
    fields = read_fields(options, command)
    if options.get("gpus") is None:  # the job may have several
        fields.pop("gpus", None)
    return fields


def _keywords(unset: Texts, given: Mapping[str, Any]) -> list[str]:
    names = listed(unset) if unset is not None else ()
    keys = [name.lstrip("-").replace("-", "_") for name in names]
    refuse_unknown(keys, OPTIONS, "--unset")
    for key in keys:
        if _field(key) in map(_field, given):
            raise InvalidInput(f"{flag(key)} is both given and unset", "keep one of them")
    return keys


def _field(key: str) -> str:
    return "options" if key == "option" else OPTIONS[key].field or key


def _kinds_replaced(named: set[str]) -> tuple[DependencyKind, ...]:
    """Each of `--after` and its kin replaces its own kind, and `--dependency` all those."""
    if "dependency" in named:
        return tuple(kind for kind in get_args(DependencyKind) if kind != "needs" or kind in named)
    return tuple(kind for key, kind in DEPENDENCY_KINDS.items() if key in named)
