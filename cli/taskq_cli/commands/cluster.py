"""Upkeep: drain, undrain, prune and backup."""

import sys
from itertools import pairwise
from typing import Annotated

import typer

from taskq import InvalidInput
from taskq.values import age
from taskq_cli.output import print_json, print_result
from taskq_cli.parameters import Json, complete_nodes, open_client
from taskq_protocol.values.paths import expand_path
from taskq_protocol.values.units import counted, format_size

Targets = Annotated[
    list[str],
    typer.Argument(
        metavar="NODE[:GPU]...",
        autocompletion=complete_nodes,
        help="A node, or one GPU of it by index.",
    ),
]


def drain(
    ctx: typer.Context,
    targets: Targets,
    reason: Annotated[
        str | None, typer.Option("--reason", metavar="TEXT", help="Shown in `taskq nodes`.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return when its jobs have ended.")] = False,
) -> None:
    """Start no more jobs on a node or GPU. Those that run go on."""
    admin = open_client(ctx).admin
    for target in _checked(targets):
        print_result(admin.drain(target, reason))
    if wait:
        sys.stdout.flush()
        admin.wait_until_empty(*targets)
        print_result(f"no job is left on {', '.join(targets)}")


def undrain(ctx: typer.Context, targets: Targets) -> None:
    """Let a drained node or GPU take jobs again."""
    admin = open_client(ctx).admin
    for target in _checked(targets):
        print_result(admin.undrain(target))


def _checked(targets: list[str]) -> list[str]:
    """`gpu1 0` would take the whole node, before the node `0` is found not to exist."""
    for node, index in pairwise(targets):
        if index.isdecimal() and not node.isdecimal():
            one = f"{node.partition(':')[0]}:{index}"
            raise InvalidInput(f"{index} stands apart from its node", f"write {one} for one GPU")
    return targets


def prune(
    ctx: typer.Context,
    older_than: Annotated[
        str, typer.Option("--older-than", metavar="DURATION", help="How long ago they ended.")
    ],
    json: Json = False,
) -> None:
    """Delete old jobs and their logs.

    It takes your own, or as an administrator everyone's.

    Files named with --output stay, and so do jobs that unfinished ones depend on.
    """
    age("--older-than", older_than)  # before a server is started for nothing
    client = open_client(ctx)
    jobs = client.admin.prune(older_than, everyone=client.ping().admin)
    if json:
        print_json({"jobs": jobs})
    else:
        print(f"pruned {counted(jobs, 'job')}")


def backup(
    ctx: typer.Context,
    path: Annotated[str, typer.Argument(metavar="PATH", help="The file to write.")],
) -> None:
    """Copy the ledger while the broker runs.

    The copy holds the cluster's keys and every job's environment, so keep it private.
    """
    size = open_client(ctx).admin.backup(path)
    print_result(f"wrote {expand_path(path)} ({format_size(size)})")
