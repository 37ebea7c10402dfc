"""`sbatch`."""

import os
import shutil
import sys
from collections.abc import Collection
from datetime import datetime
from textwrap import fill

from taskq import Client, Job, JobInfo, Refused
from taskq.submit.slurm import support
from taskq.submit.slurm.partitions import partitions_of
from taskq_cli.slurm.errors import Failure, say
from taskq_cli.slurm.getopt import Options
from taskq_cli.slurm.submitting import DECLARED, sbatch_options, slurms_errors
from taskq_cli.slurm.version import VERSION_LINE
from taskq_protocol import limits
from taskq_protocol.messages.requests import Submit
from taskq_protocol.slurm import hostlists
from taskq_protocol.slurm.directives import sbatch_directives
from taskq_protocol.slurm.known_options import KNOWN
from taskq_protocol.slurm.sbatch import Sbatch, in_effect, overlaid
from taskq_protocol.slurm.variables import sbatch_variables, yielding_to

_OPTIONS = Options(DECLARED)
_MISUSE = 255
_WRAPPER = b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n%b\n"


def run(arguments: list[str]) -> int:
    line = _OPTIONS.read(arguments, stop_at_operand=True, code=_MISUSE)
    if "version" in line or "help" in line or "usage" in line:
        print(VERSION_LINE if "version" in line else _help())
        return 0
    variables, typed = sbatch_variables(os.environ), sbatch_options(line)
    command, script, name = _script(line.operands, line.get("wrap"))
    _check(script)
    written = _directives(script, variables | typed)
    given = overlaid(yielding_to(variables, written | typed), typed)
    options = in_effect(overlaid(written, given))
    with Client() as client, slurms_errors():
        request = client.slurm.request(
            given,
            command,
            script=script.decode(errors="surrogateescape"),
            from_file=bool(line.operands) and _is_lasting(command[0]),
            name=name,
        )
        if "quiet" not in options:
            _warn_of_fewer_nodes(options, request)
        if "test-only" in options:
            say(_forecast(client, request))
            return 0
        job = client.slurm.submit(request, quiet="quiet" in options)
        if "quiet" not in options:
            print(job.id if "parsable" in options else f"Submitted batch job {job.id}", flush=True)
        return _wait(client, job) if "wait" in options else 0


def _script(operands: list[str], wrap: str | None) -> tuple[list[str], bytes, str | None]:
    """The job's command, its text, and its name unless that is the file's."""
    if wrap is not None:
        if operands:
            raise Failure("Script arguments not permitted with --wrap option")
        return [wrap.strip() or ":"], _WRAPPER % os.fsencode(wrap), "wrap"
    if not operands:
        return ["/dev/stdin"], sys.stdin.buffer.read(limits.BATCH_SCRIPT_BYTES + 1), "sbatch"
    path, *rest = operands
    if not os.path.exists(path) and "/" not in path:
        path = shutil.which(path, os.R_OK) or path
    try:
        with open(path, "rb") as file:
            return [path, *rest], file.read(limits.BATCH_SCRIPT_BYTES + 1), None
    except IsADirectoryError:
        return operands, b"", None
    except OSError:
        raise Failure(f"Unable to open file {path}") from None


def _is_lasting(path: str) -> bool:
    """Unlike /dev/stdin, it will be the same file for `taskq resubmit`."""
    return os.path.isfile(path) and not path.startswith(("/dev/", "/proc/"))


def _check(script: bytes) -> None:
    if not script:
        raise Failure("Batch script is empty!")
    if not script.strip():
        raise Failure("Batch script contains only whitespace!")
    if not script.startswith(b"#!"):
        raise Failure(
            "This does not look like a batch script.  The first",
            "line must start with #! followed by the path to an interpreter.",
            "For instance: #!/bin/sh",
        )
    if b"\0" in script:
        raise Failure(
            "The Slurm controller does not allow scripts that", r"contain a NULL character '\0'."
        )
    if b"\r\n" in script:
        raise Failure(
            r"Batch script contains DOS line breaks (\r\n)",
            r"instead of expected UNIX line breaks (\n).",
        )
    if len(script) > limits.BATCH_SCRIPT_BYTES:
        raise Failure(
            "Batch job submission failed: Pathname of a file, directory or other parameter too long"
        )


def _directives(script: bytes, given: Sbatch) -> Sbatch:
    try:
        found = sbatch_directives(script, ignore_pbs=given.get("ignore-pbs") == "true")
    except Refused as error:
        raise Failure(str(error), code=_MISUSE) from None
    _OPTIONS.read([f"--{name}" for name in found if name not in KNOWN], code=_MISUSE)
    return found


def _warn_of_fewer_nodes(options: Sbatch, request: Submit) -> None:
    asked, nodes = options.get("nodes", "").partition("-")[0], request.spec.nodes or 1
    if asked.isdecimal() and int(asked) > nodes:
        say(f"Warning: can't run {nodes} processes on {asked} nodes, setting nnodes to {nodes}")


def _forecast(client: Client, request: Submit) -> str:
    """A dry run has no number, and is given no nodes, so these are the first that it may have."""
    job, spec = client.slurm.check(request).job, request.spec
    assert spec.batch is not None
    partitions = {it.name: it.nodes for it in partitions_of(client.nodes())}
    nodes = hostlists.compress((spec.on or partitions[spec.batch.partition])[: job.nodes])
    start = (job.expected_start or job.begin_at or datetime.now()).astimezone()
    return (
        f"Job 0 to start at {start:%Y-%m-%dT%H:%M:%S} using {job.cpus * job.nodes} processors "
        f"on nodes {nodes} in partition {spec.batch.partition}"
    )


def _wait(client: Client, job: Job) -> int:
    """Of an array, the highest code counts."""
    ended = job.wait()
    if ended.task_counts and ended.state != "succeeded":
        return max(map(_exit_code, client.iter_jobs(array=job, all=True)))
    return _exit_code(ended)


def _exit_code(job: JobInfo) -> int:
    return 0 if job.state == "succeeded" else 1 if job.signal else job.exit_code or 1


def _help() -> str:
    def listed(title: str, names: Collection[str]) -> str:
        words = " ".join(f"--{name}" for name in sorted(names))
        return f"{title}:\n" + fill(
            words, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )

    return "\n\n".join(
        [
            "Usage: sbatch [OPTIONS...] [SCRIPT [ARGS...]]",
            "Queues a script on taskq's nodes. The options are Slurm's.",
            listed("Honoured", support.HONOURED | support.OF_THE_COMMAND),
            listed("Accepted, with no effect", support.HARMLESS),
            listed("Refused", support.REFUSED),
        ]
    )
