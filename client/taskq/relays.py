"""Adding, listing and removing relays from Python: `Client.relays`."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any, cast

from taskq.away import away_home
from taskq.connection import Connection
from taskq.relay_options.expanding import expand_if, read_value, with_variables
from taskq.relay_options.gathering import gather_options
from taskq.submit.environment import working_folder
from taskq.text import OsText, wire_text
from taskq.values import one_or_many, path, whole_number
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages import relays
from taskq_protocol.messages.administration import Done
from taskq_protocol.messages.nodes import NODE_NAME
from taskq_protocol.messages.relays import RELAY_KINDS, SSH_HOST, RelayInfo, RelayKind, RelaySpec

# What a relay's own calls take from the adder's environment. A shared one gets only the first set.
_SITE = (
    "PATH LD_LIBRARY_PATH SLURM_CONF SLURM_CONF_SERVER SSL_CERT_FILE VOLC_REGION "
    "SGE_ROOT SGE_CELL SGE_CLUSTER_NAME SGE_QMASTER_PORT SGE_EXECD_PORT"
)
_PERSONAL = "HOME SSH_AUTH_SOCK KRB5CCNAME SLURM_JWT"
_CLOUD = (
    "VOLC_ACCESSKEY VOLC_SECRETKEY HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy"
)

_CONNECT_SECONDS = 3.0


class Relays:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._call = connection, connection.call

    def add(
        self,
        name: str,
        kind: str,
        *,
        options: OsText | Mapping[str, Any] | None = None,
        option: Mapping[str, Any] | Iterable[str] | None = None,
        ssh: str | None = None,
        map: Mapping[OsText, OsText] | Iterable[str] | None = None,
        setup: str | None = None,
        max_jobs: int | None = None,
        shared: bool = False,
        node: str | None = None,
    ) -> RelayInfo:
        """Returns once the agent has checked and stored the relay. It replaces one of that name.

        The keywords are the options of `taskq relay add`. `options` is a YAML file or a mapping.
        """
        if kind not in RELAY_KINDS:
            raise InvalidInput(f"there is no relay kind {kind!r}", f"use {', '.join(RELAY_KINDS)}")
        if ssh is not None and not re.fullmatch(SSH_HOST, ssh):
            raise InvalidInput(
                f"--ssh: {ssh!r} is not a host", "write [USER@]HOST; the rest goes in ~/.ssh/config"
            )
        most = relays.DEFAULT_MAX_JOBS if max_jobs is None else max_jobs
        is_away = away_home(self._connection) is not None
        here = ssh is None and node is None and not (shared or is_away) and kind != "volcengine"
        spec = RelaySpec(
            name=_name(name, "a relay"),
            kind=cast(RelayKind, str(kind)),
            options=with_variables(gather_options(options, option), here=here),
            ssh=ssh,
            maps=_maps(map or {}, here=here),
            setup=wire_text("--setup", setup) if setup else None,
            max_jobs=whole_number("--max-jobs", most, least=1),
            shared=bool(shared),
            environment=_environment(kind, shared, is_away),
        )
        request = relays.AddRelay(spec, None if node is None else _name(node, "a node"))
        added = self._call(request, relays.RelayAdded)
        for note in added.notes:
            self._connection.notify(note)
        # Its session opens a moment later, and a program may look at once.
        relay, deadline = added.relay, time.monotonic() + _CONNECT_SECONDS
        while relay.state == "unreachable" and time.monotonic() < deadline:
            time.sleep(0.02)
            found = (
                each for each in self.list() if (each.name, each.shared) == (name, spec.shared)
            )
            relay = next(found, relay)
        return relay

    def list(self) -> list[RelayInfo]:
        """One's own relays and the shared ones."""
        return self._call(relays.ListRelays(), relays.RelayList).relays

    def remove(self, name: str, *, shared: bool = False, force: bool = False) -> str:
        """With `force`, jobs that it still holds are lost to taskq, and are not cancelled."""
        return self._call(relays.RemoveRelay(_name(name, "a relay"), shared, force), Done).message


def _name(name: str, what: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(NODE_NAME, name) or name == "local":
        raise InvalidInput(
            f"{name!r} cannot name {what}", "use up to 64 letters, digits, '.', '_' and '-'"
        )
    return name


def _maps(given: Mapping[OsText, OsText] | Iterable[str], *, here: bool) -> dict[str, str]:
    pairs: Iterable[tuple[OsText, OsText]]
    pairs = given.items() if isinstance(given, Mapping) else map(_folders, one_or_many(given))
    maps: dict[str, str] = {}
    for local, remote in pairs:
        if not local or not remote:
            raise InvalidInput("--map needs two folders", "write --map LOCAL=REMOTE")
        folder = working_folder(path("--map", local))
        there = expand_if(here, "--map", read_value("folder", wire_text("--map", remote)))
        if maps.setdefault(folder, there) != there:
            raise InvalidInput(f"--map: {folder} is given twice", "keep one of them")
    return maps


def _folders(text: str) -> tuple[str, str]:
    local, *remote = re.split("[=\uff1d]", text, maxsplit=1)
    if remote and re.search(r"[, ][/~$].*=", remote[0]):
        raise InvalidInput(f"--map: {text!r} holds two pairs", "give each a --map of its own")
    return local, "".join(remote)


def _environment(kind: str, shared: bool, is_away: bool) -> dict[str, str]:
    """A laptop's paths, agent and proxies are of no use on a node, but a cloud's keys are."""
    names = _SITE if shared else f"{_SITE} {_PERSONAL} {_CLOUD if kind == 'volcengine' else ''}"
    wanted = (name for name in names.split() if not is_away or name.startswith("VOLC_"))
    return {name: os.environ[name] for name in wanted if name in os.environ}
