import subprocess
import sys

import pytest

from study.parallel.processes import count_cores

SCRIPT = """
import os, signal, time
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
map_on_cores(kill_parent, [True, False])
"""


@pytest.mark.skipif(sys.platform != "linux" or count_cores() < 2, reason="needs two cores and forks")
def test_work_is_shared_in_order_by_forks_that_end_with_their_parent():
    """A fork that lived on would hold the pipe open."""

    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=30)
    assert done.stdout == "[0, 1, 4, 9, 16] False\n"
