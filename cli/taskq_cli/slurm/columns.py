"""The formats of squeue and sinfo: `-o '%.18i %j'`, and `-O JobID:.18,Name`."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from taskq.text import printable
from taskq_cli.slurm.errors import Failure

Row = TypeVar("Row")

WIDEST = 10_000
_NAMED_WIDTH = 20
_SIZE = r"(?P<right>\.?)(?P<width>#|[0-9]*)"


def always(value: str) -> Callable[[object], str]:
    return lambda _: value


def _or_null(value: object) -> str:
    return "(null)" if value is None else str(value)


class Field(NamedTuple, Generic[Row]):
    name: str  # for -O
    letter: str  # for -o and --sort, if it has one
    header: str
    value: Callable[[Row], Any]  # which it is sorted by, with None last
    text: Callable[[Any], str] = _or_null

    def of(self, row: Row) -> str:
        return printable(self.text(self.value(row)))


class Column(NamedTuple, Generic[Row]):
    field: Field[Row] | None
    width: int | None = 0  # 0 is as each cell needs, and None is as the widest does
    right: bool = False
    suffix: str = ""

    def fit(self, text: str) -> str:
        if self.width:
            text = text[: self.width]
            text = text.rjust(self.width) if self.right else text.ljust(self.width)
        return text + self.suffix


class Fields(Generic[Row]):
    """As in Slurm, `complain` hears of a field that is not known, and the rest are printed."""

    def __init__(
        self,
        fields: Sequence[Field[Row]],
        complain: Callable[[str], None],
        own_order: Callable[[Row], int] | None = None,
    ) -> None:
        self.by_letter = {each.letter: each for each in fields if each.letter}
        self.by_name = {each.name.lower(): each for each in fields if each.name}
        self._complain, self._own_order = complain, own_order

    def short_format(self, text: str) -> list[Column[Row]]:
        if text.lower() == "%all":
            letters = sorted(self.by_letter, key=str.swapcase)
            text = "|".join(f"%{letter}" for letter in letters)
        prefix, *pieces = text.split("%")
        columns: list[Column[Row]] = [Column(None, suffix=prefix)]
        for piece in filter(None, pieces):
            parts = re.fullmatch(rf"{_SIZE}(?P<letter>.?)(?P<suffix>.*)", piece, re.DOTALL)
            assert parts is not None
            if field := self.by_letter.get(parts["letter"]):
                columns.append(_column(field, parts))
            else:
                self._complain(parts["letter"])
                columns.append(Column(None, suffix=f"%{piece}"))
        return columns

    def long_format(self, text: str) -> list[Column[Row]]:
        if text.lower() == "all":
            return self.short_format("%all")
        columns: list[Column[Row]] = []
        for piece in filter(None, text.split(",")):
            name, colon, size = piece.partition(":")
            parts = re.fullmatch(rf"{_SIZE}(?P<suffix>.*)", size, re.DOTALL)
            assert parts is not None
            if field := self.by_name.get(name.lower()):
                columns.append(_column(field, parts) if colon else Column(field, _NAMED_WIDTH))
            else:
                self._complain(name)
                columns.append(Column(None, suffix=parts["suffix"]))
        return columns

    def sort_keys(self, text: str) -> list[tuple[Callable[[Row], Any], bool]]:
        """Each with whether it descends. `#P` is the partitions in their own order."""
        keys: list[tuple[Callable[[Row], Any], bool]] = []
        for sign, letter in re.findall(r"([-+#]?)(cluster|[^-+#,])", text):
            if not (field := self.by_letter.get(letter) or self.by_name.get(letter)):
                raise Failure(f"Invalid sort specification: {letter}")
            value = self._own_order if sign == "#" and self._own_order else field.value
            keys.append((value, sign == "-"))
        return keys


def _column(field: Field[Row], parts: re.Match[str]) -> Column[Row]:
    width = None if parts["width"] == "#" else min(int(parts["width"][:9] or 0), WIDEST)
    return Column(field, width, bool(parts["right"]), parts["suffix"])


def sort(rows: list[Row], keys: list[tuple[Callable[[Row], Any], bool]]) -> None:
    for value, descends in reversed(keys):
        rows.sort(key=lambda row: ((it := value(row)) is None, it), reverse=descends)


def print_table(columns: Iterable[Column[Row]], rows: Sequence[Row], *, header: bool) -> None:
    fitted = [_as_wide_as(rows, each) if each.width is None else each for each in columns]
    if header:
        print("".join(each.fit(each.field.header if each.field else "") for each in fitted))
    sys.stdout.writelines(
        "".join(each.fit(each.field.of(row) if each.field else "") for each in fitted) + "\n"
        for row in rows
    )


def _as_wide_as(rows: Sequence[Row], column: Column[Row]) -> Column[Row]:
    assert column.field is not None
    cells = [column.field.header, *map(column.field.of, rows)]
    return column._replace(width=max(map(len, cells)))
