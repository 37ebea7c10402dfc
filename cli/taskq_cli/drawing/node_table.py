"""The table of `taskq nodes`."""

from collections.abc import Iterator, Sequence
from itertools import islice

from rich.text import Text

from taskq import GpuInfo, HeadInfo, NodeInfo
from taskq_cli.drawing.booking_phrases import on_its_node
from taskq_cli.drawing.gpus import memory_by_holder, short_model
from taskq_cli.drawing.table import Column, table, wrapped
from taskq_cli.drawing.terminal import cell, screen_width, state_cell
from taskq_protocol.values.units import MIB, format_size

_WIDE = 100
_BAR = 10
_HOT_CELSIUS = 85
_ROLE_STYLES = {"leader": "green", "standby": "cyan", "down": "red"}


def node_table(nodes: list[NodeInfo], heads: Sequence[HeadInfo] = ()) -> list[Text]:
    """A line for each node, and its GPUs below, in columns that line up across nodes."""
    wide = screen_width() >= _WIDE
    columns = [
        Column("GPU", right=True),
        Column("MODEL", least=16),
        Column("TEMP", right=True),
        *([Column("POWER", right=True)] if wide else []),
        Column("LOAD", right=True),
        Column("MEMORY", right=True),
        *([Column()] if wide else []),
        Column("STATE"),
        Column("USED BY", least=20, wraps=True),
    ]
    cells = [_gpu(node, gpu, wide) for node in nodes for gpu in node.gpus]
    heading, *rows = table(columns, cells)
    remaining = iter(rows)
    lines = head_table(heads)
    for node in nodes:
        if lines:
            lines.append(Text())
        lines.append(wrapped(_summary(node)))
        if node.resources:
            lines.append(wrapped(_resources(node), lead="  "))
        lines += [wrapped(cell(text, style), lead="  ") for text, style in _enforcement(node)]
        if node.message:
            lines.append(wrapped(cell(node.message, "yellow"), lead="  "))
        for booking in node.bookings:
            style = "yellow" if booking.active or booking.in_the_way else ""
            lines.append(wrapped(cell(on_its_node(booking), style), lead="  "))
        if node.gpus:
            lines += [heading, *islice(remaining, len(node.gpus))]
        for warning in (each for gpu in node.gpus for each in gpu.warnings):
            lines.append(wrapped(cell(warning, "yellow"), lead="  ! "))
    return lines


def head_table(heads: Sequence[HeadInfo]) -> list[Text]:
    columns = [Column("HEAD"), Column("ROLE"), Column("ADDRESS"), Column(least=20, wraps=True)]
    rows = [
        [
            cell(head.name, "bold"),
            cell(head.role, _ROLE_STYLES[head.role]),
            cell(head.address or "-"),
            cell(f"term {head.term}", "dim") if head.term else cell(head.message or "", "yellow"),
        ]
        for head in heads
    ]
    return table(columns, rows) if rows else []


def _summary(node: NodeInfo) -> Text:
    free = sum(gpu.state == "free" for gpu in node.gpus)
    gpus = f"{free}/{len(node.gpus)} GPUs, " if node.gpus else ""
    memory = f"{_gib(node.memory_free_mib)}/{_gib(node.memory_total_mib)}G"
    room = f"free: {gpus}{node.cpus_free}/{node.cpus} CPUs, {memory} RAM"
    if node.max_jobs:
        room = f"{node.kind} relay, with {len(node.jobs)}/{node.max_jobs} jobs"
    parts = [cell(node.name, "bold"), state_cell(node.state), cell(room)]
    if node.driver:
        parts.append(cell(f"driver {node.driver}", "dim"))
    elif not node.gpus and not node.max_jobs:
        parts.append(cell("no GPUs", "dim"))
    if node.container_runtimes:
        parts.append(cell(", ".join(node.container_runtimes), "dim"))
    return Text("  ").join(parts)


def _resources(node: NodeInfo) -> Text:
    counts = [f"{node.resources_free[name]}/{n} {name}" for name, n in node.resources.items() if n]
    tags = [name for name, count in node.resources.items() if count is None]
    groups = {"free": counts, "tags": tags}
    return cell("  ".join(f"{label}: {', '.join(each)}" for label, each in groups.items() if each))


def _enforcement(node: NodeInfo) -> Iterator[tuple[str, str]]:
    """A line of what holds, and one for each reason that the rest does not, with its style."""
    subjects: dict[tuple[str, bool], list[str]] = {}
    for each in node.enforcement:
        subjects.setdefault((each.why_not or "", each.fault), []).append(each.subject)
    for (why_not, fault), named in sorted(subjects.items()):
        listed = ", ".join(named)
        text = f"not enforced: {listed} ({why_not})" if why_not else f"enforced: {listed}"
        yield text, "yellow" if fault else "dim"


def _gpu(node: NodeInfo, gpu: GpuInfo, wide: bool) -> list[Text]:
    hot = (gpu.temperature or 0) >= _HOT_CELSIUS
    return [
        cell(gpu.label, "bold"),
        cell(short_model(gpu), "blue"),
        _reading(gpu.temperature, "°C", "bold red" if hot else ""),
        *([_reading(gpu.power_watts, "W")] if wide else []),
        _reading(gpu.utilization, "%", "green" if gpu.utilization else "dim"),
        _memory(gpu),
        *([_memory_bar(gpu)] if wide else []),
        state_cell(gpu.state),
        _users(node, gpu),
    ]


def _reading(value: int | None, unit: str, style: str = "") -> Text:
    return cell("-", "dim") if value is None else cell(f"{value}{unit}", style)


def _memory(gpu: GpuInfo) -> Text:
    if gpu.memory_total_mib is None:
        return cell("-", "dim")
    used = "?" if gpu.memory_used_mib is None else f"{gpu.memory_used_mib / 1024:.1f}"
    return cell(used, "dim" if used == "0.0" else "yellow") + f"/{_gib(gpu.memory_total_mib)}G"


def _memory_bar(gpu: GpuInfo) -> Text:
    if not gpu.memory_total_mib or gpu.memory_used_mib is None:
        return Text()
    filled = min(_BAR, round(_BAR * gpu.memory_used_mib / gpu.memory_total_mib))
    return cell("█" * filled, "yellow") + cell("░" * (_BAR - filled), "dim")


def _gib(mib: int) -> str:
    return f"{mib / 1024:.0f}" if mib >= 10 * 1024 else f"{round(mib / 1024, 1):g}"


def _users(node: NodeInfo, gpu: GpuInfo) -> Text:
    """`job 12 alice(40G), bob(2G)`; or else why the GPU is not free."""
    by_job, by_outsider = memory_by_holder(gpu)
    parts = [
        *(_user(f"job {id} {node.jobs.get(id, '')}", mib, "cyan") for id, mib in by_job.items()),
        *(_user(name, mib, "magenta") for name, mib in by_outsider.items()),
    ]
    if gpu.message and (not parts or gpu.state == "unhealthy"):
        parts.append(cell(gpu.message.removeprefix(f"{gpu.state}: "), "dim"))
    if gpu.memory_reserved_mib:
        parts.append(cell(f"{format_size(gpu.memory_reserved_mib * MIB)} reserved", "dim"))
    return Text(", ").join(parts)


def _user(name: str, mib: int, style: str) -> Text:
    return cell(name.strip(), style) + cell(f"({format_size(mib * MIB)})" if mib else "", "dim")
