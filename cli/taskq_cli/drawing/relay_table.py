"""The table of `taskq relay list`."""

from rich.text import Text

from taskq import RelayInfo
from taskq_cli.drawing.table import Column, table, wrapped
from taskq_cli.drawing.terminal import cell, state_cell

_COLUMNS = [
    Column("NAME", least=8),
    Column("KIND"),
    Column("STATE"),
    Column("PENDING", right=True),
    Column("RUNNING", right=True),
    Column("MAX", right=True),
    Column("WHERE", least=16, wraps=True),
]


def relay_table(relays: list[RelayInfo]) -> list[Text]:
    if not relays:
        return []
    troubles = [cell(f"{each.name}: {each.message}", "yellow") for each in relays if each.message]
    return [*table(_COLUMNS, [_row(relay) for relay in relays]), *map(wrapped, troubles)]


def _row(relay: RelayInfo) -> list[Text]:
    where = f"{relay.ssh}, from {relay.node}" if relay.ssh else relay.node
    return [
        cell(relay.name, "bold"),
        cell(relay.kind),
        state_cell(relay.state),
        cell(relay.pending),
        cell(relay.running),
        cell(relay.max_jobs),
        cell(f"{where}, shared" if relay.shared else where),
    ]
