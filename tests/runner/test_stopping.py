import multiprocessing
import signal
import time

import pytest

from study.runner.stopping import Stopping


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_dies_of_sigterm_however_soon_it_comes():
    with Stopping():
        for _ in range(10):
            process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(5,))
            process.start()
            process.terminate()
            process.join()
            assert process.exitcode == -signal.SIGTERM
        assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
