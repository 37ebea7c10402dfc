"""`taskq reload`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from taskq.discovery import find_route
from taskq.reloading import ReloadReport
from taskq.text import note, tell
from taskq_cli.output import print_json, print_result
from taskq_cli.parameters import Json, is_personal, open_client, refuse_together
from taskq_protocol.host.config import BLANK, load_config
from taskq_protocol.messages.administration import SettingChange
from taskq_protocol.slurm import hostlists


def reload(
    ctx: typer.Context,
    check: Annotated[
        bool, typer.Option("--check", help="Only check this machine's file, and apply nothing.")
    ] = False,
    json: Json = False,
) -> None:
    """Apply config.toml, with no restart.

    The broker reads its file, and then each node its own. A bad file changes nothing. It exits
    with 1 if a node that is up could not reload.
    """
    refuse_together(check=check, json=json)
    if check:
        _check(ctx)
        return
    report = open_client(ctx).admin.reload()
    if json:
        print_json(report)
    else:
        for line in _lines(report):
            print_result(line)
    if away := [each.node for each in report.nodes if each.state == "unreachable"]:
        note(f"not reloaded, since unreachable: {hostlists.compress(away)}; repeat this later")
    failures: dict[str | None, list[str]] = {}
    for node in (each for each in report.nodes if each.state == "failed"):
        failures.setdefault(node.message, []).append(node.node)
    for message, names in failures.items():
        tell("error", f"{hostlists.compress(names)} did not reload: {message}")
    if failures:
        raise typer.Exit(1)


def _check(ctx: typer.Context) -> None:
    path = find_route(personal=is_personal(ctx)).home.config_file
    if load_config(path) is not BLANK:
        print_result(f"{path} is valid")
    else:
        what = f"{path} is empty" if path.exists() else f"there is no {path}"
        print_result(f"{what}; the defaults apply from the next start")


def _lines(report: ReloadReport) -> Iterator[str]:
    """Nodes that changed alike share their lines."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for node in (each for each in report.nodes if each.state == "reloaded"):
        alike.setdefault(_changes(node.applied, node.need_restart), []).append(node.node)
    places = [("broker", _changes(report.broker.applied, report.broker.need_restart))]
    for changes, names in alike.items():
        places.append((f"node{'s' * (len(names) > 1)} {hostlists.compress(names)}", changes))
    for place, changes in places:
        yield f"{place}:" if changes else f"{place}: no change"
        yield from (f"  {each}" for each in changes)


def _changes(applied: list[SettingChange], need_restart: list[SettingChange]) -> tuple[str, ...]:
    return (
        *(f"{it.key}: {_value(it.old)} -> {_value(it.new)}" for it in applied),
        *(
            f"{it.key}: still {_value(it.old)}; {_value(it.new)} takes a restart"
            for it in need_restart
        ),
    )


def _value(text: str | None) -> str:
    return "(not set)" if text is None else text
