import re

import numpy as np
import pytest
from scipy import special, stats

from study import limits
from study.data.scales import to_frame
from study.data.table import Table
from study.errors import InputError, StudyError
from study.process.process import Definition, Process
from tests.processes import THERMAL, assert_mean, sample, sampler


def test_the_thermal_process_has_its_stated_distributions():
    s, t, c, v = sample(THERMAL, 40_000).table.columns.values()
    meanlog = 0.25 + 0.03 * s - 0.04 * t
    ranks = stats.truncnorm((np.log(0.3) - meanlog) / 0.15, (np.log(2) - meanlog) / 0.15, meanlog, 0.15).cdf(np.log(c))
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3
    assert stats.kstest(t, stats.norm(23, 2).cdf).pvalue > 1e-3
    cuts = np.array([4.45, 5.65, 7.45, 9.85, 11.65, 12.85])
    assert_mean((v[:, None] <= np.arange(1, 7)) - special.expit(cuts - (0.37 * t + 0.88 * c - 0.16 * s)[:, None]), 0)
    assert_mean(s, 0.5)


def test_every_distribution_has_noise_of_its_own():
    columns = sample(
        {"A": "normal(0, 1)", "B": "normal(0, 1)", "D": "normal(0, 1) - normal(0, 1)"}, 20_000
    ).table.columns
    assert_mean(np.column_stack([columns["A"] * columns["B"], columns["D"] ** 2]), [0, 2])


def test_rows_change_with_the_seed_but_not_with_order_or_unused_parameters():
    first = sample(THERMAL, 50).table.columns
    again = sample(dict(reversed(THERMAL.items())), 50, parameters={"unused": 3}).table.columns
    assert all(np.array_equal(first[name], again[name]) for name in THERMAL)
    assert not np.isin(first["T"], sample(THERMAL, 50, seed=1).table.columns["T"]).any()
    assert not np.isin(first["T"], sample(THERMAL, 51).table.columns["T"]).any()


def test_labels_and_values_become_levels():
    variables = {
        "A": "ordinal(0, [-1, 1], values=['low', 'mid', 'high'])",
        "B": "ordinal(0, [-1, 1], values=[-3, 0, 10], link='cloglog')",
        "D": "choice([5, 2, 5], p=[0.2, 0.3, 0.5])",
        "E": "where(A == 'high', 'yes', 'no')",
        "F": "categorical('very hot'=0.2, noise=0.8)",
    }
    table = sample(variables, 5000).table
    assert table.levels == {
        "A": ("low", "mid", "high"),
        "B": (-3, 0, 10),
        "D": (5, 2),
        "E": ("yes", "no"),
        "F": ("very hot", "noise"),
    }
    frame = to_frame(table)
    assert ((frame.E == "yes") == (frame.A == "high")).all()
    assert_mean(np.column_stack([frame.B == 10, frame.D == 5, frame.F == "noise"]), [np.exp(-np.e), 0.7, 0.8])


def test_hidden_variables_and_missing_values_are_kept_from_methods():
    drawn = sample(
        {"_U": "normal(0, 1)", "X": "_U", "Y": "bernoulli(0.5)"},
        10_000,
        observed={"X": "bernoulli(0.2 + 0.5*Y)", "Y": "X > 0"},
    )
    seen, whole = drawn.table.columns, drawn.rows.table.columns
    assert list(seen) == ["X", "Y"]
    assert_mean(~np.isnan(seen["X"]) - (0.2 + 0.5 * whole["Y"]), 0)
    assert np.array_equal(np.isnan(seen["Y"]), whole["_U"] <= 0)


def test_parameters_are_drawn_once_for_each_replicate():
    drawn = {"cuts": "[gap - 1, gap + 1]", "gap": "10 * p", "p": "beta(2, 3)"}
    block = sample({"X": "p", "V": "ordinal(gap, cuts)"}, 3, 3000, drawn=drawn)
    p = block.parameters["p"]
    assert stats.kstest(p, stats.beta(2, 3).cdf).pvalue > 1e-3
    assert np.array_equal(block.table.columns["X"], np.repeat(p, 3))
    assert np.array_equal(block.parameters["cuts"][:, 1], 10 * p + 1)
    assert_mean(block.table.columns["V"] == 1, special.expit(-1))


