"""Both engines keep the same things, and give the same answers."""

import inspect
import re
from contextlib import closing

import pytest

from taskq_broker.core.changes import Changes, Receipt
from taskq_broker.ledger import migrations, sql
from taskq_broker.ledger.errors import FAILURES
from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.postgresql import schema, statements
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.accounting import GpuTime, Heading
from taskq_broker.model.dependencies import Edge
from taskq_broker.model.jobs import Job
from taskq_broker.model.notices import Notice
from taskq_broker.model.submissions import Submission, Template
from taskq_broker.model.tally import Tally
from taskq_protocol.messages.events import BackupTaken
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.values.ids import JobId
from tests.harness.ledgers import in_postgresql, rows_in
from tests.harness.postgresql import name_in
from tests.simulation.head import FailingLedger
from tests.simulation.world import simulate

_NAMES = ["", "\0", "\0a", "\1", "\t", "%", "A", "B", "a", "a\0", "a'; --", "a b", "a_b", "b"]
_NAMES += ["}", "~", "~00007e", "\x7f", "é", "ω", "\uffff", "\U0001f680"]
_TIME = 1_800_000_000.1234567


def submitted(number, user="ann", *, ended_at=None, tasks=(None,), environment=b"e", **template):
    spec = JobSpec(command=("work", "\0\udcff"), cwd="/", name=f"job{number}")
    state = "succeeded" if ended_at else "pending"
    tally = Tally(**{state: len(tasks)})
    it = Submission(number, user, Template(spec, **template), environment, _TIME, None, ended_at)
    it.jobs = {task: Job(number=number, task=task, state=state, priority=0) for task in tasks}
    it.tally = tally
    return it


def adding(*submissions, **more):
    return Changes(
        created={it.number: it for it in submissions},
        jobs={JobId(it.number, task): job for it in submissions for task, job in it.jobs.items()},
        environments={it.environment: b"variables" for it in submissions},
        **more,
    )


def check_names(ledger):
    receipts = {(name, name): Receipt(0, name.encode()) for name in _NAMES}
    jobs = [submitted(number, name) for number, name in enumerate(_NAMES, 1)]
    ledger.commit(adding(*jobs, receipts=receipts, run_times={name: {} for name in _NAMES}))
    assert ledger.users() == sorted(_NAMES)
    assert set(ledger.run_times()) == set(_NAMES)
    for number, name in enumerate(_NAMES, 1):
        assert ledger.submission(number, with_jobs=False).user == name
        assert ledger.listing(0, (), name, None, 9) == [ledger.latest(name)] == [number]
        assert ledger.receipt(name, name) == name.encode()
    assert ledger.submission(1, with_jobs=False).spec == jobs[0].spec


def test_any_name_comes_back_and_sorts_by_its_bytes(ledger):
    check_names(ledger)


@pytest.mark.parametrize(
    "options",
    [
        "ENCODING SQL_ASCII",
        "ENCODING EUC_JP",
        "ENCODING LATIN1",
        "LOCALE_PROVIDER icu ICU_LOCALE 'da'",
    ],
)
def test_a_databases_encoding_locale_and_defaults_change_nothing(postgresql, tmp_path, options):
    url = postgresql.new_database(f"TEMPLATE template0 {options}")
    defaults = ["extra_float_digits = -9", "bytea_output = escape", "search_path = public"]
    for default in (*defaults, "statement_timeout = '5s'", "standard_conforming_strings = off"):
        postgresql.sql(f"ALTER DATABASE {name_in(url)} SET {default}")
    with closing(in_postgresql(url, tmp_path)) as ledger:
        check_names(ledger)
        assert ledger.submission(1, with_jobs=False).submitted_at == _TIME
        assert ledger.db.execute("SHOW statement_timeout").fetchone() == ("0",)


