from dataclasses import replace

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, stats
from scipy.special import expit

import study
from study.estimands.estimate import averages
from study.estimands.estimate.estimator import Estimator
from study.estimands.estimate.obstacles import obstacle
from study.inference.fits import Attempt, Fits
from study.plan.plan import bind
from study.posterior.ranges import Range
from study.regression.response import Response
from tests.blocks import sample_of, simulated
from tests.plan.studies import faults

CUTS = [-1, 0.5, 2]
CAUSES = {"X": "bernoulli(0.5)", "W": "normal(0, 1)", "U": "gamma(2, 2)", "M": "1 + poisson(4)"}
EFFECT = {"mean": "Y", "at": {"X": 1}, "versus": {"X": 0}}
OUTCOMES = {
    "ordinal": f"ordinal(X + W - U + X*W, {CUTS})",
    "gaussian": "normal(X + W - U + X*W, 1)",
    "bernoulli": "bernoulli(logistic(X + W - U + X*W))",
    "binomial": "binomial(M, logistic(X + W - U + X*W))",
    "poisson": "poisson(exp(0.5*(X + W - U)))",
}


def planned(family, estimands, n, sections=(), **method):
    method = {"formula": "Y ~ X*W + U", "family": family, **({"trials": "M"} if family == "binomial" else {}), **method}
    spec = {"variables": CAUSES | {"Y": OUTCOMES[family]}, "grid": {"n": [n]}, "methods": {"m": method}}
    return bind(spec | {"estimands": estimands} | dict(sections))


def estimates(plan, replicates=(0,)):
    return plan.compute(plan.cells[0], ["m"], list(replicates))["m"].estimates


def by_row(fitted, **setting):
    """Each row's mean at each draw, by the model's plain formula."""
    model, table = fitted.sample.model, fitted.sample.table
    columns = {**table.columns, **{name: np.full(table.rows, float(value)) for name, value in setting.items()}}
    x, offset = model.design.matrix(type(table)(columns, table.levels, table.starts), table)
    return model.expected(x, offset, fitted.fits.draws) * model.trials_of(table)[:, None]


def assert_alike(found, values, fits, tolerance, **options):
    expected = fits.summarise(np.atleast_2d(values), **options)
    for name, own in expected.items():
        assert (abs(found[name] - own) <= tolerance * expected["sd"]).all(), name


@pytest.mark.parametrize("formula", ["Y ~ X*W + U", "Y ~ X*center(W) + scale(U)"])
def test_set_rows_give_the_models_mean(formula):
    plan = planned("ordinal", {"e": {"mean": "Y", "at": {"X": 1, "W": [-1, 2], "U": 1}}}, 80, formula=formula)
    fitted = plan.refit(plan.cells[0], "m", 0)
    assert_alike(estimates(plan)["e"], [by_row(fitted, X=1, W=w, U=1)[0] for w in (-1, 2)], fitted.fits, 1e-6)


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.parametrize("n", [40, 600])
def test_the_samples_own_average_is_that_of_every_row(family, n):
    plan = planned(family, {"e": EFFECT | {"over": "sample"}}, n)
    fitted = plan.refit(plan.cells[0], "m", 0)
    assert_alike(estimates(plan)["e"], (by_row(fitted, X=1) - by_row(fitted, X=0)).mean(axis=0), fitted.fits, 0.03)


def test_bins_answer_for_a_large_sample_and_give_way_when_they_are_wrong(monkeypatch):
    calls, exact = [], averages._every_row
    monkeypatch.setattr(averages, "_every_row", lambda *arguments: calls.append(1) or exact(*arguments))
    plan = planned("ordinal", {"e": {"probabilities": "Y", "at": {"X": 1}, "over": "sample"}}, 2000)
    binned = estimates(plan)["e"]
    assert not calls
    place = averages.place_nodes
    monkeypatch.setattr(averages, "place_nodes", lambda *arguments: (0.8 * place(*arguments)[0], place(*arguments)[1]))
    whole = estimates(plan)["e"]
    assert calls
    assert (abs(binned["upper"] - whole["upper"]) < 0.02 * whole["sd"]).all()


