"""Sweeps: an array over the product of some values."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from taskq.bash.places import Place, places
from taskq.bounded import at_most
from taskq.submit.sweep_values import read_rows, read_values
from taskq.text import wire_text
from taskq.values import blaming, one_or_many
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.bounds import check_filling
from taskq_protocol.messages.specs import ArraySpec
from taskq_protocol.values.lookalikes import plain
from taskq_protocol.values.placeholders import Quoting, is_option, is_row, placeholders
from taskq_protocol.values.scripts import shell_text_position

_KEY = r"[A-Za-z_][\w.-]*"
_FORM = "write --sweep lr=1e-3,1e-4, and {lr} in the command"
_PAIRS = "for keys that vary together, write --sweep lr,batch=0.1:32,0.01:64"

_QUOTING: dict[Place, Quoting] = {
    "program": "none",  # there, a value can only be meant as shell text
    "literal": "none",
    "comment": "ansi",
    "backticks": "none",
    "single": "single",
    "double": "double",
    "ansi": "ansi",
    "heredoc": "heredoc",
}


def parse_sweep(
    sweep: object, argv: Sequence[str], labels: Iterable[str], *, here: bool
) -> ArraySpec:
    """`labels` are the name and the output. `here` is whether `~` is this machine's."""
    used = {found[1] for text in (*argv, *labels) for found in placeholders(text)}
    columns: dict[str, list[str]] = {}
    paired, count = list[str](), 1
    for keys, given in _axes(sweep):
        if len(columns) + len(keys) > limits.ITEMS_A_LIST:
            raise InvalidInput(f"--sweep takes at most {limits.ITEMS_A_LIST:,} keys")
        for key in keys:
            if key in ("id", "name", "rank"):
                raise InvalidInput(
                    f"--sweep: {key!r} cannot be a key, since --output has its own {{{key}}}",
                    f"give it another name, such as my_{key}",
                )
            if not re.fullmatch(_KEY, key):
                raise InvalidInput(f"--sweep: {key!r} cannot be a key", _FORM)
            if key in columns or keys.count(key) > 1:
                raise InvalidInput(f"--sweep: {key} is given twice", "list all its values at once")
        with blaming(f"--sweep {','.join(keys)}"):
            rows = _rows(keys, given, used)
        if not rows:
            raise InvalidInput(f"--sweep: {keys[0]} has no values", _FORM)
        if len(set(map(tuple, rows))) != len(rows):
            raise InvalidInput(f"--sweep: {','.join(keys)} has the same value twice", _PAIRS)
        for key, column in zip(keys, zip(*rows, strict=True), strict=True):
            _check_use(key, argv, used)
            expands = here and isinstance(given, str)
            columns[key] = [_at_home(value) if expands else value for value in column]
        paired += keys[1:]
        count *= len(rows)
        if count > limits.JOBS_A_REQUEST:
            raise InvalidInput(
                f"--sweep makes {count:,} tasks, and the limit is {limits.JOBS_A_REQUEST:,}"
            )
    check_filling(argv, columns)
    quoting = tuple(_quoting(argv, columns))
    return ArraySpec(list(range(count)), sweep=columns, paired=tuple(paired), quoting=quoting)


def _axes(sweep: object) -> Iterator[tuple[list[str], Any]]:
    if isinstance(sweep, Mapping):
        for keys, given in sweep.items():
            yield _keys(",".join(map(str, keys)) if isinstance(keys, tuple) else str(keys)), given
        return
    for text in one_or_many(sweep):
        keys, *given = re.split("[=\uff1d]", str(text), maxsplit=1)
        if not given:
            raise InvalidInput(f"--sweep: {keys!r} has no values", _FORM)
        yield _keys(keys), given[0]


def _keys(text: str) -> list[str]:
    return [key.strip() for key in re.split("[,:]", plain(text).strip("()"))]


