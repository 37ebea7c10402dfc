"""The client's methods that make jobs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Literal, Unpack, overload

from taskq.client.base import ClientBase
from taskq.job import Job
from taskq.latest import Latest
from taskq.selection import Id, one_id
from taskq.submit import sending
from taskq.submit.notify_default import with_default
from taskq.values import Duration, switch
from taskq_protocol.messages import requests
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.previews import Preview

if TYPE_CHECKING:
    from taskq.submit.command import Command
    from taskq.submit.drafts import Drafted
    from taskq.submit.options import SubmitOptions, Texts
    from taskq.submit.remarks import Remarks


class Submitting(ClientBase):
    @overload
    def submit(
        self,
        command: Command | None = None,
        *,
        dry_run: Literal[False] = False,
        force: bool = False,
        **options: Unpack[SubmitOptions],
    ) -> Job: ...
    @overload
    def submit(
        self,
        command: Command | None = None,
        *,
        dry_run: Literal[True],
        force: bool = False,
        **options: Unpack[SubmitOptions],
    ) -> Preview: ...
    def submit(
        self,
        command: Command | None = None,
        *,
        dry_run: bool = False,
        force: bool = False,
        **options: Unpack[SubmitOptions],
    ) -> Job | Preview:
        """Queues a job, and returns once it is on disk.

        A string goes to the shell, and a sequence is the argv. The keywords are the options of
        `taskq submit`, as `SubmitOptions` lists them. A `dry_run` returns what would be queued.
        With `force`, here and below, an administrator can exceed the lab's longest time limit.
        """
        from taskq.submit.submission import build_submission

        request = build_submission(
            command,
            options,
            relays=self._list_relays,
            away_home=self.away_home,
            nodes=self._list_nodes,
        )
        request = self._prepared(Latest(self._connection), request, command)
        request.force = switch("--force", force)
        return self._send(request, options, dry_run)

    def submit_many(
        self, jobs: Iterable[Drafted], *, force: bool = False, **options: Unpack[SubmitOptions]
    ) -> list[Job]:
        """Queues all of `jobs` in one request, or if any is refused, none.

        Each is a command, a `Draft`, or a mapping of `submit`'s arguments. `options` are for all
        of them. A job's own options win, except that its `env` and dependencies are added.
        """
        from taskq.submit.drafts import in_one_request, to_drafts, upload_trees

        if not (drafts := to_drafts(jobs)):
            return []
        prepare = partial(self._prepared, Latest(self._connection))
        relays, nodes = cache(self._list_relays), cache(self._list_nodes)
        with in_one_request(drafts, options, prepare, relays, self.away_home, nodes) as request:
            for entry in request.entries:
                entry.submit.force = switch("--force", force)
            self._connection.prepare_to_submit([entry.submit for entry in request.entries])
            upload_trees(self._connection, request, drafts, options)
            answer = self._connection.call(request, requests.SubmittedMany)
        queued = []
        for draft, entry, submitted in zip(drafts, request.entries, answer.jobs, strict=True):
            draft.submitted_as = submitted.id
            gpus = draft.options.get("gpus", options.get("gpus"))
            queued.append(self._queued(entry.submit, submitted, gpus))
        return queued

    @overload
    def resubmit(
        self,
        id: Id,
        *,
        unset: Texts = None,
        dry_run: Literal[False] = False,
        force: bool = False,
        **options: Unpack[SubmitOptions],
    ) -> Job: ...
    @overload
    def resubmit(
        self,
        id: Id,
        *,
        unset: Texts = None,
        dry_run: Literal[True],
        force: bool = False,
        **options: Unpack[SubmitOptions],
    ) -> Preview: ...
    def resubmit(
        self,
        id: Id,
        *,
        unset: Texts = None,
        dry_run: bool = False,
        force: bool = False,
        **options: Unpack[SubmitOptions],
    ) -> Job | Preview:
        """Queues a job like one of one's own, with its command, folder and environment.

        The keywords change it as those of `update` would.
        """
        from taskq.redo.resubmitting import resubmission

        latest, relays = Latest(self._connection), self._list_relays
        prepare = partial(self._prepared, latest)
        old = latest.id(one_id(id))
        request, snapshot = resubmission(
            self._connection, old, options, unset, relays, self._list_nodes, prepare
        )
        upload = switch("--upload", options.get("upload"))
        wishes: SubmitOptions = {"snapshot": snapshot, "upload": upload, "gpus": request.spec.gpus}
        request.force = switch("--force", force)
        return self._send(request, wishes, dry_run)

    def _prepared(
        self, latest: Latest, request: requests.Submit, command: Command | None
    ) -> requests.Submit:
        """Before any snapshot, whose own calls would hide the commands."""
        from taskq.submit.vetting import Vetting, with_guards

        request.spec = with_default(request.spec, self._notify_default)
        on = set(request.spec.on)
        is_text = command is None or isinstance(command, str)  # None is a task file
        vetting = Vetting(request, lambda: bool(on) and on <= {r.name for r in self.relays.list()})
        vetting.check(is_text=is_text)
        return latest.submit(with_guards(request) if is_text else request)

    def _send(
        self, request: requests.Submit, options: SubmitOptions, dry_run: bool
    ) -> Job | Preview:
        from taskq.submit.remarks import Remarks

        tree, dry_run = bool(options.get("upload")), switch("--dry-run", dry_run)
        snapshot, gpus = bool(options.get("snapshot")) and not tree, options.get("gpus")
        request = sending.with_upload(
            self._connection, request, tree=tree, payload=None, dry_run=dry_run
        )
        if not dry_run:
            submitted = sending.send(self._connection, request, snapshot=snapshot)
            return self._queued(request, submitted, gpus)
        checked = sending.check(self._connection, request, snapshot=snapshot)
        for remark in Remarks().on(request, checked.submitted, gpus):
            self._connection.notify(remark)
        return checked.preview

    @cached_property
    def _remarks(self) -> Remarks:
        from taskq.submit.remarks import Remarks

        return Remarks()

    def _queued(self, request: requests.Submit, submitted: requests.Submitted, gpus: object) -> Job:
        for remark in self._remarks.on(request, submitted, gpus):
            self._connection.notify(remark)
        return self.job(submitted.id)

    def shell(
        self,
        command: Command | None = None,
        *,
        keep_detached: Duration | None = None,
        force: bool = False,
        **options: Unpack[SubmitOptions],
    ) -> JobInfo:
        """Waits for a GPU, and runs $SHELL or `command` in this terminal.

        It returns the job once that has ended or is detached. Only the main thread can call it.
        """
        from taskq.shell.session import run_shell

        return run_shell(
            self._connection,
            command,
            options,
            keep_detached,
            force=switch("--force", force),
        )
