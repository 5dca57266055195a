"""A newcomer's first commands, from a wheel installed outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.validate
def test_a_wheel_holds_all_that_a_first_study_needs_and_is_never_written_to(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "outputs", "build", "*.egg-info", "__pycache__"))
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    installed = {file: file.stat().st_mtime_ns for file in site.rglob("*")}
    assert {file.relative_to(site) for file in installed} >= {f.relative_to(ROOT) for f in ROOT.glob("study/**/*.py")}
    work.mkdir()
    environment = os.environ | {"PYTHONPATH": str(site), "STUDY_CACHE": str(tmp_path / "cache")}
    with_code = ["new", "s.toml", "--from", "unequal_variances"]
    for words in (["new", "first.toml"], ["run", "first.toml"], ["report"], with_code):
        subprocess.run([sys.executable, site / "bin/study", *words], cwd=work, env=environment, check=True)
    assert (work / "outputs/first/report.html").stat().st_size > 10_000
    assert {file: file.stat().st_mtime_ns for file in site.rglob("*")} == installed
