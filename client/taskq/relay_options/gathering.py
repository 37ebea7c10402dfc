"""A relay's options, from YAML files, mappings and KEY=VALUE strings, as paths and text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from taskq.bounded import at_most
from taskq.relay_options.expanding import is_variable, read_value
from taskq.text import OsText, wire_text
from taskq.values import one_or_many
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.relays import Options
from taskq_protocol.values.lookalikes import plain
from taskq_protocol.values.units import format_size


def gather_options(
    options: OsText | Mapping[str, Any] | None, option: Mapping[str, Any] | Iterable[str] | None
) -> Options:
    """`options` is a file or what one would hold, and `option` wins over it."""
    base = options if isinstance(options, Mapping) or options is None else _read_file(options)
    if option is not None and not isinstance(option, Mapping):
        option = _assignments(one_or_many(option))
    below, above = _flatten(base or {}), _flatten(option or {})
    replaced = tuple(f"{path}." for path in above)
    kept = (path for path in below if not path.startswith(replaced))
    return {path: below[path] for path in kept} | above


def _assignments(texts: Iterable[str]) -> dict[str, str]:
    given: dict[str, str] = {}
    for text in at_most(limits.OPTION_VALUES, texts, "values for --option"):
        key, *rest = re.split("[=\uff1d]", wire_text("--option", text), maxsplit=1)
        key, value = plain(key), rest[0] if rest else "true"
        if not re.fullmatch(r"-*\w[\w.:-]*", key):
            raise InvalidInput(f"--option: {text!r} names no key", "write --option KEY=VALUE")
        if given.setdefault(_spelled(key), value) != value:
            raise InvalidInput(f"--option: {key} is given twice", "give its values at once: A,B")
    return given


def _spelled(path: str) -> str:
    key, dot, rest = path.lstrip("-").partition(".")
    return key.replace("-", "_") + dot + rest


def _flatten(options: Mapping[str, Any]) -> Options:
    pairs, size = list[tuple[str, str]](), 0
    try:
        for path, value in _leaves("", options):
            pairs.append((path, value))
            size += len(path) + len(value)
            if len(pairs) > limits.OPTION_VALUES:
                raise InvalidInput(f"the options have more than {limits.OPTION_VALUES:,} values")
            if size > limits.COMMAND_BYTES:
                raise InvalidInput(f"the options are over {format_size(limits.COMMAND_BYTES)}")
    except RecursionError:
        raise InvalidInput("the options contain themselves") from None
    flat = {_spelled(path[1:]): value for path, value in pairs if path}
    return {path: read_value(path, value) for path, value in flat.items()}


def _leaves(path: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping | list | tuple) and value:
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{path}.{plain(wire_text('an option', str(key)))}", inner)
    elif isinstance(value, bool) and not is_variable(path[1:]):
        yield path, str(value).lower()
    elif value is None or isinstance(value, Mapping | list | tuple):
        yield path, ""
    else:
        yield path, wire_text(f"the option {path[1:]}", str(value))


def _read_file(file: OsText) -> Mapping[str, Any]:
    from taskq.relay_options.yaml_file import read_options_file

    return read_options_file(file)
