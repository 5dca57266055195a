"""A Series, DataFrame or DataArray is matched by label or refused, wherever one is taken."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import study
from study.data.labelled import arranged
from study.errors import StudyError
from study.methods.function_method import _in_order
from study.plan.plan import bind

COORDS = {"T": [30, 16, 23], "S": ["male", "female"]}
VALUES = xr.DataArray(np.arange(6.0).reshape(3, 2), COORDS)
SHUFFLED = VALUES.sel(T=[16.0, 23.0, 30.0], S=["female", "male"])
ROWS = pd.DataFrame({"g": np.tile([0, 1], 20), "y": np.tile([-1, 0, 1, 2], 10), "x": np.arange(40.0)})


@pytest.mark.parametrize(
    "value",
    [
        SHUFFLED,
        SHUFFLED.transpose(),
        SHUFFLED.to_pandas(),
        SHUFFLED.to_pandas().T.rename_axis(index=None, columns=None),
        SHUFFLED.to_series().iloc[::-1],
        SHUFFLED.stack(point=["S", "T"]),
        SHUFFLED.expand_dims(other=["only"]),
        xr.DataArray(VALUES.values.T, dims=("S", "T")),
        pd.DataFrame(VALUES.values),
    ],
)
def test_axes_are_found_by_name_or_by_label(value):
    np.testing.assert_array_equal(arranged(value, COORDS), VALUES)


def test_draws_keep_their_order_whatever_their_labels():
    draws = xr.DataArray(np.arange(6.0).reshape(2, 3), {"chain": [1, 0], "draw": [9, 7, 8]})
    expected = 10 * np.arange(6.0)[:, None, None] + VALUES.values
    for value in (SHUFFLED + 10 * draws, (SHUFFLED + 10 * draws).stack(sample=["chain", "draw"])):
        np.testing.assert_array_equal(arranged(value, COORDS, leading=True), expected)


@pytest.mark.parametrize(
    ("value", "labels", "expected"),
    [
        (pd.Series([5, 6]), [0, 1], [5, 6]),
        (pd.Series([5, 6]), [1, 2], [5, 6]),
        (pd.Series([5, 6]), ["b", "a"], [5, 6]),
        (pd.Series([5, 6]), [1, 0], "could mean positions"),
        (pd.Series([5, 6]).rename_axis("g"), [1, 0], [6, 5]),
        (pd.Series([5, 6], pd.RangeIndex(1, -1, -1)), [0, 1], [6, 5]),
        (pd.Series([5, 6], pd.RangeIndex(1, 3)), [0, 1], "labels must be"),
        (pd.Series([5, 6], [True, False]), [0.0, 1.0], [6, 5]),
        (pd.Series([5, 6], [0.1 * 3, 0.1]), [0.1, 0.3], [6, 5]),
        (pd.Series([5, 6], ["a", "a"]), ["a", "b"], "labels must be"),
        (pd.Series([5], ["a"]), ["a", "b"], "labels must be"),
        (pd.Series([5, 6, 7], ["a", "b", "c"]), ["a", "b"], "labels must be"),
    ],
)
def test_only_the_default_index_goes_by_position(value, labels, expected):
    if isinstance(expected, str):
        with pytest.raises(StudyError, match=expected):
            arranged(value, {"g": labels})
    else:
        assert arranged(value, {"g": labels}).tolist() == expected


def estimate(formula="y ~ 1", data=ROWS, **options):
    return study.fit(formula, data, engine="mle", **options).summary().estimate.iloc[0]


@pytest.mark.parametrize("categories", [None, {"g": [0, 1]}, {"g": [1, 0]}])
def test_margins_of_a_fit(categories):
    shares = pd.Series([0.8, 0.2], pd.RangeIndex(1, -1, -1))
    for given in (shares, shares.to_frame("share"), shares.to_xarray()):
        assert estimate(margins={"g": given}, categories=categories) == pytest.approx(0.8)


def test_chances_of_being_recorded():
    chances = pd.DataFrame([[0.9, 0.1], [0.3, 0.7]], ["no", "yes"], ["no", "yes"])
    options = {"formula": "said ~ 1", "data": {"said": ["no", "yes", "no", "no", "yes"] * 4}, "family": "bernoulli"}
    log_odds = 0.0  # 0.4 = 0.1 (1 − p) + 0.7 p
    for given in (chances.iloc[::-1], chances.iloc[:, ::-1], chances.rename_axis(index="true").T):
        assert estimate(**options, recorded=given) == pytest.approx(log_odds, abs=1e-6)
    assert estimate(**options, recorded=pd.Series({"yes": 0.2, "no": 0.6})) == pytest.approx(np.log(2), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margins": {"g": pd.Series([0.8, 0.2])}, "categories": {"g": [1, 0]}}, "margins.g: its index 0, 1"),
        ({"margins": {"g": pd.Series({1: 0.8, 2: 0.2})}}, r"margins.g: its labels must be these, each once \(g: 0, 1"),
        ({"margins": {"h": pd.Series({1: 0.8, 0: 0.2})}}, "margins.h: unknown variable"),
        ({"formula": "g ~ 1", "family": "bernoulli", "recorded": pd.Series({"a": 1, "b": 1})}, "recorded: its labels"),
        ({"parameters": {"w": pd.Series({1: 4, 0: 1})}, "weights": "lookup(g, w)"}, "parameters.w: this takes a plain"),
        ({"parameters": {"w": pd.Series([4, 1])}, "weights": "lookup(g, w)", "categories": {"g": [1, 0]}}, "its index"),
        ({"categories": {"g": pd.Series({"yes": 1, "no": 0})}}, "categories.g: this takes a plain list"),
        ({"values": {"Intercept": pd.Series({"a": 1, "b": 2})}}, "values.Intercept: this takes a plain list"),
        ({"weights": ROWS.x[::-1]}, "weights: its index is not the data's"),
        ({"frequencies": ROWS.x[::-1].to_xarray()}, "frequencies: its index is not the data's"),
        ({"data": {"y": ROWS.y[::-1], "g": ROWS.g, "x": ROWS.x.to_numpy()}}, "column 'x': its rows cannot be matched"),
        ({"data": {"y": ROWS.y[20:], "x": pd.Series(np.arange(20.0))}}, "column 'x': its rows cannot be matched"),
    ],
)
def test_what_a_fit_cannot_match_is_refused(options, message):
    with pytest.raises(StudyError, match=message):
        estimate(**options)


def test_columns_and_rows_go_by_label():
    for y in (ROWS.y[::-1], ROWS.y[::-1].to_xarray()):
        assert estimate("y ~ g", {"y": y, "g": ROWS.g}) == pytest.approx(0)
    fit = study.fit("y ~ g + x", ROWS, engine="mle", categories={"g": ROWS.g[1:].drop_duplicates()})
    expected = fit.predict(ROWS.loc[[5]]).expected.item()
    assert fit.predict(ROWS.loc[5][::-1]).expected.item() == expected
    assert fit.predict({"g": ROWS.g[:8], "x": ROWS.x[7::-1]}).expected.sel(row=5).item() == pytest.approx(expected)


def spec(**changes):
    method = {"formula": "Y ~ 1", "engine": "mle"} | changes.pop("method", {})
    variables = {"G": "bernoulli(0.5)", "Y": "G + normal(0, 0.001)"}
    return {
        "variables": variables,
        "grid": {"n": [40]},
        "methods": {"m": method},
        "estimands": {"e": {"mean": "Y"}},
    } | changes


def first_answers(document):
    plan = bind(document)
    return plan.compute(plan.cells[0], ["m"], [0])["m"]


def test_a_spec_matches_margins_and_takes_levels_from_a_column():
    document = spec(method={"margins": {"G": pd.Series({1: 0.8, 0: 0.2})}}, grid={"n": ROWS.x[30:32].astype(int)})
    assert first_answers(document).estimates["e"]["estimate"].item() == pytest.approx(0.8, abs=0.001)
    assert bind(document).axes["n"] == [30, 31]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"w": pd.Series({1: 4, 0: 1})}}, "parameters.w: this takes a plain list"),
        ({"selection": {"s": {"by": "G", "shares": pd.Series({1: 0.8, 0: 0.2})}}}, "selection.s.shares: this takes"),
        ({"method": {"recorded": pd.DataFrame(np.eye(2), [1, 0])}}, "methods.m.recorded: this takes"),
        ({"method": {"margins": {"G": pd.Series([0.5, 0.5], [1, 1])}}}, "holds a label twice"),
        ({"estimands": {"e": {"mean": "Y", "at": {"G": [1, 0]}, "truth": pd.Series([0, 1])}}}, "e.truth: its index 0"),
    ],
)
def test_what_a_spec_cannot_match_is_refused(changes, message):
    with pytest.raises(StudyError, match=message):
        bind(spec(**changes))


def test_what_a_method_returns():
    def answered(function):
        estimands = {"e": {"mean": "Y", "at": {"G": [1, 0]}}}
        return first_answers(spec(methods={"m": {"function": function}}, estimands=estimands))

    for function in (
        lambda data: {"e": {"estimate": data.groupby("G").Y.mean(), "df": pd.Series({"residual": 38})}},
        lambda data: {"e": {"draws": pd.DataFrame({0: np.zeros(9), 1: np.ones(9)}).rename_axis(columns="G")}},
    ):
        np.testing.assert_allclose(answered(function).estimates["e"]["estimate"], [[1, 0]], atol=0.01)
    failed = answered(lambda data: {"e": {"estimate": pd.Series({"a": 1.0, "b": 0.0})}})
    assert "'estimate' of 'e': its labels must be these, each once (G: 1, 0)" in failed.fits["reason"][0]


def test_the_coordinates_of_a_pymc_model():
    model = SimpleNamespace(named_vars_to_dims={"e": ("level",)}, coords={"level": (16, 23, 30)})
    found = _in_order({"e": np.array([[1.6, 2.3, 3.0]] * 4)}, model, {"e": SimpleNamespace(coords={"T": [30, 16, 23]})})
    assert found["e"].tolist() == [[3.0, 1.6, 2.3]] * 4


def test_what_a_variable_or_a_process_returns():
    def rows(function):
        return study.simulate(spec(variables={"G": "bernoulli(0.5)", "Y": function}))

    for function in (lambda G: pd.Series(2.0 * G), lambda G: pd.Series({1: 2.0, 0: 0.0}).loc[G]):
        assert (rows(function).eval("Y == 2*G")).all()
    assert len(rows(lambda n, rng: ROWS.x.sample(n, replace=True, random_state=rng))) == 40
    with pytest.raises(StudyError, match="may not be in the rows' order"):
        rows(lambda G: pd.Series(2.0 * G).sort_values())
    with pytest.raises(StudyError, match="different indexes"):
        study.simulate(spec(variables={}, process=lambda: {"G": ROWS.g, "Y": ROWS.y[::-1]}))
    with pytest.raises(StudyError, match="this takes a plain list"):
        study.simulate(spec(parameters={"w": [1, 2]}, method={"weights": "lookup(G, w)"}), w=pd.Series({1: 4, 0: 1}))
