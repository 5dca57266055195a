"""Our own engines against stored PyMC runs, and the engine `pymc` against others' answers."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study
from study.inference.chains.hmc import HMC
from study.inference.ladder import LADDER
from tests.blocks import fits_of, summary_of
from tests.reference import POSTERIORS, case_data, generated, trolley

pytestmark = pytest.mark.validate


@pytest.mark.parametrize("ladder", [LADDER, (HMC, *LADDER)], ids=["as it is", "chains first"])
def test_auto_agrees_with_pymc_on_generated_data(ladder):
    references, failed, far = generated.stored(), {}, {}
    assert sorted(references) == list(range(generated.COUNT))
    # PyMC cannot always follow an identity link's posterior along the walls at rates of 0 and 1.
    unsound = [number for number, reference in references.items() if reference["rhat"] > 1.01]
    assert len(unsound) <= 0.01 * generated.COUNT
    for number, reference in references.items():
        formula, frame, options = generated.case(number)
        assert generated.checksum(number) == pytest.approx(reference["checksum"]), f"remake case {number}"
        fits = fits_of(formula, frame, first=number, ladder=ladder, **options)
        if not fits.ok[0]:
            failed[number] = fits.records["reason"][0]
            continue
        if number in unsound:
            continue
        found = summary_of(fits)
        for name in generated.PROBABILITIES:
            gaps = (abs(found[name] - reference[name]) - 2 * np.array(reference[f"{name}_mcse"])) / reference["sd"]
            if not gaps.max() <= 0.3:
                far[number, name] = gaps.max()
    assert not far
    assert len(failed) <= 0.01 * generated.COUNT, failed


def test_the_trolley_fit_agrees_with_pymc():
    theirs, ours = json.loads(trolley.FILE.read_text()), trolley.fit("auto", 4000).summary()
    assert list(ours.index) == theirs["names"]
    for name in ("mean", "sd", "median", "lower", "upper"):
        errors = np.hypot(ours[f"mcse_{name}"], theirs[f"mcse_{name}"])
        assert ((ours[name] - theirs[name]).abs() < 4 * errors).all(), name


@pytest.mark.parametrize("name", ["wine_judges", "thermal_gaps_30", "negative_binomial_60", "howell_bounded_slope"])
def test_pymc_agrees_with_brms(name):
    case = POSTERIORS[name]
    options = {key: case[key] for key in ("family", "link", "priors", "categories") if key in case}
    found = study.fit(case["formula"], case_data(case), engine="pymc", seed=1, **options).summary()
    for parameter, expected in case["posterior"].items():
        for statistic in ("median", "lower", "upper"):
            assert found.loc[parameter, statistic] == pytest.approx(expected[statistic], abs=0.2 * expected["sd"])


def test_pymc_leaves_a_lesser_mode_at_the_data_for_the_greater_one_at_the_prior():
    y = stats.norm.ppf(np.linspace(0.03, 0.97, 20), 30)
    priors = {"intercept": "normal(0, 1)", "sigma": "exponential(0.05)"}
    grid, sigma = np.linspace(-6, 36, 4201), np.geomspace(0.3, 300, 400)
    squares = ((y[:, None] - grid) ** 2).sum(axis=0)[:, None]
    joint = -squares / 2 / sigma**2 - 19 * np.log(sigma) - sigma / 20 - grid[:, None] ** 2 / 2
    mass = np.cumsum(np.exp(joint - joint.max()).sum(axis=1))
    fits = fits_of("y ~ 1", pd.DataFrame({"y": y}), engine="pymc", priors=priors)
    assert summary_of(fits)["estimate"][0] == pytest.approx(grid[np.searchsorted(mass, mass[-1] / 2)], abs=0.2)


def test_pymc_refuses_two_modes_between_which_chains_cannot_cross():
    """The intercept has a mode towards the prior's 0, with a large sigma, and another near the data's 30."""
    y = stats.norm.ppf(np.linspace(0.01, 0.99, 60), 30)
    priors = {"intercept": "normal(0, 1.5)", "sigma": "exponential(0.05)"}
    fits = fits_of("y ~ 1", pd.DataFrame({"y": y}), engine="pymc", priors=priors)
    assert "did not converge" in fits.records["reason"][0]


def test_pymc_starts_near_the_data_where_the_priors_middle_is_impossible():
    frame = pd.DataFrame({"x": np.tile([0.0, 1.0], 50), "y": np.tile([5, 7], 50)})
    options = {"family": "poisson", "link": "identity", "priors": {"b": "normal(500, 1000)"}}
    found = summary_of(fits_of("y ~ x", frame, engine="pymc", **options))
    assert found["estimate"] == pytest.approx([5, 2], abs=0.1)
