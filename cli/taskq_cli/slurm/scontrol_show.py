"""scontrol's verbs that change nothing: show, ping and write batch_script."""

import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from taskq import BrokerUnavailable, Client
from taskq.text import printable
from taskq_cli.slurm.descriptions import Description, of_job, of_node, of_partition, text_of
from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.finding import MIN_JOB_AGE, Finder, job_ids, lately, open_client
from taskq_cli.slurm.getopt import Given
from taskq_cli.slurm.nodes import read_nodes
from taskq_cli.slurm.reservations import NO_RESERVATIONS, name_of, of_booking, reservations_of
from taskq_cli.slurm.version import SLURM_VERSION
from taskq_cli.slurm.wording import moment
from taskq_protocol import limits
from taskq_protocol.messages.surveys import SurveyJobs
from taskq_protocol.slurm import hostlists
from taskq_protocol.slurm.allocations import CLUSTER

_CONFIG = {
    "AccountingStorageEnforce": "none",
    "AccountingStorageTRES": "cpu,mem,node,billing,gres/gpu",
    "AccountingStoreFlags": "job_comment",
    "ClusterName": CLUSTER,
    "GresTypes": "gpu",
    "JobRequeue": 1,
    "MaxArraySize": limits.JOBS_A_REQUEST,
    "MaxJobCount": limits.PENDING_JOBS_A_USER,
    "MaxTasksPerNode": limits.TASKS_A_NODE,
    "MinJobAge": f"{MIN_JOB_AGE} sec",
    "MpiDefault": "none",
    "SchedulerType": "sched/backfill",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU_MEMORY",
    "SLURM_VERSION": SLURM_VERSION,
}


def show(words: list[str], given: Given) -> int:
    if not words:
        raise Failure("too few arguments for keyword:show", bare=True)
    entity, equals, name = words[0].partition("=")
    names = [name] * bool(equals) + words[1:]
    if names[1:]:
        raise Failure("too many arguments for keyword:show", bare=True)
    for full, (shortest, action) in _ENTITIES.items():
        if len(entity) >= shortest and full.startswith(entity.lower()):
            action(next(iter(names), None), given)
            return 0
    if entity.lower() in ("step", "steps"):
        raise Failure("show step is not supported by taskq; only a job's nodes know of its steps")
    raise Failure(f"invalid entity:{entity} for keyword:show ", bare=True)


def _print(descriptions: list[Description], given: Given, *, if_none: str) -> None:
    for each in descriptions:
        print(text_of(each, on_one_line="oneliner" in given))
    if not descriptions and "quiet" not in given:
        print(if_none)


def _not_found(what: str) -> Failure:
    return Failure(f"{what} not found", bare=True)


def _jobs(id: str | None, given: Given) -> None:
    ids = [] if id is None else job_ids(id)
    if ids is None:
        raise Failure("scontrol_print_job error: Invalid job id specified", bare=True)
    with open_client() as client:
        records = list(Finder(client).records(SurveyJobs(ids=ids, since=lately())))
    if id and not records:
        if "_" in id:
            raise _not_found(f"Job {id}")
        raise Failure("slurm_load_jobs error: Invalid job id specified", bare=True)
    # As in Slurm, the record that has an array's own number is its first.
    records.sort(key=lambda it: (it.array_number, it.number != it.array_number, -it.order[1]))
    descriptions = [of_job(record, in_detail="details" in given) for record in records]
    _print(descriptions, given, if_none="No jobs in the system")


def _nodes(names: str | None, given: Given) -> None:
    with open_client() as client:
        nodes, partitions = read_nodes(client)
    wanted = list(nodes) if names is None else hostlists.expand(names)
    if unknown := [name for name in wanted if name not in nodes]:
        raise _not_found(f"Node {unknown[0]}")
    descriptions = [of_node(nodes[it], partitions, in_detail="details" in given) for it in wanted]
    _print(descriptions, given, if_none="No nodes in the system")


