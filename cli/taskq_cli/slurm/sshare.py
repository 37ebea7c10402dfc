"""`sshare`, which programs ask for a user's accounts when sacctmgr lists none."""

from taskq_cli.slurm import associations
from taskq_cli.slurm.getopt import Options
from taskq_cli.slurm.version import answers_about_itself

_OPTIONS = Options(
    """A,accounts= a,all M,clusters= o,format= help l,long h,n,noheader m,partition p,parsable
    P,parsable2 usage u,users= U,Users v,verbose V,version"""
)
_MANUAL = """\
Usage: sshare --noheader [OPTION]...

Lists nothing, since taskq has no associations. It is for programs that ask before they submit.
"""


def run(arguments: list[str]) -> int:
    given = _OPTIONS.read(arguments)
    return 0 if answers_about_itself(given, _MANUAL) else associations.list_none(given)
