"""Users' names. Names, not uids, cross between machines."""

import os
import pwd
import re
import time
from functools import lru_cache

from taskq_protocol.messages.administration import USER_NAME

_CACHE_SECONDS = 60
_FIRST_ORDINARY_UID = 1000
_SYSTEMD_UIDS_AND_NOBODY = range(61184, 65536)


def user_name(uid: int) -> str:
    """The account's name, or its number if it has none, as in many containers."""
    return _look_up(uid, int(time.monotonic() // _CACHE_SECONDS))


def is_a_system_uid(uid: int) -> bool:
    return uid < _FIRST_ORDINARY_UID or uid in _SYSTEMD_UIDS_AND_NOBODY


def system_accounts() -> tuple[str, ...]:
    """Those of this machine alone. To list a directory service's could take minutes."""
    with open("/etc/passwd", encoding="utf-8", errors="replace") as file:
        entries = [fields for line in file if len(fields := line.split(":")) > 2]
    return tuple(it[0] for it in entries if it[2].isdecimal() and is_a_system_uid(int(it[2])))


@lru_cache(maxsize=4096)
def _look_up(uid: int, period: int) -> str:  # a directory service can be slow
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def sudoer() -> str | None:
    """The user who became root with sudo to run this process."""
    text = os.environ.get("SUDO_UID", "") if os.geteuid() == 0 else ""
    if not (text.isdecimal() and len(text) <= 10 and (uid := int(text))):
        return None
    return name if re.match(USER_NAME, name := user_name(uid)) else str(uid)


def actor_name(user: str, sudoer: str | None) -> str:
    """Who did something, for the record. Root can claim anything, so it gives no rights."""
    return f"{sudoer} (sudo)" if sudoer else user
