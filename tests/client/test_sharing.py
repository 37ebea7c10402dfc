"""One client in several threads and processes."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

from taskq import Client, Job
from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.wire.bearings import of_login
from taskq_protocol.wire.keys import save_credentials
from tests.protocol.test_bearings import KNOWN, LOGIN, TWO


def echo(queue, number):
    job = queue.submit(["echo", str(number)])
    job.wait()
    return int(job.logs())


def test_threads_share_a_client_that_one_of_them_keeps_closing(cluster, node, gate):
    queue = cluster.client
    with ThreadPoolExecutor(9) as pool:
        blocked = pool.submit(queue.submit(gate.command).wait)
        closes = pool.map(lambda _: queue.close(), range(8))
        echoes = pool.map(lambda number: (echo(queue, number), queue.close())[0], range(40))
        assert (len(list(closes)), list(echoes)) == (8, list(range(40)))
        gate.open()
        assert blocked.result().state == "succeeded"


def test_forked_children_use_and_close_the_parents_client(cluster, node, gate):
    queue = cluster.client

    def child(number):
        queue.close() if number % 2 else None
        assert echo(queue, number) == number
        queue.close()

    forks = [multiprocessing.get_context("fork").Process(target=child, args=[n]) for n in range(4)]
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(queue.submit(gate.command).wait)
        gate.reached()
        assert echo(queue, 7) == 7
        for fork in forks:
            fork.start()
        assert echo(queue, 8) == 8
        for fork in forks:
            fork.join()
        gate.open()
        assert blocked.result().state == "succeeded"
    assert [fork.exitcode for fork in forks] == [0] * 4
    assert len(queue.jobs(state="succeeded")) == 7


def test_clients_and_jobs_travel_to_other_processes(cluster, node):
    queue = cluster.client
    job = queue.submit("exit 3")
    assert pickle.loads(pickle.dumps(job)) == job
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(Job.wait, [job]).exit_code == 3
        assert pool.apply(echo, [queue, 5]) == 5


def test_client_that_has_a_function_for_its_notes_can_be_pickled(tmp_path):
    queue = Client(tmp_path, notify=lambda note: None)
    assert all([queue.admin, queue.relays, queue.slurm, queue.notices])  # made on first use
    assert pickle.loads(pickle.dumps(queue)).job(12) == queue.job(12)


def test_job_is_the_same_key_once_another_head_leads(tmp_path):
    save_credentials(login := tmp_path / "login.json", LOGIN)
    queue = Client(tmp_path)
    rates = {queue.job(12): 0.1}
    assert of_login(LOGIN, login).learn(Heads(6, 600.0, KNOWN.addresses), TWO)
    assert rates[queue.job(12)] == 0.1
    assert Client(tmp_path, personal=True).job(12) not in rates
