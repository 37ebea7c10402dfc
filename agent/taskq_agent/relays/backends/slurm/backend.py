"""Slurm, through its commands."""

import os
import posixpath
import re
from functools import cached_property, partial
from typing import NamedTuple

from taskq_agent.relays.backends.batch.backend import BatchBackend
from taskq_agent.relays.backends.remote.folder import in_groups
from taskq_agent.relays.backends.remote.scripts import Dialect, RemoteLaunch, ScriptOptions
from taskq_agent.relays.backends.slurm import checkpoints, environment, log_files, pyxis
from taskq_agent.relays.backends.slurm import options as sbatch_options
from taskq_agent.relays.backends.slurm.commands import Commands
from taskq_agent.relays.backends.slurm.handover import Handover, submitters_group, submitters_limits
from taskq_agent.relays.backends.slurm.states import failure_of
from taskq_agent.relays.backends.slurm.tracker import SlurmTracker
from taskq_agent.relays.calls import OverLimit, Submit, index_of
from taskq_agent.relays.definition import CheckResult, Definition
from taskq_protocol.errors import Refused
from taskq_protocol.messages.relays import Abilities, Options, RelayRequest
from taskq_protocol.slurm.amounts import ranges
from taskq_protocol.slurm.directives import sbatch_directives
from taskq_protocol.slurm.file_names import default_output
from taskq_protocol.slurm.sbatch import Sbatch, in_effect, sbatch_arguments
from taskq_protocol.slurm.variables import OPTION_OF, sbatch_variables
from taskq_protocol.values.ids import parse_id
from taskq_protocol.values.scripts import script_position

_LAUNCHERS = ("srun", "mpirun", "mpiexec")


class Plan(NamedTuple):
    options: Sbatch
    cwd: str
    carried: dict[str, str]  # the variables that Slurm takes to the job
    beside: str | None  # the folder of the user's batch script


