"""Grid Engine, through its commands."""

import os
import posixpath
import re
from shlex import quote
from typing import NamedTuple

from taskq_agent.relays.backends.batch.backend import BatchBackend
from taskq_agent.relays.backends.gridengine import commands, environment, paths
from taskq_agent.relays.backends.gridengine import options as qsub_options
from taskq_agent.relays.backends.gridengine.cell import Cell, default_requests
from taskq_agent.relays.backends.gridengine.names import job_name
from taskq_agent.relays.backends.gridengine.options import Qsub
from taskq_agent.relays.backends.gridengine.states import failure_of
from taskq_agent.relays.backends.gridengine.tracker import GridEngineTracker
from taskq_agent.relays.backends.remote.scripts import Dialect, RemoteLaunch, ScriptOptions
from taskq_agent.relays.calls import OverLimit, Submit, index_of
from taskq_agent.relays.definition import CheckResult, Definition
from taskq_protocol.errors import Refused
from taskq_protocol.gridengine.directives import QsubOption, qsub_directives
from taskq_protocol.messages.attempts import Launch
from taskq_protocol.messages.relays import Abilities, RelayRequest
from taskq_protocol.values.scripts import interpreter_of, script_position

_ONE_NODE = "Grid Engine spans nodes only through a parallel environment; give -pe in job_extra"

# Exit code 100 would park the job. 99 requeues it, which only a script for qsub can mean, and if
# that job then leaves the queue without another run, it was deleted.
_COMMAND_CODES = "case $taskq_code in 99 | 100) exit 1 ;; esac"
_SCRIPT_CODES = "case $taskq_code in 99) taskq_note terminated ;; 100) exit 1 ;; esac"
# After -notify's warning, only a job that is killed has it in its accounts why it had to end.
_HEED_WARNING = "case $taskq_heard in *USR2*) taskq_note terminated; kill -KILL $$ ;; esac"


class Plan(NamedTuple):
    options: Qsub
    cwd: str
    carried: dict[str, str]  # the variables that qsub is to have
    has_directives: bool
    streams: list[str]  # of -i, -o and -e, those that are the user's files
    shell: str | None  # of -S or the queues, for a script with directives
    interpreter: str | None  # in the place of the script's #! line


