"""Submitting with sbatch's options, for Slurm's commands: `Client.slurm`."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from taskq.away import away_home
from taskq.connection import Connection
from taskq.job import Job
from taskq.latest import Latest
from taskq.submit import sending
from taskq.submit.command import to_argv
from taskq.submit.notify_default import with_default
from taskq.submit.slurm.support import OF_THE_COMMAND
from taskq.submit.slurm.translation import options_of, translated
from taskq.submit.submission import build_submission
from taskq.text import wire_text
from taskq_protocol import limits
from taskq_protocol.messages.batch import Batch, Maker
from taskq_protocol.messages.bounds import check_job
from taskq_protocol.messages.previews import Preview
from taskq_protocol.messages.requests import ListNodes, NodeList, Submit
from taskq_protocol.slurm.sbatch import Sbatch


class SlurmJobs:
    """It checks and advises no more than Slurm would, unlike `Client.submit`."""

    def __init__(self, connection: Connection, notify_default: Path) -> None:
        self._connection, self._notify_default = connection, notify_default

    def request(
        self,
        options: Sbatch,
        command: Sequence[str],
        *,
        made_by: Maker = "sbatch",
        script: str | None = None,
        from_file: bool = False,
        name: str | None = None,
    ) -> Submit:
        """`options` are by their long names, and win over the `script`'s.

        That stands for the first word of `command`. `name` is for want of a --job-name.
        """
        argv = to_argv(command)
        given = {key: wire_text(f"--{key}", value) for key, value in options.items()}
        batch = Batch(
            made_by=made_by,
            script=script,
            arguments=len(argv) - 1,
            from_file=from_file,
            given={key: value for key, value in given.items() if key not in OF_THE_COMMAND},
        )
        in_effect = options_of(batch)
        request = build_submission(["true"], {}, away_home=away_home(self._connection))
        name = (name or os.path.basename(argv[0]) or made_by)[: limits.NAME_LENGTH]
        request.spec = replace(request.spec, command=argv, name=name)
        nodes = self._connection.call(ListNodes(gpus_known=True), NodeList).nodes
        request = translated(request, batch, in_effect, nodes, own={})
        request.spec = with_default(request.spec, self._notify_default)
        check_job(request.spec, request.array)
        return Latest(self._connection).submit(request)

    def submit(self, request: Submit, *, quiet: bool = False) -> Job:
        submitted = sending.send(self._connection, request, snapshot=False)
        if submitted.default_limit and not quiet:
            self._connection.notify(f"job {submitted.id}: {submitted.default_limit}")
        return Job(submitted.id, self._connection)

    def check(self, request: Submit) -> Preview:
        """A dry run."""
        return sending.check(self._connection, request, snapshot=False).preview
