"""sinfo."""

import os
from collections.abc import Callable, Iterator

from taskq.submit.slurm.partitions import Partition
from taskq_cli.slurm import reporting
from taskq_cli.slurm.columns import Column, Field, print_table, sort
from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.finding import open_client
from taskq_cli.slurm.getopt import Given, Options, from_variables
from taskq_cli.slurm.nodes import Node, read_nodes
from taskq_cli.slurm.reporting import listed
from taskq_cli.slurm.reservations import print_reservations, reservations_of
from taskq_cli.slurm.sinfo_fields import FIELDS, Line, is_of_partitions, is_parting
from taskq_cli.slurm.version import answers_about_itself
from taskq_protocol.slurm import hostlists

_OPTIONS = Options(
    """a,all M,clusters,cluster= d,dead e,exact federation o,format= O,Format= help hide i,iterate=
    json R,list-reasons local l,long noconvert N,Node n,nodes= h,noheader p,partition= T,reservation
    r,responding S,sort= t,states= s,summarize usage v,verbose V,version yaml"""
)
_REFUSED = dict.fromkeys(("json", "yaml"), "use --format, or `taskq nodes --json`")
_VARIABLES = {"SINFO_PARTITION": "partition", "SINFO_SORT": "sort"}
# For each option, without and with --long.
_FORMATS = {
    "summarize": ("%#P %.5a %.10l %.16F %N",) * 2,
    "Node": (
        "%#N  %.6D %.#P %6t",
        "%#N  %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ),
    "list-reasons": ("%20E %9u %19H %N", "%20E %12U %19H %6t %N"),
    "": (
        "%#P %.5a %.10l %.6D %.6t %N",
        "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    ),
}
_STATES: dict[str, Callable[[Node], bool]] = {
    "idle": lambda it: it.state != "down*" and it.use == "idle",
    "allocated": lambda it: it.state != "down*" and it.use != "idle",
    "mixed": lambda it: it.state != "down*" and it.use == "mixed",
    "down": lambda it: it.state == "down*",
    "no_respond": lambda it: it.state == "down*",
    "drain": lambda it: it.state in ("drained", "draining"),
    "drained": lambda it: it.state == "drained",
    "draining": lambda it: it.state == "draining",
    "drng": lambda it: it.state == "draining",
    **dict.fromkeys(("reserved", "resv"), lambda it: it.booked == "reserved"),
    "maint": lambda it: it.booked == "maint",
    **dict.fromkeys(
        """unknown future perfctrs npc cloud completing powering_down powered_down
        power_down powering_up fail reboot planned""".split(),  # noqa: SIM905
        lambda _: False,
    ),
}
_MANUAL = """\
Usage: sinfo [OPTIONS]
Lists taskq's own nodes by partition, as Slurm would. A LIST has commas between its items.
  -p, --partition=LIST    -n, --nodes=HOSTS       -t, --states=LIST
  -d, --dead              -r, --responding
  -N, --Node              a line for each node
  -s, --summarize         a line for each partition
  -R, --list-reasons      why nodes take no jobs
  -T, --reservation       bookings, in the place of nodes
  -l, --long              with more fields
  -o, --format=FORMAT     as in '%P %.6D %G'
  -O, --Format=FIELDS     as in NodeList,Gres:30,GresUsed
  -e, --exact             nodes of different sizes on separate lines
  -S, --sort=LETTERS      of --format; -LETTER descends
  -i, --iterate=SECONDS   -h, --noheader
"""


def run(arguments: list[str]) -> int:
    given = _OPTIONS.read(arguments).over(from_variables(_VARIABLES, os.environ))
    if answers_about_itself(given, _MANUAL):
        return 0
    reporting.refuse(given, _REFUSED)
    if given.operands:
        raise Failure(f"Unrecognized option: {given.operands[0]}")
    if "reservation" in given:
        with open_client() as client:
            print_reservations(reservations_of(client), header="noheader" not in given)
        return 0
    columns, filters = _columns(given), list(_filters(given))
    usual_order = "N" if "Node" in given else "E" if "list-reasons" in given else "#P,-t"
    order = FIELDS.sort_keys(given.get("sort") or usual_order)
    shown = [column.field for column in columns if column.field]
    with open_client() as client:

        def report() -> None:
            nodes, partitions = read_nodes(client)
            chosen = [node for node in nodes.values() if all(takes(node) for takes in filters)]
            lines = lines_of(given, chosen, partitions, shown)
            sort(lines, order)
            print_table(columns, lines, header="noheader" not in given)

        reporting.repeat(given, report, dated="long" in given)
    return 0


def lines_of(
    given: Given, nodes: list[Node], partitions: list[Partition], shown: list[Field[Line]]
) -> list[Line]:
    wanted, by_node = listed(given, "partition"), "Node" in given
    parting = [field for field in shown if is_parting(field, exact="exact" in given)]
    lists_empty_ones = any(map(is_of_partitions, shown)) and not by_node
    lines: dict[object, Line] = {}
    placed: set[tuple[object, str]] = set()
    for place, partition in enumerate(partitions):
        if wanted and partition.name not in wanted:
            continue
        names = set(partition.nodes)
        members = [node for node in nodes if node.name in names]
        if lists_empty_ones and not members:
            lines[place] = Line(partition, place, [])
        for node in members:
            alone = Line(partition, place, [node])
            key = (place, node.name) if by_node else tuple(field.of(alone) for field in parting)
            if (key, node.name) not in placed:  # from another partition, where those are not shown
                placed.add((key, node.name))
                lines.setdefault(key, alone._replace(nodes=[])).nodes.append(node)
    for line in lines.values():
        line.nodes.sort(key=lambda node: hostlists.sort_key(node.name))
    return list(lines.values())


def _columns(given: Given) -> list[Column[Line]]:
    for name, text in reversed(given.pairs):
        if name in ("format", "Format"):
            return (FIELDS.short_format if name == "format" else FIELDS.long_format)(text or "")
    style = next((name for name in _FORMATS if name in given), "")
    usual = _FORMATS[style]["long" in given]
    is_plain = not style and "long" not in given
    return FIELDS.short_format(os.environ.get("SINFO_FORMAT", usual) if is_plain else usual)


def _filters(given: Given) -> Iterator[Callable[[Node], bool]]:
    if names := set(hostlists.expand(given.get("nodes") or "")):
        yield lambda it: it.name in names
    if "dead" in given:
        yield _STATES["down"]
    if "responding" in given:
        yield lambda it: not _STATES["down"](it)
    written = given.get("states") or ("down,drain" if "list-reasons" in given else "all")
    if written.lower() != "all":
        states = [_state_named(each) for each in written.replace("&", ",").split(",") if each]
        combine = all if "&" in written else any
        yield lambda it: combine(takes(it) for takes in states)


def _state_named(text: str) -> Callable[[Node], bool]:
    for name, takes in _STATES.items():
        if name.startswith(text.lower()):
            return takes
    raise Failure(f'Bad state string: "{text}"', f"valid states: {','.join(_STATES)}")
