"""config.toml."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from taskq_protocol.errors import ConfigError, InvalidInput
from taskq_protocol.specs import Count, Positive, ResourceName
from taskq_protocol.text import decode_text
from taskq_protocol.units import parse_duration, parse_size

Percent = Annotated[float, Meta(gt=0, le=101)]


class Duration(float):
    """Seconds, written as `10m`."""


class Size(int):
    """Bytes, written as `10G`."""


class BrokerConfig(Struct, frozen=True):
    listen: str | None = None
    lost_after: Duration = Duration(600)
    admins: tuple[str, ...] = ()
    max_gpus_per_user: Positive | None = None
    keep_jobs: Duration = Duration(365 * 86400)
    # Zero turns each of these off.
    warn_idle_after: Duration = Duration(1800)
    end_idle_after: Duration = Duration(0)
    end_straying_after: Duration = Duration(0)


class AgentConfig(Struct, frozen=True):
    cpus: Positive | None = None
    mem: Size | None = None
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
    log_dir: str | None = None
    keep_logs: Duration = Duration(90 * 86400)

    def __post_init__(self) -> None:
        if not self.probe_timeout:
            raise ValueError("probe_timeout must be more than zero")
        if "\0" in (self.log_dir or ""):
            raise ValueError("log_dir holds a NUL byte")


class Config(Struct, frozen=True):
    broker: BrokerConfig = BrokerConfig()
    agent: AgentConfig = AgentConfig()


_KEYS = {field.name: field.type.__struct_fields__ for field in msgspec.structs.fields(Config)}


def load_config(path: Path) -> Config:
    """The settings in `path`, or the defaults if there is no such file."""
    try:
        table = tomllib.loads(decode_text(path.read_bytes()))
        _check_keys(table, path)
        return msgspec.convert(table, Config, dec_hook=_read_unit)
    except FileNotFoundError:
        return Config()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise ConfigError(f"{path}: {str(error).replace('`$.', '`')}") from None


def _check_keys(table: dict[str, Any], path: Path) -> None:
    for section, settings in table.items():
        if not isinstance(settings, dict):
            raise ConfigError(f"{path}: {section!r} is outside any section", _nearest_key(section))
        if section not in _KEYS:
            nearest = difflib.get_close_matches(section.lower(), _KEYS, 1, 0)[0]
            raise ConfigError(f"{path}: unknown section [{section}]", f"did you mean [{nearest}]?")
        for key in settings:
            if key not in _KEYS[section]:
                raise ConfigError(f"{path}: unknown key {key!r} in [{section}]", _nearest_key(key))


def _nearest_key(key: str) -> str:
    sections = {known: section for section, keys in _KEYS.items() for known in keys}
    nearest = difflib.get_close_matches(key.lower(), sections, 1, 0)[0]
    return f"did you mean {nearest!r} in [{sections[nearest]}]?"


def _read_unit(kind: type, value: object) -> object:
    try:
        return kind((parse_size if kind is Size else parse_duration)(str(value)))
    except InvalidInput as error:
        raise ValueError(str(error)) from None
