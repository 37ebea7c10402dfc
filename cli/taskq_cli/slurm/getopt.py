"""Command lines, by the rules of glibc's getopt_long and with its messages.

Python's `getopt` has no optional values before 3.14, and other words for its errors.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from taskq_cli.slurm.errors import Failure, command_name


@dataclass
class Given:
    """Options by their long names, in order. One without a value has None."""

    pairs: list[tuple[str, str | None]] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)

    def __contains__(self, name: object) -> bool:
        return any(each == name for each, _ in self.pairs)

    def every(self, name: str) -> list[str]:
        return [value for each, value in self.pairs if each == name and value is not None]

    def get(self, name: str) -> str | None:
        return next(reversed(self.every(name)), None)

    def by_name(self) -> dict[str, str]:
        """The last value of each. That of a switch is "true"."""
        return {name: "true" if value is None else value for name, value in self.pairs}

    def over(self, others: Mapping[str, str]) -> "Given":
        """With those of the `others` that it does not give itself."""
        pairs = [(name, value) for name, value in others.items() if name not in self]
        return Given([*pairs, *self.pairs], self.operands)


def from_variables(option_of: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """The options that they stand for. Where two give one option, the later in `option_of` wins."""
    return {name: variables[it] for it, name in option_of.items() if it in variables}


class _Option(NamedTuple):
    name: str
    takes_value: bool
    needs_value: bool


class _Misused(Exception):
    pass


class Options:
    """Declared as in `a,all A,account= exclusive=? t,states,state=`.

    A word has an option's letters and names, of which the first name is the one that is reported.
    `=` says that it needs a value, and `=?` that it may have one attached.
    """

    def __init__(self, declared: str) -> None:
        self._by_letter: dict[str, _Option] = {}
        self._by_name: dict[str, _Option] = {}
        for word in declared.split():
            spellings = word.partition("=")[0].split(",")
            name = next((each for each in spellings if len(each) > 1), spellings[0])
            option = _Option(name, takes_value="=" in word, needs_value=word.endswith("="))
            for each in spellings:
                (self._by_name if len(each) > 1 else self._by_letter)[each] = option

    def read(self, words: Iterable[str], *, stop_at_operand: bool = False, code: int = 1) -> Given:
        """`code` is the exit code of a line that is misused."""
        given, rest = Given(), deque(words)
        try:
            while rest and (word := rest.popleft()) != "--":
                if word.startswith("--"):
                    given.pairs.append(self._long(word, rest))
                elif word.startswith("-") and word != "-":
                    given.pairs.extend(self._letters(word, rest))
                else:
                    given.operands.append(word)
                    if stop_at_operand:
                        break
        except _Misused as problem:
            name = command_name()
            advice = f'Try "{name} --help" for more information'
            raise Failure(f"{name}: {problem}", advice, code=code, bare=True) from None
        given.operands.extend(rest)
        return given

    def _long(self, word: str, rest: deque[str]) -> tuple[str, str | None]:
        written, equals, value = word[2:].partition("=")
        names = [name for name in self._by_name if name.startswith(written)]
        if written in names:
            names = [written]
        if not names:
            raise _Misused(f"unrecognized option '{word}'")
        if len({self._by_name[name] for name in names}) > 1:
            choices = " ".join(f"'--{name}'" for name in names)
            raise _Misused(f"option '{word}' is ambiguous; possibilities: {choices}")
        option = self._by_name[names[0]]
        if equals and not option.takes_value:
            raise _Misused(f"option '--{names[0]}' doesn't allow an argument")
        if equals or not option.needs_value:
            return option.name, value if equals else None
        if not rest:
            raise _Misused(f"option '--{names[0]}' requires an argument")
        return option.name, rest.popleft()

    def _letters(self, word: str, rest: deque[str]) -> Iterator[tuple[str, str | None]]:
        for end, letter in enumerate(word[1:], 2):
            if not (option := self._by_letter.get(letter)):
                raise _Misused(f"invalid option -- '{letter}'")
            if not option.takes_value:
                yield option.name, None
                continue
            if word[end:] or not option.needs_value:
                yield option.name, word[end:] or None
            elif rest:
                yield option.name, rest.popleft()
            else:
                raise _Misused(f"option requires an argument -- '{letter}'")
            return
