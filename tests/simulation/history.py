"""What a reader of events believes, who sees nothing else of the ledger."""

from dataclasses import dataclass

from taskq_protocol.messages import events


@dataclass
class Belief:
    state: str = "pending"
    held: bool = False
    attempts: int = 0
    under_way: bool = False

    @classmethod
    def of(cls, job):
        return cls(job.state, job.held, len(job.attempts), job.attempt is not None)


class History:
    def __init__(self):
        self.jobs, self.drained, self._cursor = {}, set(), 0
        self.undrainings = 0

    def catch_up(self, ledger):
        while page := ledger.events(after=self._cursor, most=7):
            for stored in page:
                self._hear(stored.event)
            self._cursor = page[-1].cursor

    def _hear(self, event):
        self.undrainings += isinstance(event, events.NodeUndrained | events.NodeRemoved)
        match event:
            case events.JobSubmitted(job, _, tasks, held):
                for task in range(tasks) if tasks else [None]:
                    self.jobs[job.number, task] = Belief(held=held)
            case events.JobUpdated() | events.JobAdministered():  # they may be of a whole array
                pass
            case events.JobEvent(job):
                _follow(self.jobs[job], event)
            case events.NodeDrained(node, _, None):
                self.drained.add(node)
            case events.NodeUndrained(node, _, None) | events.NodeRemoved(node):
                self.drained.discard(node)


def _follow(job, event):
    match event:
        case events.JobHeld() | events.JobReleased():
            job.held = isinstance(event, events.JobHeld)
        case events.JobDispatched(_, attempt):
            job.attempts, job.under_way = attempt, True
        case events.AttemptWithdrawn(_, attempt):
            job.attempts, job.under_way = attempt - 1, False
        case events.AttemptAborted():
            job.under_way = False
        case events.JobStarted():
            job.state = "running"
        case events.JobRequeued():
            job.state = "pending"
        case events.JobEnded(_, state):
            job.state, job.under_way = state, False
