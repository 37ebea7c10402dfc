"""The client's methods that ask about jobs, nodes and the broker."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, overload

from taskq.client.base import ClientBase
from taskq.selection import Id, States
from taskq.values import Duration, switch, user_name
from taskq_protocol.load import LoadHistory, ShowLoad
from taskq_protocol.messages import requests
from taskq_protocol.messages.checkups import Finding
from taskq_protocol.messages.heads import HeadInfo
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.nodes import NodeInfo
from taskq_protocol.messages.quotas import QuotaInfo, ShowQuota
from taskq_protocol.messages.requests import BrokerInfo
from taskq_protocol.messages.surveys import Survey, SurveyJobs
from taskq_protocol.messages.usage import Period, UsagePage, UserUsage

if TYPE_CHECKING:
    from taskq.listing import ListOptions
    from taskq.times import When
    from taskq_protocol.messages.history import EventInfo


class Graph(NamedTuple):
    """Jobs linked by their `dependencies`. It is not `complete` if it was too large to send."""

    jobs: list[JobInfo]
    complete: bool


class Looking(ClientBase):
    def jobs(
        self,
        state: States | None = None,
        user: str | None = None,
        limit: int | None = None,
        all: bool = False,
        **options: Unpack[ListOptions],
    ) -> list[JobInfo]:
        """Unfinished jobs and the latest that ended, or `all`, in order of id.

        `state` also takes `queuing` and `done`. `ListOptions` has the keywords.
        """
        return list(self.iter_jobs(state, user, limit, all, **options))

    def iter_jobs(
        self,
        state: States | None = None,
        user: str | None = None,
        limit: int | None = None,
        all: bool = False,
        **options: Unpack[ListOptions],
    ) -> Iterator[JobInfo]:
        """As `jobs`, but unless it must sort them, it fetches and holds a page at a time."""
        from taskq.listing import find_jobs

        ids = options.get("array"), options.get("after")
        options["array"], options["after"] = (None if id is None else self.job(id) for id in ids)
        return find_jobs(self._ask, state, user, limit, all, **options)

    def survey(self, request: SurveyJobs) -> Iterator[Survey]:
        """The pages of the listing that Slurm's commands poll with."""
        from taskq.survey import read_survey

        return read_survey(self._ask, request)

    def batch_script(self, id: Id) -> str | None:
        """The text of one's own batch job's script, as it was at submit."""
        from taskq.redo.recalling import recall

        found = next(recall(self._connection, [self.job(id).id]), None)
        return found.submit.spec.batch.script if found and found.submit.spec.batch else None

    def graph(self, id: Id) -> Graph:
        """What the job depends on and what depends on it, at any distance, with arrays folded."""
        page = self._ask(requests.ShowGraph(self.job(id).id), requests.JobPage)
        return Graph(page.jobs, complete=page.next is None)

    def events(
        self, since: int | When | None = None, *, follow: bool = False
    ) -> Iterator[EventInfo]:
        """What has happened, oldest first: all that is kept, or what came after `since`.

        That is an event's `cursor`, an age, a time or `"now"`. With `follow` it never ends, and
        waits for a broker that is away.
        """
        from taskq.history import read_events

        return read_events(self._connection, since, follow=follow)

    def nodes(self) -> list[NodeInfo]:
        """Every node, with its GPUs and what is on them."""
        return self.machines().nodes

    def heads(self) -> list[HeadInfo]:
        """The leader, and then the other brokers on its database. With SQLite, none."""
        return list(self.ping().heads)

    def machines(self) -> requests.NodeList:
        """The `nodes` and the `heads`, in one call."""
        return self._ask(requests.ListNodes(), requests.NodeList)

    @overload
    def usage(
        self,
        since: date | Duration = ...,
        until: date | Duration | None = ...,
        *,
        by: Period | None = ...,
        user: str | None = ...,
        project: str | None = ...,
    ) -> list[UserUsage]: ...

    @overload
    def usage(
        self,
        since: date | Duration = ...,
        until: date | Duration | None = ...,
        *,
        by: str | None,
        user: str | None = ...,
        project: str | None = ...,
    ) -> list[Any]: ...

    def usage(
        self,
        since: date | Duration = "30d",
        until: date | Duration | None = None,
        *,
        by: str | None = None,
        user: str | None = None,
        project: str | None = None,
    ) -> list[Any]:
        """Each user's GPU-hours, allocated and used, or a row for each `day`, `week` or `month`.

        `by="project"` gives a `ProjectUsage` for each project, and `"node"` a `NodeUsage`; so does
        `"project,month"`. `since` and `until` are the first and the last day in UTC, or ages.
        """
        from taskq.usage import gather_usage, usage_request

        request = usage_request(since, until, by, user, project)
        return gather_usage(lambda page: self._ask(page, UsagePage), request)

    def quota(self, user: str | None = None, *, all: bool = False) -> QuotaInfo:
        """One's own limits or a user's, and what is left, with their projects or `all`."""
        named = None if user is None else user_name(user)
        return self._ask(ShowQuota(user=named, all=switch("all", all)), QuotaInfo)

    def doctor(self, node: str | None = None) -> list[Finding]:
        """What `taskq doctor` finds, with `node` in the place of this machine."""
        from taskq.doctor import examine

        return examine(self._connection, node)

    def ping(self) -> BrokerInfo:
        """The broker's version and load, and who it takes the caller for."""
        return self._ask(requests.Ping(), BrokerInfo)

    def load_history(self) -> LoadHistory:
        """The load of every GPU over the last hour, as far as the broker has been running."""
        return self._ask(ShowLoad(), LoadHistory)
