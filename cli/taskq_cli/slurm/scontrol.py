"""scontrol: its options, and which verb is meant."""

from collections.abc import Callable

from taskq_cli.slurm import reporting, scontrol_show
from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.getopt import Given, Options
from taskq_cli.slurm.scontrol_changes import VERBS
from taskq_cli.slurm.version import answers_about_itself

_OPTIONS = Options(
    """a,all M,clusters,cluster= d,details federation F,future h,help hide json local o,oneliner
    Q,quiet sibling u,uid= usage v,verbose V,version yaml"""
)
_REFUSED = {
    **dict.fromkeys(("json", "yaml"), "use --oneliner, or `taskq show --json`"),
    "uid": "run it as that user",
}
_LOOKING: dict[str, Callable[[list[str], Given], int]] = {
    "show": scontrol_show.show,
    "ping": scontrol_show.ping,
    "write": scontrol_show.write,
}
_OTHERS = """abort cancel_reboot completing create delete errnumstr fsdampeningfactor listpids
    notify pidinfo reboot reconfigure resume schedloglevel setdebug setdebugflags shutdown suspend
    takeover token wait_job""".split()  # noqa: SIM905
_SHORTEST = 3
_MANUAL = """\
Usage: scontrol [-o] [-d] [-Q] VERB ...
  show job [ID]        show node [HOSTS]    show partition [NAME]    show config
  show hostnames [HOSTS]                    a line for each; by default, the job's
  show hostlist HOSTS|FILE                  as node[1-4]; also hostlistsorted
  write batch_script ID [FILE|-]
  hold ID...           release ID...        requeue ID...            requeuehold ID...
  update JobId=ID KEY=VALUE...
  ping                 version
  -o, --oneliner       -d, --details        -Q, --quiet
"""


def run(arguments: list[str]) -> int:
    given = _OPTIONS.read(arguments)
    if answers_about_itself(given, _MANUAL):
        return 0
    reporting.refuse(given, _REFUSED)
    reporting.check_clusters(given)
    if not given.operands:
        raise Failure("the interactive mode is not supported by taskq; see scontrol --help")
    written, *words = given.operands
    verb = _verb(written)
    if verb in _LOOKING:
        return _LOOKING[verb](words, given)
    if verb in ("help", "version"):
        return run([f"--{verb}"])
    if verb not in VERBS:
        raise Failure(f"{verb} is not supported by taskq; see scontrol --help")
    return VERBS[verb](words)


def _verb(written: str) -> str:
    verbs, start = [*_LOOKING, "help", "version", *VERBS, *_OTHERS], written.lower()
    if len(start) < _SHORTEST or not (meant := [it for it in verbs if it.startswith(start)]):
        raise Failure(f"invalid keyword: {written}", bare=True)
    return meant[0]
