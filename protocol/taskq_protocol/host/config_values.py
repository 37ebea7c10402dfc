"""The many ways in which people write some values of config.toml, each brought to one form."""

import pwd
import re
from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.values.lookalikes import INVISIBLE, SPACES, plain
from taskq_protocol.values.units import parse_age, parse_duration

GpuNames = Literal["auto", "numbers", "uuids"]
Logins = Literal["allowed", "no-gpus"]
ContainerRuntime = Literal["auto", "apptainer", "podman", "none"]

ACCOUNT_NAME = r"\w[\w.@\\+ -]*\$?"
_FOR_EVER = f"{limits.DURATION_YEARS}y"


def _items(value: object) -> list[object]:
    """Of a list or one value, where text may hold several, with commas between."""
    items: list[object] = []
    for item in value if isinstance(value, list) else [value]:
        items += (
            filter(None, map(plain, plain(item).split(","))) if isinstance(item, str) else [item]
        )
    return items


def _users(value: object) -> list[object]:
    users = _items(value)
    for user in users:
        if isinstance(user, str) and not re.fullmatch(ACCOUNT_NAME, user):
            raise InvalidInput(f"{user!r} is not a user's name", 'write ["alice", "bob"]')
        if isinstance(user, str) and " " in user and not _is_a_user(user):
            raise InvalidInput(f"there is no user {user!r}", 'write ["alice", "bob"]')
    return users


def _members(value: object) -> list[object]:
    members = _items(value)
    for member in members:
        if not (isinstance(member, str) and re.fullmatch(f"@{ACCOUNT_NAME}", member)):
            _users([member])
    return members


def _is_a_user(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False


def _partitions(value: object) -> object:
    from taskq_protocol.slurm import hostlists

    if not isinstance(value, dict):
        raise InvalidInput("it takes a table", 'write { gpu = "gpu[1-4]", debug = "ALL" }')
    lists = {name: its if isinstance(its, list) else [its] for name, its in value.items()}
    return {name: hostlists.expand(",".join(map(str, its))) for name, its in lists.items()}


def _indices(value: object) -> list[object]:
    return list(map(_count, _items(value)))


def _count(value: object) -> object:
    return int(plain(value)) if isinstance(value, str) and plain(value).isdecimal() else value


def _number(value: object) -> object:
    is_text = isinstance(value, str) and re.fullmatch(r"\d*\.?\d+", plain(value))
    return float(plain(str(value))) if is_text else value


def _percent(value: object) -> object:
    if isinstance(value, str) and (sign := re.fullmatch(r"(\d*\.?\d+) ?%", plain(value))):
        return float(sign[1])
    value = _number(value)
    if isinstance(value, float) and 0 < value < 1:
        raise InvalidInput(
            f"{value:g} could be a fraction or a percentage",
            f'write {value * 100:g} or "{value:g}%"',
        )
    return value


def _off_or_duration(value: object) -> object:
    return "0s" if _is_never(value) else value


def _patience(value: object, parse: Callable[[str], float] = parse_duration) -> object:
    """How long until something is given up. Zero is `never` for other keys, so it is refused."""
    if _is_never(value):
        return _FOR_EVER
    if plain(str(value)) == "0" or not parse(str(value)):
        raise InvalidInput("zero could mean at once or never", 'write "1s" or "forever"')
    return value


def _time_limit(value: object) -> object:
    """Slurm reads a bare number as minutes, and has its own words for no limit."""
    text = plain(str(value)).lower()
    if text in ("never", "forever", "none", "unlimited", "infinite"):
        return None
    if re.fullmatch(r"[\d.]+", text) or not parse_duration(str(value)):
        raise InvalidInput(f"{text} is no time limit", 'write "30m", "12h", "7d" or "forever"')
    return value


def _is_never(value: object) -> bool:
    return isinstance(value, str) and plain(value).lower() in ("never", "forever")


def _address(value: object) -> object:
    if isinstance(value, str) and not re.fullmatch(r"[\w.-]*|[\w.%]*(:[\w.%]*){2,}", plain(value)):
        raise InvalidInput(f"{value!r} is not a host's name or address", "give it without a port")
    return _plain(value)


def _one_of(choices: object, value: object) -> object:
    name = plain(str(value)).lower()
    if name not in get_args(choices):
        *others, last = (f'"{each}"' for each in get_args(choices))
        raise InvalidInput(f"taskq cannot use {value!r}", f"write {', '.join(others)} or {last}")
    return name


def _database_url(value: object) -> object:
    from taskq_protocol.values.database_urls import parse_database_url

    return parse_database_url(value)


def _plain(value: object) -> object:
    return plain(value) if isinstance(value, str) else value


def _trimmed(value: object) -> object:
    return value.strip(f" {SPACES}{INVISIBLE}") if isinstance(value, str) else value


# For the keys that people write in more ways than their types allow.
READERS: dict[str, Callable[[object], object]] = {
    "listen": _plain,
    "ledger": _database_url,
    "admins": _users,
    "partitions": _partitions,
    "backup_every": _off_or_duration,
    "lost_after": _patience,
    **dict.fromkeys(("default_time", "max_time", "max_shell_time"), _time_limit),
    **dict.fromkeys(("keep_jobs", "keep_logs"), partial(_patience, parse=parse_age)),
    **dict.fromkeys(("warn_idle_after", "end_idle_after", "end_straying_after"), _off_or_duration),
    **dict.fromkeys(("max_gpus_per_user", "cpus"), _count),
    "members": _members,
    **dict.fromkeys(("gpus", "max_gpus"), _count),
    **dict.fromkeys(("gpu_hours", "weight"), _number),
    "exclude_gpus": _indices,
    "address": _address,
    **dict.fromkeys(("log_dir", "image_dir", "upload_dir"), _trimmed),
    "container_runtime": partial(_one_of, ContainerRuntime),
    "gpu_names": partial(_one_of, GpuNames),
    "logins": partial(_one_of, Logins),
    **dict.fromkeys(("foreign_memory_percent", "foreign_load_percent"), _percent),
    "idle_load_percent": _percent,
}