class GridEngine(BatchBackend[Plan]):
    dialect = Dialect(
        job_id="$JOB_ID", slot_variable="SGE_TASK_ID", folder_variable="SGE_O_WORKDIR"
    )

    def __init__(self, definition: Definition, user: str) -> None:
        super().__init__(definition, user)
        self.tracker = GridEngineTracker(self.folder, self.shell)
        self._last_read: Cell | None = None

    def examine(self) -> CheckResult:
        self.refuse_unknown(qsub_options.KEYS)
        self.tracker.listing()
        self._last_read, home = None, self.folder.absolute("~")
        options = self._merged([], RelayRequest(name=""), None, home)
        options.drop("-S", "-tc")
        trial = commands.objection(self.shell, options, commands.setting(home, {}))
        notes: tuple[str, ...] = ()
        if trial and "no suitable queues" in trial.words:
            notes = (f"no queue would take a job with these options alone: {trial.words}",)
        elif trial and not isinstance(failure_of(trial), OverLimit):
            raise Refused(f"Grid Engine refuses these options: {trial.words}")
        return CheckResult(
            abilities=Abilities(option_keys=qsub_options.KEYS, refusals={"nodes": _ONE_NODE}),
            array_size=self._cell.array_size,
            per_slot=self._cell.per_slot,
            notes=notes,
        )

    def plan(self, batch: Submit, cwd: str, script: bytes) -> tuple[Plan, ScriptOptions]:
        request, launch = batch.request, batch.launches[0]
        if (request.nodes or 1) > 1:
            raise Refused(_ONE_NODE)
        prefix = qsub_options.directive_prefix(self.defaults, request.options)
        directives = qsub_directives(script, prefix) if prefix else []
        options = self._merged(directives, request, launch.time_limit, cwd)
        options.set("-N", job_name(request, options.last("-N"), launch.command))
        if "-tc" in directives or not batch.slots:  # a script's is now its array's %limit
            options.drop("-tc")
        folder = options.last("-wd")
        if folder and (home := re.match(r"(~|\$HOME)(/|\Z)", folder)):
            folder = self.folder.absolute(f"~/{folder[home.end() :]}")
            options.set("-wd", folder)

        streams = [stream for stream in paths.STREAMS if stream in options]
        if "$TASK_ID" in (folder or "") and _is_renumbered(batch):
            raise Refused("-wd cannot hold $TASK_ID unless the indices are one range from 1 up")
        varies = _varying_folder(options)
        if directives and (varies or self.can_write_in(posixpath.join(cwd, folder or ""))):
            streams = [stream for stream in paths.STREAMS if stream in options or stream != "-i"]
        if launch.output:
            streams = [stream for stream in streams if stream == "-i"]
        elif (options.last("-j") or "n").lower() in ("y", "yes"):
            streams = [stream for stream in streams if stream != "-e"]

        shell, interpreter = self._shells(options, launch, script) if directives else (None, None)
        ending = [_HEED_WARNING] if "-notify" in options else []
        ending.append(_SCRIPT_CODES if directives else _COMMAND_CODES)
        carried = environment.carried(options, [each.environment for each in batch.launches])
        plan = Plan(options, cwd, carried, bool(directives), streams, shell, interpreter)
        return plan, ScriptOptions(
            has_directives=bool(directives),
            own_output="-o" in streams,
            own_errors="-e" in streams,
            folder=folder,
            login=bool(shell and posixpath.basename(shell) in self._cell.login_shells),
            ending="\n".join(ending),
        )

    def tailor(self, batch: Submit, plan: Plan, remote: RemoteLaunch) -> RemoteLaunch:
        remote = self._with_variables(batch.request, plan, remote)
        if _varying_folder(plan.options):
            remote = remote._replace(cwd=".")  # Grid Engine has entered it
        if plan.interpreter and remote.script:
            remote = remote._replace(script=remote.script._replace(interpreter=plan.interpreter))
        elif plan.interpreter:
            remote = remote._replace(command=[plan.interpreter, *remote.command])
        if _is_renumbered(batch):
            opened, named = [], {}
            for stream in plan.streams:
                operator, variable = paths.STREAMS[stream]
                named[variable] = paths.path_of(plan.options, stream, index_of(remote.launch))
                opened.append(f'{operator}"{named[variable]}"')
            expressions = {**remote.expressions, **named}
            remote = remote._replace(redirections=" ".join(opened), expressions=expressions)
        return remote

    def send(self, batch: Submit, plan: Plan, cwd: str, script: str) -> str:
        options = plan.options
        options.drop("-S", "-t")
        environment.withhold_misleading(options)
        opened = [] if _is_renumbered(batch) else plan.streams
        for stream in paths.STREAMS:
            if stream not in opened and (stream != "-i" or stream in options):
                options.set(stream, "/dev/null")
        if folder := _varying_folder(options):
            options.set("-wd", posixpath.join(plan.cwd, folder))
        else:  # with "/", taskq's script enters it, and can say more clearly if it is missing
            options.set("-wd", cwd if plan.streams or plan.has_directives else "/")
        if "-r" not in options:  # whatever the queue's default, only a job that asks reruns
            options.set("-r", "n")
        if slots := sorted(batch.slots):
            options.set("-t", f"{slots[0]}-{slots[-1]}:{slots[1] - slots[0] if slots[1:] else 1}")
        if batch.limit:
            options.set("-tc", str(batch.limit))
        # A job may change its context, and a site its file, so the mark is in both.
        options.options.append(QsubOption("-ac", (f"taskq={batch.name}",)))
        with self.folder.passing_file(batch.name, script, within=None) as path:
            return commands.submit(
                self.shell, options, path, commands.setting(plan.cwd, plan.carried)
            )

    @property
    def _cell(self) -> Cell:
        if not (self._last_read and self._last_read.shortcuts):  # as after an outage
            self._last_read = Cell.read(self.shell)
        return self._last_read

    def _merged(
        self, directives: list[str], request: RelayRequest, time_limit: float | None, cwd: str
    ) -> Qsub:
        def read_file(name: str) -> bytes:
            result = self.shell.must(f"cat <{quote(posixpath.join(cwd, name))} || :", "read it")
            if result.errors:
                raise Refused(f"cannot read the options in {name}: {result.words}")
            return result.data

        usual = default_requests(self.shell, cwd)
        blank = Qsub(usual, shortcuts=self._cell.shortcuts, read_file=read_file)
        per_slot = self.definition.findings.per_slot
        return qsub_options.merge(self.defaults, directives, request, time_limit, per_slot, blank)

    def _shells(
        self, options: Qsub, launch: Launch, script: bytes
    ) -> tuple[str | None, str | None]:
        """A script's $SHELL, and what runs it if that is neither its #! line nor its command's.

        Most queues ignore a #! line even without -S. Nobody writes one to have it ignored.
        """
        shells = paths.by_host(options, "-S")
        asked = shells.get("") or next(iter(shells.values()), None)
        shell = asked or self._cell.shell
        by_shebang = interpreter_of(script) and (not asked or self._cell.honours_shebang)
        return shell, None if by_shebang or script_position(launch.command) else shell

    def _with_variables(
        self, request: RelayRequest, plan: Plan, remote: RemoteLaunch
    ) -> RemoteLaunch:
        submitters, given = remote.launch.environment, request.given_variables
        variables = {k: v for k, v in remote.variables.items() if k not in plan.carried}
        variables |= environment.withheld(plan.options, submitters)
        variables |= {name: submitters[name] for name in given if name in submitters}
        expressions = dict(remote.expressions)
        if plan.has_directives:
            own = {name for name in variables if environment.is_its_own(name)} - set(given)
            variables = {name: value for name, value in variables.items() if name not in own}
            variables |= {"SHELL": plan.shell} if plan.shell and "SHELL" not in given else {}
            expressions |= {"PATH": "${TMP:+$TMP:}$PATH"} if "PATH" in variables else {}
            expressions |= {"JOB_SCRIPT": "$taskq_attempt.script"} if remote.script else {}
        if not self.shell.host:
            variables |= environment.of_the_submitter(submitters)
            by_qsub = environment.of_the_submitter(os.environ).items()
            remote = remote._replace(strays={k: v for k, v in by_qsub if k not in variables})
        if request.array:
            variables |= environment.of_the_array(request.array, plan.options.last("-t"))
        return remote._replace(variables=variables, expressions=expressions)


def _varying_folder(options: Qsub) -> str | None:
    """A -wd such as /scratch/$USER, which only Grid Engine can spell out."""
    folder = options.last("-wd")
    return folder if folder and paths.has_variables(folder) else None


def _is_renumbered(batch: Submit) -> bool:
    """Whether Grid Engine has other indices for these tasks, and so would misname their files."""
    pairs = zip(batch.handles, batch.launches, strict=True)
    return any(handle.slot not in (None, index_of(launch)) for handle, launch in pairs)
