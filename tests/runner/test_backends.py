"""The caller's joblib backend gets the tasks, and no backend changes a number or weakens a promise."""

import multiprocessing
import signal
import sys
import tomllib

import psutil
import pytest
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_info

import study
from tests.parallel.recording import Recording
from tests.runner.studies import LINE, NOISY, assert_same, failed, wait_until, write_own


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    return study.run(tomllib.loads(LINE), tmp_path_factory.mktemp("line"), jobs=1)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    results = study.run(NOISY, tmp_path_factory.mktemp("noisy"), jobs=1)
    assert 0 < (results.fits.warning != "").sum() < 60
    return results


@pytest.mark.parametrize(("jobs", "used"), [(-1, 3), (2, 2)])
def test_the_callers_backend_gets_the_tasks_and_its_n_jobs_is_the_default(tmp_path, line, jobs, used):
    with parallel_config(backend := Recording(), n_jobs=3):
        assert_same(study.run(tomllib.loads(LINE), tmp_path, jobs=jobs), line)
    assert backend.jobs == {used}


def test_a_search_uses_the_callers_backend(tmp_path):
    options = {"width": 0.8, "tolerance": 0.2, "progress": False}
    with parallel_config(backend := Recording(), n_jobs=2):
        found = study.solve(tomllib.loads(LINE), out=tmp_path / "threads", **options)
    assert backend.sizes
    assert found == study.solve(tomllib.loads(LINE), out=tmp_path / "alone", jobs=1, **options)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_every_backend_gives_the_same_bits_and_warnings(tmp_path, noisy, backend):
    with parallel_config(backend, n_jobs=2):
        assert_same(study.run(NOISY, tmp_path), noisy)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_runs_work_inside_another_parallel(tmp_path, noisy, backend):
    def run(out, jobs):
        study.run(NOISY, out, jobs=jobs, progress=False)

    before = threadpool_info(), signal.getsignal(signal.SIGINT)
    Parallel(2, backend)(delayed(run)(tmp_path / str(jobs), jobs) for jobs in (-1, 2))
    if backend == "loky":  # Its threads would keep later tests from forking.
        sys.modules["joblib.externals.loky"].get_reusable_executor(reuse=True).shutdown()
    for jobs in (-1, 2):
        assert_same(study.load(tmp_path / str(jobs)), noisy)
    assert (threadpool_info(), signal.getsignal(signal.SIGINT)) == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_daemon_can_run_a_study(tmp_path, noisy):
    process = multiprocessing.get_context("fork").Process(target=study.run, args=(NOISY, tmp_path), daemon=True)
    process.start()
    process.join()
    assert_same(study.load(tmp_path), noisy)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_a_crash_costs_one_fit_and_a_timeout_ends_what_the_function_started(tmp_path, disturbances, backend):
    spec = write_own(tmp_path, "timeout = 1\nreplications = 2\n", LINE.replace("replications = 30", ""))
    pid = tmp_path / "pid"
    sleeper = "__import__('subprocess').Popen(['sleep', '600'])"
    disturbances.at(spec, 10, 1, f"open({str(pid)!r}, 'w').write(str({sleeper}.pid)); time.sleep(600)")
    disturbances.at(spec, 20, 1, "os._exit(3)")
    with parallel_config(backend, n_jobs=2):
        assert failed(study.run(spec, tmp_path / "out")) == {
            (10, "own", 1): "the fit took longer than the timeout of 1 s",
            (20, "own", 1): "the worker died (exit code 3)",
        }
    started = int(pid.read_text())
    wait_until(lambda: not psutil.pid_exists(started) or psutil.Process(started).status() == psutil.STATUS_ZOMBIE, 10)