@pytest.mark.parametrize(
    ("family", "n", "contrast"),
    [
        ("ordinal", 300, "difference"),
        ("poisson", 200, "ratio"),
        ("binomial", 150, "ratio"),
        ("gaussian", 150, "difference"),
    ],
)
def test_in_a_large_sample_the_rows_error_is_the_bayesian_bootstraps(family, n, contrast):
    estimands = {"effect": EFFECT | {"contrast": contrast}, "mean": {"mean": "Y", "at": {"X": 1}}}
    plan = planned(family, estimands, n, draws=8000)
    fitted, found = plan.refit(plan.cells[0], "m", 0), estimates(plan)
    rng, by_x, repeats = np.random.default_rng(1), [by_row(fitted, X=x) for x in (1, 0)], []
    for _ in range(8):
        weights = rng.dirichlet(np.ones(n), fitted.fits.draws.shape[1]).T
        one, zero = ((values * weights).sum(axis=0) for values in by_x)
        repeats.append(fitted.fits.summarise(np.array([one - zero if contrast == "difference" else one / zero, one])))
    for name in repeats[0]:
        own, expected = np.hstack([found[each][name] for each in estimands]), np.array([each[name] for each in repeats])
        allowed = 0.03 * repeats[0]["sd"] + 4 * expected.std(axis=0, ddof=1)  # the bins' error, and Monte Carlo's
        assert (abs(own - expected.mean(axis=0)) <= allowed).all(), name


@pytest.mark.parametrize("n", [8, 20])
def test_in_a_small_sample_the_rows_error_is_students(n):
    """Values in mirrored pairs have no skewness."""
    variables = {"W": lambda n, rng: np.resize(np.outer(rng.normal(size=n), [1, -1]), n), "Y": "normal(W, 1e-4)"}
    plan = planned(
        "gaussian", {"e": {"mean": "Y", "truth": 0}}, n, {"variables": variables}, formula="Y ~ W", draws=100_000
    )
    y, found = plan.simulate(plan.cells[0], 0).Y, estimates(plan)["e"]
    limits = stats.t.interval(0.95, n - 1, y.mean(), stats.sem(y))
    assert [found["lower"].item(), found["upper"].item()] == pytest.approx(limits, abs=0.03 * stats.sem(y))


def test_an_average_over_few_rows_stays_within_its_bounds():
    variables = {"W": "normal(0, 2)", "Y": "poisson(exp(1 + W))"}
    estimands = {"e": {"mean": "Y"}, "log": {"expression": "log(e)"}}
    found = estimates(planned("poisson", estimands, 5, {"variables": variables}, formula="Y ~ W"), range(20))
    assert np.isfinite(found["log"]["sd"]).all()


@pytest.mark.parametrize("seen", ["1", "bernoulli(0.5)"])
@pytest.mark.parametrize("design", ["quotas", "assign"])
def test_groups_of_fixed_size_leave_only_the_spread_within_them(design, seen):
    sections = {"variables": {"X": "assign(0.5)", "W": "normal(0, 1)", "Y": "normal(W + 3*X, 0.1)"}}
    if design == "quotas":
        sections["variables"]["X"], sections["selection"] = "bernoulli(0.5)", {"s": {"by": "X", "shares": [0.5, 0.5]}}
    sections["observed"] = {"W": seen}
    plan = planned("gaussian", {"e": {"mean": "Y"}}, 60, sections, formula="Y ~ X + W", engine="mle")
    found = estimates(plan, range(2000))["e"]
    assert np.sqrt((found["sd"] ** 2).mean()) == pytest.approx(found["estimate"].std(), rel=4 / np.sqrt(4000))


