"""Logs that are mostly one progress bar, or that never end a line."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskq_agent.logs import tails as log_tails
from taskq_protocol import limits

ERROR = "torch.OutOfMemoryError: CUDA out of memory"


@pytest.fixture(params=["local", "slurm_over_ssh"])
def run(request, cluster):
    """Runs a job that writes these bytes and fails."""
    if request.param == "local":
        on = cluster.add_node().name
    else:
        on = request.getfixturevalue(request.param).relay(cluster).name

    def run(*logs):
        for number, log in enumerate(logs):
            (cluster.work / f"log{number}").write_bytes(log)
        jobs = [cluster.submit(f"cat log{n}; exit 1", on=on) for n in range(len(logs))]
        cluster.client.wait(jobs)
        return jobs

    return run


def bar(steps):
    return b"".join(b"\r%d/%d [====>    ]" % (step, steps) for step in range(1, steps + 1))


def test_tail_and_cause_of_logs_with_endless_lines(cluster, run):
    error, last = ERROR.encode(), "500000/500000 [====>    ]"
    only_bar, epochs, unbroken, redrawn = run(
        bar(500_000),
        b"start\n" + bar(9000) + b"\nepoch 1\n" + error + b"\n" + bar(9001) + b"\nbye\n",
        b"." * 12_000_000 + error,
        bar(500_000) + error + bar(3),
    )
    shown = cluster.taskq("logs", only_bar.id, "--tail", 1)
    assert shown.stdout == last
    assert "longer than 64K" in shown.stderr
    assert only_bar.info(diagnose=True).diagnosis.log_tail == [last]
    assert len(only_bar.logs()) == len(bar(500_000))

    assert epochs.logs(tail=1) == "bye\n"
    assert epochs.logs(tail=5).splitlines() == [
        *("9000/9000 [====>    ]", "epoch 1", ERROR, "9001/9001 [====>    ]", "bye")
    ]
    assert len(unbroken.logs(tail=1)) == limits.LOG_LINE_BYTES
    for job in (epochs, unbroken, redrawn):
        diagnosis = cluster.shell.json("show", job.id)["diagnosis"]
        assert diagnosis["cause"] == "cuda_out_of_memory"
        assert ERROR in diagnosis["evidence"]
    assert unbroken.info(diagnose=True).diagnosis.log_tail[-1].endswith(ERROR)


@pytest.mark.parametrize("filler", [b"x", b"\r"])
def test_little_of_a_vast_line_is_read(filler):
    asked = []

    def read(count, _):
        asked.append(count)
        return filler * count

    assert log_tails.find_tail(read, 0, 1 << 40, 200).shortened
    assert sum(asked) < 10 << 20


@given(st.lists(st.sampled_from([b"\n", b"\r", b"a", b"bcd"]), max_size=40), st.integers(0, 9))
def test_tail_is_the_last_lines_with_the_long_ones_shortened(pieces, count):
    log = b"".join(pieces)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_tails, "LOG_LINE_BYTES", 8)
        patch.setattr(log_tails, "_LEAP_BYTES", 16)
        tail = log_tails.find_tail(lambda size, at: log[at : at + size], 0, len(log), count)
    wanted = io.BytesIO(log).readlines()[-count:] if count else []
    got = io.BytesIO(tail.lead + log[tail.start :]).readlines()
    for line, shown in zip(wanted, got, strict=True):
        assert shown == line if len(line) < 8 else line.endswith(shown) and len(shown) <= 8
