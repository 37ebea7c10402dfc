"""The files through which an agent and its keepers outlive each other.

For each attempt, the agent writes a claim and the keeper a record, both as lines of JSON.
Of one that lasts, the agent also keeps the figures that it has measured.
"""

import json
import os
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from taskq_agent.descriptors import write_all
from taskq_agent.errands import Lane
from taskq_agent.local.bursts import Burst
from taskq_agent.local.claims import SPOOL_VERSION, Claim, Unreadable, is_sound
from taskq_agent.local.records import Entry, Starting, parse_entry
from taskq_agent.shortages import is_shortage
from taskq_protocol.errors import ConfigError
from taskq_protocol.messages.attempts import Key
from taskq_protocol.messages.usage import Consumption

_KINDS = ("claim", "record", "figures")
_ANSWER_SECONDS = 2.0
_LONGEST_RECORD = 64 << 10
_FIGURES_BYTES = 512  # always, so that one write replaces them whole


class Spool:
    """Its disk may hang, so it is reached through a `Lane`, but at the start and in a `Burst`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = str(folder)
        self._unreadable: set[str] = set()
        self._lane = Lane("it", _ANSWER_SECONDS)
        self._burst = Burst(self._folder)
        self._to_close: deque[int] = deque()
        self._to_remove: deque[str] = deque()

    def create(self, claim: Claim) -> tuple[int, int]:
        """Returns the keeper's descriptors: the claim to read, and the record to append to."""

        def undo(files: tuple[int, int]) -> None:
            self.close_later(files)
            self.discard(claim.key)

        fields = msgspec.to_builtins(claim)
        try:
            if (folder := self._burst.folder()) is not None:
                return self._create(claim.key, fields, folder)
            return self._lane.call(lambda: self._create(claim.key, fields), undo)
        except OSError as error:
            if is_shortage(error):
                raise
            why = f"cannot write its spool {self._folder}: {error.strerror}"
            # Not as Unanswered, which would have the launch wait and ask again.
            raise OSError(error.errno, why) from None

    def amend(self, key: str, **changes: object) -> None:
        """On a new line, since a full disk may have cut the last one short."""
        self._lane.call(lambda: self._append(key, changes, b"\n"))

    def record(self, key: str) -> list[Entry] | None:
        """None if the record has gone. Raises OSError if it may be readable later."""
        return self._lane.call(lambda: self.read_record(key))

    def read_record(self, key: str) -> list[Entry] | None:
        try:
            with open(self.path(key, "record"), "rb") as file:
                lines = file.read(_LONGEST_RECORD).split(b"\n")[:-1]
        except OSError as error:
            if is_shortage(error):
                raise
            return None
        return [parse_entry(line) or Starting() for line in lines]

    def close_later(self, descriptors: Iterable[int]) -> None:
        self._to_close.extend(descriptors)

    def remove_later(self, key: str) -> None:
        self._to_remove.append(key)

    def do_chores(self) -> None:
        """`create` does them too, since waking the lane for each would slow short jobs."""
        if self._burst.folder() is None and (self._to_close or self._to_remove):
            with suppress(OSError):
                self._lane.call(self._do_chores)

    def has_entries(self, key: str) -> bool:
        try:
            return os.path.getsize(self.path(key, "record")) > 0
        except OSError as error:
            return not isinstance(error, FileNotFoundError)

    def save_figures(self, key: str, consumption: Consumption) -> None:
        """They are worth no fsync, and no error."""
        with suppress(OSError):
            self._lane.call(partial(self._save_figures, key, consumption))

    def figures(self, key: str) -> Consumption:
        with suppress(OSError, msgspec.DecodeError), open(self.path(key, "figures"), "rb") as file:
            return msgspec.json.decode(file.read(), type=Consumption)
        return Consumption()

    def remove(self, key: str, folder: int | None = None) -> None:
        """Once the attempt is over. An unreadable claim is set aside, for someone to look at."""
        if key in self._unreadable:
            with suppress(OSError):
                old, new = (self.path(key, kind, folder) for kind in ("claim", "unreadable"))
                os.rename(old, new, src_dir_fd=folder, dst_dir_fd=folder)
        self.discard(key, folder)

    def discard(self, key: str, folder: int | None = None) -> None:
        self._unreadable.discard(key)
        for kind in _KINDS:
            with suppress(OSError):
                os.unlink(self.path(key, kind, folder), dir_fd=folder)

    def claims(self) -> list[Claim | Unreadable]:
        names = (name.rpartition(".") for name in os.listdir(self._folder))
        keys = {key for key, _, kind in names if kind in _KINDS and is_sound(key, Key)}
        found = [self._read_claim(key) for key in sorted(keys)]
        self._unreadable = {each.key for each in found if isinstance(each, Unreadable)}
        return found

    def path(self, key: str, kind: str, folder: int | None = None) -> str:
        """Relative to `folder`, if that descriptor of the spool is given."""
        return f"{self._folder}/{key}.{kind}" if folder is None else f"{key}.{kind}"

    def _create(self, key: str, fields: object, folder: int | None = None) -> tuple[int, int]:
        self._do_chores(folder)
        claim, flags = self.path(key, "claim", folder), os.O_CREAT | os.O_EXCL
        with ExitStack() as undo:
            readable = os.open(claim, os.O_RDONLY | flags, 0o600, dir_fd=folder)
            undo.callback(os.close, readable)
            undo.callback(self.discard, key, folder)
            flags |= os.O_WRONLY | os.O_APPEND
            record = os.open(self.path(key, "record", folder), flags, 0o600, dir_fd=folder)
            undo.callback(os.close, record)
            # Last, since a whole claim with no record is taken for an attempt that may have run.
            self._append(key, fields, folder=folder)
            undo.pop_all()
        self._burst.note_answer()
        return readable, record

    def _do_chores(self, folder: int | None = None) -> None:
        with suppress(IndexError):  # a thread that had hung may be at them too
            while self._to_close:
                with suppress(OSError):
                    os.close(self._to_close.popleft())
            while self._to_remove:
                self.remove(self._to_remove.popleft(), folder)

    def _save_figures(self, key: str, consumption: Consumption) -> None:
        descriptor = os.open(self.path(key, "figures"), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, msgspec.json.encode(consumption).ljust(_FIGURES_BYTES))
        finally:
            os.close(descriptor)

    def _read_claim(self, key: str) -> Claim | Unreadable:
        try:
            with open(self.path(key, "claim"), "rb") as file:
                lines = file.read().split(b"\n")
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            return Unreadable(key, str(error.strerror), {}, cut_short=missing)
        fields: dict[str, Any] = {}
        for line in lines:
            with suppress(ValueError, TypeError, RecursionError):
                fields.update(json.loads(line))
        if is_sound(fields.get("version"), int) and fields["version"] > SPOOL_VERSION:
            raise ConfigError(f"{self._folder} was written by a newer taskq", "upgrade taskq")
        if fields.get("key", key) != key:
            return Unreadable(key, "it names another attempt", {}, cut_short=False)
        try:
            return msgspec.convert(fields, Claim)
        except msgspec.ValidationError as error:
            why = str(error) if fields else "it is not JSON"
            return Unreadable(key, why, fields, cut_short=len(lines) == 1)

    def _append(
        self, key: str, fields: object, before: bytes = b"", folder: int | None = None
    ) -> None:
        line = before + json.dumps(fields).encode() + b"\n"
        descriptor = os.open(
            self.path(key, "claim", folder), os.O_WRONLY | os.O_APPEND, dir_fd=folder
        )
        try:
            write_all(descriptor, line)
        finally:
            os.close(descriptor)
