import os
import resource
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Connection

import numpy as np
import psutil
import pytest
import xarray as xr

import study
from study.parallel import guard, local
from study.results.store.folder import Folder
from study.runner.probes import PROBES
from tests.runner.studies import LINE, assert_same, failed, kill_at_random, start, wait_until, write_own


@pytest.fixture
def spec(tmp_path):
    return write_own(tmp_path)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return study.run(write_own(folder), folder / "out", jobs=1)


def assert_same_where_ok(results, clean):
    ours = results.replicates["slope"]
    xr.testing.assert_equal(ours.estimate, clean.replicates["slope"].estimate.where(ours.status == 1))


def test_killed_resumed_and_extended_runs_equal_a_clean_one(tmp_path):
    assert kill_at_random(tmp_path, trials=1) >= 1


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_run_at_once_and_keeps_the_work(spec, tmp_path, disturbances, clean, number, code):
    disturbances.at(spec, 20, 25, "open(path + '.reached', 'w').close(); time.sleep(600)")
    with start("run", spec, "--out", tmp_path / "out", "--jobs", 1) as process:
        wait_until(lambda: any(disturbances.folder.glob("*.reached")))
        sent = time.monotonic()
        os.killpg(process.pid, number)
        _, errors = process.communicate()
    assert time.monotonic() - sent < 10
    assert process.returncode == code
    assert "is kept" in errors
    assert "Traceback" not in errors
    kept = int((study.load(tmp_path / "out").fits.sel({"method": "own"}).status == "ok").sum())
    assert kept >= 10
    disturbances.reset()
    assert_same(study.run(spec, tmp_path / "out"), clean)
    assert len(disturbances.calls()) == 60 - kept + PROBES


def test_a_live_run_fills_evenly_keeps_others_out_and_loses_little_to_a_kill(spec, tmp_path, disturbances):
    out = tmp_path / "out"
    disturbances.always("time.sleep(0.05)")
    with start("run", spec, "--out", out, "--replications", 1000, "--jobs", 2) as process:
        try:
            wait_until(lambda: len(disturbances.calls()) > 100 and Folder(out).shards())
            with pytest.raises(study.StudyError, match="Another run is writing"):
                study.run(spec, out)
            so_far = study.load(out)
            workers = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    killed = time.time()
    done = so_far.summary["slope"].n_ok.sel({"method": "own"}).values.ravel()
    assert 0 < done.min() <= done.max() <= done.min() + 1000 / 16
    assert not so_far.summary["slope"].n_failed.any()
    assert set(np.unique(so_far.fits.status)) == {"ok", "not run"}
    kept = int(study.load(out).summary["slope"].n_ok.sel({"method": "own"}).sum())
    assert kept >= sum(float(call[0]) < killed - 10 for call in disturbances.calls())
    wait_until(lambda: all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers), 10)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_dying_worker_costs_only_its_fit(spec, tmp_path, disturbances, clean, jobs):
    disturbances.at(spec, 10, 0, "os._exit(3)")
    disturbances.at(spec, 20, 17, "os.kill(os.getpid(), signal.SIGKILL)")
    disturbances.at(spec, 20, 3, "os.remove(path); os.kill(os.getpid(), signal.SIGKILL)")  # once, as if from outside
    results = study.run(spec, tmp_path / "out", jobs=jobs)
    reasons = failed(results)
    assert reasons.keys() == {(10, "own", 0), (20, "own", 17)}
    assert reasons[10, "own", 0] == "the worker died (exit code 3)"
    assert_same_where_ok(results, clean)
    disturbances.reset()
    assert failed(study.run(spec, tmp_path / "out")) == reasons
    assert len(disturbances.calls()) == PROBES


def test_a_fit_past_the_timeout_fails_alone_and_is_done_again_with_more_time(tmp_path, disturbances, clean):
    spec = write_own(tmp_path, "timeout = 1\n")
    disturbances.at(spec, 10, 12, "import re; re.match('(a+)+b', 'a' * 99)")  # It never lets go of the interpreter.
    results = study.run(spec, tmp_path / "out", jobs=2)
    assert failed(results) == {(10, "own", 12): "the fit took longer than the timeout of 1 s"}
    assert_same_where_ok(results, clean)
    disturbances.reset()
    assert_same(study.run(write_own(tmp_path, "timeout = 60\n"), tmp_path / "out"), clean)
    assert len(disturbances.calls()) == 1 + PROBES


def test_time_spent_importing_does_not_count_towards_the_timeout(tmp_path, disturbances, monkeypatch):
    """Not even if the parent is busy, and hears of the import late."""
    receive = Connection.recv

    def slowly(pipe):
        message = receive(pipe)
        if message[0] == "pause" and not heard:
            heard.append(message)
            time.sleep(1.2)
        return message

    heard = []
    monkeypatch.setattr(Connection, "recv", slowly)
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(1.5)\npauses = [0.3]")
    monkeypatch.syspath_prepend(tmp_path)
    disturbances.always("import time, slow_to_import as slow; time.sleep(slow.pauses.pop() if slow.pauses else 0)")
    assert not failed(study.run(write_own(tmp_path, "timeout = 1\n"), tmp_path / "out", jobs=1))
    assert heard


