"""How one config.toml differs from another, key by key."""

from collections.abc import Collection, Iterator

import msgspec
from msgspec import Struct

from taskq_protocol.errors import ConfigError
from taskq_protocol.host.config import BLANK, Config, Duration, Size
from taskq_protocol.messages.administration import Reconfigured, SettingChange
from taskq_protocol.values.units import format_duration, format_size

_LONGEST_VALUE = 200


def outcome(
    running: Config, read: Config, sections: Collection[str], fixed: Collection[str]
) -> Reconfigured:
    """Of a daemon that goes by `sections`, and takes the `fixed` keys only when it starts."""
    changes = [each for each in differences(running, read) if each.section in sections]
    return Reconfigured(
        applied=[each for each in changes if each.key not in fixed],
        need_restart=[each for each in changes if each.key in fixed],
    )


def refuse_a_blank(running: Config, read: Config, sections: Collection[str]) -> None:
    """A failed copy or a full disk leaves such a file, and it would drop every limit."""
    if read is BLANK and outcome(running, read, sections, fixed=()).applied:
        raise ConfigError(
            "config.toml is missing or empty, so the settings stay as they are",
            "to go back to the defaults, leave the line [broker] or [agent] in it",
        )


def differences(old: Config, new: Config) -> list[SettingChange]:
    before, after = dict(_settings("", old)), dict(_settings("", new))
    shared = old.projects.keys() & new.projects.keys()
    for table, config in ((before, old), (after, new)):  # their order settles each user's default
        table["projects"] = tuple(name for name in config.projects if name in shared)
    return [
        SettingChange(key, _shown(before.get(key)), _shown(after.get(key)))
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _settings(key: str, value: object) -> Iterator[tuple[str, object]]:
    table = msgspec.structs.asdict(value) if isinstance(value, Struct) else value
    if isinstance(table, dict):
        for name, inner in table.items():
            yield from _settings(f"{key}.{name}" if key else name, inner)
    else:
        yield key, value


def _shown(value: object) -> str | None:
    match value:
        case None:
            return None
        case Duration():
            return format_duration(value)
        case Size():
            return format_size(value)
        case bool():
            return str(value).lower()
        case float():
            return f"{value:g}"
    text = f"[{', '.join(map(str, value))}]" if isinstance(value, tuple) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
