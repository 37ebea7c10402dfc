"""What shows that there were never two leaders, from outside the brokers."""

import threading
import time
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import NamedTuple

import psycopg
import zmq

from taskq_protocol.messages.requests import Ping
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Reply
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

_ASK_SECONDS = 0.2
_GATE = 42
_replies = codec.Decoder(Reply)

_TRIGGERS = f"""
CREATE TABLE public.writes (serial bigserial, session text, has_lock bool);
CREATE FUNCTION public.note_write() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.writes (session, has_lock)
    SELECT pid || ' ' || backend_start, EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
            AND granted AND pid = pg_backend_pid()
    ) FROM pg_stat_get_activity(pg_backend_pid());
    RETURN NULL;
END $$;
CREATE TRIGGER note_write AFTER INSERT ON taskq.events EXECUTE FUNCTION public.note_write();

CREATE FUNCTION public.pass_gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_advisory_xact_lock_shared({_GATE});
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER pass_gate AFTER INSERT ON taskq.submissions INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION public.pass_gate();
"""


class Answer(NamedTuple):
    asked: float
    came: float
    term: int
    leader: str


class Witness:
    """Keeps asking every head who leads, by its Unix socket, which no partition cuts."""

    def __init__(self, sandbox, heads):
        self.answers, self.rounds = [], 0
        self._wires = [Wire(sandbox, head.home / "broker.sock") for head in heads]
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._ask)
        self._thread.start()
        sandbox.cleanups.callback(self.stop)

    def stop(self):
        self._ended.set()
        self._thread.join()

    @property
    def term(self):
        return max((answer.term for answer in self.answers[-50:]), default=0)

    def await_term_after(self, term):
        """And then until the old leader has questions that it must not answer."""
        eventually(lambda: self.term > term)
        rounds = self.rounds
        eventually(lambda: self.rounds > rounds + 1)

    def stale_answers(self):
        """Those from one term to a question that was asked after a later term had answered."""
        first = {}
        for answer in self.answers:
            first.setdefault(answer.term, answer.came)
        over = {n: min((at for m, at in first.items() if m > n), default=None) for n in first}
        return [it for it in self.answers if over[it.term] and it.asked > over[it.term]]

    def _ask(self):
        poller = zmq.Poller()
        for wire in self._wires:
            poller.register(wire.socket, zmq.POLLIN)
        while not self._ended.is_set():
            for wire in self._wires:
                with suppress(zmq.Again):
                    call = Call(str(time.monotonic_ns()), Ping())
                    wire.socket.send(codec.encode(call), zmq.NOBLOCK)
            self.rounds += 1
            until = time.monotonic() + _ASK_SECONDS
            while (left := until - time.monotonic()) > 0:
                for socket, _ in poller.poll(1000 * left + 1):
                    if (reply := _replies.decode(socket.recv())).result:
                        leader, asked = reply.result["heads"][0], int(reply.id) / 1e9
                        came = time.monotonic()
                        self.answers.append(Answer(asked, came, leader["term"], leader["address"]))


class Audit:
    """Triggers in the database, which note who writes, and can hold a commit half-way."""

    def __init__(self, server, url):
        self._server, self._url = server, url
        server.sql(_TRIGGERS, url)

    def writers(self):
        """The session of each run of writes, in order. Every write must have had the lock."""
        rows = self._server.sql("SELECT session, has_lock FROM writes ORDER BY serial", self._url)
        assert all(has_lock for _, has_lock in rows)
        return [session for session, _ in groupby(session for session, _ in rows)]

    @contextmanager
    def commit_held(self):
        """The block runs within the COMMIT of a submit, which then goes through if it can."""
        waiting = f"SELECT FROM pg_locks WHERE objid = {_GATE} AND NOT granted"
        with self._server.connect(self._url) as holder:
            holder.execute(f"SELECT pg_advisory_lock({_GATE})")
            eventually(lambda: holder.execute(waiting).rowcount)
            yield
            with suppress(psycopg.OperationalError):
                holder.execute(f"SELECT pg_advisory_unlock({_GATE})")
