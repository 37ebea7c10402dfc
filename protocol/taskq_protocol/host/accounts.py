"""Users' names. Names, not uids, cross between machines."""

import os
import pwd
import time
from functools import lru_cache

_CACHE_SECONDS = 60


def user_name(uid: int) -> str:
    """The account's name, or its number if it has none, as in many containers."""
    return _look_up(uid, int(time.monotonic() // _CACHE_SECONDS))


@lru_cache(maxsize=4096)
def _look_up(uid: int, period: int) -> str:  # a directory service can be slow
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def sudo_uid() -> int | None:
    """Of the user who became root with sudo to run this process."""
    text = os.environ.get("SUDO_UID", "") if os.geteuid() == 0 else ""
    return (int(text) or None) if text.isdecimal() and len(text) <= 10 else None


def actor_name(user: str, sudo_uid: int | None) -> str:
    """Who did something, for the record. Root can claim anything, so it gives no rights."""
    return user if sudo_uid is None else f"{user_name(sudo_uid)} (sudo)"
