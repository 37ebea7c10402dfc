"""What no restore may undo: revoked keys, and ids that were given out.

It has a file of its own beside the ledger, so that it outlasts damage to that.
"""

import logging
from pathlib import Path

import msgspec
from msgspec import Struct

from taskq_broker.ledger import sql
from taskq_broker.ledger.backing_up import ID_STEPS
from taskq_protocol.errors import ConfigError
from taskq_protocol.host.files import write_durably

log = logging.getLogger(__name__)

_VERSION = 1


class Irrevocable(Struct):
    version: int = _VERSION
    revoked_keys: set[str] = set()
    last_ids: dict[str, int] = {}  # by table; exact only to the step that a restore skips to

    def add(self, other: "Irrevocable") -> None:
        self.revoked_keys |= other.revoked_keys
        for table, last in other.last_ids.items():
            self.last_ids[table] = max(last, self.last_ids.get(table, 0))

    def essence(self) -> object:
        """What must be on disk. It changes seldom."""
        steps = [self.last_ids.get(table, 0) // step for table, step in ID_STEPS.items()]
        return frozenset(self.revoked_keys), steps, self.last_ids.get(sql.TERMS, 0)


def path_beside(ledger: Path) -> Path:
    return ledger.with_name("irrevocable.json")


def load(ledger: Path) -> Irrevocable | None:
    path = path_beside(ledger)
    try:
        found = msgspec.json.decode(path.read_bytes(), type=Irrevocable)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        log.warning("cannot read %s: %s", path, error)
        return None
    if found.version > _VERSION:
        raise ConfigError(f"{path} was written by a newer taskq", "upgrade taskq")
    return found


def save(ledger: Path, facts: Irrevocable) -> None:
    write_durably(path_beside(ledger), msgspec.json.encode(facts, order="deterministic"))