@pytest.mark.parametrize(("share", "n", "rows"), [(0.5, 21, 1), (0.3, 101, 1), (0.5, 21, 3)])
def test_sizes_that_are_rounded_at_random_add_their_variance(share, n, rows):
    """One row more or fewer moves the mean by 3 / N, and does so with the chance f of the size's fraction."""
    sections = {"variables": {"X": f"assign({share})", "Y": "normal(3*X, 0.01)"}, "units": {"p": {"rows": rows}}}
    plan = planned("gaussian", {"e": {"mean": "Y"}}, n, sections, formula="Y ~ X", engine="mle")
    found, total = estimates(plan, range(2000))["e"], n * rows
    f = share * total % 1
    exact = np.sqrt(f * (1 - f) * (3 / total) ** 2 + 0.01**2 / total)
    assert np.sqrt((found["sd"] ** 2).mean()) == pytest.approx(exact * np.sqrt(total / (total - 1)), rel=0.01)


@pytest.mark.parametrize("kind", ["mean", "probabilities"])
def test_the_delta_method_of_an_ordinal_average_is_that_of_every_row(kind):
    plan = planned("ordinal", {"e": {kind: "Y", "at": {"W": 1}, "over": "sample"}}, 200, engine="mle")
    fitted = plan.refit(plan.cells[0], "m", 0)
    frame, draws = plan.simulate(plan.cells[0], 0), dict(zip(fitted.sample.model.names, fitted.fits.draws, strict=True))
    eta = draws["W"] + np.outer(frame.X, draws["X"] + draws["X:W"]) + np.outer(frame.U, draws["U"])
    shares = np.diff([expit(draws[f"cut[{k}]"] - eta).mean(axis=0) for k in (1, 2, 3)], axis=0, prepend=0, append=1)
    values, bounds = ([1, 2, 3, 4] @ shares, Range(1, 4)) if kind == "mean" else (shares, Range(0, 1))
    assert_alike(estimates(plan)["e"], values, fitted.fits, 1e-5, bounds=bounds)


def test_the_delta_method_adds_the_rows_variance():
    estimands = {"sample": EFFECT | {"over": "sample"}, "process": EFFECT}
    plan = planned("bernoulli", estimands, 3000, engine="mle")
    frame, found = plan.simulate(plan.cells[0], 0), estimates(plan)
    fit = smf.logit("Y ~ X*W + U", frame).fit(disp=False)
    one, zero = (fit.get_prediction(frame.assign(X=x)).predicted for x in (1, 0))
    columns = [np.column_stack([np.ones(3000), np.full(3000, x), frame.W, x * frame.W, frame.U]) for x in (1, 0)]
    gradient = (one * (1 - one)) @ columns[0] / 3000 - (zero * (1 - zero)) @ columns[1] / 3000
    variance = gradient @ fit.cov_params() @ gradient
    assert found["process"]["estimate"] == pytest.approx((one - zero).mean(), rel=1e-5)
    assert found["sample"]["sd"] == pytest.approx(np.sqrt(variance), rel=1e-3)
    assert found["process"]["sd"] == pytest.approx(np.sqrt(variance + (one - zero).var(ddof=1) / 3000), rel=1e-3)


def test_an_additive_linear_effect_is_its_coefficient():
    estimands = {"effect": EFFECT | {"null": 0}, "slope": {"coefficient": "X", "truth": 1, "null": 0}}
    for engine in ("mle", "auto"):
        found = estimates(planned("gaussian", estimands, 30, formula="Y ~ X + W", engine=engine), range(3))
        for name, values in found["slope"].items():
            assert found["effect"][name] == pytest.approx(values, rel=1e-6)


