"""The commands that take a job's options, made from their one declaration."""

import inspect
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

import typer

from taskq import InvalidInput, Job, Preview
from taskq.submit.options import OPTIONS, Option
from taskq.submit.vetting import InputMissing
from taskq_cli.habits import find_habit
from taskq_cli.parameters import complete_ids, complete_own_projects, open_client
from taskq_cli.parsing import Command, new_app
from taskq_cli.stdin import given_input, inherited_input

F = TypeVar("F", bound=Callable[..., None])
T = TypeVar("T")

_COMPLETERS = {"project": complete_own_projects}

Overtime = Annotated[
    bool, typer.Option("--force", help="As an administrator, exceed the longest --time.")
]


class JobOrder(NamedTuple):
    ctx: typer.Context
    command: list[str] | str | None
    options: dict[str, Any]

    def submit(self) -> Job:
        submit = open_client(self.ctx).submit
        return self._with_input(
            lambda **more: submit(self.command, dry_run=False, **self.options, **more)
        )

    def preview(self) -> Preview:
        submit = open_client(self.ctx).submit
        return self._with_input(
            lambda **more: submit(self.command, dry_run=True, **self.options, **more)
        )

    def _with_input(self, submit: Callable[..., T]) -> T:
        if self.options["file"] in ("-", "/dev/stdin"):
            return submit()
        try:
            return submit(stdin=given_input())
        except InputMissing:
            return submit(stdin=inherited_input())


class JobCommand(Command):
    allow_interspersed_args = False

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_value = {
            name: not option.is_flag
            for option in self.get_params(ctx)
            if isinstance(option, typer.core.TyperOption)
            for name in option.opts
        }
        if not ctx.resilient_parsing and (habit := find_habit(args, takes_value)):
            personal = ["--personal"] if ctx.parent.params["personal"] else []
            start = ["taskq", *personal, ctx.info_name]
            hint = habit.corrected and f"write: {shlex.join(start + habit.corrected)}"
            raise InvalidInput(habit.problem, hint or None)
        return super().parse_args(ctx, args)


def with_options(
    options: Mapping[str, Option], more: Sequence[inspect.Parameter] = ()
) -> Callable[[F], F]:
    """Has Typer pass `options`, and `more`, to a command's **keywords."""

    def decorate(command: F) -> F:
        own = inspect.signature(command).parameters.values()
        parameters = [each for each in own if each.kind is not each.VAR_KEYWORD]
        parameters += [_parameter(key, each) for key, each in options.items() if each.spelling]
        # Typer would take the annotation of `**options` for that of --options.
        command.__annotations__ = {each.name: each.annotation for each in (*parameters, *more)}
        command.__signature__ = inspect.Signature([*parameters, *more])  # type: ignore[attr-defined]
        return command

    return decorate


def _parameter(key: str, option: Option) -> inspect.Parameter:
    """Typer reads an option that is a default more quickly than one that is an annotation."""
    kind = bool if option.metavar is None else list[str] | None if option.repeats else str | None
    declared = typer.Option(
        False if kind is bool else None,
        *option.names,
        metavar=option.metavar,
        help=option.help,
        autocompletion=complete_ids if option.metavar == "IDS" else _COMPLETERS.get(key),
    )
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=declared, annotation=kind)


def job_command(
    action: Callable[..., None], name: str | None = None, cls: type[Command] = JobCommand
) -> typer.Typer:
    """A command that takes a job's command and options, and gives them to `action`.

    Any further parameters of `action` are options of this command alone.
    """
    _, *own = inspect.signature(action).parameters.values()

    @with_options(OPTIONS, [each.replace(kind=each.KEYWORD_ONLY) for each in own])
    def command(
        ctx: typer.Context,
        words: Annotated[list[str] | None, typer.Argument(metavar="[--] COMMAND [ARG]...")] = None,
        text: Annotated[
            str | None,
            typer.Option("-c", "--command", metavar="TEXT", help="Run TEXT with the shell."),
        ] = None,
        force: Overtime = False,
        **options: Any,
    ) -> None:
        if text is not None and words:
            raise InvalidInput(
                f"-c gives the command, so {words[0]!r} is one too many",
                "put the whole command in the quotes",
            )
        its_own = {each.name: options.pop(each.name) for each in own}
        action(JobOrder(ctx, words or text, options | {"force": force}), **its_own)

    app = new_app()
    app.command(name or action.__name__, cls=cls, help=action.__doc__)(command)
    return app
