"""A relay's options, from YAML files, mappings and KEY=VALUE strings, as paths and text."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from taskq.text import OsText, wire_text
from taskq_protocol.errors import InvalidInput
from taskq_protocol.relays import Options
from taskq_protocol.text import decode_text

_MOST_VALUES = 10_000


def gather_options(
    options: OsText | Mapping[str, Any] | None, option: Mapping[str, Any] | Iterable[str] | None
) -> Options:
    """`options` is a file or what one would hold, and `option` wins over it."""
    base = options if isinstance(options, Mapping) or options is None else _read_file(options)
    if option is not None and not isinstance(option, Mapping):
        several = isinstance(option, Iterable) and not isinstance(option, str)
        option = dict(map(_assignment, option if several else [str(option)]))
    below, above = _flatten(base or {}), _flatten(option or {})
    kept = (p for p in below if not any(p.startswith(f"{each}.") for each in above))
    return {path: below[path] for path in kept} | above


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = wire_text("--option", text).partition("=")
    if not re.fullmatch(r"-*\w[\w.:-]*", key):
        raise InvalidInput(f"--option: {text!r} names no key", "write --option KEY=VALUE")
    return key, value if equals else "true"


def _flatten(options: Mapping[str, Any]) -> Options:
    plain = {str(key).lstrip("-"): value for key, value in options.items()}
    try:
        pairs = list(islice(_leaves("", plain), _MOST_VALUES + 1))
    except RecursionError:
        raise InvalidInput("the options contain themselves") from None
    if len(pairs) > _MOST_VALUES:
        raise InvalidInput(f"the options have more than {_MOST_VALUES:,} values")
    flat = {}
    for path, value in pairs if plain else ():
        key, dot, rest = path[1:].partition(".")
        flat[key.replace("-", "_") + dot + rest] = value
    return flat


def _leaves(path: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping | list | tuple) and value:
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{path}.{wire_text('an option', str(key))}", inner)
    elif isinstance(value, bool):
        yield path, str(value).lower()
    elif value is None or isinstance(value, Mapping | list | tuple):
        yield path, ""
    else:
        yield path, wire_text(f"the option {path[1:]}", str(value))


def _read_file(file: OsText) -> Mapping[str, Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        """Leaves numbers and dates as they are written: to YAML, `time: 12:00` is 720."""

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:
                if isinstance(key.value, str) and key.value != "<<":
                    if key.value in seen:
                        problem = f"{key.value} is given twice"
                        raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                    seen.add(key.value)
            return super().construct_mapping(node, deep)

    for kind in ("int", "float", "timestamp", "value"):
        Loader.add_constructor(f"tag:yaml.org,2002:{kind}", lambda _, node: node.value)
    name = wire_text("--options", file)
    try:
        text = decode_text(Path(os.path.expanduser(name)).read_bytes())
        found = yaml.load(text, Loader)
    except OSError as error:
        raise InvalidInput(f"cannot read {name}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{name}{where}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InvalidInput(f"{name} is not YAML text", "save it as UTF-8") from None
    if lost := re.search(r"^ *(?:[\w-]+:|-) +(#SBATCH|#\$) ", text, re.MULTILINE):
        line = text.count("\n", 0, lost.start()) + 1
        raise InvalidInput(f"{name}, line {line}: {lost[1]} starts a comment", "put it in quotes")
    if found is not None and not isinstance(found, dict):
        raise InvalidInput(f"{name} must hold `key: value` lines")
    return found or {}
