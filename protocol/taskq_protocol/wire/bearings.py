"""What the holder of a key knows of the heads, kept with the key so that it outlasts them."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from taskq_protocol.errors import ConfigError
from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.wire.keys import Credentials, load_credentials, save_credentials


class Bearings:
    def __init__(self, credentials: Credentials, path: Path | None = None) -> None:
        self.credentials, self._path = credentials, path
        self.reached = credentials.address  # the leader, in numbers if a search has found it
        self._last_read = credentials
        self._hints: tuple[str, ...] = ()

    @property
    def heads(self) -> Heads:
        return self.credentials.heads

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.credentials.addresses, *self._hints)))

    @property
    def has_heads(self) -> bool:
        """Whether a broker that is missing may soon be replaced."""
        return bool(self.heads.addresses or self._hints)

    def hint(self, addresses: tuple[str, ...]) -> None:
        """From a standby, which may be out of date, so they are tried and not stored."""
        self._hints = tuple(dict.fromkeys((*addresses, *self._hints)))

    def learn(self, heads: Heads, at: str | None) -> bool:
        """Takes the word of the broker `at` that address, unless it has been succeeded."""
        known = self.credentials
        if heads.is_behind(known.heads):
            return False
        leader = None if at == known.address else at
        self.credentials, self._hints = replace(known, heads=heads, leader=leader), ()
        if self.credentials != known:
            self._store()
        return True

    def refresh(self) -> None:
        """Another process may have learned more."""
        if (stored := self._stored()) and stored != self._last_read:
            self._last_read = stored
            if not stored.heads.is_behind(self.heads):
                self.credentials = replace(
                    self.credentials, heads=stored.heads, leader=stored.leader
                )

    def _stored(self) -> Credentials | None:
        """None after a logout or another login, which must not be undone."""
        with suppress(ConfigError):
            stored = self._path and load_credentials(self._path)
            if stored and stored.keys == self.credentials.keys:
                return stored
        return None

    def _store(self) -> None:
        """If it cannot, the next process learns it all again."""
        stored = self._stored()
        if not (self._path and stored) or self.heads.is_behind(stored.heads):
            return
        with suppress(ConfigError, OSError):
            if self._path.stat().st_uid == os.geteuid():  # under sudo it would become root's
                known = self.credentials
                save_credentials(
                    self._path, replace(stored, heads=known.heads, leader=known.leader)
                )


_of_logins: dict[tuple[Path, str], Bearings] = {}


def of_login(credentials: Credentials, path: Path) -> Bearings:
    """One for all of a process's connections."""
    key = path, f"{credentials.keys.public} {credentials.address}"
    return _of_logins.setdefault(key, Bearings(credentials, path))
