"""The agent's state folder, and the identity that comes from it."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from taskq_agent.state_copies import place_of
from taskq_protocol.errors import ConfigError, InvalidInput
from taskq_protocol.host.clock import boot_id
from taskq_protocol.host.files import write_durably
from taskq_protocol.host.home import host_name
from taskq_protocol.messages.nodes import NODE_NAME

STATE_VERSION = 1


class Identity(NamedTuple):
    name: str
    state_id: str
    boot: str
    seat: str | None = None  # this very folder, in this boot: no copy of it has the same


def check_name(name: str | None) -> str | None:
    if name is not None and (not re.fullmatch(NODE_NAME, name) or name == "local"):
        raise InvalidInput(
            f"{name!r} cannot name a node", "use up to 64 letters, digits, '.', '_' and '-'"
        )
    return name


def load_identity(folder: Path, name: str | None) -> Identity:
    """A node keeps the name that it first had, so that its jobs and logs stay its own."""
    check_name(name)
    path = folder / "identity.json"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        stored = json.loads(path.read_bytes()) if path.exists() else None
        if stored and stored["version"] > STATE_VERSION:
            raise ConfigError(f"{folder} was written by a newer taskq", "upgrade taskq")
        current = stored or {"version": STATE_VERSION, "id": os.urandom(8).hex(), "name": _host()}
        current = {**current, "name": name or current["name"]}
        if current != stored:
            write_durably(path, json.dumps(current).encode())
        boot, seat = f"{current['id']}/{boot_id()}", place_of(folder, boot_id())
        return Identity(current["name"], current["id"], boot, seat)
    except OSError as error:
        raise ConfigError(f"cannot use {folder}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise ConfigError(f"{path} is damaged", "delete it to start as a new node") from None


def _host() -> str:
    name = host_name()
    return name if re.fullmatch(NODE_NAME, name) and name != "local" else "node"
