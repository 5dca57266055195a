import pytest

from tests.runner.studies import kill_at_random


@pytest.mark.validate
def test_fifty_killed_resumed_and_extended_runs_equal_a_clean_one(tmp_path):
    assert kill_at_random(tmp_path, trials=50) >= 100
