"""Apprise, which knows the services behind URLs. It takes 0.3 s to load, so only they pay."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module

from taskq.notifying.screening import without_secrets
from taskq_protocol.errors import InvalidInput
from taskq_protocol.values.targets import label

_HELP = "https://appriseit.com/services/ has the form of each"
_WEBHOOKS = "for a webhook of your own, write json:// or, with TLS, jsons://"
# Apprise waits only 4 s for an answer, and a target that is slower would be told at every try.
_ANSWER_SECONDS = 30.0
_USABLE_SHARE = 0.9  # of a service's longest message; the rest is for markup
_GAP = "\n[…]\n"


@lru_cache(maxsize=64)
def check(url: str) -> None:
    from apprise import Apprise

    with _complaints() as said:
        service = Apprise.instantiate(url)
    if service is None:
        why = f": {without_secrets(said[0], url)}" if len(said) > 1 else ""
        hint = _WEBHOOKS if re.match(r"(?i)https?:", url) else _HELP
        raise InvalidInput(f"Apprise cannot use {label(url)}{why}", hint)


def load() -> None:
    """All that sending may need, for a process that is about to lose the right to read it."""
    from apprise import Apprise

    with _complaints():
        Apprise.instantiate("json://localhost")
    import_module("encodings.idna")


def send(url: str, title: str, body: str, tone: str) -> str | None:
    """Returns what went wrong. The text is declared as plain, so that Apprise escapes it."""
    from apprise import Apprise, NotifyFormat, OverflowMode

    with _complaints() as said:
        # Not as text, which it would split at each comma or space that a scheme follows.
        service = Apprise.instantiate(url)
        if service:
            if not re.search("(?i)[?&;]rto=", url):
                service.socket_read_timeout = max(service.socket_read_timeout, _ANSWER_SECONDS)
            if service.overflow_mode == OverflowMode.UPSTREAM:  # where Telegram would refuse it
                body = _fitted(body, int(_USABLE_SHARE * service.body_maxlen) - len(title))
            if Apprise(service).notify(body, title, tone, NotifyFormat.TEXT):
                return None
    return without_secrets(said[0], url) if said else "Apprise gave no reason"


def _fitted(body: str, room: int) -> str:
    """The facts come first, and a log's error last."""
    half = max(1, (room - len(_GAP)) // 2)
    return body if len(body) <= room else f"{body[:half]}{_GAP}{body[-half:]}"


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """They may quote the URL, so they must not reach the calling program's log."""
    said: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            said.append(record.getMessage())
        return False

    logger = logging.getLogger("apprise")
    logger.addFilter(keep)
    try:
        yield said
    finally:
        logger.removeFilter(keep)