def _rows(keys: list[str], given: Any, used: set[str]) -> list[list[str]]:
    rows: list[list[object]]
    if isinstance(given, str):
        text = wire_text("a value", given)
        _refuse_second_sweep(text, used)
        return read_rows(text, len(keys)) if keys[1:] else [[each] for each in read_values(text)]
    items = one_or_many(given)
    if isinstance(items, set | frozenset):  # whose order differs from one run to the next
        items = sorted(items, key=str)
    items = at_most(limits.JOBS_A_REQUEST, items, "values")
    rows = [list(it) if keys[1:] and isinstance(it, list | tuple) else [it] for it in items]
    if any(len(row) != len(keys) for row in rows):
        raise InvalidInput(f"each value must be a tuple of {len(keys)}")
    return [
        [wire_text("a value", each if isinstance(each, bytes) else str(each)) for each in row]
        for row in rows
    ]


def _refuse_second_sweep(text: str, used: set[str]) -> None:
    found = re.match(rf"([^=\"'(\[{{]+?)(?<![\s,;])[\s,;]++({_KEY})=", plain(text))
    if (
        found
        and not is_option(text)
        and (found[2] in used or re.fullmatch(r"[\d.,e -]+", found[1]))
    ):
        raise InvalidInput(
            f"it also holds {found[2]}=",
            f"give each key a --sweep of its own for every combination; {_PAIRS}",
        )


def _at_home(value: str) -> str:
    """A shell expands `~` in the first value at most."""
    return os.path.expanduser(value) if value.startswith("~/") else value


def _check_use(key: str, argv: Sequence[str], used: set[str]) -> None:
    name = re.escape(key)
    if not any(found for word in argv for found in placeholders(word, [key])):
        forms = rf"\$\{{{name}\}}|\${name}\b|\{{\{{ ?{name} ?\}}\}}"
        if other := re.search(forms, "\n".join(argv)):
            raise InvalidInput(
                f"--sweep: {{{key}}} is never used, and {other[0]} is not replaced",
                f"write {{{key}}}",
            )
        if key not in used:
            raise InvalidInput(f"--sweep: {{{key}}} is never used", f"put {{{key}}} in the command")


def _quoting(argv: Sequence[str], columns: Mapping[str, list[str]]) -> Iterator[Quoting]:
    """For each placeholder of the command, in order."""
    script = shell_text_position(argv)
    if script is None:
        if any(mark in word for word in argv for mark in ("${", "{{")):
            yield "none"  # which makes it a feature: a broker without it fills those braces in too
        return
    for position, word in enumerate(argv[: script + 1]):
        found = list(placeholders(word, columns))
        if position < script:
            yield from (_QUOTING["literal"] for _ in found)
        elif found:
            for each, place in zip(found, places(word, map(re.Match.span, found)), strict=True):
                yield _quoting_at(each, place, columns[each[1]])


def _quoting_at(found: re.Match[str], place: Place, values: list[str]) -> Quoting:
    before, after = found.string[: found.start()], found.string[found.end() :]
    escaped = (len(before) - len(before.rstrip("\\"))) % 2 and place not in ("single", "literal")
    if (place == "backticks" or escaped) and not all(
        re.fullmatch(r"[\w.+/:=,-]*", v) for v in values
    ):
        raise InvalidInput(
            f"--sweep: {found[0]} follows a backslash or is in backticks, where its values "
            "cannot be kept as text",
            "write $(...) for backticks, and double the backslash",
        )
    for value in values:
        _refuse_shell_syntax(found[0], place, value)
    if place != "bare":
        return _QUOTING[place]
    alone = before[-1:].isspace() and (not after or after[0] in " \t\n;&|)")
    # After an option, settings with spaces are its one value.
    follows_option = re.search(r"\s--?[A-Za-z][\w-]*\s+\Z", before) and not any(map(is_row, values))
    return "words" if alone and not follows_option else "word"


def _refuse_shell_syntax(placeholder: str, place: Place, value: str) -> None:
    """As text, `$HOME/runs` would make a folder named $HOME."""
    as_text = f"to keep it as text, write '{placeholder}' in single quotes"
    if place in ("bare", "double") and (found := re.search(r"\$\{?[A-Z_][A-Z0-9_]+\}?", value)):
        raise InvalidInput(
            f"--sweep: {found[0]} in {value!r} could be a variable or text",
            f"write the variable in the command, or its value here; {as_text}",
        )
    if place == "bare" and re.fullmatch(r"(?=.*\*)(?=.*[./])[\w./~*-]+", value):
        raise InvalidInput(
            f"--sweep: {value!r} could be a pattern of files or text",
            f"for the files, start with files='{placeholder}'; and use $files; {as_text}",
        )
