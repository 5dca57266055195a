import sys

import pytest

from study.runner import crew
from tests.runner.studies import Disturbances


@pytest.fixture
def disturbances(tmp_path, monkeypatch):
    found = Disturbances(tmp_path / "disturbances")
    monkeypatch.setenv("DISTURBANCES", str(found.folder))
    return found


@pytest.fixture(autouse=True, scope="module")
def forked_workers():
    """Idle threads that other tests leave behind would otherwise make each of these many workers slower to start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crew, "can_fork", lambda: sys.platform == "linux")
        yield