def test_a_weighted_mean_has_the_error_of_hajeks_estimator():
    selection = {"selection": {"s": {"weight": "0.1 + 0.8*Y"}}}
    plan = planned("bernoulli", {"e": {"mean": "Y"}}, 2000, selection, engine="mle", weights="design")
    y, found = plan.simulate(plan.cells[0], 0).Y.to_numpy(), estimates(plan)["e"]
    weights = 1 / (0.1 + 0.8 * y) / (1 / (0.1 + 0.8 * y)).sum()
    assert found["estimate"] == pytest.approx(weights @ y, rel=1e-5)
    assert found["sd"] == pytest.approx(np.linalg.norm(weights * (y - weights @ y)), rel=0.005)


def test_known_margins_leave_the_rows_no_error():
    estimands = {"e": {"mean": "Y"}, "by_hand": {"expression": "Intercept + 0.3*X", "null": 0}}
    found = estimates(planned("gaussian", estimands, 200, formula="Y ~ X", engine="mle", margins={"X": [0.7, 0.3]}))
    for name in ("estimate", "sd"):
        assert found["e"][name] == pytest.approx(found["by_hand"][name], rel=1e-5)


def test_a_selection_aware_model_reweights_the_rows_that_it_averages_over():
    selection = {"selection": {"s": {"weight": "lookup(Y, [1, 0.1, 0.1, 0.5])"}}}
    plan = planned("ordinal", {"e": {"mean": "Y"}}, 400, selection, engine="mle", recorded="[1, 0.1, 0.1, 0.5]")
    found, truth = estimates(plan, range(400))["e"], plan.truth(plan.cells[0], "e").value
    spread = found["estimate"].std()
    assert abs(found["estimate"].mean() - truth) < 4 * spread / 20
    assert np.sqrt((found["sd"] ** 2).mean()) == pytest.approx(spread, rel=4 / np.sqrt(800))


def test_clusters_are_the_units_of_the_rows_error():
    units = {"units": {"person": {"rows": 5, "variables": {"W": "normal(0, 1)"}}}}
    sections = units | {"variables": {"Y": "normal(2*W, 0.01)"}}
    plan = planned("gaussian", {"e": {"mean": "Y"}}, 40, sections, formula="Y ~ W", engine="mle", se="cluster(person)")
    means = plan.simulate(plan.cells[0], 0).groupby("person").Y.mean()
    assert estimates(plan)["e"]["sd"] == pytest.approx(stats.sem(means), rel=0.002)


def test_frequencies_count_as_that_many_rows():
    plan = planned("bernoulli", {"e": {"mean": "Y"}}, 150, engine="mle", frequencies="M")
    frame = plan.simulate(plan.cells[0], 0)
    expanded = frame.Y.repeat(frame.M.astype(int))
    found = estimates(plan)["e"]
    assert found["estimate"] == pytest.approx(expanded.mean(), rel=1e-5)
    assert found["sd"] == pytest.approx(stats.sem(expanded), rel=0.002)


def test_expressions_are_taken_draw_by_draw():
    estimands = {
        "curve": {"probabilities": "Y", "at": {"X": [0, 1], "W": 0, "U": 1}},
        "base": {"mean": "Y", "at": {"X": 0, "W": 0, "U": 1}},
        "mixed": {"expression": "curve * base + k * cut[2] / X:W", "null": 0},
    }
    plan = planned("ordinal", estimands, 200, {"parameters": {"k": 0.01}})
    fitted = plan.refit(plan.cells[0], "m", 0)
    draws = dict(zip(fitted.sample.model.names, fitted.fits.draws, strict=True))
    below = [expit(np.array([draws[f"cut[{k}]"] for k in (1, 2, 3)]) - x * draws["X"] - draws["U"]) for x in (0, 1)]
    shares = np.diff(below, axis=1, prepend=0, append=1)
    expected = shares * ([1, 2, 3, 4] @ shares[0]) + 0.01 * draws["cut[2]"] / draws["X:W"]
    assert plan.estimands["mixed"].dims == ("X", "category")
    assert_alike(estimates(plan)["mixed"], expected.reshape(8, -1), fitted.fits, 1e-6)


