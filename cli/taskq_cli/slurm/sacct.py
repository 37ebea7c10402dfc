"""sacct. Of a job's steps it has only the batch script, since the broker hears of no others."""

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import msgspec

from taskq import InvalidInput, JobState
from taskq_cli.slurm import accounts, reporting
from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.finding import Finder, job_ids, open_client
from taskq_cli.slurm.getopt import Given, Options
from taskq_cli.slurm.records import Record
from taskq_cli.slurm.reporting import all_listed
from taskq_cli.slurm.sacct_fields import Row
from taskq_cli.slurm.sacct_table import Table, print_field_names
from taskq_cli.slurm.sacct_windows import Window, read_window
from taskq_cli.slurm.states import OF_ATTEMPTS, state_of, taskq_states
from taskq_cli.slurm.version import answers_about_itself
from taskq_protocol.messages.surveys import SurveyJobs
from taskq_protocol.slurm import hostlists

_OPTIONS = Options(
    """A,accounts= L,allclusters X,allocations a,allusers x,associations= B,batch-script b,brief
    M,clusters,cluster= c,completion C,constraints= delimiter= D,duplicates E,endtime= env-vars
    federation f,file= F,flags= o,format,fields= g,group,gid= h,help e,helpformat,help-fields
    j,jobs= json local l,long name= I,ncpus= i,nnodes= noconvert N,nodelist= n,noheader
    p,parsable P,parsable2 r,partition= q,qos= R,reason= S,starttime= s,state= k,timelimit-min=
    K,timelimit-max= T,truncate units= usage u,user,uid= use-local-uid v,verbose V,version
    W,wckeys= whole-hetjob=? yaml"""
)
_REFUSED = {
    **dict.fromkeys(("json", "yaml"), "use --parsable2, or `taskq list --json`"),
    **dict.fromkeys(("associations", "completion", "file", "flags"), "leave it out"),
    **dict.fromkeys(("timelimit-min", "timelimit-max", "truncate"), "filter what --format prints"),
    "batch-script": "use `scontrol write batch_script ID -`",
    "env-vars": "a job's variables are never shown",
}
_MANUAL = """\
Usage: sacct [OPTIONS]
Reports on taskq's jobs as Slurm would: by default, on your own since midnight.
A LIST has commas between its items.
  -j, --jobs=LIST        --name=LIST            -s, --state=LIST
  -u, --user=LIST        -a, --allusers         -g, --group=LIST
  -r, --partition=LIST   -N, --nodelist=HOSTS   -A, --accounts=LIST
  -q, --qos=LIST         -W, --wckeys=LIST      -R, --reason=LIST
  -i, --nnodes=N[-M]     -I, --ncpus=N[-M]      -C, --constraints=LIST
  -S, --starttime=TIME   -E, --endtime=TIME     as in 2030-01-31T14:00, 14:00 or now-2days
  -o, --format=FIELDS    as in JobID,JobName%30,State; -e lists them
  -b, --brief            -l, --long             -n, --noheader
  -p, --parsable         -P, --parsable2        --delimiter=TEXT
  -X, --allocations      no rows for steps
  -D, --duplicates       with earlier attempts
      --units=K|M|G|T|P  --noconvert
"""

# For each id that is named, its steps that are. "" is the job, with all of them.
_Steps = dict[str, set[str]]


def run(arguments: list[str]) -> int:
    given = _OPTIONS.read(arguments)
    if given.operands:
        raise Failure("Unknown arguments:", *(f" {word}" for word in given.operands))
    if answers_about_itself(given, _MANUAL):
        return 0
    if "helpformat" in given:
        print_field_names()
        return 0
    reporting.refuse(given, _REFUSED)
    table, unit, steps = Table(given), _unit(given), _steps(given)
    window, filters = read_window(given, has_jobs=bool(steps)), list(_filters(given))
    request = _request(given, list(steps), window)
    with open_client() as client:
        finder = Finder(client)
        for user in request.users:
            if not (accounts.is_known(user) or any(finder.records(SurveyJobs(users=[user])))):
                raise Failure(f"Invalid user id: {user}")
        runs = (_runs(it, earlier="duplicates" in given) for it in finder.records(request))
        table.print(
            row
            for record, state in chain.from_iterable(runs)
            if window.holds(record, state) and all(takes(record) for takes in filters)
            for row in _rows(Row(record, state, unit=unit), steps, alone="allocations" in given)
        )
    return 0


