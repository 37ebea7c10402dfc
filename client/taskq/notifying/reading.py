"""Reading --notify and --notify-on. No error quotes a target."""

import re
from collections.abc import Iterable
from itertools import islice

from taskq.text import wire_text
from taskq.values import blaming, listed, one_or_many
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.notices import OCCASIONS, Occasion
from taskq_protocol.values.targets import COMMAND, SCHEME

NONE = "none"

Texts = str | Iterable[str]


def read_targets(option: str, given: Texts) -> tuple[str, ...]:
    """Empty for `none`, which leaves out the user's default as well."""
    targets = well_formed(option, given)
    for url in (each for each in targets if not each.startswith(COMMAND)):
        from taskq.notifying.services import check

        with blaming(option):
            check(url)
    return targets


def well_formed(option: str, given: Texts) -> tuple[str, ...]:
    """As `read_targets`, without asking Apprise."""
    items = list(islice(one_or_many(given), limits.TARGETS_A_JOB + 1))
    if len(items) > limits.TARGETS_A_JOB:
        raise InvalidInput(f"{option} takes at most {limits.TARGETS_A_JOB} targets")
    if items == [NONE]:
        return ()
    return tuple(dict.fromkeys(_target(option, each) for each in items))


def read_occasions(option: str, given: Texts) -> tuple[Occasion, ...]:
    names = [name.lower() for name in listed(given)]
    for name in names or [""]:
        if name not in OCCASIONS:
            quoted = f", not {name!r}" if re.fullmatch("[a-z_-]{0,12}", name) else ""
            raise InvalidInput(f"{option} takes start, end, fail and idle{quoted}")
    return tuple(each for each in OCCASIONS if each in names)


def _target(option: str, given: object) -> str:
    if not isinstance(given, str):
        raise InvalidInput(f"{option} takes text, not {type(given).__name__}")
    target = wire_text(option, given).strip()
    if len(target) > limits.TARGET_LENGTH:
        raise InvalidInput(
            f"{option}: a target has at most {limits.TARGET_LENGTH:,} characters",
            "put the command in a script",
        )
    if target == COMMAND:
        raise InvalidInput(f"{option}: nothing follows {COMMAND}", "put all of it in quotes")
    if target == NONE:
        raise InvalidInput(f"{option} {NONE} cannot go with other targets")
    if not re.match(f"{COMMAND}|{SCHEME}", target):
        is_address = re.fullmatch(r"(mailto:)?[^\s:/@]+@[^\s:/@]+", target)
        raise InvalidInput(
            f"{option} takes {COMMAND}TEXT or an Apprise URL",
            "for mail, write mailtos://USER:PASSWORD@SERVER?to=ADDRESS"
            if is_address
            else "write 'cmd:./tell-me.sh', or a URL such as slack://TOKEN_A/TOKEN_B/TOKEN_C",
        )
    if not target.startswith(COMMAND) and re.search(f"[\\s,]{SCHEME}", target):
        raise InvalidInput(f"{option} takes one URL", f"give {option} again for each other")
    return target
