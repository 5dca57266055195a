import os
import subprocess
import sys
import threading
import time

import pytest
from joblib import parallel_config
from threadpoolctl import threadpool_info, threadpool_limits

from study.parallel import guard
from study.parallel.guard import DIED, Lost
from study.parallel.local import Local
from study.parallel.processes import count_cores, one_thread
from study.parallel.workers import Work, Workers
from tests.parallel.recording import Recording

SCRIPT = """
import os, signal, time
from study.parallel.processes import can_fork
from study.parallel.workers import map_on_cores

main = os.getpid()

def square(x):
    return x * x, os.getpid()

def kill_parent(first):
    if first and os.getpid() != main:
        os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)

squares, places = zip(*map_on_cores(square, range(5)))
print(list(squares), os.getpid() in places, flush=True)
while not can_fork():  # On a busy machine, the threads of the first call take a moment to go.
    time.sleep(0.01)
map_on_cores(kill_parent, [True, False])
"""


@pytest.mark.skipif(sys.platform != "linux" or count_cores() < 2, reason="needs two cores and forks")
def test_work_is_shared_in_order_by_forks_that_end_with_their_parent():
    """A fork that lived on would hold the pipe open."""

    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=30)
    assert done.stdout == "[0, 1, 4, 9, 16] False\n"


def test_what_is_shared_is_not_sent_with_every_call():
    work = Work(lambda shared, item: shared[item], bytes(range(250)) * 4000)
    with parallel_config(backend := Recording(), n_jobs=2), Workers(-1) as workers:
        assert workers.map(work, range(250)) == list(range(250))
    assert 2 <= sum(size > 1_000_000 for size in backend.sizes) < 25


def test_a_call_that_ends_its_worker_is_lost_alone(monkeypatch):
    """The first death takes other calls with it, and they are made again."""
    start = Local.start
    monkeypatch.setattr(Local, "start", lambda *arguments: start(*arguments) or True)
    monkeypatch.setattr(Workers, "_pays", lambda self, seconds_left: True)
    with Workers(2) as workers:
        found = workers.map(Work(lambda fatal, item: os._exit(3) if item == fatal else -item, 7), range(20))
    assert found == [Lost(f"{DIED} (exit code 3)") if item == 7 else -item for item in range(20)]


CUT_SHORT = """
import os, struct
from multiprocessing.connection import Connection
from study.parallel.workers import Work, Workers

def die_while_replying(pipe, reply):
    pipe._send(struct.pack("!i", len(reply)) + bytes(reply[:10]))
    os._exit(1)

def negate(mark, item):
    if item == 3 and not os.path.exists(mark):
        os.mkdir(mark)
        Connection._send_bytes = die_while_replying
    return -item

with Workers(2) as workers:
    workers.size = 2
    while not workers._local.start(2, "os"):
        pass
    print(workers.map(Work(negate, "mark"), range(6)))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a reply arrives whole or not at all")
def test_a_worker_that_dies_in_the_middle_of_its_reply_does_not_hang_the_rest(tmp_path):
    done = subprocess.run([sys.executable, "-c", CUT_SHORT], capture_output=True, text=True, timeout=60, cwd=tmp_path)
    assert (tmp_path / "mark").exists()
    assert done.stdout == "[0, -1, -2, -3, -4, -5]\n"


def test_a_guarded_call_that_kills_joblibs_own_worker_is_lost_alone():
    def call(main, item):
        if item == 1 and os.getppid() != main:
            os.kill(os.getppid(), 9)
            time.sleep(60)
        return item

    with Workers(2) as workers:
        assert workers.map(Work(call, os.getpid(), guarded=True), range(3)) == [0, Lost(DIED), 2]


@pytest.mark.skipif(sys.platform != "linux", reason="only a fork sees the patch")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_idle_child_ends_even_if_a_call_left_something_running(monkeypatch):
    """Alive and deaf, it would never answer the next call."""
    monkeypatch.setattr(guard, "can_fork", lambda: True)
    monkeypatch.setattr(guard, "_IDLE_SECONDS", 0.5)
    child = guard.Guard()
    try:
        assert child.call(lambda: threading.Thread(target=time.sleep, args=(600,)).start()) is None
        child.process.join(10)
        assert not child.process.is_alive()
    finally:
        child.stop()


def test_blas_keeps_to_one_thread_until_the_last_of_two_runs_ends():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info()}

    first = one_thread()
    second = one_thread()
    with threadpool_limits(2):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}
