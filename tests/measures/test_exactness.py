"""Rounding and the truth's own error: neither is a method's fault."""

import numpy as np
import pytest
import xarray as xr

import study
from study.measures.flags import flags
from study.measures.summary import compare, measure
from tests.replicates import two_methods

NOISE = np.random.default_rng(0).normal(size=400)


def summary_of(estimate, sd, truth, null=0.0, **more):
    columns = {"estimate": estimate, "sd": sd, "lower": estimate - 1.96 * sd, "upper": estimate + 1.96 * sd} | more
    variables = {name: ("replicate", np.broadcast_to(x, NOISE.shape)) for name, x in columns.items()}
    return measure(xr.Dataset(variables | {"truth": truth}, attrs={"null": null}))


def marks(summary):
    found = flags({"": summary})[""]
    return found.bias.item(), found.coverage.item()


def test_an_estimate_that_margins_make_exact_covers_and_rejects_nothing(tmp_path):
    def method(**options):
        return {"formula": "V ~ 1", "engine": "mle", "margins": {"V": [0.7, 0.3]}, **options}

    spec = {
        "replications": 30,
        "variables": {"V": "bernoulli(0.3)"},
        "grid": {"n": [200]},
        "methods": {"logit": method(family="bernoulli"), "linear": method()},
        "estimands": {"share": {"mean": "V", "null": 0.3}},
    }
    results = study.run(spec, tmp_path, jobs=1)
    summary = results.summary["share"]
    for name in ("coverage", "bias_eliminated_coverage"):
        assert (summary[name] == 1).all()
    for name in ("miss_left", "miss_right", "power"):
        assert (summary[name] == 0).all()
    assert not results.flags()["share"].bias.any()


@pytest.mark.parametrize(
    ("truth", "off", "sd"),
    [
        (0.3, 4e-10, 0.0),
        (3e-21, 1e-36, 0.0),
        (3e20, 1e5, 0.0),
        (0.0, 5e-17, 0.0),
        (0.0, np.round(NOISE) * 1e-16, 1e-17),
    ],
)
def test_rounding_decides_nothing(truth, off, sd):
    summary = summary_of(truth + off, sd, truth, null=truth, p=0.0)
    assert (summary.coverage, summary.miss_left, summary.miss_right, summary.power) == (1, 0, 0, 0)
    assert marks(summary)[0] == 0
    assert marks(summary_of(truth + off, np.nan, truth))[0] == 0


@pytest.mark.parametrize(("truth", "unit"), [(1e-20, 1e-21), (0.0, 1e-20), (0.0, 1e-13), (1e9, 1e-3)])
def test_units_and_origin_change_no_verdict(truth, unit):
    usual = summary_of(NOISE + 1, 1.0, 0.0)
    moved = summary_of(truth + unit * (NOISE + 1), unit, truth, null=truth)
    assert 0.7 < usual.coverage < 0.9
    for name in ("coverage", "miss_right", "power", "bias_eliminated_coverage"):
        assert moved[name] == usual[name]
    assert marks(moved) == marks(usual) == (1, 1)


@pytest.mark.parametrize("truth", [0.3, 3e-21])
def test_an_exact_estimate_that_is_wrong_misses(truth):
    summary = summary_of(truth * (1 + 1e-5), 0.0, truth)
    assert (summary.coverage, summary.miss_right, summary.power) == (0, 1, 1)
    assert marks(summary) == (1, 1)


def test_an_exact_estimate_covers_an_integrated_truth_and_no_other_interval_is_widened():
    assert summary_of(0.3, 0.0, 0.300002, truth_error=1e-6).coverage == 1
    assert summary_of(0.3, 0.0, 0.30002, truth_error=1e-6).coverage == 0
    assert summary_of(NOISE, 1.0, 0.0, truth_error=0.3).coverage == summary_of(NOISE, 1.0, 0.0).coverage


def test_the_errors_of_biases_hold_the_real_spread_when_the_truth_is_uncertain():
    """The SD of 2,000 values is known to 1.6%."""
    replicates = two_methods(2000, 100)
    truths = 0.5 + 0.03 * np.random.default_rng(1).normal(size=2000)
    uncertain = replicates.assign(truth=("study", truths), truth_error=0.03)
    found = measure(uncertain)
    for name in ("bias", "relative_bias", "median_bias"):
        stated = np.sqrt((found[f"{name}_mcse"] ** 2).mean("study"))
        np.testing.assert_allclose(stated / found[name].std("study"), 1, atol=4 * 0.016)
    gaps = [compare(each, ["bias", "median_bias"]) for each in (uncertain, replicates)]
    xr.testing.assert_allclose(*gaps)


def test_errors_of_truths_that_vary_are_in_the_spread_already():
    replicates = two_methods(3, 100, varying=True)
    with_errors = replicates.assign(truth_error=0 * replicates.truth + 0.1)
    xr.testing.assert_equal(measure(with_errors).bias_mcse, measure(replicates).bias_mcse)


@pytest.mark.parametrize(("errors", "flagged"), [(2.5, 1), (1.7, 0)])
def test_a_flag_counts_the_truths_error_once(errors, flagged):
    """A t of 1.96 is needed: counted twice, 2.5 would be 1.8."""
    estimate = xr.DataArray(errors + 0.01 * NOISE, dims="replicate")
    summary = measure(xr.Dataset({"estimate": estimate, "truth": 0.0, "truth_error": 1.0}))
    assert flags({"": summary})[""].bias == flagged
    of_format_1 = summary.assign(bias_mcse=0.01 / 20).assign_attrs(format_version=1)
    assert flags({"": of_format_1})[""].bias == flagged
