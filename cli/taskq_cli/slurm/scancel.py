"""`scancel`: cancels or signals jobs, by id or by filter."""

import os
import signal
import sys
from collections import defaultdict
from typing import NamedTuple

from taskq.text import printable
from taskq_cli.slurm import reporting
from taskq_cli.slurm.accounts import is_known, user_named
from taskq_cli.slurm.errors import Failure, error, say
from taskq_cli.slurm.finding import job_ids, open_client, split_list
from taskq_cli.slurm.getopt import Given, Options
from taskq_cli.slurm.records import Record
from taskq_cli.slurm.states import state_named, taskq_states
from taskq_cli.slurm.targets import DENIED, UNFINISHED, UNKNOWN, Targets, ids_of
from taskq_cli.slurm.version import answers_about_itself
from taskq_protocol import limits
from taskq_protocol.messages.batch_requests import JobSignal
from taskq_protocol.messages.jobs import JobState
from taskq_protocol.messages.surveys import SurveyJobs
from taskq_protocol.slurm import hostlists

_OPTIONS = Options(
    "A,account= b,batch ctld f,full help H,hurry i,interactive M,clusters,cluster= me "
    "n,name,jobname= w,nodelist= p,partition= q,qos= Q,quiet R,reservation= sibling= s,signal= "
    "t,state= usage u,user= v,verbose V,version wckey="
)
_FILTERS = (
    *("account", "me", "name", "nodelist", "partition"),
    *("qos", "reservation", "state", "user", "wckey"),
)
# Each may be given as SCANCEL_NAME.
_VARIABLES = ("account", "name", "partition", "qos", "state", "user", "wckey")
_SWITCH_VARIABLES = ("batch", "full", "interactive", "verbose")
_HIGHEST_SIGNAL = 64

_HELP = """\
Usage: scancel [OPTIONS] [JOB[_TASK][.STEP]]...
  -s, --signal=NAME      send this to the job's steps, and let it run on
  -b, --batch            signal only the script
  -f, --full             signal the script and all else
  -i, --interactive      ask about each job
  -Q, --quiet            -v, --verbose
Only jobs that match all of these; without an id or --user, only your own:
  -A, --account=NAME     -n, --name=NAME        -p, --partition=NAME
  -q, --qos=NAME         -t, --state=PD|R       -u, --user=NAME, --me
  -w, --nodelist=NODES   --wckey=KEY
"""


class _Operand(NamedTuple):
    text: str
    ids: list[str]
    step: int | None = None


def run(arguments: list[str]) -> int:
    given = _OPTIONS.read(arguments)
    if answers_about_itself(given, _HELP):
        return 0
    given.pairs[:0] = _from_variables()
    reporting.refuse(given, {"sibling": "it has no federations"})
    reporting.check_clusters(given)
    operands = [_operand(text) for word in given.operands for text in split_list(word) or [word]]
    with open_client() as client:
        return _Scancel(Targets(client), given).run(operands)


