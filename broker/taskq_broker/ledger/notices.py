"""Reading and writing the ledger's notices."""

from collections.abc import Collection, Iterable, Mapping

from taskq_broker.ledger import sql
from taskq_broker.ledger.engines import Database, Writer
from taskq_broker.model.notices import Notice
from taskq_protocol.wire.codec import pack, unpack


class StoredNotices:
    def __init__(self, db: Database) -> None:
        self._db = db

    @staticmethod
    def write(db: Writer, notices: Iterable[Notice], jobs: Mapping[int, bytes]) -> None:
        """Within a commit. `jobs` has, for each new notice, what it says."""
        for each in notices:
            is_waiting = each.state == "waiting"
            fixed = each.id, each.number, each.user, each.occasion, each.lane
            db.execute(sql.PUT_NOTICE, (*fixed, is_waiting, each.due, pack(each)))
            if not is_waiting:
                db.execute(sql.DROP_NOTICE_JOB, (each.id,))
            elif each.id in jobs:
                db.execute(sql.PUT_NOTICE_JOB, (each.id, jobs[each.id]))

    def last_id(self) -> int:
        return int(self._db.execute(sql.LAST_NOTICE).fetchone()[0] or 0)

    def under_way(self) -> list[Notice]:
        return self._read(sql.NOTICES_UNDER_WAY)

    def first_due(self) -> dict[str, float]:
        """By user."""
        return dict(self._db.execute(sql.FIRST_DUE_NOTICES))

    def next_of(self, user: str, most: int, but_lanes: Collection[int]) -> list[Notice]:
        """Those that wait for a try, the soonest first."""
        barring = f"AND lane NOT IN ({','.join('?' * len(but_lanes))})" if but_lanes else ""
        return self._read(sql.NEXT_NOTICES.format(barring), user, *but_lanes, most)

    def latest_of(self, number: int, most: int) -> list[Notice]:
        return self._read(sql.LATEST_NOTICES, number, most)[::-1]

    def latest_on(self, number: int, occasion: str) -> Notice | None:
        return next(iter(self._read(sql.LATEST_NOTICE_ON, number, occasion)), None)

    def job_in(self, notice: Notice) -> bytes:
        job: bytes = self._db.execute(sql.NOTICE_JOB, (notice.id,)).fetchone()[0]
        return job

    def _read(self, query: str, *parameters: object) -> list[Notice]:
        return [unpack(record, Notice) for (record,) in self._db.execute(query, parameters)]
