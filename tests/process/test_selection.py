import re

import numpy as np
import pytest
from scipy import special, stats

from study.data.scales import to_frame
from study.data.table import Table
from study.errors import InputError
from study.plan.plan import bind
from study.process import scheme
from study.process.calls import UserFunction
from study.process.units import Units
from tests.processes import RESPONSE, THERMAL, assert_mean, sample, sampler

EXTREMES = f"lookup(V, {RESPONSE})"
OUTCOME = {"X": "normal(0, 1)", "Y": "bernoulli(logistic(X - 3))"}


def file_of(levels=None, **columns):
    columns = {name: np.array(values, float) for name, values in columns.items()}
    return Table(columns, levels or {}, np.array([0, len(next(iter(columns.values())))]))


def noisy(T, rng):
    return T + rng.gamma(np.abs(T) / 10)


def whole(n, rng):
    return {"T": rng.normal(23, 2, n)}


FILE = file_of(T=np.linspace(15, 30, 200))
ON_FILE = {name: text for name, text in THERMAL.items() if name != "T"}
PEOPLE = {"person": Units("1 + poisson(2)", "visit", {"_u": "normal(0, 1)", "Z": "assign(0.5)"})}
KINDS = {
    "random": {},
    "weighted": {"weight": EXTREMES},
    "drawn": {"weight": "logistic(b * (V - 4))", "drawn": {"b": "normal(0, 1)"}},
    "quotas": {"by": "S", "shares": "[0.2, 0.8]", "weight": EXTREMES},
    "finite": {"size": 1500, "weight": EXTREMES},
    "finite, drawn": {"size": 40, "weight": "exp(b*V)", "drawn": {"b": "normal(0, 1)"}},
    "finite quotas": {"size": 1500, "by": "S", "shares": "[0.2, 0.8]"},
    "file": {"variables": ON_FILE, "file": FILE, "weight": EXTREMES},
    "file with replacement": {"variables": ON_FILE, "file": FILE, "weight": "T", "replace": True},
    "units": {"units": PEOPLE, "weight": "logistic(_u)"},
    "finite units": {"units": PEOPLE, "weight": "exp(_u)", "size": 100},
    "rows of units": {"units": PEOPLE, "weight": EXTREMES},
    "function": {"variables": THERMAL | {"F": UserFunction(noisy)}, "weight": "logistic(F - 25)"},
    "function, finite": {"variables": THERMAL | {"F": UserFunction(noisy)}, "weight": "F", "size": 1500},
    "function, rows of units": {
        "variables": THERMAL | {"F": UserFunction(noisy)},
        "weight": "logistic(F - 25)",
        "units": PEOPLE,
    },
    "whole function": {"variables": ON_FILE, "function": UserFunction(whole), "weight": EXTREMES},
    "whole function, finite": {"variables": ON_FILE, "function": UserFunction(whole), "size": 1500},
}


