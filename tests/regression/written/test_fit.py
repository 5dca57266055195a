"""Written models as users fit them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, stats

import study
from study.cli import main
from study.plan.keys import fit_key
from study.plan.plan import bind
from study.symbolic.program import program_of

LIMIT_ERROR = 0.085 / 2  # of a 95% limit from 4,000 independent draws, in posterior SDs
WIDE = "normal(0, 10)"
LINE = {"likelihood": {"y": "normal(a + b*x, s)"}, "priors": {"a": WIDE, "b": WIDE, "s": "half_normal(5)"}}
EMAX = {
    "likelihood": {"y": "normal(e0 + emax*dose/(ed50 + dose), s)"},
    "priors": {"e0": WIDE, "emax": WIDE, "ed50": "lognormal(3, 1)", "s": "half_normal(2)"},
}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=120), "dose": np.resize([0, 10, 25, 50, 100, 200], 120)})
    frame["y"] = 1 + 0.5 * frame.x + 8 * frame.dose / (20 + frame.dose) + rng.normal(size=120)
    return frame.assign(count=rng.poisson(3, 120), w=rng.uniform(1, 4, 120), g=np.arange(120) // 4)


@pytest.mark.parametrize("engine", ["auto", "grid", "pymc"])
def test_a_rate_has_its_gamma_posterior(rows, engine):
    fit = study.fit(data=rows[:5], likelihood={"count": "poisson(rate)"}, priors={"rate": "gamma(2, 1)"}, engine=engine)
    exact = stats.gamma(2 + rows["count"][:5].sum(), scale=1 / 6)
    limits = fit.summary().loc["rate", ["lower", "upper"]].to_numpy()
    assert np.abs(limits - exact.interval(0.95)).max() < 4 * LIMIT_ERROR * exact.std()


def test_an_emax_curve_is_that_of_least_squares(rows):
    def curve(dose, e0, emax, ed50):
        return e0 + emax * dose / (ed50 + dose)

    fit = study.fit(data=rows, engine="mle", **EMAX)
    estimates, _ = optimize.curve_fit(curve, rows.dose, rows.y, [0, 5, 10], xtol=1e-13, ftol=1e-13)
    np.testing.assert_allclose(fit.summary().estimate[:3], estimates, rtol=1e-5)
    np.testing.assert_allclose(fit.predict({"dose": [0, 30]}).expected, curve(np.array([0, 30]), *estimates), rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"se": "robust"}, {"weights": "w"}, {"frequencies": "count"}])
def test_a_written_regression_is_the_formulas(rows, options):
    written = {"likelihood": {"count": "poisson(exp(a + b*x + c*(dose > 20)))"}, "priors": dict.fromkeys("abc", WIDE)}
    ours = study.fit(data=rows, engine="mle", **written, **options).summary()
    theirs = study.fit("count ~ x + I(dose > 20)", rows, family="poisson", engine="mle", **options).summary()
    np.testing.assert_allclose(ours[["estimate", "se"]], theirs[["estimate", "se"]], rtol=1e-6)


def test_both_of_two_mirrored_peaks_are_found(rows):
    fit = study.fit(data=rows, likelihood={"y": "normal(a**2, 3)"}, priors={"a": "normal(1, 2)"})
    root = np.sqrt(rows.y.mean())
    share = stats.norm.pdf(-root, 1, 2) / stats.norm.pdf([-root, root], 1, 2).sum()
    assert fit.probability("a < 0") == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / 4000))


def test_a_missing_outcome_adds_nothing_and_keeps_the_rest_of_its_row(rows):
    gappy = rows.assign(y=rows.y.where(rows.g % 2 == 0), count=rows["count"].where(rows.g % 3 != 0))
    likelihood = {"y": "normal(m, 2)", "count": "poisson(rate)"}
    fit = study.fit(data=gappy, likelihood=likelihood, priors={"m": WIDE, "rate": "gamma(2, 1)"}, engine="mle")
    np.testing.assert_allclose(fit.summary().estimate, [gappy.y.mean(), gappy["count"].mean()], rtol=1e-6)
    assert fit.n_dropped == (gappy.y.isna() & gappy["count"].isna()).sum() > 0
    assert f"{fit.n_dropped} of 120 dropped for missing values" in fit.text()


def test_a_row_counts_if_only_a_branch_that_it_does_not_take_lacks_a_value(rows):
    seen = rows.y > 6
    text = "where(seen, -((y - m)/s)**2/2 - log(s), log_normal_cdf((6 - m)/s))"
    options = {"log_likelihood": text, "priors": {"m": WIDE, "s": "half_normal(5)"}, "engine": "mle"}
    fit = study.fit(data={"y": rows.y.where(seen), "seen": seen}, **options)
    exact = stats.norm.fit(stats.CensoredData.left_censored(rows.y.clip(lower=6), ~seen))
    assert fit.n_dropped == 0
    np.testing.assert_allclose(fit.summary().estimate, exact, rtol=1e-4)


def test_labels_are_looked_up_and_compared(rows):
    named = rows.assign(arm=np.resize(["b", "a", "c"], 120), ok=np.where(rows.x > 0, "yes", "no"))
    likelihood = {"y": "normal(lookup(arm, [m1, m2, m3]), 2)", "ok": "bernoulli(where(arm == 'a', p, q))"}
    priors = dict.fromkeys(("m1", "m2", "m3"), WIDE) | dict.fromkeys("pq", "beta(1, 1)")
    found = study.fit(data=named, likelihood=likelihood, priors=priors, engine="mle").summary().estimate
    chances = (named.ok == "yes").groupby(named.arm != "a").mean()
    np.testing.assert_allclose(found, [*named.groupby("arm").y.mean(), *chances], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"likelihood": {"y": "normal(a + b*x + c, s)"}}, "'c' is no variable, and has no prior"),
        ({"likelihood": {"y": "normal(a, s)"}}, r"priors.b: the model does not use b"),
        ({"likelihood": {"y": "a + b*x + normal(0, s)"}}, "must be one distribution"),
        ({"likelihood": {"y": "normal(a*(x > b), s)"}}, "jumps as an unknown changes"),
        ({"likelihood": {"y": "normal(a + b*y, s)"}}, "depends on itself"),
        ({"likelihood": {"y": "poisson(exp(a + b*x + s))"}}, "y must be a whole number from 0 up; it is"),
        ({"likelihood": {"y": "normal(a + b*log(x), s)"}}, r"log\(x\) must be finite; it is nan"),
        ({"likelihood": {"y": "normal(a + b*x, -s)"}}, "not finite at any start"),
        ({"likelihood": {"y": "normal(a + b*x, -s)"}, "engine": "mle"}, "not finite at any start"),
        ({"likelihood": {"y": "normal(a + b, s)"}, "engine": "mle"}, "not identified.* a, b "),
        ({"likelihood": {"y": "normal(a*b, s)"}, "engine": "mle"}, "not identified.* a, b"),
        ({"likelihood": {"y": "normal(a**2 + b*x, s)"}, "engine": "mle"}, "two equal maxima, which differ in a"),
        ({"priors": LINE["priors"] | {"a": "uniform(-1, 1)"}, "engine": "mle"}, "towards a bound or a corner in a"),
        ({"priors": LINE["priors"] | {"a": "normal(b, 1)"}}, "b is unknown"),
        ({"priors": LINE["priors"] | {"a": "normal(m, 1)", "m": WIDE}}, "priors.a: .* m is unknown"),
        ({"priors": LINE["priors"] | {"a": "flat()"}}, "Every prior must be proper"),
        ({"family": "poisson"}, "family: only a formula takes this"),
        ({"formula": "y ~ x"}, "exactly one of"),
    ],
)
def test_a_fault_names_its_cause(rows, changes, message):
    with pytest.raises(study.StudyError, match=message):
        study.fit(data=rows, **LINE | changes)


def test_separation_is_no_maximum(rows):
    options = {"likelihood": {"up": "bernoulli(logistic(a + b*x))"}, "priors": dict.fromkeys("ab", "normal(0, 100)")}
    with pytest.raises(study.StudyError, match=r"no smooth maximum|not identified"):
        study.fit(data=rows.assign(up=rows.x > 0), engine="mle", **options)


def test_a_fit_is_saved_pickled_and_plotted(rows, tmp_path):
    fit = study.fit(data=rows, file=tmp_path / "emax.fit", **EMAX)
    for again in (
        study.load_fit(tmp_path / "emax.fit", rows),
        pickle.loads(pickle.dumps(study.load_fit(tmp_path / "emax.fit"))),
    ):
        assert again.text() == fit.text()
        assert again.predict(rows[:3]).identical(fit.predict(rows[:3]))
    assert fit.plot("lines").axes[0].get_xlabel() == "dose"
    assert fit.plot("check").axes


def test_the_command_takes_a_likelihood(rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    words = ["--likelihood", "count=poisson(rate)", "--prior", "rate=gamma(2, 1)", "--engine", "mle"]
    done = CliRunner().invoke(main, ["fit", str(tmp_path / "rows.csv"), *words])
    assert done.exit_code == 0, done.output
    assert f"{rows['count'].mean():.3f}" in done.output


def spec_with(likelihood, **more):
    return {
        "seed": 1,
        "parameters": {"a": 1, "b": 1},
        "variables": {"x": "normal(0, 1)", "y": "normal(a + b*x, noise)"},
        "grid": {"n": [30], "noise": [0.5, 2.5]},
        "methods": {"m": {"likelihood": {"y": likelihood}, "priors": dict.fromkeys("ab", WIDE)}},
        "estimands": {"b": {"parameter": "b", "truth": "b"}},
    } | more


def test_a_grid_shares_one_program_which_holds_no_name_or_value():
    plan = bind(spec_with("normal(a + b*x/1.2345, noise)"))
    programs = {program_of(plan.regression(cell, "m").model.density) for cell in plan.cells}
    assert len(programs) == 1
    source = "".join(programs.pop().sources)
    assert not [word for word in ("noise", "1.2345", "2.5") if word in source]


def test_unknowns_that_have_equal_parameters_names_are_keyed_apart():
    plans = [bind(spec_with(text)) for text in ("normal(a + b*x + a*b, noise)", "normal(a + b*x + b*b, noise)")]
    assert len({fit_key(plan.bound_cell(plan.cells[0]), "m") for plan in plans}) == 2


def test_check_shows_the_parameters_that_are_read_as_known():
    assert "taken as known noise" in str(study.check(spec_with("normal(a + b*x, noise)")))
