"""`sacctmgr`, as far as programs ask it for a user's accounts."""

from taskq_cli.slurm import associations
from taskq_cli.slurm.getopt import Options
from taskq_cli.slurm.version import answers_about_itself

_OPTIONS = Options(
    """s,associations h,help i,immediate n,noheader p,parsable P,parsable2 Q,quiet r,readonly usage
    v,verbose V,version"""
)
_ENTITIES = ("users", "accounts", "associations")
_MANUAL = """\
Usage: sacctmgr --noheader list user|account|association ...

Lists nothing, since taskq has no associations. It is for programs that ask before they submit.
"""


def run(arguments: list[str]) -> int:
    given = _OPTIONS.read(arguments)
    if answers_about_itself(given, _MANUAL):
        return 0
    match [word.lower() for word in given.operands]:
        case ["list" | "show", entity, *_] if any(it.startswith(entity) for it in _ENTITIES):
            return associations.list_none(given)
    raise associations.unsupported(" ".join(given.operands[:2]) or "a prompt")