def test_estimands_in_an_expression_share_their_rows():
    estimands = {f"y{x}": {"mean": "Y", "at": {"X": x}} for x in (0, 1)} | {"e": {"expression": "y1 - y0"}, "d": EFFECT}
    found = estimates(planned("bernoulli", estimands, 300))
    for name, values in found["d"].items():
        assert found["e"][name] == pytest.approx(values)


@pytest.mark.parametrize("engine", ["auto", "mle"])
@pytest.mark.parametrize(("family", "n"), [("ordinal", 301), ("ordinal", 61), ("gaussian", 301), ("gaussian", 31)])
def test_numbers_depend_on_neither_the_block_nor_other_estimands(family, n, engine, monkeypatch):
    estimands = {
        "e": EFFECT,
        "c": {"mean": "Y", "at": {"W": [0, 1, 2]}},
        "s": {"mean": "Y", "at": {"X": 1, "W": 0, "U": [1, 2]}},
    }
    whole = estimates(planned(family, estimands, n, engine=engine), range(5))
    monkeypatch.setattr("study.estimands.estimate.estimator.VALUES_AT_ONCE", 1)
    for name, estimand in estimands.items():
        alone = estimates(planned(family, {name: estimand}, n, engine=engine), [3])[name]
        for field, values in alone.items():
            assert (whole[name][field][3] == values).all()


def test_a_long_curve_passes_through_the_points_of_a_short_one():
    curves = {"long": {"from": 0, "to": 2, "points": 41}, "short": [0, 1, 2]}
    estimands = {name: {"probabilities": "Y", "at": {"X": 1, "U": 1, "W": own}} for name, own in curves.items()}
    found = estimates(planned("ordinal", estimands, 40), range(3))
    for field, values in found["short"].items():
        assert found["long"][field].reshape(3, 41, 4)[:, ::20].reshape(3, 12) == pytest.approx(values, rel=1e-9)


def test_a_failed_fit_has_no_estimate_and_spoils_no_other():
    plan = planned("bernoulli", {"e": EFFECT}, 14, engine="mle", formula="Y ~ X + W")
    answers = plan.compute(plan.cells[0], ["m"], range(40))["m"]
    failed = answers.fits["status"] == "failed"
    assert 0 < failed.sum() < 40
    assert (np.isnan(answers.estimates["e"]["estimate"][:, 0]) == failed).all()
    is_whole = answers.fits["warning"] == ""
    assert (np.isnan(answers.estimates["e"]["lower"][:, 0]) == failed)[is_whole].all()
    assert np.isnan(estimates(plan, np.flatnonzero(failed))["e"]["estimate"]).all()


@pytest.mark.parametrize(("family", "inverse"), [("bernoulli", expit), ("poisson", np.exp)])
def test_a_mean_over_units_integrates_their_intercepts_and_slopes(family, inverse):
    frame, options = simulated(family, 30, 1, groups=5)
    sample = sample_of("y ~ x + (x | g) + (1 | z)", frame, **options)
    theta = {"Intercept": 0.3, "x": -0.5, "sd[g]": 1.5, "sd[x|g]": 0.4, "sd[z]": 0.7, "cor[Intercept,x|g]": -0.6}
    draws, x = np.array([[theta[name]] for name in sample.model.names]), frame.x.to_numpy()
    response, spread = Response(sample.model, False, True), np.sqrt(1.5**2 + (0.4 * x) ** 2 - 0.72 * x + 0.7**2)
    effects = [column[:, None] for column in response.effects(sample.table, None)]
    expected = integrate.quad_vec(lambda z: inverse(0.3 - 0.5 * x + spread * z) * stats.norm.pdf(z), -12, 12)[0]
    assert response.at((0.3 - 0.5 * x)[:, None], draws, effects).ravel() == pytest.approx(expected, rel=1e-4)


