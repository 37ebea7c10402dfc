"""The client's methods that change jobs."""

from __future__ import annotations

import pwd
from contextlib import suppress
from typing import TYPE_CHECKING, Unpack

from taskq.client.base import ClientBase
from taskq.latest import Latest
from taskq.selection import Ids, States, job_states, selectors
from taskq.values import user_name, whole_number
from taskq_protocol.errors import Refused
from taskq_protocol.messages import requests
from taskq_protocol.messages.requests import Changed

if TYPE_CHECKING:
    from taskq.slurm_changes import SlurmChanges
    from taskq.submit.options import SubmitOptions, Texts

_Change = (
    requests.Cancel
    | requests.Hold
    | requests.Release
    | requests.Retry
    | requests.SetPriority
    | requests.Update
)


class Changing(ClientBase):
    @property
    def slurm_changes(self) -> SlurmChanges:
        from taskq.slurm_changes import SlurmChanges

        return SlurmChanges(self._connection)

    def cancel(
        self,
        ids: Ids,
        force: bool = False,
        *,
        state: States | None = None,
        kill: bool = False,
        tree: bool = False,
    ) -> Changed:
        """Cancels the jobs, or those of them in `state`; with `kill`, without their grace.

        `tree` adds the jobs that they submitted, at any depth. One that runs stays `running` until
        its processes are gone. Here and below, `force` lets an administrator change another
        user's job.
        """
        states = job_states(state)
        named = selectors(ids) if states or state is None else []  # an empty list of states
        request = requests.Cancel(ids=named, force=force, states=states, kill=kill, tree=tree)
        self._connection.require_features([request])
        return self._change(request)

    def cancel_all(
        self,
        state: States | None = None,
        *,
        kill: bool = False,
        user: str | None = None,
        force: bool = False,
    ) -> Changed:
        """Cancels all of one's own or of `user`'s unfinished jobs, or those in `state`."""
        states = job_states(("pending", "running") if state is None else state)
        user = None if user is None else user_name(user)
        request = requests.Cancel(states=states, kill=kill, user=user, force=force)
        self._connection.require_features([request])
        changed = self._connection.call(request, Changed)
        if user and not changed.count and not self._knows(user):
            raise Refused(f"there is no user {user}", "`taskq list` shows who has jobs")
        return changed

    def _knows(self, user: str) -> bool:
        """A misspelt name must not pass for a user who has nothing left to cancel."""
        with suppress(KeyError):
            return bool(pwd.getpwnam(user))
        query = requests.ListJobs(user=user, limit=1, fold_arrays=True)
        if self._connection.call(query, requests.JobPage).jobs:
            return True
        return user == self._connection.call(requests.Ping(), requests.BrokerInfo).user

    def hold(self, ids: Ids, force: bool = False) -> Changed:
        """Keeps pending jobs from starting until they are released."""
        return self._change(requests.Hold(ids=selectors(ids), force=force))

    def release(self, ids: Ids, force: bool = False) -> Changed:
        """Lets held jobs start."""
        return self._change(requests.Release(ids=selectors(ids), force=force))

    def retry(
        self,
        ids: Ids,
        force: bool = False,
        *,
        downstream: bool = False,
        **options: Unpack[SubmitOptions],
    ) -> Changed:
        """Gives ended jobs a new attempt; of an array, only the tasks that did not succeed.

        `downstream` takes those that succeeded too, and then all that followed them. The options
        that `taskq retry` takes replace what the jobs asked for, from this attempt on. `force`
        also says that their attempts on unreachable nodes are gone, so they start again.
        """
        from taskq.redo.amending import retry_request

        request = retry_request(selectors(ids), options, force, downstream)
        self._connection.require_features([request])
        return self._change(request)

    def set_priority(self, ids: Ids, priority: int, force: bool = False) -> Changed:
        """A smaller number runs first."""
        number = whole_number("the priority", priority, least=1)
        return self._change(requests.SetPriority(ids=selectors(ids), force=force, priority=number))

    def update(
        self,
        ids: Ids,
        *,
        force: bool = False,
        unset: Texts = None,
        **options: Unpack[SubmitOptions],
    ) -> Changed:
        """Changes the options of jobs, which keep their places. `unset` names any to take away.

        Jobs that are running take only those that can still matter, such as `time`.
        """
        from taskq.redo.updating import update_request

        request = update_request(
            self._connection, selectors(ids), options, unset, self._list_relays
        )
        request.force = force
        return self._change(request)

    def _change(self, request: _Change) -> Changed:
        request.ids = Latest(self._connection).ids(request.ids)
        # An empty list must mean no jobs; to the broker it can mean all of them.
        return self._connection.call(request, Changed) if request.ids else Changed([], 0)
