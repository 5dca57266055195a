import sys
import threading

import pytest

from study.parallel import guard, local
from tests.runner.studies import Disturbances

MAIN = threading.main_thread()


@pytest.fixture
def disturbances(tmp_path, monkeypatch):
    found = Disturbances(tmp_path / "disturbances")
    monkeypatch.setenv("DISTURBANCES", str(found.folder))
    return found


@pytest.fixture(autouse=True, scope="module")
def forked_workers():
    """Idle threads that other tests leave behind would otherwise make each of these many workers slower to start."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (guard, local):
            patch.setattr(module, "can_fork", lambda: sys.platform == "linux" and threading.current_thread() is MAIN)
        yield
