"""The table of `taskq doctor`."""

from rich.text import Text

from taskq import Finding
from taskq_cli.drawing.table import Column, table
from taskq_cli.drawing.terminal import cell

_COLUMNS = (Column(), Column(), Column(least=20, wraps=True))
_STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}


def finding_table(findings: list[Finding]) -> list[Text]:
    rows = []
    for each in findings:
        rows.append([cell(each.status, _STYLES[each.status]), cell(each.check), cell(each.message)])
        if each.remedy:
            rows.append([Text(), cell("remedy", "dim"), cell(each.remedy, "bold")])
    return table(_COLUMNS, rows)
