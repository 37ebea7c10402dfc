"""The fields of squeue."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from taskq_cli.slurm.columns import Field, Fields, always
from taskq_cli.slurm.errors import error
from taskq_cli.slurm.records import Record
from taskq_cli.slurm.states import CODES, exit_of
from taskq_cli.slurm.wording import moment, pairs, short_span, size
from taskq_protocol.slurm.allocations import CLUSTER

_EXPLAINED = ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")

# What taskq has nothing for, with what Slurm prints where it has nothing: name, letter, header.
_UNSET = {
    "(null)": """admin_comment::ADMIN_COMMENT system_comment::SYSTEM_COMMENT MCSLabel::MCSLABEL
        BurstBuffer::BURST_BUFFER BurstBufferState::BURST_BUFFER_STATE Network::NETWORK
        ClusterFeature::CLUSTER_FEATURES Container::CONTAINER Reservation:v:RESERVATION
        SchedNodes:Y:SCHEDNODES AllocNodes::ALLOC_NODES""",
    "N/A": """CoreSpec:X:CORE_SPEC Deadline::DEADLINE HetJobID::HET_JOB_ID
        HetJobIDSet::HET_JOB_ID_SET HetJobOffset::HET_JOB_OFFSET LastSchedEval::LAST_SCHED_EVAL
        NTPerCore::NTASKS_PER_CORE NTPerSocket::NTASKS_PER_SOCKET PreemptTime::PREEMPT_TIME
        ResizeTime::RESIZE_TIME tres-bind::TRES_BIND tres-freq::TRES_FREQ
        tres-per-socket::TRES_PER_SOCKET""",
    "0": """AllocSID::ALLOC_SID AssocID::ASSOC_ID BoardsPerNode::BOARDS_PER_NODE Reboot::REBOOT
        Contiguous:O:CONTIGUOUS DerivedEC::DERIVED_EC MinTmpDisk:d:MIN_TMP_DISK
        NTPerBoard::NTASKS_PER_BOARD ReqSwitch::REQ_SWITCH SPerBoard::SOCKETS_PER_BOARD""",
    "*": "Sockets:H:SOCKETS_PER_NODE Cores:I:CORES_PER_SOCKET Threads:J:THREADS_PER_CORE",
    "NA": """Origin::ORIGIN OriginRaw::ORIGIN_RAW SiblingsActive::ACTIVE_SIBLINGS
        SiblingsActiveRaw::ACTIVE_SIBLINGS_RAW SiblingsViable::VIABLE_SIBLINGS
        SiblingsViableRaw::VIABLE_SIBLINGS_RAW""",
    "0:00": "DelayBoot::DELAY_BOOT MinTime::TIME_MIN",
    "NotSet": "Profile::PROFILE",
    "": "SelectJobInfo:s:",
}


def _option(name: str, prefix: str = "") -> Callable[[Record], str | None]:
    return lambda it: (written := it.option(name)) and prefix + written


def _or(absent: str) -> Callable[[Any], str]:
    return lambda value: absent if value is None else str(value)


def _moment(at: datetime | None) -> str:
    return moment(at, "N/A")


def _nodes_or_reason(record: Record) -> str:
    return f"({record.reason})" if record.state in _EXPLAINED else record.node_list


def _wait_status(record: Record) -> int:
    code, signal = exit_of(record.job)
    return code << 8 | signal


def _unset() -> list[Field[Record]]:
    words = ((value, it.split(":")) for value, text in _UNSET.items() for it in text.split())
    return [Field(name, letter, header, always(value)) for value, (name, letter, header) in words]


def _fields(unit: str | None) -> list[Field[Record]]:
    return [
        Field("JobArrayID", "i", "JOBID", lambda it: (it.order, it.id), lambda it: it[1]),
        Field("JobID", "A", "JOBID", lambda it: it.number),
        Field("ArrayJobID", "F", "ARRAY_JOB_ID", lambda it: it.array_number),
        Field(
            "ArrayTaskID",
            "K",
            "ARRAY_TASK_ID",
            lambda it: (it.order[1], it.task_text or "N/A"),
            lambda it: it[1],
        ),
        Field("Name", "j", "NAME", lambda it: it.job.name),
        Field("UserName", "u", "USER", lambda it: it.job.user),
        Field("UserID", "U", "UID", lambda it: it.account.uid),
        Field("GroupName", "g", "GROUP", lambda it: it.account.group),
        Field("GroupID", "G", "GROUP", lambda it: it.account.gid),
        Field("Cluster", "", "CLUSTER", always(CLUSTER)),
        Field("Partition", "P", "PARTITION", lambda it: it.partition),
        Field("Account", "a", "ACCOUNT", _option("account")),
        Field("QOS", "q", "QOS", lambda it: it.qos),
        Field("Comment", "k", "COMMENT", _option("comment")),
        Field("WCKey", "w", "WCKEY", _option("wckey")),
        Field("State", "T", "STATE", lambda it: it.state),
        Field("StateCompact", "t", "ST", lambda it: CODES[it.state]),
        Field("Reason", "r", "REASON", lambda it: it.reason),
        Field("ReasonList", "R", "NODELIST(REASON)", _nodes_or_reason),
        Field("Dependency", "E", "DEPENDENCY", lambda it: it.dependency),
        Field("exit_code", "", "EXIT_CODE", _wait_status),
        Field("RestartCnt", "", "RESTART_COUNT", lambda it: it.restarts),
        Field("Requeue", "", "REQUEUE", lambda it: int(it.may_be_requeued)),
        Field("BatchFlag", "", "BATCH_FLAG", lambda it: int(it.has_a_script)),
        Field("Priority", "p", "PRIORITY", lambda it: it.priority / (2**32 - 1), "{:.14f}".format),
        Field("PriorityLong", "Q", "PRIORITY", lambda it: it.priority),
        Field("Nice", "y", "NICE", lambda it: it.nice),
        Field("SubmitTime", "V", "SUBMIT_TIME", lambda it: it.job.submitted_at, _moment),
        Field("EligibleTime", "", "ELIGIBLE_TIME", lambda it: it.eligible_at, _moment),
        Field("AccrueTime", "", "ACCRUE_TIME", lambda it: it.eligible_at, _moment),
        Field("StartTime", "S", "START_TIME", lambda it: it.start, _moment),
        Field("EndTime", "e", "END_TIME", lambda it: it.end, _moment),
        Field("PendingTime", "", "PENDING_TIME", lambda it: it.waited),
        Field("TimeUsed", "M", "TIME", lambda it: it.elapsed, short_span),
        Field("TimeLimit", "l", "TIME_LIMIT", lambda it: it.time_limit, short_span),
        Field("TimeLeft", "L", "TIME_LEFT", lambda it: it.time_left, short_span),
        Field("NodeList", "N", "NODELIST", lambda it: it.node_list),
        Field("BatchHost", "B", "EXEC_HOST", lambda it: next(iter(it.nodes), None), _or("n/a")),
        Field("ReqNodes", "n", "REQ_NODES", _option("nodelist"), _or("")),
        Field("ExcNodes", "x", "EXC_NODES", _option("exclude"), _or("")),
        Field("NumNodes", "D", "NODES", lambda it: it.job.nodes),
        Field("MaxNodes", "", "MAX_NODES", lambda it: it.job.nodes),
        Field("NumCPUs", "C", "CPUS", lambda it: it.cpus),
        Field("MaxCPUs", "", "MAX_CPUS", lambda it: it.cpus),
        Field("MinCpus", "c", "MIN_CPUS", lambda it: it.least_cpus),
        Field("NumTasks", "", "TASKS", lambda it: it.task_count),
        Field("NTPerNode", "", "NTASKS_PER_NODE", _option("ntasks-per-node"), _or("0")),
        Field("cpus-per-task", "", "CPUS_PER_TASK", lambda it: it.cpus_per_task),
        Field("SCT", "z", "S:C:T", always("*:*:*")),
        Field("MinMemory", "m", "MIN_MEMORY", lambda it: it.least_memory, lambda n: size(n, unit)),
        Field("tres-alloc", "", "TRES_ALLOC", lambda it: pairs(it.resources(unit))),
        Field("tres-per-node", "b", "TRES_PER_NODE", lambda it: it.gres, _or("N/A")),
        Field("Gres", "", "TRES_PER_NODE", lambda it: it.gres, _or("N/A")),
        Field("tres-per-job", "", "TRES_PER_JOB", _option("gpus", "gres:gpu:"), _or("N/A")),
        Field(
            "tres-per-task", "", "TRES_PER_TASK", _option("gpus-per-task", "gres:gpu:"), _or("N/A")
        ),
        Field(
            "cpus-per-tres", "", "CPUS_PER_TRES", _option("cpus-per-gpu", "gres:gpu:"), _or("N/A")
        ),
        Field("mem-per-tres", "", "MEM_PER_TRES", _option("mem-per-gpu", "gres:gpu:"), _or("N/A")),
        Field("Feature", "f", "FEATURES", _option("constraint")),
        Field("Prefer", "", "PREFER", _option("prefer")),
        Field("Licenses", "W", "LICENSES", _option("licenses")),
        Field("OverSubscribe", "h", "OVER_SUBSCRIBE", lambda it: it.sharing),
        Field("Command", "o", "COMMAND", lambda it: it.command),
        Field("WorkDir", "Z", "WORK_DIR", lambda it: it.job.cwd or None),
        Field("STDIN", "", "STDIN", lambda it: it.stdin),
        Field("STDOUT", "", "STDOUT", lambda it: it.stdout),
        Field("STDERR", "", "STDERR", lambda it: it.stderr),
        *_unset(),
    ]


def job_fields(unit: str | None) -> Fields[Record]:
    """`unit` is that of sizes, if they are not to be converted."""
    return Fields(_fields(unit), lambda name: error(f"Invalid job format specification: {name}"))