def test_a_typical_unit_leaves_the_intercepts_out():
    sections = {"units": {"g": {"rows": 3, "variables": {"_u": "normal(0, 1)"}}}}
    sections["variables"] = {"X": "normal(0, 1)", "Y": "poisson(exp(X + _u))"}
    estimands = {unit: {"mean": "Y", "at": {"X": 1}, "unit": unit} for unit in ("typical", "average")}
    plan = planned("poisson", estimands, 10, sections, formula="Y ~ X + (1 | g)")
    block = replace(
        plan.refit(plan.cells[0], "m", 0, engine="laplace"), fits=Fits.collect([Attempt("", np.ones((3, 8)))], 3)
    )
    found = Estimator(list(plan.estimands.values()), block.sample.model).estimate(block)
    assert [found[unit]["estimate"].item() for unit in estimands] == pytest.approx(np.exp([2, 2.5]))


@pytest.mark.parametrize(
    ("estimand", "reason"),
    [
        ({"mean": "W"}, "its outcome is Y, not W"),
        ({"probabilities": "Y"}, "the gaussian family gives no probabilities"),
        ({"coefficient": "x", "truth": 1}, "no parameter 'x'. Did you mean 'X'?"),
        ({"expression": "2*k"}, "no parameter 'k'"),
        ({"mean": "Y", "at": {"U": [0, 1]}}, "its term log(U) has no finite value"),
        ({"truth": 1}, "only a function"),
    ],
)
def test_a_model_says_why_it_cannot_answer(estimand, reason):
    methods = {"m": {"formula": "Y ~ X + log(U)"}, "f": {"function": lambda data: {}}}
    plan = planned("ordinal", {"ok": EFFECT, "e": estimand}, 20, {"methods": methods, "parameters": {"k": 1}})
    assert reason in obstacle(plan.estimands["e"], plan.regression(plan.cells[0], "m").model)


def test_a_model_of_a_misclassified_outcome_answers_for_the_true_one():
    naive = {"formula": "Y ~ X", "family": "bernoulli", "engine": "mle"}
    spec = {
        "variables": {"X": "normal(0, 1)", "_Y": "bernoulli(logistic(X - 1))", "Y": "bernoulli(where(_Y, 0.9, 0.1))"},
        "grid": {"n": [50_000]},
        "methods": {"naive": naive, "aware": naive | {"recorded": "[[0.9, 0.1], [0.1, 0.9]]"}},
        "estimands": {"true": {"mean": "_Y"}, "seen": {"mean": "Y"}},
    }
    plan, share = bind(spec), integrate.quad(lambda x: expit(x - 1) * stats.norm.pdf(x), -9, 9)[0]
    assert (list(plan.estimands_of("naive")), list(plan.estimands_of("aware"))) == (["true", "seen"], ["true"])
    assert plan.truth(plan.cells[0], "true").value == pytest.approx(share, abs=1e-5)
    answers = plan.compute(plan.cells[0], ["naive", "aware"], [0])
    for method, expected in (("naive", 0.1 + 0.8 * share), ("aware", share)):
        found = answers[method].estimates["true"]
        assert abs(found["estimate"] - expected) < 4 * found["sd"] < 0.012


AWARE = {"formula": "Y ~ X", "family": "bernoulli", "engine": "mle", "recorded": "[[0.9, 0.1], [0.1, 0.9]]"}


def test_the_true_outcome_is_found_by_its_name_among_other_parents():
    variables = {"X": "bernoulli(0.5)", "_Y": "bernoulli(0.1 + 0.2*X)", "_careless": "bernoulli(0.2)"}
    variables["Y"] = "where(_careless, bernoulli(0.5), _Y)"
    estimands = {"true": {"mean": "_Y"}, "seen": {"mean": "Y"}}
    methods = {"m": AWARE, "naive": {"formula": "Y ~ X"}}
    plan = bind({"variables": variables, "grid": {"n": [50_000]}, "methods": methods, "estimands": estimands})
    assert plan.estimands_of("m") == ["true"]
    found = estimates(plan)["true"]
    assert plan.truth(plan.cells[0], "true").value == pytest.approx(0.2, abs=1e-4)
    assert abs(found["estimate"] - 0.2) < 4 * found["sd"] < 0.012


