"""Clients' requests, each passed to the rule or the view that answers it."""

from collections.abc import Callable

from msgspec.structs import replace

from taskq_broker.core import blocking
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.node_wording import driver_awaited
from taskq_broker.core.requests import administering, commands, retrying, updating
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.core.requests.batches import on_submit_many
from taskq_broker.core.requests.booking import on_book, on_unbook
from taskq_broker.core.requests.head_agents import on_join_as_head
from taskq_broker.core.requests.recalling import recall
from taskq_broker.core.requests.requeue_requests import on_requeue, on_stop_for_requeue
from taskq_broker.core.requests.signalling import on_signal
from taskq_broker.core.steps import Steps
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.server import checkups, head_checkups, relays, reloading, roster
from taskq_broker.server.agent_requests import AgentRequest, AgentRequests
from taskq_broker.server.automatic_backups import AutomaticBackups
from taskq_broker.server.backups import Backups
from taskq_broker.server.calls import OpenCall
from taskq_broker.server.errands import Errands
from taskq_broker.server.history import History
from taskq_broker.server.ledger_health import LedgerHealth
from taskq_broker.server.logs import LogFetch, read_log
from taskq_broker.server.notices.routing import test_question
from taskq_broker.server.previews import check_submit
from taskq_broker.server.pruning import prune
from taskq_broker.server.queries import JobReader
from taskq_broker.server.streams import offer_stream
from taskq_broker.server.surveying import Surveyor
from taskq_broker.server.switchboard import Switchboard
from taskq_broker.server.uploads import Uploads
from taskq_broker.server.views import overview, quotas
from taskq_broker.server.views.bookings import booking_list, booking_view
from taskq_broker.server.views.load_history import LoadRecorder
from taskq_broker.server.views.nodes import node_view
from taskq_broker.server.views.usage import usage_page
from taskq_broker.server.waiting import Waiters
from taskq_broker.server.watching import Watches
from taskq_protocol.errors import NotReady, Refused
from taskq_protocol.host.config import Config
from taskq_protocol.load import ShowLoad
from taskq_protocol.messages import administration, requests
from taskq_protocol.messages.batch_requests import StopForRequeue
from taskq_protocol.messages.bookings import Book, BookingInfo, ListBookings, Unbook
from taskq_protocol.messages.bounds import check_durations
from taskq_protocol.messages.checkups import Checkup, ExamineBroker, ExamineNode, ExamineRelay
from taskq_protocol.messages.heads import HeadInfo
from taskq_protocol.messages.notices import TryTarget
from taskq_protocol.messages.own_jobs import FindOwn
from taskq_protocol.messages.quotas import ShowQuota
from taskq_protocol.messages.relays import AddRelay, ListRelays, RemoveRelay
from taskq_protocol.messages.requests import Command, Query
from taskq_protocol.messages.streams import OpenStream
from taskq_protocol.messages.surveys import SurveyJobs
from taskq_protocol.messages.uploads import OpenStore
from taskq_protocol.messages.usage import ShowUsage
from taskq_protocol.messages.whereabouts import HeadKey, Heads, ShowHeads
from taskq_protocol.wire.keys import Credentials, KeyPair, encode_token
from taskq_protocol.wire.sockets import parse_tcp


