"""config.toml: its sections and keys, and loading it."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from taskq_protocol import limits
from taskq_protocol.errors import ConfigError, InvalidInput
from taskq_protocol.host.config_values import (
    ACCOUNT_NAME,
    READERS,
    ContainerRuntime,
    GpuNames,
    Logins,
)
from taskq_protocol.messages.specs import PROJECT_NAME, Count, Positive, ResourceName
from taskq_protocol.values.lookalikes import described
from taskq_protocol.values.text import decode_text
from taskq_protocol.values.units import format_size, parse_duration, parse_size

Percent = Annotated[float, Meta(gt=0, le=101)]

_LONGEST_HOOK = 12_000  # characters, so that it fits in one message however they are escaped


class Duration(float):
    """Seconds, written as `10m`."""


class Size(int):
    """Bytes, written as `10G`."""


class BrokerConfig(Struct, frozen=True):
    listen: str | None = None
    ledger: str | None = None
    lost_after: Duration | None = None
    max_grace: Duration = Duration(300)
    service_linger: Duration = Duration(10)
    admins: tuple[str, ...] = ()
    show_commands: bool = False
    max_gpus_per_user: Positive | None = None
    max_booking: Duration | None = None
    default_time: Duration | None = None
    max_time: Duration | None = None
    max_shell_time: Duration | None = None
    keep_jobs: Duration = Duration(365 * 86400)
    upload_quota: Size = Size(10 << 30)
    partitions: dict[ResourceName, tuple[str, ...]] = {}  # nodes, or ALL
    default_partition: ResourceName | None = None
    # Zero turns each of these off.
    backup_every: Duration = Duration(3600)
    warn_idle_after: Duration = Duration(1800)
    end_idle_after: Duration = Duration(0)
    end_straying_after: Duration = Duration(0)

    def __post_init__(self) -> None:
        if self.default_time and self.max_time and self.default_time > self.max_time:
            raise ValueError("default_time is longer than max_time")


class AgentConfig(Struct, frozen=True):
    cpus: Positive | None = None
    mem: Size | None = None
    isolation: bool = True
    gpu_names: GpuNames = "auto"
    logins: Logins = "allowed"
    exclude_gpus: tuple[Count, ...] = ()
    resources: dict[ResourceName, Count | bool] = {}  # `true` is a tag
    address: str | None = None
    allow_root: bool = False
    kill_grace: Duration = Duration(30)
    foreign_cooldown: Duration = Duration(60)
    foreign_memory_percent: Percent = 10
    foreign_load_percent: Percent = 10
    idle_load_percent: Percent = 2
    probe_timeout: Duration = Duration(10)
    xid_cooldown: Duration = Duration(1800)
    health_check: str | None = None
    health_check_interval: Duration = Duration(15)
    health_check_timeout: Duration = Duration(30)
    prolog: str | None = None
    prolog_timeout: Duration = Duration(300)
    epilog: str | None = None
    epilog_timeout: Duration = Duration(300)
    log_dir: str | None = None
    keep_logs: Duration = Duration(90 * 86400)
    container_runtime: ContainerRuntime = "auto"
    image_dir: str | None = None
    upload_dir: str | None = None

    def __post_init__(self) -> None:
        timeouts = ("probe_timeout", "health_check_timeout", "prolog_timeout", "epilog_timeout")
        for name in (*timeouts, "health_check_interval"):
            if not getattr(self, name):
                raise ValueError(f"{name} must be more than zero")
        for name in ("health_check", "prolog", "epilog"):
            if "\0" in (text := getattr(self, name) or ""):
                raise ValueError(f"{name} holds a NUL character")
            if name != "health_check" and len(text) > _LONGEST_HOOK:
                raise ValueError(f"{name} is too long; put it in a script, and name that")
        if re.search(r"[\x00-\x1f\\]", self.log_dir or ""):
            raise ValueError("log_dir holds a backslash or a control character; write / in a path")
        if re.search(r"[\x00-\x1f\\:,]", self.image_dir or ""):
            raise ValueError("image_dir holds a character that no runtime takes, such as : or ,")
        if re.search(r"[^\w/.~${}@+-]", self.upload_dir or ""):
            raise ValueError("upload_dir goes into jobs' commands, so it takes no space or quote")


class ProjectConfig(Struct, frozen=True):
    members: tuple[str, ...] = ()  # users, and groups with @ before them
    gpus: Count = 0  # guaranteed
    max_gpus: Count | None = None
    gpu_hours: Annotated[float, Meta(ge=0, le=limits.NUMBER)] | None = None  # a month
    weight: Annotated[float, Meta(ge=1e-6, le=1e6)] = 1

    def __post_init__(self) -> None:
        if self.max_gpus is not None and self.gpus > self.max_gpus:
            raise ValueError(f"gpus is {self.gpus}, which is more than max_gpus allows")


class UserConfig(Struct, frozen=True):
    max_gpus: Count | None = None


class Config(Struct, frozen=True):
    broker: BrokerConfig = BrokerConfig()
    agent: AgentConfig = AgentConfig()
    projects: dict[str, ProjectConfig] = {}  # in the file's order
    users: dict[str, UserConfig] = {}


# What a file that is missing, or has no section, gives. It is known by its identity.
BLANK = Config()

# These have a section for each name, as in [projects.vision].
_NAMED: dict[str, type[Struct]] = {"projects": ProjectConfig, "users": UserConfig}
_KEYS = {
    field.name: _NAMED.get(field.name, field.type).__struct_fields__
    for field in msgspec.structs.fields(Config)
}


def load_config(path: Path) -> Config:
    """The settings in `path`, or the defaults, as `BLANK`, if there are none."""
    try:
        table = _parse(_read(path), path)
        _check_keys(table, path)
        _in_one_form(table, path)
        _check_named_values(table)
        return msgspec.convert(table, Config, dec_hook=_read_unit) if table else BLANK
    except FileNotFoundError:
        if path.is_symlink():  # as to a disk that is not mounted
            raise ConfigError(f"cannot read {path}: what it links to is missing") from None
        return BLANK
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise ConfigError(f"{path}: {str(error).replace('`$.', '`')}") from None


def _read(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(limits.CONFIG_BYTES + 1)
    if len(data) > limits.CONFIG_BYTES:
        raise ConfigError(f"{path} is too large; the limit is {format_size(limits.CONFIG_BYTES)}")
    return decode_text(data)


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path}: it is nested too deep") from None
    except tomllib.TOMLDecodeError as error:
        hint = None
        if "\0" in text:
            hint = "save it as UTF-8"
        elif at := re.search(r"line (\d+), column (\d+)", str(error)):
            line = text.split("\n")[int(at[1]) - 1]
            found = line[int(at[2]) - 1 :][:1]
            if not found.isascii():
                hint = f"that is {described(found)}; type it again in ASCII"
            elif found == "`":
                hint = "take out the lines of backticks"
            elif "\\" in line:
                hint = "a backslash starts an escape, except in 'single quotes'"
            elif re.match(r'\s*\w+\s*=[^"\']*$', line):
                hint = 'put text, sizes and durations in quotes: "10m"; write true or false'
        raise ConfigError(f"{path}: {error}", hint) from None


def _check_keys(table: dict[str, Any], path: Path) -> None:
    for section, settings in table.items():
        if not isinstance(settings, dict):
            raise ConfigError(f"{path}: {section!r} is outside any section", _nearest_key(section))
        if section not in _KEYS:
            nearest = difflib.get_close_matches(section.lower(), _KEYS, 1, 0)[0]
            raise ConfigError(f"{path}: unknown section [{section}]", f"did you mean [{nearest}]?")
        for name in settings if section in _NAMED else ():
            _check_name(section, name, settings[name], path)
    for section, title, settings in _sections(table):
        for key in (key for key in settings if key not in _KEYS[section]):
            hint = _nearest_key(key, section)
            if section in _NAMED and isinstance(settings[key], dict):
                name = f"{title.partition('.')[2]}.{key}"
                hint = f'a name with a dot needs quotes: [{section}."{name}"]'
            raise ConfigError(f"{path}: unknown key {key!r} in [{title}]", hint)


def _check_name(section: str, name: str, settings: object, path: Path) -> None:
    if not isinstance(settings, dict):
        raise ConfigError(
            f"{path}: {name!r} is directly under [{section}]",
            f"give each a section of its own, [{section}.NAME], with {', '.join(_KEYS[section])}",
        )
    if section == "projects" and not re.match(PROJECT_NAME, name):
        hint = "use up to 64 letters, digits and . _ -"
        raise ConfigError(f"{path}: a project cannot be named {name!r}", hint)
    if section == "users" and not re.fullmatch(ACCOUNT_NAME, name):
        hint = "[users.NAME] is for one user; a project can limit a group"
        raise ConfigError(f"{path}: {name!r} is not a user's name", hint)


def _sections(table: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The kind, the title and the settings of each."""
    for section, settings in table.items():
        if section in _NAMED:
            yield from ((section, f"{section}.{name}", its) for name, its in settings.items())
        else:
            yield section, section, settings