def test_a_latent_score_of_the_outcomes_name_is_not_its_true_outcome():
    variables = {"X": "normal(0, 1)", "_Y": "normal(X, 1)", "_ill": "_Y > 0", "Y": "bernoulli(0.1 + 0.8*_ill)"}
    estimands = {"true": {"mean": "_ill"}}
    plan = bind({"variables": variables, "grid": {"n": [100]}, "methods": {"m": AWARE}, "estimands": estimands})
    assert plan.estimands_of("m") == ["true"]


def test_a_correction_is_not_judged_against_the_outcome_as_recorded():
    variables = {"X": "normal(0, 1)", "Y": "bernoulli(0.1 + 0.8*logistic(X - 1))"}
    spec = {"variables": variables, "grid": {"n": [100]}, "methods": {"m": AWARE}}
    assert "hidden variable _Y" in faults(spec | {"estimands": {"e": {"mean": "Y"}}})["estimands.e"]
    assert bind(spec | {"estimands": {"e": {"mean": "Y", "truth": 0.3033}}}).estimands_of("m") == ["e"]


def test_bins_are_right_for_a_small_contrast_of_votes_about_zero():
    outcome = "ordinal(2*X + W + 0.1*Z, [-2, -0.5, 0.5, 2], values=[-2, -1, 0, 1, 2])"
    estimands = {
        "slope": {"mean": "Y", "at": {"W": 0.01}, "versus": {"W": 0}, "over": "sample"},
        "shares": {"probabilities": "Y", "at": {"Z": 1}, "versus": {"Z": 0}, "over": "sample"},
    }
    variables = {"X": "normal(0, 1)", "W": "normal(0, 1)", "Z": "bernoulli(0.5)", "Y": outcome}
    methods = {"m": {"formula": "Y ~ X + W + Z", "family": "ordinal"}}
    plan = bind({"variables": variables, "grid": {"n": [300]}, "methods": methods, "estimands": estimands})
    for replicate in range(12):
        fitted, found = plan.refit(plan.cells[0], "m", replicate), estimates(plan, [replicate])
        slope = (by_row(fitted, W=0.01) - by_row(fitted, W=0)).mean(axis=0)
        assert_alike(found["slope"], slope, fitted.fits, 0.06)
        x, offset = fitted.sample.model.design.matrix(fitted.sample.table)
        one, zero = (np.vstack([x[:2], np.full(offset.size, z)]) for z in (1.0, 0.0))
        sides = [
            fitted.sample.model.probabilities(each, offset, fitted.fits.draws).mean(axis=0) for each in (one, zero)
        ]
        assert_alike(found["shares"], sides[0] - sides[1], fitted.fits, 0.06)


def test_an_empty_category_has_a_share_of_zero_and_leaves_the_mean_its_estimate():
    variables = {"W": "normal(0, 1)", "Y": "ordinal(W, [-12, -1, -1 + 1e-9, 1])"}
    estimands = {"shares": {"probabilities": "Y"}, "mean": {"mean": "Y", "at": {"W": 1}}}
    plan = planned("ordinal", estimands, 100, {"variables": variables}, formula="Y ~ W", engine="mle")
    found, rows = estimates(plan), plan.simulate(plan.cells[0], 0)
    expected = study.fit("Y ~ W", rows, family="ordinal", engine="mle").predict({"W": 1})
    assert found["mean"]["estimate"] == pytest.approx(expected.expected.item())
    assert found["mean"]["sd"] == pytest.approx(expected.expected_se.item(), rel=1e-5)
    assert (found["shares"]["estimate"][0] == 0).tolist() == [True, False, True, False, False]
    assert np.isnan(found["shares"]["lower"][0]).tolist() == [True, False, True, False, False]