def test_assign_fixes_the_sizes_of_groups():
    variables = {
        "G": "assign(counts=[4, 0, 10, 11])",
        "Z": "assign(0.3)",
        "W": "choice(['a', 'b'])",
        "B": "assign(0.5, within=[W, G])",
    }
    g, z, w, b = (column.reshape(-1, 25) for column in sample(variables, 25, 2000).table.columns.values())
    assert (np.sort(g, axis=1) == np.repeat([0, 2, 3], [4, 10, 11])).all()
    assert set(z.sum(axis=1)) == {7, 8}
    assert_mean(z.sum(axis=1), 7.5)
    assert_mean(z, 0.3)
    assert np.abs(((2 * b - 1) * (w == 1) * (g == 2)).sum(axis=1)).max() == 1


def test_assign_takes_a_share_for_each_block_and_any_list_of_blocks():
    variables = {"W": "assign(0.5)", "Z": "assign(lookup(W, [0.2, 0.6]), within=W * [[1, 2], [3, 4]])"}
    w, z = sample(variables, 20).table.columns.values()
    assert np.bincount(w.astype(int), z).tolist() == [2, 6]


def test_interventions_share_noise_and_can_hold_a_mediator():
    rows = sample(
        {"X": "normal(0, 1)", "M": "2*X + normal(0, 1)", "Y": "X + 3*M + student_t(4)"}, 40, 3, weight="logistic(Y)"
    ).rows
    x, m, y = rows.table.columns.values()
    np.testing.assert_allclose(rows.under({"X": 1.0}, ["Y"]).columns["Y"], y + 7 * (1 - x))
    np.testing.assert_allclose(rows.under({"X": 1.0, "M": m}, ["Y"]).columns["Y"], y + 1 - x)
    assert np.array_equal(rows.under({"X": x}, ["Y"]).columns["Y"], y)


@pytest.mark.parametrize(
    "text",
    [
        "2*X + normal(1, exp(X)) / 2",
        "lognormal(X, 0.5) * bernoulli(0.3)",
        "where(bernoulli(0.2), 0, poisson(gamma(2, X)))",
        "binomial(poisson(4), X) - weibull(2, X)",
        "ordinal(X, [0, 1 + X], values=[1, 5, 6])",
        "choice([1, 4], p=[X, 1 - X]) + assign(counts=[1, 3])",
        "not bernoulli(X)",
    ],
)
def test_the_conditional_mean_is_the_mean_of_draws(text):
    process = Process(Definition(variables={"X": "uniform(0.2, 0.9)", "Y": text}))
    table = process.generate(30_000, 1).table
    residuals = table.columns["Y"] - process.expected("Y", table)
    assert_mean(np.column_stack([residuals, residuals * table.columns["X"]]), 0)


@pytest.mark.parametrize(
    "text", ["exp(normal(X, 1))", "bernoulli(logistic(normal(X, 1)))", "normal(X, 1, min=0)", "1 / gamma(3, 1)"]
)
def test_no_conditional_mean_is_claimed_without_a_closed_form(text):
    process = Process(Definition(variables={"X": "normal(0, 1)", "Y": text}))
    assert process.expected("Y", process.generate(4, 1).table) is None


def test_probabilities_follow_drawn_parameters():
    process = Process(
        Definition(drawn={"b": "normal(0, 1)"}, variables={"X": "1", "V": "ordinal(b*X, [0, 1])", "Z": "X > 1"})
    )
    table = Table({"X": np.array([1.0, 2, 2])}, {}, np.array([0, 2, 3]))
    shares = process.probabilities("V", table, {"b": np.array([1.0, -1])})
    np.testing.assert_allclose(shares[:, 0], special.expit([-1, -2, 2]))
    assert process.probabilities("Z", table).tolist() == [[1, 0], [0, 1], [0, 1]]
    assert process.follows_drawn(["V"])
    assert not process.follows_drawn(["Z"])


