"""Vector variables: their draws, their truths, and their names in a formula."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import study
from study.plan.plan import bind
from study.process.calls import UserFunction
from study.process.units import Units
from tests.estimands.test_truth import assert_integrated, over_normal, planned, truth, varying
from tests.plan.studies import edited, faults
from tests.processes import assert_mean, sample, sampler

MATRIX = np.array([[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]])
WIDE = {
    "parameters": {"b": [0.5, 0, -1]},
    "variables": {"X": "mvnormal(cor=0.3, size=3)", "Z": "bernoulli(0.5)", "Y": "normal(dot(X, b), 1)"},
    "grid": {"n": [60]},
    "methods": {"ols": {"formula": "Y ~ X", "engine": "mle"}},
    "estimands": {"e": {"coefficient": "X[3]", "truth": "b[3]"}},
}


def matrix_of(table, name="X", size=3):
    return np.column_stack([table.columns[f"{name}[{j + 1}]"] for j in range(size)])


def assert_covariance(centred, expected):
    assert_mean(centred, 0)
    assert_mean(np.einsum("ij,ik->ijk", centred, centred).reshape(len(centred), -1), np.ravel(expected))


@pytest.mark.parametrize("cor", [0, 0.7, -0.5, 1, MATRIX.tolist(), [[1, 1, 0.5], [1, 1, 0.5], [0.5, 0.5, 1]]])
def test_a_vector_has_its_means_and_covariances(cor):
    x = matrix_of(sample({"X": "mvnormal([1, 2, 3], [1, 2, 0.5], R)"}, 20_000, parameters={"R": cor}).table)
    correlations = cor if np.ndim(cor) else cor + (1 - cor) * np.eye(3)
    assert_covariance(x - [1, 2, 3], np.outer([1, 2, 0.5], [1, 2, 0.5]) * correlations)
    assert stats.kstest(x[:, 2], stats.norm(3, 0.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("cor", ["r", "[[1, r], [r, 1]]"])
def test_a_units_vector_follows_each_replicates_parameters(cor):
    drawn = {"r": "uniform(-0.8, 0.8)", "s": "exp(mvnormal(sd=0.5, size=2))"}
    units = {"person": Units("2", variables={"u": f"mvnormal(mean=[0, G], sd=s, cor={cor})", "G": "bernoulli(0.5)"})}
    block = sample({}, 5000, 3, drawn=drawn, units=units)
    for k, (r, s) in enumerate(zip(block.parameters["r"], block.parameters["s"], strict=True)):
        table = block.table.part(k, k + 1)
        u = matrix_of(table, "u", 2) - np.outer(table.columns["G"], [0, 1])
        assert np.array_equal(u[::2], u[1::2])
        assert_covariance(u[::2], np.outer(s, s) * [[1, r], [r, 1]])


@pytest.mark.parametrize("cor", [0.3, (0.5 ** abs(np.subtract.outer(range(20), range(20)))).tolist()])
def test_a_replicates_vectors_do_not_depend_on_its_block_even_under_selection(cor):
    variables, drawn = {"X": "mvnormal(cor=R, size=20)", "Y": "dot(X, b)"}, {"b": "mvnormal(cor=R, size=20)"}
    made = sampler(variables, 37, weight="logistic(X[2])", parameters={"R": cor}, drawn=drawn)
    alone, among = made.sample(np.array([2])), made.sample(np.arange(3)).table.part(2, 3)
    assert all(np.array_equal(column, among.columns[name]) for name, column in alone.table.columns.items())
    assert alone.table.columns["Y"] == pytest.approx(matrix_of(among, size=20) @ alone.parameters["b"][0])


def test_a_function_gets_a_vector_as_a_matrix_and_columns_have_categories():
    variables = {"X": "mvnormal(size=3) > 0", "Y": UserFunction(lambda X: X @ [1, 2, 4]), "L": "lookup(X[2], [5, 7])"}
    table = sample(variables, 50).table
    assert np.array_equal(table.columns["Y"], matrix_of(table) @ [1, 2, 4])
    assert np.array_equal(table.columns["L"], 5 + 2 * table.columns["X[2]"])


def test_a_truth_integrates_over_a_vector_and_sets_its_columns_singly():
    variables = {"X": f"mvnormal(cor={MATRIX.tolist()})", "Y": "bernoulli(logistic(1 + dot(X, [1, 0.5, 2])))"}
    settings = {"none": {}, "one": {"X[1]": 1}, "all": {"X": 0.5, "X[3]": -1}}
    plan = planned(variables, {name: {"mean": "Y", "at": at} for name, at in settings.items()})
    for name, mean, b in (("none", 1, [1, 0.5, 2]), ("one", 2, [0, 0.5, 2]), ("all", -0.25, [0, 0, 0])):
        expected = over_normal(lambda z, mean=mean, b=b: expit(mean + np.sqrt(b @ MATRIX @ b) * z))
        assert_integrated(plan.truth(plan.cells[0], name), expected)


@pytest.mark.validate
def test_a_truth_integrates_over_two_hundred_columns():
    variables = {"X": "mvnormal(cor=0.2, size=200)", "Y": "bernoulli(logistic(1 + dot(X, 0.02)))"}
    sd = 0.02 * np.sqrt(200 + 200 * 199 * 0.2)
    assert_integrated(truth(variables, {"mean": "Y"}), over_normal(lambda z: expit(1 + sd * z)), 2e-4)


def test_truths_through_a_correlated_intercept_and_slope():
    units = {"person": {"rows": 2, "variables": {"_u": "mvnormal(sd=[1, 0.5], cor=rho)"}}}
    variables, at = (
        {"X": "normal(0, 1)", "Y": "bernoulli(logistic(X + _u[1] + _u[2]*X))"},
        {"mean": "Y", "at": {"X": 2}},
    )
    estimands = {"average": at, "typical": at | {"unit": "typical"}, "set": at | {"at": {"X": 2, "_u": 0}}}
    plan = planned(variables, estimands, units=units, parameters={"rho": -0.6})
    assert_integrated(plan.truth(plan.cells[0], "average"), over_normal(lambda z: expit(2 + np.sqrt(0.8) * z)))
    for name in ("typical", "set"):
        assert plan.truth(plan.cells[0], name).value == pytest.approx(expit(2))
    plan = planned(variables, estimands, 10**5, units=units, parameters={"rho": {"draw": "uniform(-1, 1)"}})
    found, drawn = varying(plan, "average", [0, 1])
    expected = over_normal(lambda z: expit(2 + np.sqrt(2 + 2 * drawn.parameters["rho"]) * z))
    assert found[:, 0] == pytest.approx(expected, abs=3e-4)


def test_an_entry_of_a_parameter_follows_it():
    drawn = edited(WIDE, parameters__b={"draw": "mvnormal(size=3)"}, parameters__c="2*b[3]", estimands__e__truth="c")
    found, block = varying(bind(drawn), "e", [0, 1])
    assert np.array_equal(found[:, 0], 2 * block.parameters["b"][:, 2])
    one, other = (bind(edited(WIDE, parameters__b=[0, 0, last])) for last in (1, 2))
    assert other.truth(other.cells[0], "e").value == 2
    assert one.truth_key(one.cells[0], "e") != other.truth_key(other.cells[0], "e")


def test_a_vectors_definition_is_in_the_keys_of_all_that_reads_it():
    spec = edited(WIDE, methods__ols__formula="Z ~ 1", estimands={"e": {"mean": "Z"}})
    spec["selection"] = {"s": {"weight": "logistic(dot(X, 1))"}}
    one, other = bind(spec), bind(edited(spec, variables__X="mvnormal(cor=0.4, size=3)"))
    assert one.key(one.cells[0], "ols") != other.key(other.cells[0], "ols")


@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("X", lambda x, z: [*x]),
        (".", lambda x, z: [*x, z]),
        ("X + X[2] - X[1]", lambda x, z: [*x[1:]]),
        ("X*Z", lambda x, z: [*x, z, *(x * z)]),
        ("X*X", lambda x, z: [*x, x[0] * x[1], x[0] * x[2], x[1] * x[2]]),
        ("(X + Z) + I(X[1]**2)", lambda x, z: [*x, z, x[0] ** 2]),
    ],
)
def test_a_formula_takes_a_vector_as_its_columns(terms, columns):
    rows = study.simulate(WIDE)
    design = np.column_stack([np.ones(60), *columns(rows[["X[1]", "X[2]", "X[3]"]].to_numpy().T, rows.Z.to_numpy())])
    fit = study.fit(f"Y ~ {terms}", rows, engine="mle")
    expected = np.linalg.lstsq(design, rows.Y, rcond=None)[0]
    assert fit.summary().estimate.to_numpy()[: expected.size] == pytest.approx(expected, abs=1e-6)


def test_a_files_numbered_columns_are_a_vector_in_a_formula(tmp_path):
    rows = study.simulate(WIDE)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    spec = edited(
        WIDE, variables=None, population__file=str(tmp_path / "rows.csv"), estimands__e__truth={"method": "ols"}
    )
    plan, design = bind(spec), np.column_stack([np.ones(60), rows[["X[1]", "X[2]", "X[3]"]]])
    assert plan.truth(plan.cells[0], "e").value == pytest.approx(np.linalg.lstsq(design, rows.Y, rcond=None)[0][3])


@pytest.mark.parametrize(
    ("place", "given", "words"),
    [
        ("variables.X", "mvnormal(cor=[[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])", "not positive definite"),
        ("variables.X", "mvnormal(cor=-0.6, size=3)", "from -0.5 to 1"),
        ("variables.X", "mvnormal(cor=-Z, size=3)", "from -0.5 to 1"),
        ("variables.X", "mvnormal(cor=[[1, Z, 0], [Z, 1, Z], [0, Z, 1]])", "not positive definite"),
        ("variables.X", "mvnormal(cor=[[2, 0], [0, 1]])", "ones on its diagonal"),
        ("variables.X", "mvnormal(cor=[0.1, 0.2])", "a square matrix"),
        ("variables.X", "mvnormal(sd=[1, 1, Z - 1])", "sd must be 0 or more; it is -1"),
        ("variables.X", "mvnormal(sd=[1, 2], size=3)", "2 by its sd and 3 by its size"),
        ("variables.X", "mvnormal(cor=0.3)", "Add size=3"),
        ("variables.X", "mvnormal(size=2.5)", "a whole number"),
        ("variables.X", "mvnormal(mean=X[1], size=3)", "cannot depend on itself"),
        ("variables.Y", "X[4]", "X[1] to X[3]"),
        ("variables.Y", "X[0]", "X[1] to X[3]"),
        ("variables.Y", "Z[1]", "one value, not a vector"),
        ("variables.Y", "X + normal(0, 1)", "as in X[1], or sum them with dot(X, b)"),
        ("variables.Y", "normal(X, 1)", "Pick one with x[1]"),
        ("variables.Y", "dot(X, [1, 2])", "dot needs 3 weights"),
        ("variables.Y", "dot(Z, b)", "dot needs a vector"),
        ("observed.X", "Z", "X[1] to X[3]"),
        ("methods.ols.formula", "X ~ Z", "X[1] to X[3]"),
        ("methods.ols.formula", "Y ~ log(X)", "X[1] to X[3]"),
        ("methods.ols.formula", "Y ~ X[4]", "X[1] to X[3]"),
        ("estimands.e.truth", "b[4]", "b[1] to b[3]"),
    ],
)
def test_a_fault_in_a_vector_is_reported_once_at_its_place(place, given, words):
    found = faults(edited(WIDE, **{place.replace(".", "__"): given}))
    assert list(found) == [place]
    assert words in found[place]
