"""squeue."""

import os
from collections.abc import Callable, Iterator

from taskq import Client
from taskq_cli.slurm import accounts, reporting
from taskq_cli.slurm.columns import Column, Fields, print_table, sort
from taskq_cli.slurm.errors import Failure, error
from taskq_cli.slurm.finding import Finder, job_ids, lately, open_client, split_list, unfolded
from taskq_cli.slurm.getopt import Given, Options, from_variables
from taskq_cli.slurm.records import Record
from taskq_cli.slurm.reporting import listed
from taskq_cli.slurm.squeue_fields import job_fields
from taskq_cli.slurm.states import CODES, state_named, taskq_states
from taskq_cli.slurm.version import answers_about_itself
from taskq_protocol.messages.surveys import SurveyJobs
from taskq_protocol.slurm import hostlists

_OPTIONS = Options(
    """A,accounts= a,all r,array array-unique M,clusters,cluster= federation o,format= O,Format=
    help hide i,iterate= j,jobs=? json local l,long L,licenses= me n,name= noconvert h,noheader
    w,nodelist,node,nodes= only-job-state p,partitions= P,priority q,qos= R,reservation= sibling
    S,sort= start t,states= s,steps=? usage u,users,user= v,verbose V,version yaml"""
)
_REFUSED = {
    **dict.fromkeys(("json", "yaml"), "use --format, or `taskq list --json`"),
    "steps": "only a job's own nodes know of its steps",
}
_VARIABLES = {
    "SQUEUE_ACCOUNT": "accounts",
    "SQUEUE_ARRAY": "array",
    "SQUEUE_LICENSES": "licenses",
    "SQUEUE_NAMES": "name",
    "SQUEUE_PARTITION": "partitions",
    "SQUEUE_QOS": "qos",
    "SQUEUE_SORT": "sort",
    "SQUEUE_STATES": "states",
    "SQUEUE_USERS": "users",
}
_USUAL = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_STARTS = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_MANUAL = """\
Usage: squeue [OPTIONS]
Lists taskq's jobs as Slurm would. A LIST has commas between its items.
  -j, --jobs=LIST         -n, --name=LIST         -u, --user=LIST, --me
  -t, --states=LIST|all   -p, --partition=LIST    -w, --nodelist=HOSTS
  -A, --account=LIST      -q, --qos=LIST          -L, --licenses=LIST
  -o, --format=FORMAT     as in '%.18i %j %T'
  -O, --Format=FIELDS     as in JobID:.18,Name,State
  -l, --long              with time limits
      --start             when waiting jobs are expected to start
  -r, --array             a line for each task of an array
  -S, --sort=LETTERS      of --format; -LETTER descends
  -i, --iterate=SECONDS   -h, --noheader          --noconvert
"""


def run(arguments: list[str]) -> int:
    given = _OPTIONS.read(arguments).over(from_variables(_VARIABLES, os.environ))
    if answers_about_itself(given, _MANUAL):
        return 0
    reporting.refuse(given, _REFUSED)
    fields = job_fields("M" if "noconvert" in given else None)
    columns = _columns(given, fields)
    order = fields.sort_keys(given.get("sort") or ("S" if "start" in given else "P,t,-p"))
    states = _states(given)
    request = SurveyJobs(
        ids=_ids(given),
        states=taskq_states(states),
        users=[accounts.user_named(each) for each in listed(given, "users")],
        mine="me" in given,
        names=listed(given, "name"),
    )
    with open_client() as client:
        filters = [lambda it: it.state in states, *_filters(given, client)]

        def report() -> None:
            found = _find(Finder(client), request)
            rows = [record for record in found if all(takes(record) for takes in filters)]
            if "array" in given or "array-unique" in given:
                rows = list(unfolded(rows))
            sort(rows, order)
            print_table(columns, rows, header="noheader" not in given)

        reporting.repeat(given, report, dated="long" in given)
    return 0


def _find(finder: Finder, request: SurveyJobs) -> list[Record]:
    request.since = lately()
    found = list(finder.records(request)) if request.states else []
    if not found and len(request.ids) == 1:
        whole = SurveyJobs(ids=[request.ids[0].partition("_")[0]], since=request.since)
        if not any(finder.records(whole)):
            raise Failure("slurm_load_jobs error: Invalid job id specified", bare=True)
    for user in set(request.users).difference(record.job.user for record in found):
        if not accounts.is_known(user):
            error(f"Invalid user: {user}")
    return found


def _columns(given: Given, fields: Fields[Record]) -> list[Column[Record]]:
    short, long = given.get("format"), given.get("Format")
    if short is not None and long is not None:
        raise Failure("-O (--Format) is incompatible with -o (--format)")
    if short is not None and "long" in given:
        raise Failure("Options -o(--format) and -l(--long) are mutually exclusive")
    if short is None and long is None:
        if "start" in given or "long" in given:
            short = _STARTS if "start" in given else _LONG
        else:
            short, long = os.environ.get("SQUEUE_FORMAT"), os.environ.get("SQUEUE_FORMAT2")
    if short is None and long is not None:
        return fields.long_format(long)
    return fields.short_format(_USUAL if short is None else short)


def _ids(given: Given) -> list[str]:
    """The value of -j is optional, so `-j 12` leaves it as an operand."""
    written, rest = given.get("jobs"), given.operands
    if "jobs" in given and written is None and rest:
        written, *rest = rest
    if rest:
        raise Failure(f"Unrecognized option: {rest[0]}")
    ids = []
    for each in [] if written is None else split_list(written) or [written]:
        if not (named := job_ids(each)):
            raise Failure(f"Invalid job id: {each}")
        ids += named
    return ids


def _states(given: Given) -> set[str]:
    if not (written := listed(given, "states")):
        return {"PENDING"} if "start" in given else {"PENDING", "RUNNING", "COMPLETING"}
    states: set[str] = set()
    for each in written:
        if each.lower() == "all":
            return set(CODES)
        if not (state := state_named(each)):
            valid = f"Valid job states include: {','.join(CODES)}"
            raise Failure(f"Invalid job state specified: {each}", valid)
        states.add(state)
    return states


def _filters(given: Given, client: Client) -> Iterator[Callable[[Record], bool]]:
    if partitions := set(listed(given, "partitions")):
        yield lambda it: not partitions.isdisjoint(it.partition.split(","))
    if names := {each.lower() for each in listed(given, "accounts")}:
        yield lambda it: (it.option("account") or "").lower() in names
    if qos := {each.lower() for each in listed(given, "qos")}:
        yield lambda it: it.qos.lower() in qos
    if licenses := set(listed(given, "licenses")):
        yield lambda it: not licenses.isdisjoint(it.job.resources)
    if "reservation" in given:
        yield lambda _: False
    if nodes := set(hostlists.expand(given.get("nodelist") or "")):
        known = {node.name: node for node in client.nodes()}
        if "localhost" in nodes and "localhost" not in known:
            nodes = nodes - {"localhost"} | {name for name in known if known[name].here}
        if unknown := nodes - known.keys():
            raise Failure(f"Invalid node name {min(unknown)}")
        yield lambda it: not nodes.isdisjoint(it.nodes)
