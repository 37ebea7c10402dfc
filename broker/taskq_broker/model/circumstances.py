"""What shapes the demands of a submission's jobs, beside what it asked for. None is stored."""

from msgspec import Struct

from taskq_broker.model.bars import Barred
from taskq_protocol.messages.specs import GpuExclusion


class Circumstances(Struct, frozen=True, gc=False):
    doubted: str | None = None  # the node on whose word alone a privileged user submitted it
    keeps: frozenset[int] = frozenset()  # see Demand, as for the next
    beside: tuple[str, ...] = ()
    shunned: tuple[GpuExclusion, ...] = ()  # it is kept off these for now, since its work fails
    bars: tuple[Barred, ...] = ()
    is_familiar: bool = False  # jobs of its name have run before
