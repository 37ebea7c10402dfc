"""Making and ending bookings at random, and holding them against what truly ran."""

from itertools import combinations

from taskq_protocol.messages import requests
from taskq_protocol.messages.bookings import Book, Unbook
from taskq_protocol.messages.specs import Begin, JobSpec
from taskq_protocol.values.ids import parse_id

_GRACE = 1
# With any of these, an order may reach a node too late.
_DELAYS = ("partition", "agent hangs", "agent crash", "clone", "clock jump")
_BROKER_AWAY = (
    *("broker crash", "crash before a commit", "crash after a commit", "error after a commit"),
    *("full disk", "broker hangs"),
)


def request(world, users):
    """One for an administrator, or else a job whose limit may fit before a booking."""
    random, made = world.random, world.promises.bookings.made
    if made and random.random() < 0.06:
        return Unbook(random.choice(list(made)[-4:]))
    if random.random() < 0.3:
        start, holder = random.choice([0, 4, 8, 15]), random.choice([*users, None])
        return Book(
            node=random.choice(world.machines).name,
            gpus=random.choice([None, (0,), (0,), (0, 1)]),
            holder=holder,
            maintenance=holder is None,
            start=Begin(0, start),
            end=Begin(0, start + random.choice([3, 10, 30])),
        )
    spec = JobSpec(
        command=("work",),
        name=world.token(),
        cwd="/",
        gpus=random.choice([0, 1, 1, 2]),
        nodes=random.choice([None, None, None, 2]),
        time_limit=random.choice([None, 2, 5, 10]),
        grace=_GRACE,
        retries=random.choice([0, 0, 1]),
        preemptible=random.random() < 0.25,
    )
    return requests.Submit(spec=spec, environment={})


class BookingPromises:
    def __init__(self, world, stored, expect):
        self._world, self._stored, self._expect = world, stored, expect
        self.made = {}  # by id: the keys of the attempts that were dispatched before it
        self._bookings, self._dispatched, self._was_delayed = {}, set(), False

    def on_commit(self):
        self._bookings = self._world.head.ledger.bookings()
        for id in self._bookings.keys() - self.made.keys():
            self.made[id] = frozenset(self._dispatched)
            self._world.happened["booking made"] += 1
        for one, other in combinations(self._bookings.values(), 2):
            in_time = one.start < other.end and other.start < one.end
            clash = in_time and one.node == other.node and _covers(one, other.gpus or range(99))
            self._expect(not clash, f"bookings {one.id} and {other.id} overlap")

    def on_dispatch(self, submission, job, attempt):
        self._dispatched.add(attempt.key)
        now, happened = attempt.dispatched_at, self._world.happened
        for placement in attempt.placements:
            for booking in self._over(placement.node, placement.gpu_indices):
                if booking.end <= now:
                    continue
                if booking.user == submission.user:
                    happened["ran in its own booking"] += 1
                elif attempt.preemptible:
                    is_lent = booking.user and now >= booking.start + booking.kept_clear
                    self._expect(is_lent or now < booking.start, f"job {job.id} is in a booking")
                else:
                    gone_by = now + (job.time_limit or float("inf")) + (attempt.grace or 0)
                    self._expect(gone_by <= booking.start, f"job {job.id} will be in a booking")
                    happened["ran ahead of a booking"] += 1

    def check(self, cluster):
        assert cluster.bookings == self._bookings, "memory and the ledger differ on bookings"
        world = self._world
        self._was_delayed |= bool(world.network.loss or world.network.delay)
        if self._was_delayed or any(world.happened[each] for each in _DELAYS):
            return
        is_prompt = not any(world.happened[each] for each in _BROKER_AWAY)
        for machine in world.machines if self._bookings else ():
            for part in machine.spool.values():
                if part.alive and part.started_at is not None:
                    self._check_room(machine, part, cluster.now.wall, is_prompt)

    def _check_room(self, machine, part, now, is_prompt):
        submission = self._stored[parse_id(part.launch.job).number]
        indices = [machine.gpus.index(uuid) for uuid in part.launch.allocation.gpus]
        for booking in self._over(machine.name, indices):
            if booking.user == submission.user or not booking.start <= now < booking.end:
                continue
            if part.launch.key not in self.made[booking.id]:
                may_stay = submission.spec.preemptible and not (is_prompt and booking.kept_clear)
                assert may_stay, f"job {part.launch.job} runs in booking {booking.id}"

    def _over(self, node, indices):
        return (it for it in self._bookings.values() if it.node == node and _covers(it, indices))


def _covers(booking, indices):
    return booking.gpus is None or bool(set(booking.gpus) & set(indices))
