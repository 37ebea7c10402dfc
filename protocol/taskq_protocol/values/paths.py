"""Paths: one within another, and as people write them where no shell reads `~` and variables."""

import os
import re

from taskq_protocol.errors import InvalidInput

VARIABLE = r"\$(?:([A-Za-z_][A-Za-z0-9_]*)|\{([A-Za-z_][A-Za-z0-9_]*)\})"
_WIDE_TILDE = "\uff5e"


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def expand_path(path: str) -> str:
    """With `~`, `~USER`, `$VAR` and `${VAR}` replaced. One that has no value is refused."""
    if path.partition("/")[0] == _WIDE_TILDE:
        path = f"~{path[1:]}"
    if path.startswith("~"):
        path = os.path.expanduser(path)
        if path.startswith("~") and "/" in path and not os.path.lexists(path.partition("/")[0]):
            raise InvalidInput(f"cannot tell where {path.partition('/')[0]} is", "write it out")
    if "$" not in path or _names_a_real_dollar(path):
        return path
    return expand_variables(path)


def expand_variables(text: str) -> str:
    if unread := re.search(r"\$(\{[^}]*\}?|\([^)]*\)?)", re.sub(VARIABLE, "", text)):
        raise InvalidInput(f"only a shell can read {unread[0]}", "write its value")
    return re.sub(VARIABLE, _value, text)


def _value(variable: re.Match[str]) -> str:
    if value := os.environ.get(variable[1] or variable[2]):
        return value
    raise InvalidInput(f"{variable[0]} is not set", "write its value")


def _names_a_real_dollar(path: str) -> bool:
    """A relative one does not count: a folder named $HOME is there by mistake."""
    end = path.find("/", path.rindex("$"))
    return path.startswith("/") and os.path.lexists(path if end < 0 else path[:end])
