"""What a fit offers beyond its summary, and how it refuses bad input."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from scipy import special, stats

import study
from study import StudyError, limits
from study.fitted import storage
from tests.reference import POSTERIORS, case_data, data_file

GLM = pd.read_csv(data_file("glm_60.csv"))
VOTES = case_data(POSTERIORS["thermal_biased_1000"])
SHARES = [0.03, 0.06, 0.2, 0.45, 0.18, 0.05, 0.03]


@pytest.fixture(scope="module")
def votes():
    return study.fit("V ~ S + T + C", VOTES, family="ordinal", priors={"b": "normal(0, 1)", "cuts": "normal(0, 4)"})


@pytest.fixture(scope="module")
def rate():
    """Beta(8, 4)."""
    return study.fit("k ~ 1", {"k": 7}, family="binomial", trials=10, link="identity")


@pytest.fixture(scope="module")
def clustered():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(30), rng.integers(1, 9, 30))
    x = rng.normal(size=person.size)
    y = 1 + x + rng.normal(0, 1.5, 30)[person] + rng.normal(size=person.size)
    return pd.DataFrame({"person": [f"p{i:02}" for i in person], "x": x, "y": y, "yes": y > 1})


def test_probabilities_and_indices_match_the_beta(rate):
    exact = stats.beta(8, 4)
    above = rate.probability("Intercept > 0.5")
    assert above == pytest.approx(exact.sf(0.5), abs=4 * above.mcse)
    assert 0 < above.mcse < np.sqrt(above * (1 - above) / 4000)
    assert rate.probability("Intercept > 0.7", prior=True) == pytest.approx(0.3, abs=0.008)
    assert rate.direction(null=0.5).iloc[0][["pd", "p"]].tolist() == pytest.approx([above, 2 * (1 - above)])
    inside = exact.cdf(0.55) - exact.cdf(0.45)
    assert rate.rope(region=(0.45, 0.55)).share.item() == pytest.approx(inside, abs=0.005)
    assert rate.bayes_factor(null=0.5).bayes_factor.item() == pytest.approx(1 / exact.pdf(0.5), rel=0.03)
    assert rate.bayes_factor(null=(0.45, 0.55)).bayes_factor.item() == pytest.approx((1 / inside - 1) / 9, rel=0.05)
    odds = {"log_odds": "logit(Intercept)"}  # a Bayes factor does not depend on the scale of its parameter
    assert rate.bayes_factor(odds).bayes_factor.item() == pytest.approx(1 / exact.pdf(0.5), rel=0.06)
    assert rate.summary(odds).loc["log_odds", "mean"] == pytest.approx(
        special.digamma(8) - special.digamma(4), abs=0.01
    )


def test_a_bayes_factor_is_the_ratio_of_marginal_likelihoods():
    priors = {"intercept": "normal(0, 2)", "b": "normal(0, 1)"}
    fit = study.fit("yes ~ x", GLM, family="bernoulli", priors=priors)
    grid = np.linspace(-5, 5, 201)
    eta = grid[:, None, None] + grid[:, None] * (GLM.x - GLM.x.mean()).to_numpy()
    by_slope = stats.norm.pdf(grid, 0, 2) @ np.exp((GLM.yes.to_numpy() * eta - np.logaddexp(0, eta)).sum(axis=2))
    expected = by_slope @ stats.norm.pdf(grid) * 0.05 / by_slope[100]
    row = fit.bayes_factor().loc["x"]
    assert row["log"] == pytest.approx(np.log(expected), abs=max(4 * row.mcse_log, 0.01))


def test_what_the_draws_cannot_show_is_said(votes):
    assert repr(votes.probability("T > 0")) == ">0.999"
    far = votes.bayes_factor(["T", "exp(T)"])
    assert far.evidence.tolist() == ["extreme evidence against the null", ""]
    assert "extrapolated" in far.note["T"]
    assert "nil or infinite" in far.note["exp(T)"]
    assert "extrapolated" in votes.bayes_factor("T", null=(-0.1, 0.1)).note.item()
    assert "correlated with" in study.fit("V ~ T + I(T**2)", VOTES).rope(region=(-1, 1)).note["T"]


def test_quantities_may_name_any_parameter():
    data = GLM.assign(group=np.where(GLM.z, "b c", "a")).rename(columns={"x": "température de l'air (°C)"})
    fit = study.fit("share ~ group * température de l'air (°C)", data, engine="mle")
    total = fit.summary("température de l'air (°C) + group[b c]:température de l'air (°C)").iloc[0]
    expected = smf.ols("share ~ z * x", GLM).fit().t_test("x + z:x = 0")
    assert [total.estimate, total.se, total.p] == pytest.approx(
        [expected.effect.item(), expected.sd.item(), expected.pvalue.item()], rel=1e-5
    )


def test_predictions_follow_from_the_draws(votes):
    rows = pd.DataFrame({"S": ["female", "male", "male"], "T": [20, 26, np.nan], "C": 0.6}, index=list("abc"))
    found, draws = votes.predict(rows), votes.draws()
    eta = draws["S[female]"] + 20 * draws["T"] + 0.6 * draws["C"]
    below = special.expit(draws.filter(like="cut").sub(eta, axis=0).to_numpy())
    shares = np.diff(below, prepend=0, append=1)
    np.testing.assert_allclose(found.probability.sel(row="a"), shares, atol=1e-9)
    np.testing.assert_allclose(found.expected.sel(row="a"), shares @ np.arange(1, 8), atol=1e-8)
    counts = np.bincount(found.outcome.sel(row="a").astype(int), minlength=8)[1:]
    assert stats.chisquare(counts, shares.sum(axis=0)).pvalue > 0.001
    assert all(found[name].sel(row="c").isnull().all() for name in found)


def test_new_rows_are_centred_as_the_sample_was():
    fit = study.fit("count ~ scale(x) + C(z) + offset(share)", GLM, family="poisson", engine="mle")
    rows = GLM.head(3).assign(x=[5, 0, -1])
    peer = smf.glm("count ~ x + z", GLM, family=sm.families.Poisson(), offset=GLM.share).fit()
    expected, found = peer.get_prediction(rows, offset=rows.share), fit.predict(rows)
    np.testing.assert_allclose(found.expected, expected.predicted_mean, rtol=1e-5)
    np.testing.assert_allclose(found.expected_se, expected.se_mean, rtol=1e-4)


def test_the_prior_predictive_of_a_uniform_rate_is_uniform(rate):
    counts = np.bincount(rate.predict(prior=True).outcome.values.ravel().astype(int))
    assert counts.size == 11
    assert stats.chisquare(counts).pvalue > 0.001
    assert rate.predict().expected.mean() == pytest.approx(10 * 8 / 12, abs=0.02)


def test_predictions_for_groups(clustered):
    fit = study.fit("yes ~ x + (1 | person)", clustered, family="bernoulli")
    rows, draws = {"x": 1.0, "person": ["a", "a", "b"]}, fit.draws()
    eta, u = (draws.Intercept + draws.x).to_numpy(), stats.norm.ppf((np.arange(400) + 0.5) / 400)
    average = special.expit(eta + u[:, None] * draws["sd[person]"].to_numpy()).mean(axis=0)
    found = fit.predict(rows)
    np.testing.assert_allclose(fit.predict(rows, unit="typical").expected[:, 0], special.expit(eta), atol=1e-9)
    np.testing.assert_allclose(found.expected[:, 0], average, atol=0.005)
    assert found.outcome[:, 2].mean() == pytest.approx(average.mean(), abs=0.03)
    together = np.corrcoef(found.outcome.T)
    assert together[0, 1] > 0.2 > 0.08 > abs(together[0, 2])


def test_weights_from_an_array_an_expression_or_margins_agree():
    by_vote = SHARES / VOTES.V.value_counts(normalize=True).sort_index().to_numpy()
    ways = [
        {"weights": by_vote[VOTES.V - 1]},
        {"weights": "lookup(V, w)", "parameters": {"w": by_vote}},
        {"margins": {"V": SHARES}},
    ]
    expected = smf.wls("T ~ C", VOTES, weights=by_vote[VOTES.V - 1]).fit().params
    for way in ways:
        fit = study.fit("T ~ C", VOTES, engine="mle", **way)
        assert fit.summary().estimate[:2].tolist() == pytest.approx(expected.tolist())
        assert "effective sample size" in str(fit)


def test_recorded_shifts_a_logistic_intercept():
    plain, selected = (
        study.fit("yes ~ x", GLM, family="bernoulli", engine="mle", recorded=recorded).summary().estimate
        for recorded in (None, [0.2, 0.8])
    )
    assert (plain - selected).tolist() == pytest.approx([np.log(4), 0], abs=1e-5)


def test_arviz_summarises_and_cross_validates():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        import arviz as az

    counts = np.arange(60) % 2 + 1
    fit = study.fit("count ~ x", GLM, family="poisson", frequencies=counts, draws=1000)
    data = fit.to_arviz(log_likelihood=True, predictive=True, prior=True)
    theirs, ours = az.summary(data, kind="stats", round_to=5), fit.summary()
    assert theirs["mean"].astype(float).tolist() == pytest.approx(ours["mean"].tolist(), abs=0.01)
    rows = GLM.loc[GLM.index.repeat(counts)]
    mean = np.exp(data.posterior["Intercept"].values[..., None] + data.posterior["x"].values[..., None] * rows.x.values)
    np.testing.assert_allclose(data.log_likelihood["count"], stats.poisson.logpmf(rows["count"], mean), atol=1e-7)
    loo = az.loo(data)
    expected = -smf.poisson("count ~ x", rows).fit(disp=0).aic / 2
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(expected, abs=2)
    assert data.posterior_predictive["count"].shape == data.prior_predictive["count"].shape == (4, 250, 90)


def test_a_printed_fit_tells_what_was_done():
    data = VOTES.assign(S=VOTES.S.cat.add_categories("other"), T=VOTES["T"].mask(VOTES.index < 12))
    fit = study.fit("V ~ S + T", data, family="ordinal", categories=range(1, 9), priors={"b[T]": "normal(0, 1)"})
    text = " ".join(str(fit).split())
    assert (fit.n_used, fit.n_dropped) == (988, 12)
    for fact in (
        "12 of 1,000 dropped for missing values (T 12)",
        "no row has 8",
        "no row used has S = other",
        "Reference S = male",
        "b[T] ~ normal(0, 1) ",
        "(default, at the predictors' means)",
        "One more would take draws=",
    ):
        assert fact in text


@pytest.mark.parametrize("options", [{}, {"family": "poisson", "engine": "mle"}, {"family": "ordinal"}])
def test_a_fit_can_be_sent_to_another_process(options):
    fit = study.fit("count ~ x", GLM, **options)
    again = pickle.loads(pickle.dumps(fit))
    assert str(again) == str(fit)
    assert again.predict(GLM[:3]).identical(fit.predict(GLM[:3]))


def test_the_printed_priors_give_the_same_fit():
    fit = study.fit("share ~ x + z", GLM)
    again = study.fit("share ~ x + z", GLM, priors=fit.priors)
    assert "default" not in str(again)
    pd.testing.assert_frame_equal(again.summary().iloc[:, :6], fit.summary().iloc[:, :6], rtol=0.02)


def test_the_seed_fixes_every_draw():
    one, same, other = (study.fit("share ~ x", GLM, seed=seed).predict(GLM.head(2)) for seed in (5, 5, 6))
    assert one.identical(same)
    assert not one.equals(other)


@pytest.mark.parametrize("engine", ["auto", "mle"])
def test_a_saved_fit_answers_as_before(tmp_path, engine):
    fit = study.fit("V ~ S + center(T)", VOTES, family="ordinal", engine=engine, margins={"V": SHARES})
    loaded = study.load_fit(fit.save(tmp_path / "votes.fit"), VOTES)
    assert str(loaded) == str(fit)
    assert loaded.predict(VOTES.head(2)).identical(fit.predict(VOTES.head(2)))
    with pytest.raises(StudyError, match="other data"):
        study.load_fit(tmp_path / "votes.fit", VOTES.assign(T=VOTES["T"] + (VOTES.index == 7) * 1e-9))


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ({}, True),
        ({"data": GLM.assign(z=0)}, True),
        ({"data": GLM.assign(x=GLM.x.mask(GLM.index == 3, 0))}, False),
        ({"formula": "count ~ x + z"}, False),
        ({"family": "negative_binomial"}, False),
        ({"priors": {"b": "normal(0, 0.1)"}}, False),
        ({"draws": 8000}, False),
    ],
)
def test_a_file_is_reused_only_while_nothing_changes(tmp_path, caplog, change, reused):
    call = {"formula": "count ~ x", "data": GLM, "family": "poisson"}
    study.fit(**call, file=tmp_path / "a.fit")
    with caplog.at_level("INFO", "study"):
        fit = study.fit(**call | change, file=tmp_path / "a.fit")
    assert ("Reusing" in caplog.text) == reused
    assert str(fit) == str(study.fit(**call | change)) == str(study.load_fit(tmp_path / "a.fit"))


def test_other_files_are_neither_loaded_nor_overwritten(tmp_path, rate, monkeypatch):
    path = tmp_path / "a.fit"
    for content in (b"x,y\n1,2\n", rate.save(tmp_path / "whole").read_bytes()[:-100]):
        path.write_bytes(content)
        for use in (study.load_fit, rate.save):
            with pytest.raises(StudyError, match="not a saved fit"):
                use(path)
        assert path.read_bytes() == content
    with np.load(tmp_path / "whole", allow_pickle=False) as arrays:
        assert json.loads(arrays["header"].tobytes())["format"] == storage.FORMAT
    monkeypatch.setattr(storage, "FORMAT", 0)
    with pytest.raises(StudyError, match="later format"):
        study.load_fit(tmp_path / "whole")


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        (
            "count ~ x",
            GLM.assign(count=GLM["count"].mask(GLM.index == 4, -1)),
            {"family": "poisson"},
            r"count.*-1 \(row 4",
        ),
        ("yes ~ x", GLM, {"family": "beta"}, "yes must be strictly between 0 and 1"),
        ("V ~ T", VOTES, {"family": "ordinal", "categories": [1, 2, 3]}, "'V'.*not among its categories"),
        ("S ~ T", VOTES, {"family": "ordinal"}, "needs its order"),
        ("share ~ log(z)", GLM, {}, r"log\(z\) is -inf"),
        ("share ~ x", GLM.head(0), {}, "no rows"),
        ("y ~ x", {"y": [1, None], "x": [None, 1]}, {}, "No row is complete.*y in 1, x in 1"),
        ("share ~ x + w", GLM.assign(w=2 * GLM.x), {"engine": "mle"}, "w is constant or collinear"),
        ("V ~ S", VOTES[VOTES.S == "male"], {}, "'S': all rows used hold 'male'"),
        ("share ~ `air tmp`", GLM.rename(columns={"x": "Air Temp"}), {}, "Did you mean 'Air Temp'"),
        ("share ~ cuont", GLM, {}, "Did you mean 'count'"),
        ("share ~ x", GLM, {"weights": "1 / cuont"}, "weights.*Did you mean 'count'"),
        ("share ~ x", GLM, {"weights": [1, 2]}, "one value for each of the 60 rows"),
        ("share ~ x", GLM, {"weights": GLM["count"][::-1]}, "its index is not the data's"),
        ("share ~ x", GLM, {"priors": "normal(0, 1)", "seed": "a"}, "(?s)priors: must be a dict.*seed"),
        ("share ~ x", GLM, {"categories": {"q": [1]}}, "no column 'q'"),
        ("share ~ x", 7, {}, "Data are a DataFrame"),
        (GLM, "share ~ x", {}, "formula: must be text"),
    ],
)
def test_bad_input_names_the_cause(formula, data, options, message):
    with pytest.raises(StudyError, match=message):
        study.fit(formula, data, **options)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda fit: fit.predict({"S": "Male", "T": 20, "C": 1}), "Did you mean 'male'"),
        (lambda fit: fit.predict({"S": "male", "T": "warm", "C": 1}), "must hold numbers"),
        (lambda fit: fit.predict({"S": "male", "T": 20}), "every predictor, and lack C"),
        (lambda fit: fit.predict(draws=limits.RUN_DRAWS // 10), "the limit"),
        (lambda fit: fit.probability("T"), "not a statement"),
        (lambda fit: fit.probability("Temp > 0"), "Did you mean 'T'"),
        (lambda fit: fit.summary("log(C)"), "undefined"),
        (lambda fit: fit.summary(level=95), "between 0 and 1"),
        (lambda fit: fit.rope(region=(1, -1)), "the lower first"),
        (lambda fit: fit.group_effects(), "no group term"),
        (lambda fit: fit.plot("trace"), "no long Markov chains"),
        (lambda fit: fit.plot("lines", x="t"), "Did you mean 'T'"),
        (lambda fit: fit.plot("pairs", x="T"), "takes no x"),
        (lambda fit: fit.plot("posterior", [f"T + {i}" for i in range(limits.FIT_PANELS + 1)]), "at most"),
    ],
)
def test_bad_questions_name_the_cause(votes, use, message):
    with pytest.raises(StudyError, match=message):
        use(votes)


@pytest.mark.parametrize("levels", [("a", "b"), (False, True), (0.0, 1.0)])
def test_margins_go_by_their_labels_in_any_order(levels):
    rows = pd.DataFrame({"g": np.repeat(levels, 4), "y": [-1, 1, -2, 2, 9, 11, 8, 12]})
    shares = pd.Series([levels[1]] * 9 + [levels[0]]).value_counts()
    for given in (shares, shares.to_dict()):
        assert study.fit("y ~ 1", rows, engine="mle", margins={"g": given}).summary().estimate.iloc[0] == pytest.approx(
            9
        )


def test_a_default_prior_that_shapes_a_slope_is_pointed_out():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 200))
    rows = {"x": x, "z": z, "y": x + 0.01 * noise > 0}
    assert "shapes the answer for x:" in str(study.fit("y ~ x + z", rows, family="bernoulli"))
    assert "shapes the answer" not in str(study.fit("y ~ z", rows, family="bernoulli"))


def test_printed_default_priors_can_be_given_back():
    options = {"family": "ordinal", "center_priors": False}
    default = study.fit("V ~ S + T", VOTES, **options)
    given = study.fit("V ~ S + T", VOTES, priors=default.priors, **options).summary()
    assert ((given["mean"] - default.summary()["mean"]).abs() < 4 * given.sd / 4000**0.5).all()


def test_a_quantity_that_cannot_be_zero_has_no_p():
    fit = study.fit("y ~ x", {"x": [0, 1, 2, 3, 4], "y": [1.0, 0, 2, 0, 1]}, engine="mle")
    p = fit.summary({"ratio": "exp((x))", "spread": "sigma", "slope": "x", "gap": "exp(x) - exp(0*x)"}).p
    assert p.isna().tolist() == [True, True, False, False]
    assert p[["slope", "gap"]].tolist() == pytest.approx([1, 1])


def test_one_request_follows_each_data_set_that_it_is_given():
    y = [1.0, 2, 4, 7]
    first, second = (study.fit("y ~ g", {"y": y, "g": list(g)}, engine="mle") for g in ("aabb", "cdcd"))
    assert first.summary().estimate["g[b]"] == pytest.approx(4)
    assert second.summary().estimate["g[d]"] == pytest.approx(2)
    first.summary().index.name = "changed"
    assert first.summary().index.name == "parameter"
    with pytest.raises(study.StudyError, match="every predictor, and lack g"):
        first.predict({"y": 1})


@pytest.mark.parametrize("holder", [pd.DataFrame, xr.DataArray])
def test_a_table_of_options_is_read_anew_by_each_fit(holder, tmp_path):
    """The true rate behind a recorded 0.4 is (0.4 − false positives) / (0.9 − false positives)."""
    options = {"family": "bernoulli", "link": "identity", "engine": "mle", "file": tmp_path / "a.fit"}
    for wrong in (0.1, 0.1, 0.2):
        fit = study.fit("y ~ 1", {"y": [0, 0, 0, 1, 1]}, recorded=holder([[1 - wrong, wrong], [0.1, 0.9]]), **options)
        assert fit.summary().estimate.item() == pytest.approx((0.4 - wrong) / (0.9 - wrong))


@pytest.mark.parametrize("engine", ["mle", "laplace"])
def test_labels_without_an_order_have_chances_and_no_mean(engine):
    fit = study.fit("y ~ 1", {"y": ["bus", "car", "car", "walk"] * 50}, family="categorical", engine=engine)
    found = fit.predict().isel(row=0)
    assert not [name for name in found if name.startswith("expected")]
    assert found.probability.values.reshape(-1, 3).mean(axis=0) == pytest.approx([0.25, 0.5, 0.25], abs=0.01)
