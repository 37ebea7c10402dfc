"""Users and their groups. LDAP may hang, so threads ask, and the loop waits only a moment."""

import ctypes
import grp
import os
import pwd
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache

from taskq_broker.model.directory import Identity
from taskq_protocol.errors import NotReady

_FIRST_WAIT, _LATER_WAIT = 0.05, 0.002
_PATIENCE = 3.0
# An answer is good for this many times what it took, so a fast directory is always up to date.
_REUSE, _LONGEST_REUSE = 50, 30.0
_MOST_THREADS = 32
_MOST_REMEMBERED = 4096
_MOST_GROUPS = 65536

_Question = tuple[str, frozenset[str]]


def identify(user: str, groups: Collection[str]) -> Identity:
    """By user, since a directory may not list a group's members."""
    found = {}
    for name in groups:
        with suppress(KeyError, ValueError):
            found[name] = grp.getgrnam(name).gr_gid
    unknown = frozenset(groups).difference(found)
    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        return Identity(exists=False, unknown_groups=unknown)
    gids = _gids(account.pw_name, account.pw_gid) if found else set()
    return Identity(True, frozenset(name for name in found if found[name] in gids), unknown)


def _gids(user: str, primary: int) -> set[int]:
    """Not by `os.getgrouplist`, which keeps every other thread waiting."""
    gids, count = (ctypes.c_uint32 * _MOST_GROUPS)(), ctypes.c_int(_MOST_GROUPS)
    _libc().getgrouplist(os.fsencode(user), ctypes.c_uint32(primary), gids, ctypes.byref(count))
    return {primary, *gids[: min(count.value, _MOST_GROUPS)]}


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class _Lookup(threading.Thread):
    def __init__(self, ask: Callable[[], Identity]) -> None:
        super().__init__(name="directory", daemon=True)
        self.answer: Identity | None = None
        self.began = self.good_until = time.monotonic()
        self._ask = ask

    def run(self) -> None:
        answer, now = self._ask(), time.monotonic()
        self.good_until = now + min(_REUSE * (now - self.began), _LONGEST_REUSE)
        self.answer = answer


class MachineDirectory:
    def __init__(
        self,
        ask: Callable[[str, Collection[str]], Identity] = identify,
        patience: float = _PATIENCE,
    ) -> None:
        self._ask, self._patience = ask, patience
        self._lookups: dict[_Question, _Lookup] = {}
        self._known: dict[_Question, Identity] = {}  # which stand in while the directory is away

    def look_up(self, user: str, groups: Collection[str]) -> Identity | None:
        question = user, frozenset(groups)
        lookup = self._lookups.get(question)
        if lookup is None or not (lookup.is_alive() or time.monotonic() < lookup.good_until):
            lookup = self._begin(question)
        elif self._is_awaited(lookup):
            lookup.join(_LATER_WAIT)
        if lookup and lookup.answer:
            # A directory that is down says that there is no such user, which would lift limits.
            if lookup.answer.exists:
                self._known[question] = lookup.answer
            return self._known.get(question, lookup.answer)
        if lookup and self._is_awaited(lookup):
            return None
        if question in self._known:
            return self._known[question]
        raise NotReady(
            f"the broker's machine has had no answer about {user} from its directory of users",
            f"try `id {user}` there",
        )

    def _is_awaited(self, lookup: _Lookup) -> bool:
        return time.monotonic() < lookup.began + self._patience

    def _begin(self, question: _Question) -> _Lookup | None:
        now = time.monotonic()
        self._lookups = {
            asked: each
            for asked, each in self._lookups.items()
            if each.is_alive() or now < each.good_until
        }
        if sum(each.is_alive() for each in self._lookups.values()) >= _MOST_THREADS:
            return None
        if len(self._known) > _MOST_REMEMBERED:
            del self._known[next(iter(self._known))]
        lookup = self._lookups[question] = _Lookup(lambda: self._ask(*question))
        lookup.start()
        lookup.join(_FIRST_WAIT)
        return lookup
