"""Keeping a target's secrets out of what is said of a failure to reach it."""

import re
from urllib.parse import unquote

from taskq_protocol.values.targets import HIDDEN, label

_TELLING_LENGTH = 6


def without_secrets(text: str, target: str) -> str:
    """What a program said of a target, less every word that it may have taken from that."""
    rest = target.removeprefix(label(target).removesuffix(HIDDEN))
    words = set(re.findall(r"[^\W_]+", f"{rest} {unquote(rest)}".lower()))
    telling = [word for word in words if len(word) >= _TELLING_LENGTH]

    def screened(found: re.Match[str]) -> str:
        word = found[0].lower()
        return HIDDEN if word in words or any(each in word for each in telling) else found[0]

    return re.sub(r"[^\W_]+", screened, text)