class Slurm(BatchBackend[Plan]):
    dialect = Dialect(
        job_id="${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}",
        slot_variable="SLURM_ARRAY_TASK_ID",
        folder_variable="SLURM_SUBMIT_DIR",
    )
    relay_keys: tuple[str, ...] = ("folder", "clusters")

    def __init__(self, definition: Definition, user: str) -> None:
        super().__init__(definition, user)
        self.commands = Commands(self.shell, self.setting("clusters"))
        self.tracker = SlurmTracker(self.folder, self.commands)

    def examine(self) -> CheckResult:
        manual = self.shell.must("sbatch --help", "run sbatch").text
        names = {*re.findall(r"--([a-z][\w-]+)", manual), *sbatch_options.UNLISTED.split()}
        names = (names | {sbatch_options.GPU_LINE}) - sbatch_options.REFUSED.keys()
        keys = sorted({"gres.*", *(name.replace("-", "_") for name in names)})
        defaults = sbatch_options.merge([self.layer(self.defaults)], RelayRequest(name=""), None)
        self.refuse_unknown(keys)

        size, tasks = self.array_limits()
        trial = self.commands.sbatch([*sbatch_arguments(defaults), "--test-only"], "#!/bin/sh\n")
        notes: tuple[str, ...] = ()
        if trial.status and not isinstance(failure_of(trial.words), OverLimit):
            # A site may insist on options, such as a time, that each job will give.
            if not re.search(r"allocation failure: (?!Invalid (partition|generic))", trial.words):
                raise Refused(f"Slurm refuses these options: {trial.words}")
            notes = (f"Slurm would refuse a job with these options alone: {trial.words}",)
        return CheckResult(
            abilities=Abilities(option_keys=tuple(keys), refusals=pyxis.REFUSALS),
            has_pyxis=pyxis.OPTION in keys,
            array_size=size,
            array_tasks=tasks,
            notes=notes,
        )

    def array_limits(self) -> tuple[int, int | None]:
        """MaxArraySize bounds the indices, and max_array_tasks their number."""
        config = self.commands.query("scontrol", "show", "config").text
        size = re.search(r"^MaxArraySize\s*=\s*(\d+)", config, re.MULTILINE)
        tasks = re.search(r"(?im)^SchedulerParameters\b.*\bmax_array_tasks=([1-9]\d*)", config)
        return int(size[1]) if size else 0, int(tasks[1]) if tasks else None

    def layer(self, options: Options) -> Sbatch:
        return sbatch_options.from_options(options)

    def plan(self, batch: Submit, cwd: str, script: bytes) -> tuple[Plan, ScriptOptions]:
        request, launch = batch.request, batch.launches[0]
        options, has_directives = self._options(batch, script)
        for name in options.keys() & {*log_files.STREAMS, "chdir"}:
            if options[name].partition("/")[0] == "~":  # Slurm would make it a relative path
                options[name] = self.folder.absolute(options[name])
        folder = posixpath.join(cwd, options.get("chdir", ""))
        if launch.output:
            options = {k: v for k, v in options.items() if k not in ("output", "error")}
        elif has_directives and "output" not in options and self.can_write_in(folder):
            options["output"] = default_output(in_array=bool(batch.slots))

        srun = []
        spreads_itself = has_directives or posixpath.basename(launch.command[0]) in _LAUNCHERS
        if (nodes := request.nodes or 1) > 1 and not spreads_itself:
            srun = ["srun", f"--ntasks={nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit"]
            srun += ["--export=ALL", *([f"--cpus-per-task={request.cpus}"] if request.cpus else [])]
        tasks = [each.environment for each in batch.launches]
        carried = {} if self.shell.host else environment.carried(tasks, os.environ)
        beside = posixpath.dirname(self.path_there(launch, cwd)) if has_directives else None
        for_script = ScriptOptions(
            has_directives=has_directives,
            own_output="output" in options,
            own_errors="error" in options,
            on_each_node=srun,
            folder=options.get("chdir"),
        )
        return Plan(options, cwd, carried, beside), checkpoints.added_to(for_script, launch)

    def tailor(self, batch: Submit, plan: Plan, remote: RemoteLaunch) -> RemoteLaunch:
        request = batch.request
        if remote.launch.image:
            remote = pyxis.contained(remote, partial(self.translated, launch=remote.launch))
        variables = environment.left_to_set(
            remote.variables, plan.options, plan.carried, request.given_variables
        )
        if request.array:
            variables |= environment.of_the_array(request.array)
        redirections = ""
        if _misnames_files(batch, plan):
            redirections = log_files.redirections(plan.options, index_of(remote.launch))
        strays = {} if self.shell.host else environment.strays(remote.variables, os.environ)
        return remote._replace(variables=variables, redirections=redirections, strays=strays)

    def send(self, batch: Submit, plan: Plan, cwd: str, script: str) -> str:
        launch = batch.launches[0]
        options = plan.options | self._log_options(batch, plan) | {"chdir": cwd}
        if batch.slots:
            limit = f"%{batch.limit}" if batch.limit else ""
            options["array"] = ranges(sorted(batch.slots)) + limit
        limits = {} if self.shell.host else submitters_limits(launch.conditions)
        group = None if self.shell.host else submitters_group(launch.group)
        # Slurm lists this file as the job's Command. So its name carries the mark, and it lies
        # beside the user's script, which may look there for its own folder.
        with self.folder.passing_file(f".{batch.name}", script, within=plan.beside) as path:
            return self.hand_over(
                Handover(
                    in_effect(options), path, plan.cwd, plan.carried, launch.umask, limits, group
                )
            )

    def ask_to_stop(self, remote_ids: list[str]) -> None:
        """One that Slurm has requeued has no watcher to ask."""
        asking = ("--state=RUNNING", "--batch", f"--signal={checkpoints.STOP}")
        for some in in_groups(remote_ids):
            self.commands.query("scancel", "--quiet", "--state=PENDING", *some)
            self.commands.query("scancel", "--quiet", *asking, *some)

    def hand_over(self, handover: Handover) -> str:
        arguments = [*sbatch_arguments(handover.options), handover.script]
        return self.commands.submit(arguments, handover.shell_state, handover.group)

    def _options(self, batch: Submit, script: bytes) -> tuple[Sbatch, bool]:
        """All of them merged, and whether the script gives any."""
        request, launch = batch.request, batch.launches[0]
        relays, jobs = self.layer(self.defaults), self.layer(request.options)
        variables = {k: v for k, v in self._login_options.items() if k not in relays}
        variables |= sbatch_variables(launch.environment)
        ignore_pbs = "ignore-pbs" in in_effect(relays | variables | jobs)
        directives = sbatch_directives(script, ignore_pbs=ignore_pbs)

        settled = {"array"} if parse_id(launch.job)[1] is not None else set()
        if directives.get("clusters") == self.setting("clusters"):
            settled.add("clusters")
        name = launch.command[script_position(launch.command)]
        layers = [
            {"job-name": posixpath.basename(name) if script else request.name},
            relays,
            {k: v for k, v in directives.items() if k not in settled},
            {k: v for k, v in variables.items() if k not in sbatch_options.REFUSED},
            jobs,
            checkpoints.sbatch_options(launch),
        ]
        options = sbatch_options.merge(layers, request, launch.time_limit)
        if "requeue" not in options:  # whatever the site's default, only a job that asks reruns
            options["no-requeue"] = "true"
        return options, bool(directives)

    @cached_property
    def _login_options(self) -> Sbatch:
        """What the SBATCH_ variables of a login over ssh give."""
        if not self.shell.host:
            return {}
        words = " ".join(f'${{{name}+"{name}=${name}"}}' for name in OPTION_OF)
        text = self.shell.must(f"printf '%s\\0' {words}", "read the environment").text
        return sbatch_variables(dict(pair.partition("=")[::2] for pair in text.split("\0")))

    def _log_options(self, batch: Submit, plan: Plan) -> Sbatch:
        if _misnames_files(batch, plan):
            return {"output": "/dev/null", "error": "", "input": ""}
        if "output" in plan.options:
            return {}
        if batch.launches[0].output:
            return {"output": "/dev/null"}
        pairs = zip(batch.handles, batch.launches, strict=True)
        logs = {handle.slot: self.folder.log_of(launch) for handle, launch in pairs}
        mode = {} if "error" in plan.options else {"open-mode": "append"}
        return {"output": log_files.pattern_for(logs), **mode}


def _misnames_files(batch: Submit, plan: Plan) -> bool:
    """Whether Slurm has other indices for these tasks, and would name their files by those."""
    renumbered = (batch.handles[0].slot or 0) != index_of(batch.launches[0])
    return renumbered and log_files.names_the_index(plan.options)