def of_kind(kind):
    options = {"variables": THERMAL, "observed": {"C": "bernoulli(0.8)"}} | KINDS[kind]
    return sampler(options.pop("variables") | {"G": "assign(0.5, within=S)", "Y": "normal(G + V, 1)"}, 31, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_replicate_is_the_same_in_any_block_and_any_chunk(kind, monkeypatch):
    block = of_kind(kind).sample(np.arange(7))
    monkeypatch.setattr(scheme, "_CHUNK", 40)
    for replicate in (5, 0):
        alone, rows = of_kind(kind).sample(np.array([replicate])), slice(*block.table.starts[replicate : replicate + 2])
        for name, column in alone.table.columns.items():
            np.testing.assert_array_equal(column, block.table.columns[name][rows], name)
        np.testing.assert_array_equal(alone.inclusion, block.inclusion[rows])
    assert not np.isin(block.table.part(0, 1).columns["Y"], block.table.part(6, 7).columns["Y"]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_setting_a_variable_to_its_own_values_changes_nothing(kind):
    rows = of_kind(kind).sample(np.arange(3)).rows
    natural, cause = rows.table.columns, "S" if "whole" in kind else "T"
    for name, column in rows.under({cause: natural[cause]}, natural).columns.items():
        np.testing.assert_array_equal(column, natural[name], name)


@pytest.mark.parametrize("kind", ["finite", "file", "function, finite", "whole function, finite", "finite units"])
def test_a_sample_is_part_of_its_population(kind):
    made = of_kind(kind)
    drawn = made.sample(np.array([9]))
    population = to_frame(made.process.population(drawn.populations[0]).table)
    population = population.drop(columns=["G", "Y", "Z", "person"], errors="ignore")
    rows = to_frame(drawn.rows.table)[population.columns]
    assert not rows.duplicated().any()
    assert len(rows.merge(population)) == len(rows)


def test_weights_tilt_an_infinite_population():
    drawn = sample(
        {"V": "choice([1, 2, 3], p=[0.5, 0.3, 0.2])", "X": "normal(V, 1)"}, 30, 4000, weight="lookup(V, [0.1, 0, 0.6])"
    )
    v, x = drawn.table.columns.values()
    assert np.array_equal(np.diff(drawn.table.starts), np.full(4000, 30))
    assert_mean((v == 3).reshape(-1, 30), 0.12 / 0.17)
    assert stats.kstest(x - v, "norm").pvalue > 1e-3
    assert np.array_equal(drawn.inclusion, np.where(v == 1, 0.1, 0.6))


@pytest.mark.parametrize("size", [None, 30_000])
def test_case_control_samples_fill_quotas_and_their_weights_restore_the_population(size):
    drawn = sample(OUTCOME, 101, 60, by="Y", shares="[0.5, 0.5]", size=size)
    x, y, weights = (column.reshape(-1, 101) for column in (*drawn.table.columns.values(), 1 / drawn.inclusion))
    assert (y.sum(axis=1) == 50).all()
    prevalence = stats.norm.expect(lambda x: special.expit(x - 3))
    assert np.average(y, weights=weights) == pytest.approx(prevalence, rel=0.04 if size else 0.002)
    assert_mean(np.average(x, weights=weights, axis=1), 0)


def test_a_scheme_knows_when_some_have_no_chance():
    assert sampler(OUTCOME, 10, weight="X > 0").leaves_out
    assert sampler(OUTCOME, 10, by="Y", shares="[0, 1]").leaves_out
    assert not sampler(OUTCOME, 10, weight="logistic(X)", by="Y", shares="[0.5, 0.5]").leaves_out


def test_groups_have_fixed_sizes_unless_taking_part_depends_on_them():
    variables = {"X": "normal(0, 1)", "Z": "assign(0.5)"}
    assert (sample(variables, 20, 50, weight="logistic(X)").table.columns["Z"].reshape(-1, 20).sum(axis=1) == 10).all()
    assert_mean(sample(variables, 20, 200, weight="0.2 + 0.4*Z").table.columns["Z"], 0.75)


@pytest.mark.parametrize("n", [5, 30, 57])
def test_a_finite_population_is_sampled_as_numpy_does(n):
    rng, replicates = np.random.default_rng(5), 3000
    weights = np.append(rng.lognormal(0, 2, 58), [0, 0])
    drawn = sample({}, n, replicates, file=file_of(row=np.arange(60), w=weights), weight="w")
    rows = drawn.table.columns["row"].astype(int).reshape(-1, n)
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    ours = np.bincount(rows.ravel(), minlength=60) / replicates
    theirs = (
        np.bincount(np.ravel([rng.choice(60, n, False, weights / weights.sum()) for _ in rows]), minlength=60)
        / replicates
    )
    pooled = (ours + theirs) / 2
    assert (np.abs(ours - theirs) <= 4 * np.sqrt(2 * pooled * (1 - pooled) / replicates)).all()


@pytest.mark.parametrize("n", [300, 1500, 5000])
@pytest.mark.parametrize("by", [None, "S"])
def test_votes_from_a_simulated_population_match_numpy_on_that_population(n, by):
    made, rng = sampler(THERMAL, n, EXTREMES, by, by and "[0.4, 0.6]", size=12_000), np.random.default_rng(6)
    drawn, gaps = made.sample(np.arange(0, 120, 2)), []
    for run, number in enumerate(drawn.populations):
        everyone, ours = made.process.population(number).table.columns, drawn.table.part(run, run + 1).columns
        assert np.unique(ours["T"]).size == n
        gap = np.bincount(ours["V"].astype(int) - 1, minlength=7)
        for members, quota in (
            [(slice(None), n)] if by is None else [(everyone["S"] == k, round(n * (0.4, 0.6)[k])) for k in (0, 1)]
        ):
            votes = everyone["V"][members].astype(int) - 1
            weights = np.take(RESPONSE, votes)
            gap -= np.bincount(rng.choice(votes, quota, False, weights / weights.sum()), minlength=7)
        gaps.append(gap)
    assert_mean(gaps, 0)


def test_inclusion_probabilities_are_the_shares_of_samples_that_hold_a_row():
    weights = np.tile(RESPONSE, 100)
    drawn = sample({}, 350, 400, file=file_of(kind=np.arange(700) % 7, w=weights), weight="1000 * w")
    kinds = drawn.table.columns["kind"].astype(int)
    stated = np.bincount(kinds, drawn.inclusion) / np.bincount(kinds)
    assert stated.sum() * 100 == pytest.approx(350)
    assert_mean((kinds.reshape(400, -1, 1) == np.arange(7)).sum(axis=1) / 100, stated)


def test_a_population_is_redrawn_after_its_share_of_samples_and_is_the_same_for_every_n():
    small, large = (sampler(OUTCOME, n, size=2000) for n in (10, 1000))
    assert small.sample(np.array([0, 9, 10, 25])).populations.tolist() == [0, 0, 1, 2]
    whole = sample(OUTCOME, 2000, size=2000, weight="exp(X)").table.columns["X"]
    assert np.isin(small.sample(np.arange(10)).table.columns["X"], whole).all()
    assert not np.isin(small.sample(np.array([10])).table.columns["X"], whole).any()
    means = large.sample(np.arange(300)).table.columns["X"].reshape(300, -1).mean(axis=1)
    assert_mean(1000 * means**2, 1)


@pytest.mark.parametrize("rule", [{"by": "Y", "shares": "[0.5, 0.5]"}, {"weight": "exp(1.5 * X)"}])
def test_samples_that_draw_on_a_small_part_of_a_population_seldom_share_rows(rule):
    """Rows that a replicate shares with all the others add that much to the variance behind `bias_mcse`."""
    drawn = sample({"X": "normal(0, 1)", "Y": "bernoulli(0.02)"}, 20, 400, size=40_000, **rule)
    _, times = np.unique(drawn.table.columns["X"], return_counts=True)
    assert (times * (times - 1)).sum() / times.sum() < 0.1
    assert drawn.populations.max() < 200


@pytest.mark.parametrize("replace", [False, True])
def test_outcomes_on_a_files_rows_are_new_each_time_and_missing_where_a_parent_is(replace):
    file = file_of({"S": ("f", "m")}, S=[0, 1, 1, 0], X=[1, 2, np.nan, 4])
    columns = sample({"Y": "normal(X + 10*(S == 'm'), 1)"}, 4, 1000, file=file, replace=replace).table.columns
    errors = (columns["Y"] - columns["X"] - 10 * columns["S"])[~np.isnan(columns["X"])]
    assert np.array_equal(np.isnan(columns["Y"]), np.isnan(columns["X"]))
    assert np.unique(errors).size == errors.size
    assert stats.kstest(errors, "norm").pvalue > 1e-3


def test_draws_with_replacement_follow_the_weights():
    drawn = sample({}, 5000, file=file_of(w=[1, 0, 3]), weight="w", replace=True)
    assert_mean(drawn.table.columns["w"] == 3, 0.75)
    np.testing.assert_allclose(drawn.inclusion, drawn.table.columns["w"] / 4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weight": "X"}, "from 0 to 1; it gave -"),
        ({"weight": "lookup(Y, [0.5, 2])"}, "it gave 2"),
        ({"weight": "lookup(Y, [1, 1, 1])"}, "lookup needs 2 values"),
        ({"weight": "1e-12"}, "can never fill n = 100: about 1e-12"),
        ({"weight": "1e-12 * logistic(X)"}, "can never fill"),
        ({"weight": "X > 40"}, "no candidates take part"),
        ({"weight": "'a'"}, "is a label"),
        ({"weight": "Y", "by": "Y", "shares": "[0.5, 0.5]"}, "no candidates take part with Y = 0"),
        ({"by": "X", "shares": "[0.5, 0.5]"}, "X has no categories"),
        ({"by": "y", "shares": "[0.5, 0.5]"}, "Did you mean 'Y'?"),
        ({"by": "Y", "shares": "[0.5, 0.4]"}, "add up to 0.9"),
        ({"by": "Y", "shares": "[1]"}, "needs 2 values"),
        ({"size": 99}, "needs 100 from the population, which has 99 rows"),
        ({"size": 200, "weight": "X"}, "must be 0 or more"),
        ({"size": 200, "weight": "Y"}, "rows with a weight above 0"),
        ({"size": 200, "by": "Y", "shares": "[0.5, 0.5]"}, "needs 50 from Y = 1"),
        ({"file": file_of(w=[1, np.nan]), "weight": "w", "replace": True}, "is missing in some rows"),
        ({"file": file_of(w=[]), "replace": True}, "has no rows"),
    ],
)
def test_a_scheme_that_cannot_work_is_refused_before_any_work(options, words):
    with pytest.raises(InputError, match=re.escape(words)):
        sampler(OUTCOME, 100, **options)


def test_a_replicate_whose_drawn_parameters_let_no_one_in_stops():
    made = sampler({"X": "1"}, 5, weight="open", drawn={"open": "bernoulli(0.5)"})
    with pytest.raises(InputError, match="can never fill"):
        made.sample(np.arange(20))


@pytest.mark.parametrize("population", [{}, {"size": 300}, {"size": 100_000}])
@pytest.mark.parametrize("scheme", [{"by": "Y", "shares": [0.5, 0.5]}, {"weight": "0.1 + 0.9*Y"}])
def test_a_samples_rows_come_in_random_order(population, scheme):
    spec = {"variables": {"Y": "bernoulli(0.3)"}, "population": population, "selection": {"s": scheme}}
    plan = bind(
        spec | {"grid": {"n": [100]}, "methods": {"m": {"formula": "Y ~ 1"}}, "estimands": {"e": {"mean": "Y"}}}
    )
    y = plan.bound_cell(plan.cells[0]).sample(np.arange(400)).table.columns["Y"].reshape(400, 4, 25)
    assert np.ptp(y.mean(axis=(0, 2))) < 5 * 0.5 / np.sqrt(400 * 25)
