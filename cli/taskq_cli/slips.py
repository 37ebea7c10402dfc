"""Slips in any command's options that its parser would take for something else."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from taskq import InvalidInput
from taskq_protocol.values.lookalikes import described, plain


def refuse_slips(arguments: list[str], parameters: Iterable[Any], *, interspersed: bool) -> None:
    options = {
        name: each for each in parameters if each.param_type_name == "option" for name in each.opts
    }
    given: dict[str, tuple[str, str]] = {}
    for name, value in _given(arguments, options, interspersed):
        option = options[name]
        earlier, first = given.setdefault(option.name, (name, value))
        tasks = "-n" in (earlier, name) and earlier != name and "--gpus" in option.opts
        if first != value and not option.multiple and (tasks or not _last_wins(option.name)):
            raise InvalidInput(
                f"{earlier} {first} and {name} {value} set the same thing",
                "-n is --gpus in taskq; for CPUs use --cpus" if tasks else "keep one of them",
            )


def _last_wins(key: str) -> bool:
    from taskq.submit.options import OPTIONS  # slow to import, and few commands take them

    return key == "timeout" or (key in OPTIONS and OPTIONS[key].last_wins)


def _given(
    arguments: list[str], options: Mapping[str, Any], interspersed: bool
) -> Iterator[tuple[str, str]]:
    """The options that take a value, with it. What the parser refuses is left to it."""
    words = iter(arguments)
    for word in words:
        _refuse_misspelt(word, options)
        if word == "--" or not (interspersed or word.startswith("-")):
            return
        name, equals, value = word.partition("=")
        if re.match("-[A-Za-z].", word):
            name, equals, value = word[:2], "=", word[2:]
        if name in options and not options[name].is_flag:
            if not equals and (value := next(words, "")).partition("=")[0] in options:
                raise InvalidInput(
                    f"{name} has no value, since {value} follows it",
                    f"is a variable empty? If that is the value, write "
                    f"{max(options[name].opts, key=len)}={value}",
                )
            yield name, value


def _refuse_misspelt(word: str, options: Mapping[str, Any]) -> None:
    """To the parser, `-output` is `-o utput`, and a word with an en dash is no option at all."""
    found = re.match(r"(-+)([A-Za-z][\w-]*)(=| |$)", plain(word), re.ASCII)
    if not found:
        return
    dashes, name, after = found.groups()
    meant = f"--{name}" if name[1:] else f"-{name}"
    if meant not in options:
        return
    if odd := next((it for it in word[: found.end()] if not it.isascii()), None):
        raise InvalidInput(f"{word!r} holds {described(odd)}", f"type {meant} again, in ASCII")
    if dashes + name != meant:
        raise InvalidInput(f"there is no option {dashes}{name}", f"did you mean {meant}?")
    if after == "=" and not name[1:]:
        raise InvalidInput(f"{meant} takes no =", f"write {meant} {word[3:]}")