def test_failures_and_warnings_are_counted_by_reason(spec, tmp_path, disturbances):
    for replicate in (0, 5, 6):
        disturbances.at(spec, 10, replicate, "1 / 0")
    disturbances.at(spec, 20, 1, "raise KeyError('a')")
    disturbances.at(spec, 20, 2, "warnings.warn('wobbly, \\u00b5 < 0')")
    results = study.run(spec, tmp_path / "out")
    counts = results.failures()
    assert counts[["method", "kind", "count"]].values.tolist() == [
        ["own", "failure", 3],
        ["own", "failure", 1],
        ["own", "warning", 1],
    ]
    assert all(
        word in reason for word, reason in zip(("ZeroDivision", "KeyError", "wobbly"), counts.reason, strict=True)
    )
    assert "own.py" in counts.traceback[0]
    assert results.fits.warning.sel({"n": 20, "method": "own", "replicate": 2}).item().endswith("wobbly, µ < 0")
    assert results.summary["slope"].n_failed.values.tolist() == [[[0, 3], [0, 1]]]


def test_a_method_that_always_fails_stops_the_run_and_leaves_no_failures_behind(spec, tmp_path, disturbances, clean):
    disturbances.always("import not_installed_yet")
    with pytest.raises(study.StudyError, match=r"(?s)methods.own: each of its first.*own.py.*not_installed_yet"):
        study.run(spec, tmp_path / "out", replications=100_000)
    assert len(disturbances.calls()) < 1000
    assert len(failed(study.run(spec, tmp_path / "all", keep_going=True))) == 60
    disturbances.reset()
    assert_same(study.run(spec, tmp_path / "out"), clean)


def test_a_method_that_fails_in_one_cell_only_goes_on(tmp_path):
    (tmp_path / "line.toml").write_text(LINE.replace("[10, 20]", "[1, 20]"))
    summary = study.run(tmp_path / "line.toml", tmp_path / "out").summary["slope"]
    assert summary.n_failed.values.ravel().tolist() == [30, 0]


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b""])
def test_a_damaged_shard_is_recomputed(spec, tmp_path, disturbances, clean, caplog, damage):
    study.run(spec, tmp_path / "out", replications=20)
    study.run(spec, tmp_path / "out")
    last = Folder(tmp_path / "out").shards()[-1]
    last.write_bytes(damage(last.read_bytes()))
    disturbances.reset()
    assert_same(study.run(spec, tmp_path / "out"), clean)
    assert 0 < len(disturbances.calls()) - PROBES <= 20
    assert "is damaged" in caplog.text


@pytest.mark.parametrize("room", [5_000, 50_000, 130_000, 250_000])
def test_a_full_disk_harms_nothing(tmp_path, room):
    """A limit on the size of files makes the plan, a shard or one of the netCDF files fail part-way."""
    spec, out = tmp_path / "line.toml", tmp_path / "out"
    spec.write_text(LINE)
    before = study.run(spec, out)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        for replications in range(1000, 9000, 1000):
            study.run(spec, out, replications, jobs=1)
    except study.StudyError as error:
        message = str(error)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write to" in message
    assert not list(out.rglob("*.partial"))
    assert xr.load_dataset(out / "summary.nc", group="slope").n_ok.min() >= 30
    assert_same(study.load(out, run=1), before)
    assert_same(study.run(spec, out, replications), study.run(spec, tmp_path / "clean", replications))


@pytest.mark.parametrize("jobs", [1, 2])
def test_workers_that_are_not_forked_give_the_same_numbers(spec, tmp_path, disturbances, clean, monkeypatch, jobs):
    monkeypatch.setattr(guard, "can_fork", lambda: False)
    monkeypatch.setattr(local, "can_fork", lambda: False)
    assert_same(study.run(spec, tmp_path / "out", jobs=jobs), clean)
    assert len(disturbances.calls()) == 60


def test_a_script_with_threads_needs_no_guard_and_its_workers_end_with_it(spec, tmp_path, disturbances):
    script = tmp_path / "script.py"
    script.write_text(
        "import threading, time, study\n"
        "threading.Thread(target=time.sleep, args=(600,), daemon=True).start()\n"
        f"print('once', flush=True); study.run({str(spec)!r}, {str(tmp_path / 'out')!r}, jobs=1)"
    )
    disturbances.always("time.sleep(600)")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_until(disturbances.calls)
        finally:
            process.kill()
        assert process.communicate(timeout=20)[0] == "once\n"  # The pipe closes only when the last worker has ended.