def test_numbers_and_times_keep_every_bit(ledger):
    large, used = (1 << 63) - 1, (Heading(20_000, "ann", "", "gpu1"), GpuTime(0.1, 2, 1e300))
    ledger.commit(adding(submitted(large, ended_at=_TIME, tasks=[0, large]), gpu_time=[used] * 2))
    found = ledger.submission(large, with_jobs=True)
    assert (found.ended_at, found.submitted_at, list(found.jobs)) == (_TIME, _TIME, [0, large])
    assert ledger.last_number() == large
    assert list(ledger.gpu_time(0, large)) == [(used[0], GpuTime(0.2, 4, 2e300))]
    with pytest.raises(OverflowError):
        ledger.tally(large + 1)
    assert ledger.tally(large).succeeded == 2


@pytest.mark.parametrize(
    ("call", "error"), [("taken", FAILURES), ("\udcff", UnicodeEncodeError)], ids=["twice", "text"]
)
def test_a_commit_that_fails_leaves_nothing_and_takes_no_id(ledger, call, error):
    def changes(number, call):
        receipts, events = {(call, "ann"): Receipt(0, b"")}, [(_TIME, BackupTaken("ann"))] * 2
        return adding(submitted(number), receipts=receipts, events=events)

    ledger.commit(changes(1, "taken"))
    with pytest.raises(error):
        ledger.commit(changes(2, call))
    assert (ledger.last_number(), ledger.tally(2)) == (1, None)
    ledger.commit(changes(2, "new"))
    assert [each.cursor for each in ledger.events(0, 9)] == [1, 2, 3, 4]


def test_no_id_is_used_again_after_a_prune(ledger):
    events = [(_TIME, BackupTaken("ann"))]
    ledger.commit(adding(submitted(1, ended_at=5), events=events))
    ledger.commit(Changes(pruned=[1], drop_events_before=_TIME + 1))
    assert not ledger.has_jobs()
    ledger.commit(Changes(events=events))
    assert (ledger.last_number(), [each.cursor for each in ledger.events(0, 9)]) == (1, [2])


def test_pruning_keeps_what_others_share_and_hands_children_up(ledger):
    line = [submitted(n, ended_at=5, parent=JobId(n - 1, None) if n > 1 else None) for n in (1, 2)]
    line += [submitted(3, ended_at=5, parent=JobId(2, None), environment=b"own")]
    line += [submitted(4, ended_at=5, parent=JobId(3, None))]
    ledger.commit(adding(*line, submitted(5, edges=(Edge("afterok", JobId(4, None)),))))
    assert list(ledger.prunable(5, None)) == [1, 2, 3]
    ledger.commit(Changes(pruned=[2, 3]))
    assert ledger.children(JobId(1, None), 0, 9) == [4]
    assert (ledger.environment(b"e"), ledger.environment(b"own")) == (b"variables", None)


