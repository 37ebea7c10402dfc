"""A relay as its agent keeps it: what the user gave, and what checking it found."""

import posixpath
import re
from typing import NamedTuple

from msgspec import Struct

from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages.nodes import UNCOUNTED
from taskq_protocol.messages.relays import Abilities, Options, RelayProfile, RelaySpec, relay_node
from taskq_protocol.messages.specs import RESOURCE_NAME
from taskq_protocol.values.units import parse_duration

# The options that every kind of relay has, and that no job can change.
OWN_KEYS = ("poll_interval", "result_timeout", "resources", "resources.*")


class OwnOptions(NamedTuple):
    poll_interval: float
    result_timeout: float  # how late a shared disk or the accounting may show a result
    resources: dict[str, int]

    @classmethod
    def read(cls, options: Options) -> "OwnOptions":
        resources = {}
        for path, count in options.items():
            section, _, name = path.partition(".")
            if section == "resources" and (name or count):
                if not (re.match(RESOURCE_NAME, name) and re.fullmatch(r"\d{1,9}|true", count)):
                    raise Refused(f"{path} must give counts", "write `resources: {NAME: 2}`")
                resources[name] = UNCOUNTED if count == "true" else int(count)
        return cls(
            max(0.05, _seconds(options, "poll_interval", "10s")),
            _seconds(options, "result_timeout", "90s"),
            resources,
        )


class CheckResult(Struct, frozen=True, kw_only=True):
    abilities: Abilities = Abilities()
    array_size: int = 0  # above every index of the backend's arrays; 0 if it has none
    array_tasks: int | None = None  # the most in one of them, if that is fewer
    per_slot: tuple[str, ...] = ()  # the resources that Grid Engine counts once for each slot
    has_pyxis: bool = False  # which lets Slurm run an --image
    notes: tuple[str, ...] = ()


class Definition(Struct, frozen=True, kw_only=True):
    id: str
    owner: str | None
    spec: RelaySpec
    findings: CheckResult = CheckResult()

    @property
    def node(self) -> str:
        return relay_node(self.owner, self.spec.name)

    @property
    def settings(self) -> OwnOptions:
        return OwnOptions.read(self.spec.options)

    @property
    def profile(self) -> RelayProfile:
        return RelayProfile(
            id=self.id,
            kind=self.spec.kind,
            ssh=self.spec.ssh,
            maps=self.spec.maps,
            max_jobs=self.spec.max_jobs,
            crosses=self.spec.crosses,
            abilities=self.findings.abilities,
        )

    def translate(self, path: str) -> str:
        """What the other side calls `path`, by the longest --map that covers it."""
        for here in sorted(self.spec.maps, key=len, reverse=True):
            if f"{path}/".startswith(f"{here.rstrip('/')}/"):
                rest = path[len(here) :].lstrip("/")
                return posixpath.join(self.spec.maps[here], rest) if rest else self.spec.maps[here]
        return path


def _seconds(options: Options, key: str, default: str) -> float:
    try:
        return parse_duration((options.get(key) or default).lower())  # these are never months
    except InvalidInput as error:
        raise Refused(f"{key}: {error.message}", error.hint) from None
