import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import study

SCRIPT = """
import logging
from study.probe import doubled
logging.basicConfig(level=logging.INFO)
print(doubled(2.0))
"""


@pytest.fixture
def probe(tmp_path):
    """A copy of the package's base with one kernel, whose callee is in another file. Gives its output and log."""
    package = tmp_path / "study"
    shutil.copytree(Path(study.__file__).parent / "jit", package / "jit")
    (package / "__init__.py").touch()
    (package / "callee.py").write_text("from study.jit import inline\n@inline\ndef times(x): return 2 * x\n")
    (package / "probe.py").write_text(
        "from study.callee import times\nfrom study.jit import kernel\n@kernel\ndef doubled(x): return times(x)\n"
    )

    def run(cache):
        environment = os.environ | {"STUDY_CACHE": str(cache), "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-B", "-c", SCRIPT]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        return float(done.stdout), "Compiling" in done.stderr

    return run


def test_a_kernel_compiles_once_and_again_when_its_callee_changes_or_its_entry_is_damaged(probe, tmp_path):
    cache = tmp_path / "cache"
    assert probe(cache) == (4, True)
    assert probe(cache) == (4, False)
    callee = tmp_path / "study/callee.py"
    callee.write_text(callee.read_text().replace("2 * x", "3 * x"))
    assert probe(cache) == (6, True)
    for entry in cache.glob("*/*.nb?"):
        entry.write_bytes(b"")
    assert probe(cache) == (6, True)
    assert probe(cache) == (6, False)


def test_a_cache_that_cannot_be_written_only_costs_time(probe, tmp_path):
    (tmp_path / "file").touch()
    assert probe(tmp_path / "file/cache") == (4, True)


def test_a_kernel_whose_module_moves_compiles_again(probe, tmp_path):
    """An entry names its module, which must still exist when it is loaded."""
    assert probe(tmp_path / "cache") == (4, True)
    moved = tmp_path / "study/moved/probe.py"
    moved.parent.mkdir()
    (tmp_path / "study/probe.py").rename(moved)
    (tmp_path / "study/probe").mkdir()
    (tmp_path / "study/probe/__init__.py").write_text("from study.moved.probe import doubled")
    assert probe(tmp_path / "cache") == (4, True)


def test_a_kernel_that_calls_another_gives_the_same_bits_fresh_and_from_the_cache(tmp_path):
    script = """
import numpy as np
from study.estimands.estimate.bins import place_nodes
rng = np.random.default_rng(1)
x = rng.normal(size=(5, 603))
print(place_nodes(x, x[0] + x[1], rng.random(603), rng.normal(size=(5, 100)), 4)[0].tobytes().hex())
"""
    environment = os.environ | {"STUDY_CACHE": str(tmp_path)}
    fresh, cached = (subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in range(2))
    assert fresh == cached
