from pathlib import Path

import pytest

import study
from tests.browser import assert_opens_cleanly
from tests.reference import data_file

EXPERIMENTS = sorted((Path(__file__).parents[2] / "experiments").glob("*.toml"))


@pytest.mark.validate
@pytest.mark.parametrize("spec", EXPERIMENTS, ids=lambda path: path.stem)
def test_every_shipped_experiments_report_opens_offline(spec, tmp_path):
    population = data_file("ashrae_db2_tsv_subset.csv") if spec.stem == "real_survey" else None
    results = study.run(spec, out=tmp_path / "results", replications=20, jobs=1, population=population)
    assert 'id="mechanisms"' in assert_opens_cleanly(results.report(), tmp_path)
    assert max(map(len, results.text().splitlines())) <= 80
