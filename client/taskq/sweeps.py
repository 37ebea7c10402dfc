"""Sweeps: an array over the product of some values."""

import math
import re
from collections.abc import Iterable, Mapping

from taskq.text import wire_text
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.specs import ArraySpec

Sweep = str | Iterable[str] | Mapping[str, str | Iterable[object]]

_FORM = "write --sweep lr=1e-3,1e-4, and {lr} in the command"


def parse_sweep(sweep: Sweep, templates: Iterable[str]) -> ArraySpec:
    """`templates` are the texts in which `{key}` will be replaced."""
    axes: dict[str, list[str]] = {}
    texts = list(templates)
    for key, given in _axes(sweep):
        items = [each.strip() for each in given.split(",")] if isinstance(given, str) else given
        values = [wire_text("--sweep", str(each)) for each in items]
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", key) or key in ("id", "name", "rank"):
            raise InvalidInput(f"--sweep: {key!r} cannot be a key", _FORM)
        if key in axes:
            raise InvalidInput(f"--sweep: {key} is given twice", "list all its values at once")
        if not values or (isinstance(given, str) and "" in values):
            raise InvalidInput(f"--sweep: {key} has an empty value", _FORM)
        if len(set(values)) != len(values):
            raise InvalidInput(f"--sweep: {key} has the same value twice")
        if not any(f"{{{key}}}" in text for text in texts):
            raise InvalidInput(f"--sweep: {{{key}}} is never used", f"put {{{key}}} in the command")
        axes[key] = values
    count = math.prod(map(len, axes.values()))
    if count > limits.JOBS_A_REQUEST:
        raise InvalidInput(
            f"--sweep makes {count:,} tasks, and the limit is {limits.JOBS_A_REQUEST:,}"
        )
    return ArraySpec(list(range(count)), sweep=axes)


def _axes(sweep: Sweep) -> Iterable[tuple[str, str | Iterable[object]]]:
    if isinstance(sweep, Mapping):
        return [(str(k), v if isinstance(v, Iterable) else [v]) for k, v in sweep.items()]
    texts = sweep if isinstance(sweep, Iterable) and not isinstance(sweep, str) else [sweep]
    pairs = [str(text).partition("=") for text in texts]
    for key, equals, _ in pairs:
        if not equals:
            raise InvalidInput(f"--sweep: {key!r} has no values", _FORM)
    return [(key.strip(), values) for key, _, values in pairs]
