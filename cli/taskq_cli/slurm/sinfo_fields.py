"""The fields of sinfo. A line is of the nodes of a partition that are alike in what it shows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from taskq.submit.slurm.partitions import Partition
from taskq_cli.slurm.columns import Field, Fields, always
from taskq_cli.slurm.errors import error
from taskq_cli.slurm.nodes import STATES, Node, gres_text
from taskq_cli.slurm.version import SLURM_VERSION
from taskq_cli.slurm.wording import short_span
from taskq_protocol.slurm import hostlists


class Line(NamedTuple):
    partition: Partition
    place: int  # of that among the partitions
    nodes: list[Node]


# What is the same everywhere: name, letter, header and value.
_CONSTANT = f"""Available|a|AVAIL|up
    Size|s|JOB_SIZE|1-infinite Root|r|ROOT|no OverSubscribe|h|OVERSUBSCRIBE|NO Groups|g|GROUPS|all
    AllocNodes|S|ALLOCNODES|all MaxCPUsPerNode|B|MAX_CPUS_PER_NODE|UNLIMITED Weight|w|WEIGHT|1
    PriorityTier|p|PRIO_TIER|1 PriorityJobFactor|I|PRIO_JOB_FACTOR|1 PreemptMode|M|PREEMPT_MODE|OFF
    Disk|d|TMP_DISK|0 Cores|Y|CORES|1 Threads|Z|THREADS|1 CPUsLoad|O|CPU_LOAD|N/A Port||PORT|0
    TimeStamp|H|TIMESTAMP|Unknown Extra||EXTRA|(null)
    Comment||COMMENT|(null) Cluster|V|CLUSTER|N/A Version|v|VERSION|{SLURM_VERSION}"""


def _alike(value: Callable[[Node], Any], empty: Any = None) -> Callable[[Line], Any]:
    return lambda line: value(line.nodes[0]) if line.nodes else empty


def _least(value: Callable[[Node], int]) -> Callable[[Line], tuple[int, bool]]:
    """With whether some have more."""

    def least(line: Line) -> tuple[int, bool]:
        values = {value(node) for node in line.nodes}
        return min(values, default=0), len(values) > 1

    return least


def _or_more(least: tuple[int, bool]) -> str:
    return f"{least[0]}{'+' * least[1]}"


def _state(short: bool) -> Field[Line]:
    """It sorts as Slurm's numbers do, with the idle lowest."""
    names = [*STATES, "n/a"]
    return Field(
        *(("StateCompact", "t") if short else ("StateLong", "T")),
        "STATE",
        _alike(lambda node: -names.index(node.state), -len(STATES)),
        lambda rank: STATES.get(names[-rank], "n/a") if short else names[-rank],
    )


def _node_counts(line: Line) -> tuple[int, ...]:
    states = [node.state for node in line.nodes]
    busy, idle = (
        sum(it in ("mixed", "allocated", "draining") for it in states),
        states.count("idle"),
    )
    return busy, idle, len(states) - busy - idle, len(states)


def _cpu_counts(line: Line) -> tuple[int, ...]:
    busy = sum(node.allocated_cpus for node in line.nodes)
    idle = sum(node.info.cpus - node.allocated_cpus for node in line.nodes if node.is_open)
    total = sum(node.info.cpus for node in line.nodes)
    return busy, idle, total - busy - idle, total


def _limit(seconds: int | None, otherwise: str) -> str:
    return short_span(seconds) if seconds else otherwise


def _slashed(counts: tuple[int, ...]) -> str:
    return "/".join(map(str, counts))


def _names(line: Line) -> list[tuple[object, str]]:
    return [(hostlists.sort_key(node.name), node.name) for node in line.nodes]


def _host_list(names: list[tuple[object, str]]) -> str:
    return hostlists.compress(name for _, name in names)


_OF_PARTITIONS: list[Field[Line]] = [
    Field(
        "Partition", "P", "PARTITION", lambda it: it.partition.name + "*" * it.partition.is_default
    ),
    Field("PartitionName", "R", "PARTITION", lambda it: it.partition.name),
]
# Nodes that differ in one of these are on separate lines.
_PARTING: list[Field[Line]] = [
    _state(short=True),
    _state(short=False),
    Field("StateComplete", "", "STATECOMPLETE", _alike(lambda it: it.full_state, "n/a")),
    Field("Reason", "E", "REASON", _alike(lambda it: it.reason or "none", "none")),
    Field("User", "u", "USER", _alike(lambda it: it.drained_by or "Unknown", "Unknown")),
    Field("UserLong", "U", "USER", _alike(lambda it: it.drained_by or "Unknown", "Unknown")),
    Field("Features", "f", "AVAIL_FEATURES", _alike(lambda it: it.features)),
    Field("features_act", "b", "ACTIVE_FEATURES", _alike(lambda it: it.features)),
    Field("Gres", "G", "GRES", _alike(lambda it: gres_text(it.gres))),
    Field("GresUsed", "", "GRES_USED", _alike(lambda it: gres_text(it.gres_used))),
    Field("AllocMem", "", "ALLOCMEM", _alike(lambda it: it.allocated_memory, 0)),
    Field("NodeHost", "n", "HOSTNAMES", _names, _host_list),
    Field("NodeAddr", "o", "NODE_ADDR", _names, _host_list),
]
# These part them only with --exact.
_SIZES: list[Field[Line]] = [
    Field("CPUs", "c", "CPUS", _least(lambda it: it.info.cpus), _or_more),
    Field("Sockets", "X", "SOCKETS", _least(lambda it: it.info.cpus), _or_more),
    Field(
        "SocketCoreThread",
        "z",
        "S:C:T",
        _least(lambda it: it.info.cpus),
        lambda least: f"{_or_more(least)}:1:1",
    ),
    Field("Memory", "m", "MEMORY", _least(lambda it: it.info.memory_total_mib), _or_more),
    Field("FreeMem", "e", "FREE_MEM", _least(lambda it: it.info.memory_free_mib), _or_more),
]
_SUMS: list[Field[Line]] = [
    Field("NodeList", "N", "NODELIST", _names, _host_list),
    Field("Nodes", "D", "NODES", lambda it: len(it.nodes)),
    Field("NodeAI", "A", "NODES(A/I)", lambda it: _node_counts(it)[:2], _slashed),
    Field("NodeAIOT", "F", "NODES(A/I/O/T)", _node_counts, _slashed),
    Field("CPUsState", "C", "CPUS(A/I/O/T)", _cpu_counts, _slashed),
]
_LIMITS: list[Field[Line]] = [
    Field("Time", "l", "TIMELIMIT", lambda it: _limit(it.partition.max_time, "infinite")),
    Field("DefaultTime", "L", "DEFAULTTIME", lambda it: _limit(it.partition.default_time, "n/a")),
]
_CONSTANTS: list[Field[Line]] = [
    Field(name, letter, header, always(value))
    for name, letter, header, value in (word.split("|") for word in _CONSTANT.split())
]

FIELDS = Fields(
    [*_OF_PARTITIONS, *_PARTING, *_SIZES, *_SUMS, *_LIMITS, *_CONSTANTS],
    complain=lambda name: error(f"Invalid node format specification: {name}"),
    own_order=lambda line: line.place,
)


def is_parting(field: Field[Line], *, exact: bool) -> bool:
    return field in _OF_PARTITIONS or field in _PARTING or (exact and field in _SIZES)


def is_of_partitions(field: Field[Line]) -> bool:
    return field in _OF_PARTITIONS