def _request(given: Given, ids: list[str], window: Window) -> SurveyJobs:
    users = [accounts.user_named(each) for each in all_listed(given, "user")]
    everyones = "allusers" in given or "-1" in users
    # A job that has ended since may have waited or run within the window.
    only_ends = window.states.isdisjoint({"PENDING", "RUNNING"}) and "duplicates" not in given
    states: list[JobState] = taskq_states(window.states) if only_ends else []
    return SurveyJobs(
        ids=ids,
        states=states,
        users=[] if everyones else users,
        mine=not (everyones or users or ids or os.getuid() == 0),
        names=all_listed(given, "name"),
        since=window.start,
        until=None if window.end == math.inf else window.end + 1,
    )


def _steps(given: Given) -> _Steps:
    steps: _Steps = {}
    for each in all_listed(given, "jobs"):
        job, dot, step = each.partition(".")
        if not (ids := job_ids(job)) or (dot and not re.fullmatch(r"\w+", step)):
            raise Failure(f"sacct: fatal: Bad job/step specified: {each}", bare=True)
        for id in ids:
            steps.setdefault(id, set()).add(step)
    if "jobs" in given and not steps:  # an empty variable must not stand for every job
        raise Failure("sacct: fatal: Bad job/step specified: ", bare=True)
    return steps


def _unit(given: Given) -> str | None:
    if (unit := given.get("units")) is None:
        return "M" if "noconvert" in given else None
    if not re.match("[KMGTP]", unit.upper()):
        raise Failure(f"Invalid unit type '{unit}'. Possible options are 'KMGTP'")
    return unit[0].upper()


def _runs(record: Record, *, earlier: bool) -> Iterator[tuple[Record, str]]:
    """Each with its state. A job runs until its last process is gone."""
    job = record.job
    for attempt in (job.attempts or [])[: record.restarts] if earlier else ():
        then = msgspec.structs.replace(
            job,
            state=attempt.state,
            reason=attempt.reason,
            attempt=attempt.attempt,
            exit_code=attempt.exit_code,
            signal=attempt.signal,
            started_at=attempt.started_at,
            ended_at=attempt.ended_at,
            usage=attempt.usage,
        )
        yield replace(record, job=then), OF_ATTEMPTS.get(attempt.reason) or state_of(then)
    yield record, "RUNNING" if job.state == "running" else record.state


def _rows(row: Row, steps: _Steps, *, alone: bool) -> Iterator[Row]:
    record = row.record
    names = (record.job.id, str(record.array_number), str(record.job.task_number))
    wanted = {step for name in names for step in steps.get(name, ())} or {""}
    if "" in wanted or alone:
        yield row
    if record.has_a_script and record.started_at and wanted & {"", "batch"} and not alone:
        yield row._replace(is_step=True)


def _filters(given: Given) -> Iterator[Callable[[Record], bool]]:
    clusters = all_listed(given, "clusters")
    if clusters and not any(map(reporting.is_our_cluster, clusters)):
        yield lambda _: False
    labels: dict[str, Callable[[Record], list[str]]] = {
        "partition": lambda it: it.partition.split(","),
        "accounts": lambda it: [it.option("account") or ""],
        "wckeys": lambda it: [it.option("wckey") or ""],
        "constraints": lambda it: re.findall(r"[\w.-]+", it.option("constraint") or ""),
        "qos": lambda it: [it.qos],
        "reason": lambda it: [it.reason],
        "group": lambda it: [it.account.group, str(it.account.gid)],
    }
    for name, labels_of in labels.items():
        if wanted := all_listed(given, name):
            yield _among(wanted, labels_of)
    if nodes := hostlists.expand(given.get("nodelist") or ""):
        yield _among(nodes, lambda it: it.nodes)
    if node_counts := _counts(given, "nnodes"):
        yield lambda it: it.job.nodes in node_counts
    if cpu_counts := _counts(given, "ncpus"):
        yield lambda it: it.cpus in cpu_counts


def _among(wanted: list[str], labels_of: Callable[[Record], list[str]]) -> Callable[[Record], bool]:
    lowered = {each.lower() for each in wanted}
    return lambda record: any(label.lower() in lowered for label in labels_of(record))


def _counts(given: Given, name: str) -> range | None:
    if (written := given.get(name)) is None:
        return None
    ends = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15}))?", written)
    if not ends or not (counts := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
        raise InvalidInput(f"invalid --{name} value '{written}'")
    return counts
