"""Where notices go. Any part of a target may be a secret, so only its label is ever shown."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

COMMAND = "cmd:"
SCHEME = r"[A-Za-z][A-Za-z0-9+]{0,23}://"
HIDDEN = "***"


def label(target: str) -> str:
    """`slack://***`, or for a command, `cmd:***`."""
    kind = re.match(f"{COMMAND}|{SCHEME}", target)
    return f"{kind[0] if kind else ''}{HIDDEN}"


def labels(targets: Iterable[str] | None) -> list[str]:
    return list(map(label, targets or ()))


def targets_among(arguments: Sequence[str]) -> list[str]:
    """The values of --notify in a command line, even with a slip in its dashes or quotes."""
    values = (
        word if earlier == "--notify" else "".join(re.split(r"^\W+notify[= ]", word)[1:2])
        for earlier, word in pairwise(["", *arguments])
        if "notify" in earlier or "notify" in word
    )
    return [each for each in map(str.strip, values) if re.match(f"({COMMAND}|{SCHEME}).", each)]


def without_targets(text: str, arguments: Sequence[str]) -> str:
    """An error that may quote a command line, less the values of --notify, however quoted."""
    for given in targets_among(arguments):
        for form in (given, given.replace("'", "'\"'\"'"), repr(given)[1:-1]):
            text = text.replace(form, label(given))
    return text