def _partitions(name: str | None, given: Given) -> None:
    with open_client() as client:
        nodes, partitions = read_nodes(client)
    wanted = [each for each in partitions if name in (None, each.name)]
    if name and not wanted:
        raise _not_found(f"Partition {name}")
    descriptions = [
        of_partition(each, [nodes[it] for it in hostlists.in_order(each.nodes)]) for each in wanted
    ]
    _print(descriptions, given, if_none="No partitions in the system")


def _config(name: str | None, _: Given) -> None:
    if name is not None:
        raise Failure("too many arguments for keyword:show", bare=True)
    print(f"Configuration data as of {moment(datetime.now(UTC))}")
    for key, value in _CONFIG.items():
        print(f"{key:<23} = {value}")


def _host_names(text: str | None, _: Given) -> None:
    """It needs no broker, since batch scripts call it and jobs outlive that."""
    text = text or os.environ.get("SLURM_NODELIST") or os.environ.get("SLURM_JOB_NODELIST")
    if not text:
        raise Failure("host list is empty", code=0)
    sys.stdout.writelines(f"{printable(name)}\n" for name in hostlists.expand(text))


def _hosts_in(text: str | None) -> list[str]:
    if not text:
        raise Failure("invalid encode argument", bare=True)
    is_a_file = text.startswith("/")
    return hostlists.expand(os.fsdecode(Path(text).read_bytes()) if is_a_file else text)


def _host_list(text: str | None, _: Given) -> None:
    print(printable(hostlists.compress(_hosts_in(text))))


def _sorted_host_list(text: str | None, _: Given) -> None:
    print(printable(hostlists.compress(hostlists.in_order(_hosts_in(text)))))


def _reservations(name: str | None, given: Given) -> None:
    with open_client() as client:
        bookings = reservations_of(client)
    wanted = [each for each in bookings if name in (None, name_of(each))]
    if name and not wanted:
        raise _not_found(f"Reservation {name}")
    _print(list(map(of_booking, wanted)), given, if_none=NO_RESERVATIONS)


# Each with the fewest of its letters that stand for it.
_ENTITIES: dict[str, tuple[int, Callable[[str | None, Given], None]]] = {
    "jobs": (1, _jobs),
    "jobid": (4, _jobs),
    "nodes": (1, _nodes),
    "nodename": (5, _nodes),
    "partitions": (1, _partitions),
    "partitionname": (10, _partitions),
    "configuration": (1, _config),
    "hostnames": (5, _host_names),
    "hostlist": (5, _host_list),
    "hostlistsorted": (9, _sorted_host_list),
    "reservations": (1, _reservations),
}


def ping(words: list[str], _: Given) -> int:
    if words:
        raise Failure("too many arguments for keyword:ping", bare=True)
    try:
        with Client(timeout=5, undo_stop=False) as client:
            client.ping()
    except BrokerUnavailable:
        print(f"Slurmctld(primary) at {CLUSTER} is DOWN")
        raise
    print(f"Slurmctld(primary) at {CLUSTER} is UP")
    return 0


def write(words: list[str], given: Given) -> int:
    if not (words and len(words[0]) > 1 and "batch_script".startswith(words[0].lower())):
        raise Failure("write takes only batch_script with taskq")
    if not 2 <= len(words) <= 3 or not (ids := job_ids(words[1])) or ids[1:]:
        raise Failure("write batch_script takes a job's id, and then a file or -")
    with open_client() as client:
        script = client.batch_script(ids[0])
    if script is None:
        raise Failure(f"job script retrieval failed: {words[1]} is no batch job of yours")
    data, file = script.encode(errors="surrogateescape"), (words[2:] or [f"slurm-{ids[0]}.sh"])[0]
    if file == "-":
        sys.stdout.buffer.write(data)
        return 0
    Path(file).write_bytes(data)
    if "quiet" not in given:
        print(f"batch script for job {ids[0]} written to {printable(file)}")
    return 0
