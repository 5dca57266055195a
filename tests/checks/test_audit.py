"""Exact draws of a beta posterior stand in for PyMC's chains here. `make validate` audits with PyMC itself."""

import numpy as np
import pytest
from click.testing import CliRunner

import study
from study import limits
from study.cli import main
from study.inference.fits import Attempt

RATE = {"formula": "Y ~ 1", "family": "bernoulli", "link": "identity", "priors": {"intercept": "beta(1, 1)"}}
SPEC = {
    "variables": {"Y": "bernoulli(0.1)"},
    "grid": {"n": [5, 8]},
    "methods": {
        "exact": RATE,
        "rough": RATE | {"engine": "laplace"},
        "classical": {"formula": "Y ~ 1", "engine": "mle"},
    },
    "estimands": {"rate": {"mean": "Y"}},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return study.run(SPEC, out=tmp_path_factory.mktemp("run"), replications=20, jobs=1, figure=False)


@pytest.fixture(autouse=True)
def exact_chains(monkeypatch):
    def sample(sample, settings, seed):
        draws = np.random.default_rng(seed).beta(1 + sample.y.sum(), 1 + (1 - sample.y).sum(), (1, 8192))
        return Attempt("pymc", draws, record={"chains": 4})

    monkeypatch.setattr("study.pymc.engine.sample_pymc", sample)


def test_a_right_engine_passes_and_its_worst_fits_are_among_those_chosen(results):
    found = study.audit(results, "exact", random=2, worst=1)
    assert found.passed
    assert set(found.gaps.quantity) == {"Intercept", "rate"}
    assert found.worst[found.worst.chosen == "at random"].cell.nunique() == 2
    worst = found.worst[found.worst.chosen == "worst error"].iloc[0]
    errors = results.fits.error.sel({"method": "exact"})
    assert errors.sel({"n": int(worst.cell.split()[-1]), "replicate": worst.replicate}) == errors.max()
    assert len(found.plot().axes) == 3


def test_the_command_flags_laplace(results, tmp_path):
    arguments = ["--method", "rough", "--where", "n=5", "--worst", "0", "--plot", str(tmp_path / "gaps.png")]
    result = CliRunner().invoke(main, ["audit", str(results.folder), *arguments])
    assert result.exit_code == 1
    assert "Flagged: " in result.output
    assert "n = 8" not in result.output
    assert (tmp_path / "gaps.png").stat().st_size


def test_an_audit_without_a_single_comparison_does_not_pass(results, monkeypatch):
    monkeypatch.setattr("study.pymc.engine.sample_pymc", lambda *_: Attempt("pymc", reason="the chains diverged"))
    with pytest.raises(study.StudyError, match="PyMC gave no answer: the chains diverged"):
        study.audit(results, "exact")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "classical"}, "classical is no method that PyMC can fit"),
        ({"random": 0, "worst": 0}, "nothing to audit"),
        ({"random": limits.AUDITED_FITS + 1}, "random: must be a whole number"),
    ],
)
def test_what_cannot_be_audited_is_refused(results, options, message):
    with pytest.raises(study.StudyError, match=message):
        study.audit(results, **options)
