"""A run's lock on a file system without `flock`. Each node is a process with a host name of its own."""

import errno
import subprocess
import sys
import time

import pytest

from study import StudyError, files
from study.results.store.folder import Folder

fcntl = pytest.importorskip("fcntl")
signal = pytest.importorskip("signal")

LEASE = 1.5
NODE = f"""
import errno, fcntl, socket, sys

def flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = flock
socket.gethostname = lambda: "another-node"

from study import StudyError, files
from study.results.store.folder import Folder

files.LEASE_SECONDS = {LEASE}
folder = Folder(sys.argv[1])
with folder.locked():
    print("locked", flush=True)
    input()
    try:
        folder.write(folder.store / "late", [b""])
    except StudyError as error:
        print(error)
"""


def without_flock(monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, "No locks here")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(files, "LEASE_SECONDS", LEASE)
    monkeypatch.setattr("study.results.store.folder._LOCK_SECONDS", 0.2)


@pytest.fixture
def node(tmp_path, monkeypatch):
    """A run on another node, which holds the folder."""
    without_flock(monkeypatch, errno.ENOSYS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", NODE, tmp_path], **pipes) as process:
        try:
            assert process.stdout.readline() == "locked\n"
            assert "another-node" in (tmp_path / "store" / "lock.lease").read_text()
            yield process
        finally:
            process.kill()


def test_a_live_run_holds_the_folder_and_a_dead_one_does_not(node, tmp_path):
    with pytest.raises(StudyError, match="Another run is writing"), Folder(tmp_path).locked():
        pass
    node.kill()
    node.wait()
    with (folder := Folder(tmp_path)).locked():
        folder.write(folder.store / "resumed", [b"yes"])
    assert (folder.store / "resumed").read_bytes() == b"yes"


def test_a_suspended_run_that_lost_the_folder_writes_no_more(node, tmp_path):
    node.send_signal(signal.SIGSTOP)
    with Folder(tmp_path).locked():
        node.send_signal(signal.SIGCONT)
        time.sleep(LEASE)
        assert "Another run took over" in node.communicate("\n")[0]
    assert not (tmp_path / "store" / "late").exists()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_other_refusals_of_flock_get_a_lease(tmp_path, monkeypatch, code):
    without_flock(monkeypatch, code)
    with files.locked(tmp_path / "lock", 0):
        assert (tmp_path / "lock.lease").exists()
    assert not (tmp_path / "lock.lease").exists()
