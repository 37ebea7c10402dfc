"""scontrol's verbs that change jobs."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from taskq import TaskqError
from taskq.latest import origin
from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.finding import open_client, split_list
from taskq_cli.slurm.records import Record
from taskq_cli.slurm.scontrol_targets import (
    Chosen,
    change_each,
    own_jobs_named,
    unless_finished,
    unless_pending,
)
from taskq_cli.slurm.scontrol_update import update
from taskq_cli.slurm.targets import Targets
from taskq_protocol.host.spawning import close_all_but
from taskq_protocol.messages.own_jobs import Origin
from taskq_protocol.messages.reasons import WaitReason
from taskq_protocol.messages.surveys import SurveyJobs
from taskq_protocol.slurm.allocations import is_ours

# For whoever ran scontrol to learn that it has succeeded.
_LAST_WORDS_SECONDS = 0.25


def _hold_or_release(verb: str, words: list[str]) -> int:
    with open_client() as client:
        targets, texts = Targets(client), list[str]()
        for word in _at_least_one(verb, words):
            key, equals, name = word.partition("=")
            is_name = equals and key.lower() in ("name", "jobname")
            texts += own_jobs_named(targets, name) if is_name else _listed([word])

        def change(chosen: Chosen) -> None:
            if verb == "release":
                client.release(chosen.ids, force=chosen.is_foreign)
            else:
                client.slurm_changes.hold(chosen.ids, force=chosen.is_foreign)

        return change_each(targets, texts, unless_finished, change, epilogue="slurm_suspend error")


def _requeue(verb: str, words: list[str]) -> int:
    if option := next(
        (it for it in words if it.lower().startswith(("incomplete", "state="))), None
    ):
        raise Failure(f"{verb} {option} is not supported")
    texts, own = _listed(_at_least_one(verb, words)), origin()
    if own and is_ours(os.environ):
        # An array's last task has the array's number, and does not mean to requeue all the rest.
        texts = [own.job if text == os.environ["SLURM_JOB_ID"] else text for text in texts]
    if own:
        _stop_once_we_have_exited(own)
    with open_client() as client:

        def change(chosen: Chosen) -> None:
            hold = verb == "requeuehold"
            client.slurm_changes.requeue(chosen.ids, hold=hold, force=chosen.is_foreign, origin=own)

        return change_each(Targets(client), texts, _unless_requeueable, change)


def _unless_requeueable(record: Record) -> str | None:
    if not (record.job.batch and record.has_a_script):
        return "Only batch jobs are accepted or processed"
    if not record.may_be_requeued:
        return "Requested operation is presently disabled"
    is_waiting = record.job.state == "pending" and record.job.reason != WaitReason.STARTING
    return "Job is pending execution" if is_waiting else None


def _stop_once_we_have_exited(own: Origin) -> None:
    """Leaves a process behind to tell the broker, since the job's SIGTERM would reach us too."""
    gone, _alive = os.pipe()
    if os.fork():
        os.close(gone)
        return
    try:
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):  # our caller may be reading them to their end
            os.dup2(nothing, stream)
        close_all_but(0, 1, 2, gone)
        os.read(gone, 1)
        time.sleep(_LAST_WORDS_SECONDS)
        with suppress(TaskqError), open_client() as client:
            client.slurm_changes.stop_for_requeue(own)
    finally:
        os._exit(0)


def _top(words: list[str]) -> int:
    texts = _listed(_at_least_one("top", words))
    with open_client() as client:
        targets = Targets(client)

        def objection_to(record: Record) -> str | None:
            is_held = record.job.reason == WaitReason.HELD
            held = "Job is in held state, pending scheduler release"
            return held if is_held else unless_pending(record)

        def change(chosen: Chosen) -> None:
            waiting = SurveyJobs(states=["pending"], users=[chosen.records[0].job.user])
            first = min((it.job.priority for it in targets.finder.records(waiting)), default=1)
            client.set_priority(chosen.ids, max(1, first - 1), force=chosen.is_foreign)

        return change_each(targets, reversed(texts), objection_to, change)


def _at_least_one(verb: str, words: list[str]) -> list[str]:
    if not words:
        raise Failure(f"too few arguments for keyword:{verb}", bare=True)
    return words


def _listed(words: list[str]) -> list[str]:
    texts = []
    for word in words:
        key, equals, value = word.partition("=")
        texts += split_list(value if equals and key.lower() in ("job", "jobid") else word) or [word]
    return texts


VERBS: dict[str, Callable[[list[str]], int]] = {
    **{verb: partial(_hold_or_release, verb) for verb in ("hold", "uhold", "holdu", "release")},
    **{verb: partial(_requeue, verb) for verb in ("requeue", "requeuehold")},
    "top": _top,
    "update": update,
}
