"""Questions that the broker asks on a user's behalf, for the node or its relays to answer."""

from taskq_agent.executor import Declined, Tell
from taskq_agent.local.attendants.starting import Attendants
from taskq_agent.local.executor import LocalExecutor
from taskq_agent.notices.couriers import Couriers
from taskq_agent.relays.hosting import Relays
from taskq_agent.settings import Settings
from taskq_protocol.errors import Refused, TaskqError
from taskq_protocol.messages.attempts import Answer, Ask
from taskq_protocol.messages.questions import (
    CheckMachine,
    CheckRelay,
    CloseRelay,
    OpenRelay,
    ReloadConfig,
    SendTest,
)
from taskq_protocol.messages.refusals import Refusal
from taskq_protocol.messages.streams import Attend, JobFolder
from taskq_protocol.messages.uploads import Upload


def answer(
    ask: Ask,
    tell: Tell,
    node: LocalExecutor,
    relays: Relays,
    couriers: Couriers,
    attendants: Attendants,
    settings: Settings,
) -> None:
    """The reply may come later, with a result or with a TaskqError."""

    def reply(result: object) -> None:
        if isinstance(result, TaskqError):
            tell(Answer(ask.ticket, refusal=Refusal.of(result)))
        else:
            tell(Answer(ask.ticket, result))

    try:
        match ask.question:
            case OpenRelay():
                relays.add(ask.user, ask.question, reply)
            case CloseRelay():
                reply(relays.remove(ask.user, ask.question))
            case CheckRelay():
                relays.check(ask.user, ask.question, reply)
            case CheckMachine():
                node.examine(reply)
            case ReloadConfig():
                reply(settings.reload())
            case SendTest():
                couriers.test(ask.user, ask.question.letter, reply)
            case Attend(purpose="exec" | "attach"):
                with node.open_visit(ask.user, ask.question) as visit:
                    attendants.start(node.account(ask.user), ask.question, [visit.fileno()])
                reply(None)
            case Attend(folder=JobFolder(upload=Upload() as upload)):
                copy = node.copies.place(ask.user, ask.question.job, upload)
                attendants.start(node.account(ask.user), ask.question, copy=copy)
                reply(None)
            case Attend():
                attendants.start(node.account(ask.user), ask.question)
                reply(None)
    except TaskqError as error:
        reply(error)
    except (Declined, OSError) as error:
        reply(Refused(str(error)))
