"""`srun`: a step in the job that it is in, or that it names, or else in a job of its own."""

import sys
from contextlib import closing

from taskq_cli.slurm.errors import Failure, say
from taskq_cli.slurm.steps import options
from taskq_cli.slurm.steps.files import Files
from taskq_cli.slurm.steps.finding import by_a_tether, enclosing_job, ways_to
from taskq_cli.slurm.steps.options import Settings
from taskq_cli.slurm.steps.requesting import from_away, patience_of, step_request
from taskq_cli.slurm.steps.session import Session
from taskq_cli.slurm.version import answers_about_itself
from taskq_protocol.host.proc import first_variables
from taskq_protocol.host.spawning import set_process_name
from taskq_protocol.messages.steps import StartStep

_MANUAL = """\
Usage: srun [OPTION]... COMMAND [ARGUMENT]...

Starts tasks on the nodes of the job that it is in, or of a new job.
taskq's manual lists the options, under "Coming from Slurm".
"""
# They describe the job that srun is in, and so say nothing of another.
_OF_THE_JOB = ("SLURM_N", "SLURM_JOB_NUM", "SLURM_GPUS_", "SLURM_CPUS_", "SLURM_DISTRIBUTION")


def run(arguments: list[str]) -> int:
    set_process_name("srun")
    typed, command = options.read_line(arguments)
    if answers_about_itself(typed, _MANUAL):
        return 0
    if typed.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone", file=sys.stderr)
        return 0
    if not command:
        raise Failure("srun: fatal: No command given to execute.", bare=True)
    variables = first_variables()
    id = typed.get("jobid") or enclosing_job(variables)
    if id is None:
        return _in_a_new_job(typed, command, variables)
    if not (id.isascii() and id.isdigit() and len(id) < 11):
        raise Failure(f"Invalid job id specified: {id}")
    if id != variables.get("SLURM_JOB_ID", id):
        variables = {name: it for name, it in variables.items() if not name.startswith(_OF_THE_JOB)}
    settings = options.in_effect(typed, variables)
    options.check_within_a_job(settings)
    step, files = _step(int(id), settings, typed, command, variables)
    for stream, is_away in ways_to(step.job, variables):
        with closing(stream):
            asked = from_away(step, settings) if is_away else step
            session = Session(stream, asked, files, settings)
            if placed := session.await_place():
                return session.run(placed)
    raise Failure(f"Invalid job id specified: {id}")


def _in_a_new_job(typed: Settings, command: list[str], variables: dict[str, str]) -> int:
    from taskq_cli.slurm.steps.allocating import allocated

    def inform(text: str) -> None:
        if "quiet" not in typed:
            say(text)

    asked = options.in_effect(typed, variables)
    files = Files(asked)
    step_request(0, asked, asked, command, variables, files.plumbing, lambda _: None)  # its errors
    with allocated(
        options.for_the_job(asked),
        command,
        "srun",
        patience_of(asked),
        lambda id: inform(f"job {id} queued and waiting for resources"),
        quiet="quiet" in typed,
        on_terminal="pty" in asked,
    ) as allocation:
        if allocation.waited:
            inform(f"job {allocation.number} has been allocated resources")
        variables = allocation.variables(variables)
        # The job has what these asked for, and the step takes all of it.
        left_out = ("time", "nodes", "nodelist", "nodefile", "exclude", "exclusive", "gres", "gpus")
        own = {name: it for name, it in asked.items() if name not in left_out}
        settings = options.in_effect(own, variables)
        settings.pop("time", None)
        step = step_request(
            allocation.number, settings, own, command, variables, files.plumbing, lambda _: None
        )
        step.ends_job = True
        if allocation.client.away_home:  # the job is in the folder that --chdir named
            step = from_away(step, settings | {"chdir": "."})
        with closing(by_a_tether(allocation.client, allocation.job.id)) as stream:
            session = Session(stream, step, files, settings)
            code = session.run(placed) if (placed := session.await_place()) else 1
        allocation.await_end()
        return code


def _step(
    job: int, settings: Settings, typed: Settings, command: list[str], variables: dict[str, str]
) -> tuple[StartStep, Files]:
    def warn(text: str) -> None:
        if "quiet" not in settings:
            say(f"Warning: {text}")

    files = Files(settings)
    return step_request(job, settings, typed, command, variables, files.plumbing, warn), files
