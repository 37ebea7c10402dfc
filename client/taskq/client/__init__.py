"""The queue, as a Python program sees it."""

from taskq.client.booking import Booking
from taskq.client.changing import Changing
from taskq.client.looking import Graph, Looking
from taskq.client.submitting import Submitting
from taskq.client.waiting import Waiting

__all__ = ["Client", "Graph"]


class Client(Submitting, Looking, Waiting, Changing, Booking):
    """Talks to the broker that the CLI would find, and starts the personal server if need be.

    Wherever a method takes `ids`, they may be Jobs, strings or integers, singly or in an
    iterable; a string may hold commas and ranges, as in `"3,12-20"`. `"last"` is one's own
    latest job at the time of the call.

    Threads may share a client. It and its Jobs go on working after a fork, and can be pickled.
    """