class _Scancel:
    def __init__(self, targets: Targets, given: Given) -> None:
        self._targets, self._given = targets, given
        self._signal = _signal_named(given.get("signal"))
        self._states = _states_named(given.get("state"))
        nodes, user = given.get("nodelist"), given.get("user")
        self._nodes = None if nodes is None else set(hostlists.of_option("nodelist", nodes))
        self._user = None if user is None else user_named(user)
        self._is_filtered = any(name in given for name in _FILTERS)
        self._orders: defaultdict[JobSignal | None, list[str]] = defaultdict(list)  # None cancels
        self._code = 0

    def run(self, operands: list[_Operand]) -> int:
        if not operands and not self._is_filtered:
            raise Failure("No job identification provided")
        for operand in operands:
            self._take_named(operand)
        if not operands:
            self._take_matching()
        client, most = self._targets.client, limits.JOBS_A_REQUEST
        for order, ids in self._orders.items():  # together, or one's end could start another
            for lot in (ids[at : at + most] for at in range(0, len(ids), most)):
                if order is None:
                    client.cancel(lot, force=True, state=self._states)
                else:
                    client.slurm_changes.signal(lot, order, force=True)
        return self._code

    def _take_named(self, operand: _Operand) -> None:
        found = self._targets.named(operand.ids, UNFINISHED)
        if not found:
            is_plain = self._signal == signal.SIGKILL and operand.step is None
            if not is_plain or self._is_filtered or "interactive" in self._given:
                self._fail(operand, UNKNOWN)
            elif "verbose" in self._given:
                has_ended = self._targets.named(operand.ids)
                why = "Job/step already completing or completed" if has_ended else UNKNOWN
                say(f"Terminating job {operand.text}")
                error(f"Kill job error on job id {operand.text}: {why}")
            return
        records = list(filter(self._matches, found))
        if self._signal != signal.SIGKILL:  # an array's waiting tasks are no reason to fail
            records = [each for each in records if each.job.state == "running"] or records[:1]
        for record in records:
            self._take(record, operand._replace(text=record.id) if found[1:] else operand)

    def _take_matching(self) -> None:
        name = self._given.get("name")
        request = SurveyJobs(
            states=self._states,
            users=[] if self._user is None else [self._user],
            mine=self._user is None,
            names=[] if name is None else [name],
        )
        found = list(self._targets.finder.records(request)) if self._states else []
        if not found and self._user is not None and not self._is_a_user(self._user):
            raise Failure(f"Invalid user name: {self._user}")
        records = list(filter(self._matches, found))
        if not records and "verbose" in self._given:
            error("No active jobs match ALL job filters")
        for record in records:
            if self._signal == signal.SIGKILL or record.job.state == "running":
                self._take(record, _Operand(record.id, []))

    def _is_a_user(self, name: str) -> bool:
        return is_known(name) or name == self._targets.client.ping().user

    def _matches(self, record: Record) -> bool:
        given, job = self._given, record.job
        labels = {name: record.option(name) for name in ("account", "reservation", "wckey")}
        labels |= {"name": job.name, "qos": record.qos}
        partition = given.get("partition")
        return (
            job.state in self._states
            and all(given.get(name) in (None, value) for name, value in labels.items())
            and (partition is None or record.partition in partition.split(","))
            and self._user in (None, job.user)
            and not ("me" in given and self._targets.is_foreign(record))
            and (self._nodes is None or not self._nodes.isdisjoint(record.nodes))
        )

    def _take(self, record: Record, operand: _Operand) -> None:
        given, is_waiting = self._given, record.job.state == "pending"
        spares_the_job = operand.step is not None or ("batch" in given and not is_waiting)
        cancels = self._signal == signal.SIGKILL and not spares_the_job
        if self._targets.is_denied(record):
            self._fail(operand, DENIED)
        elif not cancels and (objection := self._objection(record)):
            self._fail(operand, objection)
        elif "interactive" not in given or _is_confirmed(record, cancels=cancels):
            if "verbose" in given:
                doing = "Terminating" if cancels else f"Signal {self._signal} to"
                say(f"{doing} {'job' if operand.step is None else 'step'} {operand.text}")
            self._orders[None if cancels else self._order(operand.step)] += ids_of([record])

    def _objection(self, record: Record) -> str | None:
        if record.job.state == "pending":
            return "Job can not be altered now, try again later"
        if not record.job.batch:
            return "only a batch job takes a signal"
        if "batch" in self._given and not record.has_a_script:
            return "Job script not specified"
        return None

    def _order(self, step: int | None) -> JobSignal:
        if step is None and "full" in self._given:
            return JobSignal(signal=self._signal, to="all")
        if step is None and "batch" in self._given:
            return JobSignal(signal=self._signal, to="batch")
        return JobSignal(signal=self._signal, step=step)

    def _fail(self, operand: _Operand, why: str) -> None:
        self._code = 1
        if why != UNKNOWN or "quiet" not in self._given:
            kind = "job" if operand.step is None else "job step"
            error(f"Kill job error on {kind} id {operand.text}: {why}")


def _from_variables() -> list[tuple[str, str | None]]:
    values = {name: os.environ.get(f"SCANCEL_{name.upper()}") for name in _VARIABLES}
    pairs: list[tuple[str, str | None]] = [(name, it) for name, it in values.items() if it]
    for name in _SWITCH_VARIABLES:
        if os.environ.get(f"SCANCEL_{name.upper()}", "").lower() in ("true", "t"):
            pairs.append((name, None))
    return pairs


def _operand(text: str) -> _Operand:
    job, dot, step = text.partition(".")
    ids = job_ids(job)
    is_step = step.isascii() and step.isdecimal() and len(step) < 10
    if not ids or ids == ["0"] or (dot and not is_step):
        raise Failure(f"Invalid job id {text}")
    return _Operand(text, ids, int(step) if dot else None)


def _signal_named(text: str | None) -> int:
    if text is None:
        return signal.SIGKILL
    numbers = {str(number): number for number in range(1, _HIGHEST_SIGNAL + 1)}
    numbers |= {name[3:]: int(it) for name, it in signal.Signals.__members__.items()}
    if (number := numbers.get(text.upper().removeprefix("SIG"))) is None:
        raise Failure(f"Unknown job signal: {text}", bare=True)
    return number


def _states_named(text: str | None) -> list[JobState]:
    if text is None:
        return UNFINISHED
    if (state := state_named(text)) is None:
        advice = "Valid job states are PENDING, RUNNING, and SUSPENDED"
        raise Failure(f"Invalid job state specified: {text}", advice, bare=True)
    return taskq_states({state} & {"PENDING", "RUNNING"})


def _is_confirmed(record: Record, *, cancels: bool) -> bool:
    verb = "Cancel" if cancels else "Signal"
    question = f"{verb} job_id={record.id} name={record.job.name} partition={record.partition}"
    while True:
        print(printable(f"{question} [y/n]? "), end="", flush=True)
        answer = sys.stdin.readline()[:1].lower()
        if answer in ("y", "n", ""):
            return answer == "y"
