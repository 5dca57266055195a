"""`auto` with several group terms or with slopes: against stored runs of PyMC, and by calibration."""

import itertools

import numpy as np
import pytest

import study
from study.inference.fits import Attempt
from study.inference.ladder import LADDER
from tests.blocks import fits_of, simulated, summary_of
from tests.reference import compiled_groups
from tests.reference.multilevel import CASES, gaps_of

pytestmark = pytest.mark.validate

DESIGNS = {
    "crossed": ("(1 | a) + (1 | b)", {"a": {}, "b": {"crossed": "a", "count": 5, "rows": 2}}),
    "nested": ("(1 | a) + (1 | b)", {"a": {}, "b": {"within": "a", "count": "1 + poisson(3)", "rows": 3}}),
    "slopes": ("(X | a)", {"a": {"rows": 10}}),
}
OUTCOMES = {
    "ordinal": ("ordinal(X, [-1, 0, 1])", {"cuts": "normal(0, 2)"}),
    "gaussian": ("normal(X, 1)", {"intercept": "normal(0, 1)", "sigma": "gamma(4, 4)"}),
    "sequential": ("sequential(X, [-1, 0, 1])", {"cuts": "normal(0, 1)"}),
    "student": ("student_t(4, X, 1)", {"intercept": "normal(0, 1)", "sigma": "gamma(4, 4)"}),
}
CALIBRATED = [*itertools.product(DESIGNS, ("ordinal", "gaussian")), ("slopes", "sequential"), ("nested", "student")]


def test_limits_agree_with_long_runs_of_pymc():
    gaps = np.concatenate([gaps_of(case).ravel() for case in CASES])
    print(f"rms {np.sqrt(np.mean(gaps**2)):.3f}, largest {abs(gaps).max():.3f}")
    assert np.sqrt(np.mean(gaps**2)) <= 0.1
    assert abs(gaps).max() <= 0.35


def test_so_do_those_of_compiled_models():
    gaps = np.concatenate([compiled_groups.gaps_of(name).ravel() for name in compiled_groups.CASES])
    print(f"rms {np.sqrt(np.mean(gaps**2)):.3f}, largest {abs(gaps).max():.3f}")
    assert np.sqrt(np.mean(gaps**2)) <= 0.1
    assert abs(gaps).max() <= 0.35


def test_so_do_those_of_the_chains(monkeypatch):
    monkeypatch.setattr("study.methods.engines.sample_by_importance", lambda joint: Attempt("adaptive"))
    assert abs(gaps_of(CASES[4])).max() <= 0.35
    assert abs(compiled_groups.gaps_of("censored")).max() <= 0.35


def test_chains_are_the_last_rung_for_one_intercept():
    frame, options = simulated("poisson", 100, seed=1, groups=20)
    chains, usual = (fits_of("y ~ x + (1 | g)", frame, ladder=ladder, **options) for ladder in ((), LADDER))
    found, expected = summary_of(chains), summary_of(usual)
    assert chains.records["engine"][0] == "nuts"
    assert all(abs((found[side] - expected[side]) / expected["sd"]).max() < 0.35 for side in ("lower", "upper"))


@pytest.mark.parametrize(("design", "family"), CALIBRATED)
def test_they_are_calibrated(design, family):
    (terms, units), (outcome, priors) = DESIGNS[design], OUTCOMES[family]
    priors = priors | {"b": "normal(0, 1)", "sd": "exponential(1)"}
    spec = {
        "units": units,
        "variables": {"X": "normal(0, 1)", "Y": outcome},
        "grid": {"n": [10]},
        "methods": {"m": {"formula": f"Y ~ X + {terms}", "family": family, "priors": priors}},
        "estimands": {"slope": {"coefficient": "X", "null": 0}},
    }
    found = study.calibrate(spec, replications=150, false_alarm=0.01 / len(CALIBRATED), jobs=1)
    assert found.passed, found
    assert len(found.ranks) == 150