def _check_named_values(table: dict[str, Any]) -> None:
    """Of the whole file, msgspec would not say under which name the fault is."""
    for section, title, settings in (each for each in _sections(table) if each[0] in _NAMED):
        try:
            msgspec.convert(settings, _NAMED[section])
        except msgspec.ValidationError as error:
            what, _, key = str(error).partition(" - at `$")
            raise ValueError(f"{what} - at `{title}{key or '`'}") from None


def _nearest_key(key: str, within: str | None = None) -> str:
    if within in _NAMED and key in _KEYS["broker"] + _KEYS["agent"]:
        return f"it belongs in [{'broker' if key in _KEYS['broker'] else 'agent'}]"
    if within in _NAMED:
        return f"did you mean {difflib.get_close_matches(key.lower(), _KEYS[within], 1, 0)[0]!r}?"
    sections = {known: section for section, keys in _KEYS.items() for known in keys}
    nearest = difflib.get_close_matches(key.lower(), sections, 1, 0)[0]
    section = sections[nearest]
    return f"did you mean {nearest!r} in [{section}{'.NAME' * (section in _NAMED)}]?"


def _read_unit(kind: type, value: object) -> object:
    try:
        return kind((parse_size if kind is Size else parse_duration)(str(value)))
    except InvalidInput as error:
        raise ValueError(str(error)) from None


def _in_one_form(table: dict[str, Any], path: Path) -> None:
    for _, section, settings in _sections(table):
        for key in settings.keys() & READERS.keys():
            try:
                settings[key] = READERS[key](settings[key])
            except InvalidInput as error:
                raise ConfigError(f"{path}: {section}.{key}: {error.message}", error.hint) from None