class RequestHandler:
    """It keeps what must outlast a reload of the cluster, such as the calls that are open."""

    def __init__(
        self, ledger: Ledger, address: str | None, settings: Config, reread: Callable[[], Config]
    ) -> None:
        self.load = LoadRecorder()
        self.long_answers = Errands()
        self.waiters = Waiters(self.long_answers)
        self.watches = Watches(self.long_answers)
        self.history = History(ledger)
        self.agent_requests = AgentRequests()
        self.switchboard = Switchboard()
        self.uploads = Uploads(ledger, self.switchboard)
        self.backups = Backups(ledger)
        self.automatic_backups = AutomaticBackups(ledger, settings.broker.backup_every)
        self.settings = reloading.Settings(settings, reread, self.automatic_backups)
        self.address = address  # where other machines reach the broker
        self.health = LedgerHealth(ledger)
        self.roster: roster.Roster | None = None  # with PostgreSQL
        self._ledger = ledger

    def obey(
        self,
        cluster: Cluster,
        caller: Caller,
        request: Command,
        begun: commands.Begun | None = None,
    ) -> object:
        """A command's result, which holds once the round is committed; or what it awaits."""
        check_durations(request)
        blocking.settle(cluster)
        match request:
            case requests.Submit():
                return on_submit(cluster, caller, request)
            case requests.SubmitMany():
                return on_submit_many(cluster, caller, request)
            case requests.Cancel():
                return commands.on_cancel(cluster, caller, request, begun)
            case requests.Hold():
                return commands.on_hold(cluster, caller, request)
            case requests.Release():
                return commands.on_release(cluster, caller, request)
            case requests.SetPriority():
                return commands.on_set_priority(cluster, caller, request)
            case requests.Update():
                return updating.on_update(cluster, caller, request)
            case requests.Retry():
                return retrying.on_retry(cluster, caller, request)
            case requests.Requeue():
                return on_requeue(cluster, caller, request)
            case StopForRequeue():
                return on_stop_for_requeue(cluster, caller, request)
            case requests.SignalJobs():
                return on_signal(cluster, caller, request)
            case Book():
                return _book(cluster, caller, request)
            case Unbook():
                return on_unbook(cluster, caller, request)
            case AddRelay():
                return relays.on_add(cluster, caller, request)
            case RemoveRelay():
                return relays.on_remove(cluster, caller, request)
            case administration.Prune():
                return self._prune(cluster, caller, request)
            case administration.Join():
                if caller.key is None or not cluster.members[caller.key].invitation:
                    raise Refused("joining takes an invitation")
                return administering.on_join(cluster, caller.key, request)
        _require_admin(caller)
        match request:
            case administration.Invite():
                return self._invite(cluster, caller, request)
            case administration.JoinAsHead():
                head, key = on_join_as_head(cluster, caller, request), self._ledger.keys().public
                return HeadKey(broker_key=key, head=head, heads=cluster.heads)
            case administration.Revoke(str(name)) if self.roster and name.startswith(roster.PREFIX):
                return self.roster.forget(cluster, name.removeprefix(roster.PREFIX), caller.actor)
            case administration.Revoke():
                revoked = administering.on_revoke(cluster, request, caller.actor)
                self.switchboard.tend(cluster)
                return revoked
            case administration.Drain():
                return administering.on_drain(cluster, caller.actor, request)
            case administration.Reload():
                return self.settings.reload(cluster, caller.actor)
            case administration.ReloadNode():
                return reloading.question_for(cluster, caller, request)

    def answer(
        self, cluster: Cluster, reader: JobReader, call: OpenCall, query: Query
    ) -> Steps[object]:
        """A query's result. None if the call stays open, and is answered from elsewhere."""
        caller = call.caller
        match query:
            case requests.ListJobs():
                return reader.page(query)
            case SurveyJobs():
                return Surveyor(cluster, self._ledger, caller, query).page()
            case requests.ShowJob():
                return reader.show(reader.named_by(query.id))
            case requests.ShowGraph():
                return reader.graph(reader.named_by(query.id))
            case FindOwn():
                return overview.own_jobs(cluster, self._ledger, caller, query)
            case requests.CheckSubmit():
                self.health.require_room()
                return (yield from check_submit(cluster, caller, query.submit))
            case requests.Recall():
                return (yield from recall(cluster, caller, query))
            case requests.Wait():
                yield from self.waiters.add(cluster, call, query)
            case requests.Watch():
                yield from self.watches.add(cluster, call, query)
            case requests.ReadLog():
                found = read_log(cluster, reader, caller, query)
                if not isinstance(found, LogFetch):
                    return found
                self.agent_requests.send(cluster, call, found)
            case requests.ReadEvents():
                self.history.read(cluster, call, query)
            case TryTarget() | OpenStream() | ExamineNode() | ExamineRelay():
                if not self.agent_requests.rejoin(call):
                    request = self._for_an_agent(cluster, reader, caller, query)
                    self.agent_requests.send(cluster, call, request)
            case OpenStore():
                return replace(self.uploads.open_store(cluster, caller), via=caller.via)
            case requests.ListNodes():
                return self._nodes(cluster, caller, query)
            case ShowHeads():
                return cluster.heads
            case ListBookings():
                return booking_list(cluster)
            case ListRelays():
                return relays.list_relays(cluster, caller)
            case ShowUsage():
                return (yield from usage_page(cluster, self._ledger, query))
            case ShowQuota():
                return (yield from quotas.quota_view(cluster, caller, query))
            case ExamineBroker():
                return (yield from self._examine(cluster))
            case requests.Ping():
                return overview.broker_info(cluster, caller, self._head_views())
            case ShowLoad():
                return self.load.history(cluster)
            case administration.ListMembers():
                _require_admin(caller)
                return overview.member_list(cluster)
            case administration.Backup():
                _require_admin(caller)
                return self.backups.read(cluster, caller, query, gone=self.health.gone)
        return None

    def _for_an_agent(
        self,
        cluster: Cluster,
        reader: JobReader,
        caller: Caller,
        query: TryTarget | OpenStream | ExamineNode | ExamineRelay,
    ) -> AgentRequest:
        match query:
            case TryTarget():
                return test_question(cluster, caller, query)
            case OpenStream():
                return offer_stream(cluster, reader, caller, query, self.switchboard)
        return checkups.question_for(cluster, caller, query)

    def _examine(self, cluster: Cluster) -> Steps[Checkup]:
        checkup = checkups.examine_broker(
            cluster, self._ledger, self.health, self.automatic_backups
        )
        if self.roster:
            checkup.findings += head_checkups.findings(self.roster, cluster.config)
        checkup.findings += yield from quotas.findings(cluster)
        return checkup

    def _invite(self, cluster: Cluster, caller: Caller, request: administration.Invite) -> object:
        if self.address is None:
            raise Refused(
                "this broker has no TCP port, so no one could use an invitation",
                "give `taskq install broker` or `taskq broker` --listen tcp://HOST:7570",
            )
        host, port = parse_tcp(request.address or self.address)
        invitation = Credentials(
            kind="user" if request.user else "node",
            address=f"tcp://{host}:{port}",
            broker_key=self._ledger.keys().public,
            keys=KeyPair.generate(),
            heads=Heads(addresses=cluster.heads.addresses),
        )
        administering.on_invite(cluster, request, invitation.keys.public, caller.actor)
        return administration.Invitation(encode_token(invitation))

    def _prune(self, cluster: Cluster, caller: Caller, request: administration.Prune) -> object:
        if request.everyone:
            _require_admin(caller)
        owner = None if request.everyone else caller.user
        return prune(cluster, self._ledger, request.seconds, owner=owner, by=caller.actor)

    def _nodes(
        self, cluster: Cluster, caller: Caller, query: requests.ListNodes
    ) -> requests.NodeList:
        if cluster.awaits_nodes and not self.health.trouble:
            raise NotReady("no node has connected yet")
        machines = [node for _, node in sorted(cluster.nodes.items()) if not node.relay]
        unknown = (it.connected and it.report.probing and not it.report.gpus for it in machines)
        if query.gpus_known and any(unknown):
            raise driver_awaited()
        shown = (*machines, *relays.relays_of(cluster, caller.user))
        nodes = [node_view(cluster, node, caller) for node in shown]
        for node in nodes:
            node.message = self.health.notice or node.message
            node.here = node.kind == "local" and caller.is_on(cluster.nodes[node.name])
        return requests.NodeList(nodes, self._head_views())

    def _head_views(self) -> tuple[HeadInfo, ...]:
        return self.roster.views() if self.roster else ()


def _require_admin(caller: Caller) -> None:
    if not caller.admin:
        raise Refused(
            "only an administrator can do that",
            "run it on the broker's machine, with sudo or as one of `admins` in config.toml",
        )


@blocking.in_steps
def _book(cluster: Cluster, caller: Caller, request: Book) -> Steps[BookingInfo]:
    return booking_view(cluster, (yield from on_book(cluster, caller, request)))
