"""`study.fit` against brms, R's maximum likelihood and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study
from tests.reference import MLE, POSTERIORS, case_data, data_file

THERMAL = POSTERIORS["thermal_biased_10000"]


def fit_case(case, data=None, **options):
    given = {key: case[key] for key in ("family", "link", "priors", "categories", "se") if key in case}
    return study.fit(case["formula"], case_data(case) if data is None else data, **given | options)


@pytest.mark.parametrize("name", POSTERIORS)
def test_limits_over_twenty_seeds_are_within_a_tenth_of_an_sd_of_brms(name):
    case, data = POSTERIORS[name], case_data(POSTERIORS[name])
    reference = pd.DataFrame(case["posterior"]).T
    summaries = [fit_case(case, data, draws=1000, seed=seed).summary() for seed in range(20)]
    assert set(summaries[0].index) == set(reference.index)
    gaps = pd.concat([(each[reference.columns] - reference).div(reference.sd, axis=0) for each in summaries])
    assert np.sqrt((gaps[["lower", "upper"]] ** 2).mean(axis=None)) < 0.1
    assert np.sqrt((gaps[["mean", "median", "sd"]] ** 2).mean()).max() < 0.05


@pytest.mark.parametrize("name", MLE)
def test_maximum_likelihood_matches_r(name):
    case, digits = MLE[name], 3 if "|" in MLE[name]["formula"] else 4
    fit = fit_case(case, engine="mle")
    for parameter, expected in case["parameters"].items():
        for column, value in expected.items():
            if value is not None:
                assert fit.summary().loc[parameter, column] == pytest.approx(value, rel=10.0**-digits)
    assert fit.diagnostics["log_likelihood"] == pytest.approx(case["log_likelihood"], abs=1e-3)


def test_the_published_table_of_vote_shares():
    """Favero's table for men in 0.5 clo at 16 °C, from the biased sample of 10,000."""
    published = [
        [0.307, 0.276, 0.184, 0.107, 0.0247, 0.00764, 0.00280],
        [0.343, 0.294, 0.201, 0.120, 0.0287, 0.00903, 0.00335],
        [0.381, 0.313, 0.218, 0.135, 0.0332, 0.0107, 0.00402],
    ]
    shares = fit_case(THERMAL).predict({"S": "male", "T": 16, "C": 0.5}).probability.sel(row=0)
    assert shares.sizes == {"draw": 4000, "category": 7}
    gaps = (shares.quantile([0.025, 0.5, 0.975], "draw") - published) / shares.std("draw")
    assert abs(gaps).max() < 0.2


@pytest.mark.parametrize("engine", ["auto", "grid"])
@pytest.mark.parametrize(("waters", "tosses"), [(6, 9), (7, 10), (0, 9), (9, 9)])
def test_a_rate_has_its_beta_posterior(waters, tosses, engine):
    options = {"family": "binomial", "link": "identity", "priors": {"intercept": "beta(1, 1)"}, "engine": engine}
    row = study.fit("W ~ 1", {"W": waters}, trials=tosses, **options).summary().iloc[0]
    exact = stats.beta(1 + waters, 1 + tosses - waters)
    expected = [exact.mean(), exact.std(), *exact.ppf([0.5, 0.025, 0.975])]
    assert row[["mean", "sd", "median", "lower", "upper"]].tolist() == pytest.approx(expected, abs=0.05 * exact.std())


@pytest.mark.parametrize(("tosses", "ways"), [([1, 0, 1], [0, 3, 8, 9, 0]), ([1, 0, 1, 1], [0, 3, 16, 27, 0])])
def test_the_four_sided_globe(tosses, ways):
    sides = [0, 0.25, 0.5, 0.75, 1]
    fit = study.fit(
        "W ~ 1", {"W": tosses}, family="bernoulli", link="identity", engine="grid", values={"Intercept": sides}
    )
    assert [fit.probability(f"Intercept == {p}") for p in sides] == pytest.approx(np.divide(ways, sum(ways)))
    odds_against = (sum(ways) - ways[2]) / ways[2]
    assert fit.bayes_factor(null=0.5).bayes_factor.item() == pytest.approx(odds_against / 4)


@pytest.mark.parametrize(
    ("formula", "slope", "published"),
    [
        ("weight ~ 1", None, [(99.22, 0.757), (14.29, 0.552)]),
        ("weight ~ height_c", "uniform(0, 25)", [(99.22, 0.515), (24.747, 0.261), (10.36, 0.390)]),
        ("weight ~ height_c", "normal(-5, 5)", [(99.20, 0.504), (35.78, 1.88), (9.53, 0.369)]),
    ],
)
def test_the_howell_models(formula, slope, published):
    """The published values are from one short chain, so have errors of about 0.05 SD themselves."""
    priors = {"intercept": "normal(130, 20)", "sigma": "uniform(0, 25)"} | ({"b": slope} if slope else {})
    summary = study.fit(formula, case_data(POSTERIORS["howell_bounded_slope"]), priors=priors).summary()
    means, sds = np.transpose(published)
    assert abs((summary["mean"] - means) / sds).max() < 0.15
    assert summary.sd.tolist() == pytest.approx(sds, rel=0.1)


@pytest.mark.parametrize("options", [{"engine": "mle"}, {"engine": "mle", "se": "robust"}, {}])
def test_frequencies_equal_the_expanded_rows(options):
    housing = study.read(data_file("housing.csv"))
    options = {"family": "ordinal", "categories": ["Low", "Medium", "High"], **options}
    counted = study.fit("Sat ~ Infl + Type + Cont", housing, frequencies="Freq", **options)
    expanded = study.fit("Sat ~ Infl + Type + Cont", housing.loc[housing.index.repeat(housing.Freq)], **options)
    assert counted.n_used == expanded.n_used == 1681
    assert counted.priors.keys() == expanded.priors.keys()
    one, other = counted.summary().iloc[:, :6], expanded.summary().iloc[:, :6]
    if counted.is_bayesian:
        assert (one - other).div(one.sd, axis=0).abs().max(axis=None) < 0.15
    else:
        pd.testing.assert_frame_equal(one, other, rtol=1e-5)
        assert one.estimate["Cont[Low]"] == pytest.approx(-0.3603, abs=1e-4)  # MASS::polr


def test_the_trolley_file_fits_as_it_is():
    fit = study.fit("response ~ action + intention + contact + (1 | id)", data_file("Trolley.csv"), family="ordinal")
    assert fit.n_used == 9930
    assert "331 of id" in str(fit)
    assert fit.diagnostics["engine"] in ("importance", "adaptive")
