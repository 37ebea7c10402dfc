"""`--env`, read as a shell would read an assignment."""

import os
import re
from collections.abc import Iterable, Mapping

from taskq.bounded import at_most
from taskq.submit.environment import Variables, given_variables
from taskq.values import one_or_many
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.values.lookalikes import plain


def read_variables(option: str, variables: Variables) -> dict[str, str]:
    """The values of a mapping are taken as they are."""
    if isinstance(variables, Mapping) or not isinstance(variables, Iterable):
        return given_variables(variables)
    given: dict[str, str] = {}
    for text in at_most(limits.OPTION_VALUES, one_or_many(variables), f"values for {option}"):
        for name, value in given_variables([_assignment(str(text))]).items():
            if given.setdefault(name, value) != value:
                raise InvalidInput(f"{option}: {name} is given twice", "keep one of them")
    return given_variables(given)


def _assignment(text: str) -> str:
    name, *rest = re.split("[=\uff1d]", text, maxsplit=1)
    name = plain(name)
    if not rest:
        return name
    value = rest[0]
    if second := re.match(r"(?!-)[^=\s]*?[,; ]+([A-Z_][A-Z0-9_]*)=", plain(value)):
        raise InvalidInput(
            f"--env {name}: {second[1]}= could be a second variable, or part of the value",
            f"give each an --env of its own; or export the one value, and write --env {name}",
        )
    if itself := re.search(rf"\$\{{{re.escape(name)}\}}|\${re.escape(name)}\b", value):
        raise InvalidInput(
            f"--env {name}: nothing replaces {itself[0]} there",
            "use double quotes, so that your shell does",
        )
    # Of `--env X=~/y`, bash expands the tilde and zsh does not.
    homes = re.sub(r"(?:^|(?<=:))~(?=/)", lambda _: os.path.expanduser("~"), value)
    return f"{name}={homes if value.startswith(('~/', '/')) else value}"