def test_supplied_noise_replaces_the_random_stream():
    process = Process(Definition(variables=THERMAL))
    assert [site.variable for site in process.sites(["C"], given=["T"])] == ["C", "S"]
    rows = process.generate(3, 1, noise=lambda site, count: np.full(count, 0.5) if site.variable == "T" else None)
    assert rows.table.columns["T"].tolist() == [23, 23, 23]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("normal(0, -1)", "normal's sd must be 0 or more; it is -1."),
        ("2 + normal(0, X)", "normal's sd must be 0 or more; it is -"),
        ("normal(0, X) > 0", "normal's sd"),
        ("bernoulli(X)", "bernoulli's p must be from 0 to 1"),
        ("binomial(2.5, 0.5)", "whole number"),
        ("poisson(exp(30*X))", "poisson's mean"),
        ("uniform(0, X)", "above its upper end"),
        ("normal(0, 1, min=X, max=0)", "must be below its max"),
        ("beta(1, 1, min=2)", "no probability"),
        ("normal(log(X), 1)", "no finite value for -"),
        ("normal(0)", "Write normal(mean, sd, min=..., max=...)"),
        ("normal([0, 1], 1)", "not a list"),
        ("ordinal(X, [2, 1])", "must not cross"),
        ("ordinal(X, [0, 2 + X])", "must not cross"),
        ("ordinal(1 / (X - X), [0, 1]) + log(X)", "no finite value"),
        ("ordinal(X, [0], link='probti')", "Did you mean 'probit'?"),
        ("ordinal(X, [0], values=[1, 2, 3])", "needs 2 different values"),
        ("categorical(a=0.5, b=0.6)", "add up to 1.1"),
        ("categorical(a=X, b=1 - X)", "0 or more"),
        ("assign(counts=[3, 4])", "add up to 7, and the sample has 10"),
        ("assign(1.5)", "0 or more"),
        ("Y + 1", "Y → Y"),
        ("[X, X]", "gives a list"),
        pytest.param(f"choice({[1] * (limits.CATEGORIES + 1)})", "the limit is 10,000", id="categories"),
    ],
)
def test_a_bad_variable_is_named_before_any_work(text, words):
    with pytest.raises(InputError, match=re.escape(words)) as raised:
        sampler({"X": "normal(0, 1)", "Y": text, "Z": "Y"}, 10)
    assert [problem.place for problem in raised.value.problems] == ["variables.Y"]


def test_an_argument_may_be_invalid_in_rows_that_do_not_use_it():
    columns = sample({"X": "normal(0, 1)", "Y": "where(X > 0, poisson(X), -1)"}, 100).table.columns
    assert np.array_equal(columns["Y"] < 0, columns["X"] <= 0)


def test_all_faults_are_reported_together():
    variables = {
        "T": "normal(0, 1)",
        "A": "B",
        "B": "A",
        "S": "categorical(a=Temp)",
        "D": "(S == 'a') + normal(0, -1)",
        "b": "1",
    }
    with pytest.raises(InputError) as raised:
        Process(Definition(parameters={"b": 1}, variables=variables, observed={"t": "1", "T": "logistic(T)"}))
    found = {problem.place: problem.message for problem in raised.value.problems}
    assert found.keys() == {"variables.A", "variables.S", "variables.D", "variables.b", "observed.t", "observed.T"}
    assert "A → B → A" in found["variables.A"]
    assert "Did you mean 'T'?" in found["variables.S"]
    assert "bernoulli(p)" in found["observed.T"]


def test_the_longest_chain_of_variables_runs_and_a_longer_one_is_refused():
    chain = {"x0": "1"} | {f"x{k}": f"x{k - 1} * 1.001" for k in range(1, limits.VARIABLES)}
    last = f"x{limits.VARIABLES - 1}"
    rows = Process(Definition(variables=chain)).generate(1, 0)
    assert rows.under({"x0": 2.0}, [last]).columns[last] == pytest.approx(2 * 1.001 ** (limits.VARIABLES - 1))
    with pytest.raises(InputError, match="the limit is 2,000"):
        Process(Definition(variables=chain | {"y": "1"}))


def test_too_many_rows_are_refused():
    with pytest.raises(StudyError, match="10,000,000"):
        sampler(THERMAL, 10**12)
