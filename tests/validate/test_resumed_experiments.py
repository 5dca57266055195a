from pathlib import Path

import pytest

import study
from tests.reference import data_file
from tests.runner.studies import assert_same

EXPERIMENTS = sorted((Path(__file__).parents[2] / "experiments").glob("*.toml"))


@pytest.mark.validate
@pytest.mark.parametrize("spec", EXPERIMENTS, ids=lambda path: path.stem)
def test_an_experiment_made_in_odd_steps_equals_one_made_at_once(spec, tmp_path):
    population = data_file("ashrae_db2_tsv_subset.csv") if spec.stem == "real_survey" else None
    for part in ("3/4", "2/7", None):
        stepwise = study.run(spec, tmp_path / "steps", 23, jobs=2, part=part, population=population)
    assert_same(stepwise, study.run(spec, tmp_path / "once", 23, jobs=1, population=population))
