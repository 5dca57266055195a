"""Beyond one machine: a real Dask cluster on loopback, and parts that are merged."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import distributed
import psutil
import pytest
import xarray as xr
from joblib import parallel_config

import study
from study.parallel import cluster
from study.runner.probes import PROBES
from tests.runner.studies import NOISY, assert_same, wait_until, write_own

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    return study.run(write_own(folder), folder / "out", jobs=1)


@pytest.fixture
def dask(tmp_path, disturbances):
    """A scheduler's address, its process and its two workers, which run in a folder of their own."""
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    file, processes = elsewhere / "scheduler.json", []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", str(file)]
        environment = {**os.environ, "PYTHONPATH": str(Path(study.__file__).parents[1])}
        processes.append(subprocess.Popen(command, cwd=elsewhere, env=environment, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", str(elsewhere))
        yield json.loads(file.read_text())["address"], processes[0], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_numbers_though_a_worker_is_killed(dask, tmp_path, disturbances, local):
    address, _, workers = dask
    (tmp_path / "here").mkdir()
    spec = write_own(tmp_path / "here")
    # Once the run is under way the spec's files vanish, and a fit kills the Dask worker that it runs under.
    disturbances.at(spec, 10, 0, f"import shutil; shutil.rmtree({str(spec.parent)!r}, ignore_errors=True)")
    above = f"[p for p in __import__('psutil').Process().parents() if p.pid in {[w.pid for w in workers]}]"
    disturbances.at(spec, 20, 12, f"os.remove(path); {above}[0].kill(); time.sleep(60)")
    results = study.run(spec, tmp_path / "out", scheduler=address)
    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
    assert_same(results, local)


def test_the_callers_dask_backend_gives_the_same_bits_until_its_scheduler_goes(dask, tmp_path, disturbances):
    address, scheduler, workers = dask
    workers[1].kill()  # With one thread left, joblib by itself would do the tasks here.
    alone = study.run(NOISY, tmp_path / "alone", jobs=1)
    spec = write_own(tmp_path)
    disturbances.at(spec, 20, 12, f"os.kill({scheduler.pid}, signal.SIGKILL)")
    with distributed.Client(address, timeout=2) as client, parallel_config("dask"):
        assert_same(study.run(NOISY, tmp_path / "dask"), alone)
        assert client.run(lambda: len(psutil.Process().children())).popitem()[1] <= 2  # joblib's resource trackers
        with pytest.raises(study.StudyError, match="scheduler has gone"):
            study.run(spec, tmp_path / "out")
    assert study.load(tmp_path / "out").progress[0] > 0


def test_an_address_without_a_scheduler_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(study.StudyError, match=r"no Dask scheduler at tcp://127\.0\.0\.1"):
            study.run(write_own(tmp_path), tmp_path / "out", scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert not (tmp_path / "out").exists()


def test_three_merged_parts_give_the_local_numbers(tmp_path, monkeypatch, disturbances, local):
    monkeypatch.chdir(tmp_path)
    spec = write_own(tmp_path)
    parts = [study.run(spec, part=f"{i}/3").folder for i in (1, 2, 3)]
    assert len(disturbances.calls()) == 60 + 3 * PROBES
    assert study.merge(parts[:2]).progress == (80, 120)
    merged = study.merge([*parts, parts[0]])
    for part in parts:
        shutil.rmtree(part)
    assert merged.folder == Path("outputs/own")
    assert_same(study.load("outputs/own"), local)
    plain = xr.load_dataset("outputs/own/summary.nc", group="slope")
    assert local.summary["slope"].equals(plain.rename(analysis="method"))
    study.run(spec)
    assert len(disturbances.calls()) == 60 + 4 * PROBES


def test_parts_of_different_studies_are_not_merged(tmp_path):
    spec = write_own(tmp_path)
    study.run(spec, tmp_path / "1", part=(1, 2))
    spec.write_text(spec.read_text().replace("seed = 11", "seed = 12"))
    study.run(spec, tmp_path / "2", part=(2, 2))
    with pytest.raises(study.StudyError, match="seeds differ"):
        study.merge([tmp_path / "1", tmp_path / "2"], tmp_path / "out")
    assert not (tmp_path / "out").exists()