def test_long_readings_miss_and_repeat_nothing(ledger):
    ended = [submitted(n, ended_at=100 - n // 300) for n in range(1, 701)]
    live = [submitted(n, tasks=range(900) if n == 750 else [None]) for n in range(701, 901)]
    ledger.commit(adding(*ended, *live, events=[(_TIME, BackupTaken("ann"))] * 300))
    every = list(range(1, 901))
    for backwards in (False, True):
        found = ledger.outlines(0, 999, (), None, None, backwards=backwards)
        assert [number for number, *_ in found] == sorted(every, reverse=backwards)
    assert [number for number, *_ in ledger.active(2, 0, (), 640)] == every[1:641]
    assert list(ledger.prunable(100, "ann")) == [*range(600, 701), *range(300, 600), *range(1, 300)]
    assert ledger.listing(0, ["succeeded"], None, 2, 9) == [298, 299]
    assert [it.cursor for it, _ in ledger.owned_events(5, 200)] == list(range(6, 206))
    assert [it.jobs for it in ledger.live_submissions()] == [it.jobs for it in live]


def test_notices_wait_in_order_and_by_lane(ledger):
    def notice(id, target, due):
        fixed = {"number": 1, "user": "ann", "occasion": "end", "at": 0, "since": 0}
        return Notice(id=id, target=target, due=due, **fixed)

    notices = [notice(1, "a", 9), notice(2, "b", 3), notice(3, "c", None)]
    ledger.commit(Changes(notices={it.id: it for it in notices}, notice_jobs={1: b"job"}))
    stored, (first, second, third) = ledger.notices, notices
    assert stored.next_of("ann", 9, []) == [second, first]
    assert stored.next_of("ann", 9, [second.lane, 7]) == [first]
    assert (stored.first_due(), stored.under_way(), stored.last_id()) == ({"ann": 3}, [third], 3)
    assert (stored.job_in(first), stored.latest_on(1, "end")) == (b"job", third)


def test_every_statement_is_one_that_postgresql_takes(database, tmp_path):
    only_sqlite = {"ENSURE_LAST_ID", "SKIP_IDS"}
    named = (it for name, it in vars(sql).items() if name.isupper() and name not in only_sqlite)
    texts = [it for it in named if re.match(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH)", str(it))]
    assert len(texts) > 60
    with closing(in_postgresql(database, tmp_path)) as ledger:
        for text in texts:
            bulk, own = statements.BULK.get(text), text.replace("{}", "")
            bound = bulk.text if bulk else statements._numbered(own)[0]
            result = ledger.db.connection.pgconn.prepare(b"", bound.encode())
            assert not result.error_message, text


def test_the_schemas_have_the_same_version_and_columns(database, tmp_path):
    assert len(migrations.MIGRATIONS) == schema.VERSION
    with (
        closing(open_database(tmp_path / "file.db")) as file,
        closing(in_postgresql(database, tmp_path)) as ledger,
    ):
        for table in rows_in(tmp_path / "file.db").keys() - {"sqlite_sequence"}:
            every = f"SELECT * FROM {table}"
            ours, theirs = (db.execute(every).description for db in (file, ledger.db))
            assert [column[0] for column in ours] == [column[0] for column in theirs]


_READS = """
    prunable last_id has_jobs clock revocations nodes members usage spending users run_times
    reservation live_submissions submission job tally numbers number_before tasks dependents
    children environment latest receipt jobs events owned_events listing outlines active
"""


@pytest.mark.parametrize(("seed", "work"), [(3, "submit"), (5, "batch_work"), (8, "booking")])
def test_postgresql_follows_sqlite_in_a_simulation(database, tmp_path, monkeypatch, seed, work):
    """It gets each commit too, and must give each answer, and in the end the same backup."""
    twin = in_postgresql(database, tmp_path)
    commit, compared = Ledger.commit, set()

    def commit_to_both(ledger, changes):
        commit(ledger, changes)
        if ledger is not twin:
            twin.commit(changes)

    def asking_both(name):
        def ask(ledger, *arguments, **options):
            methods = getattr(super(FailingLedger, ledger), name), getattr(twin, name)
            answers = [method(*arguments, **options) for method in methods]
            is_lazy = inspect.isgenerator(answers[0])
            ours, theirs = map(list, answers) if is_lazy else answers
            if ours != theirs and repr(ours) != repr(theirs):
                pytest.fail(f"{name}{arguments}: {ours} is not {theirs}")
            compared.add(name)
            return iter(ours) if is_lazy else ours

        return ask

    def back_up_both(ledger):
        ledger.salvage(tmp_path / "ours.db")
        twin.write_backup(tmp_path / "theirs.db")
        ledger.db.close()

    monkeypatch.setattr(Ledger, "commit", commit_to_both)
    monkeypatch.setattr(FailingLedger, "close", back_up_both)
    for name in _READS.split():
        monkeypatch.setattr(FailingLedger, name, asking_both(name))
    with closing(twin):
        simulate(seed, work, ["broker crash"])
    assert len(compared) > 15
    assert rows_in(tmp_path / "ours.db") == rows_in(tmp_path / "theirs.db")
