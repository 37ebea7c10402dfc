"""Task managers whose tasks go through a relay, which they add as the user's own."""

import os
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, ClassVar, cast

from taskq.client import Client
from taskq.managers.base import TaskManager
from taskq.managers.entrypoints import PathText, read_script, script_at, script_text
from taskq.relay_options.expanding import with_variables
from taskq.relay_options.gathering import gather_options
from taskq.submit.command import Command
from taskq.submit.options import SubmitOptions
from taskq_protocol.host.home import host_name
from taskq_protocol.messages.relays import Options, RelayKind
from taskq_protocol.wire import codec

Config = PathText | Mapping[str, Any] | None

_NEVER_OURS = {"project"}  # a relayed job is charged by its own scheduler, to a project of that
# With other values of these, the same options lead to another cluster or account.
_WHEREABOUTS = (
    *("HOME", "SLURM_CONF", "SLURM_CONF_SERVER", "SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT"),
    *("VOLC_REGION", "VOLC_ACCESSKEY"),
)


class RelayTaskManager(TaskManager):
    """The keywords of `submit` are the backend's options, or else those of `Client.submit`."""

    _KIND: ClassVar[RelayKind]
    _MAX_JOBS: ClassVar[int | None] = None

    def __init__(
        self,
        config_file: Config = None,
        *,
        client: Client | None = None,
        ssh: str | None = None,
        map: Mapping[Any, Any] | Iterable[str] | None = None,
        setup: str | None = None,
        max_jobs: int | None = None,
        **config: Any,
    ) -> None:
        """`config_file` is a YAML file of the backend's options, and `config` wins over it.

        `ssh`, `map`, `setup` and `max_jobs` are as in `taskq relay add`. The relay is named
        after its settings, so that the next run of the program finds it, and no other changes it.
        """
        super().__init__(client=client)
        self._options = gather_options(self._read(config_file), self._read(config))
        self._ssh, self._mapped = ssh, bool(map)
        settings: dict[str, Any] = {
            "options": self._options,
            "ssh": ssh,
            "map": map if map is None or isinstance(map, str | Mapping) else list(map),
            "setup": setup,
            "max_jobs": self._MAX_JOBS if max_jobs is None else max_jobs,
        }
        identity = [repr(settings), host_name(), *(os.environ.get(name) for name in _WHEREABOUTS)]
        self.relay = f"{self._KIND}-{blake2b(codec.pack(identity), digest_size=4).hexdigest()}"
        self.client.relays.add(self.relay, self._KIND, **settings)

    def _job(self, entrypoint: PathText, config: dict[str, Any]) -> tuple[Command, SubmitOptions]:
        own = {
            key: value
            for key, value in config.items()
            if key in SubmitOptions.__annotations__.keys() - _NEVER_OURS
            and not self._is_backends(key, value)
        }
        backends = self._read({key: value for key, value in config.items() if key not in own})
        given = gather_options(own.pop("options", None), own.pop("option", None))
        options = cast(SubmitOptions, {"on": self.relay} | own)
        options["option"] = gather_options(given, backends)
        return self._command(entrypoint, options), options

    def _command(self, entrypoint: PathText, options: SubmitOptions) -> Command:
        """Like sbatch and qsub, it takes a script as it is now, wherever that lies."""
        script = script_at(entrypoint)
        if self._ssh and script:  # its text travels, and its path leads to what lies beside it
            is_bare = read_script(script, 2) != b"#!" and script.suffix == ".sh"
            return ["bash", entrypoint] if is_bare else [entrypoint]
        if not script and not any(line[:1] == "#" for line in os.fspath(entrypoint).splitlines()):
            return os.fspath(entrypoint)
        folder = None if self._ssh else with_variables(self._options, here=True).get("folder")
        return [
            self._copy(
                script_text(entrypoint, self._python), script.name if script else "task.sh", folder
            )
        ]

    def _read(self, config: Config) -> Options:
        """The options, in the relay's spelling."""
        options = {}
        for path, value in gather_options(config, None).items():
            key, dot, rest = path.partition(".")
            if spelled := self._spell(key):
                options[spelled + dot + rest] = value
        return options

    def _spell(self, key: str) -> str | None:
        """What the relay calls an option, or None to leave it out."""
        return key

    def _is_backends(self, key: str, value: object) -> bool:
        """Whether this keyword of `Client.submit` means something else to the backend."""
        return False
