"""What a formula means where it could differ from R's in silence."""

import re

import numpy as np
import pandas as pd
import pytest

import study
from study.errors import StudyError
from study.plan.plan import bind, unpack
from study.regression.formula import parse_formula

STEP = np.arange(24)
ROWS = pd.DataFrame(
    {
        "t": STEP % 2 == 0,
        "u": STEP % 3 == 0,
        "x": np.cos(STEP),
        "z": np.sin(2 * STEP),
        "g": np.array(["a", "B", "c", "c"])[STEP // 2 % 4],
        "y": STEP**2 % 7,
    }
)


def names(side, data=ROWS, **options):
    return study.fit(f"y ~ {side}", data, engine="mle", **options).names[:-1]


@pytest.mark.parametrize(
    ("side", "rank", "deviance"),
    [  # of lm, in R 4.5.3
        ("t/x", 4, 48.297207008),
        ("t:x", 3, 48.639928241),
        ("0 + t", 2, 50.583333333),
        ("I(x > 0):z", 3, 41.395886717),
        ("t*x", 4, 48.297207008),
        ("x + t:x", 3, 48.639928241),
        ("t:u", 4, 49.875000000),
        ("t/u", 4, 49.875000000),
        ("0 + t:g", 6, 45.500000000),
        ("g/t", 6, 45.500000000),
        ("0 + x + I(z > 0)", 3, 48.474527178),
        ("t/u/x", 8, 36.383441178),
    ],
)
def test_true_and_false_span_what_they_do_in_r(side, rank, deviance):
    fit = study.fit(f"y ~ {side}", ROWS, engine="mle")
    assert len(fit.names) - 1 == rank
    assert ((ROWS.y - fit.predict(ROWS).expected.values) ** 2).sum() == pytest.approx(deviance)


def test_only_a_term_with_both_values_names_them():
    assert names("t*x") == ["Intercept", "t", "x", "t:x"]
    assert names("t/x") == ["Intercept", "t", "t[False]:x", "t[True]:x"]
    assert names("0 + I(x > 0)") == ["I(x > 0)[False]", "I(x > 0)[True]"]
    assert names("C(t)") == ["Intercept", "t[1]"]


def test_true_and_false_are_known_in_any_form_and_numbers_stay_numbers(tmp_path):
    both = ["Intercept", "t[False]:x", "t[True]:x"]
    for kind in ("boolean", object, str):
        assert names("t:x", ROWS.astype({"t": kind})) == both
    options = {"categories": {"t": [0, 1]}}
    assert names("t:x", **options) == both
    assert names("t:x", ROWS.astype({"t": int}), **options) == ["Intercept", "t:x"]
    study.fit("y ~ t:x", ROWS, engine="mle").save(tmp_path / "fit")
    assert study.load_fit(tmp_path / "fit", ROWS).names[:-1] == both
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    spec = {"grid": {"n": [20]}, "methods": {"m": {"formula": "y ~ t:x"}}, "estimands": {"e": {"mean": "y"}}}
    from_file = bind(spec | {"population": {"file": tmp_path / "rows.csv"}})
    for plan in (from_file, unpack(from_file.pack()), bind(spec | {"process": lambda: ROWS})):
        assert plan.regression(plan.cells[0], "m").model.names[:-1] == both


def test_levels_sort_without_regard_to_case():
    assert names("g") == ["Intercept", "g[B]", "g[c]"]
    fit = study.fit("y ~ 1", {"y": ["Yes"] * 9 + ["no"]}, family="bernoulli", engine="mle")
    assert fit.summary().estimate.item() == pytest.approx(np.log(9))
    assert study.summarize(ROWS, estimate="x", by="g").g.values.tolist() == ["a", "B", "c"]
    rows = study.simulate({"process": lambda: {"g": ["B", "A", "c", "a"]}, "grid": {"n": [4]}})
    assert rows.g.cat.categories.tolist() == ["a", "A", "B", "c"]


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [
        ("y ~ x + x^2", "I(x**2)"),
        ("y ~ x**3", "I(x**3)"),
        ("y ~ (x)^0.5", "I(x**0.5)"),
        ("y ~ x^-1", "I(x**-1)"),
        ("y ~ a:log(x)^2", "I(log(x)**2)"),
        ("y ~ (a:b)^2", "I((a*b)**2)"),
        ("y ~ (a + x^2)^2", "I(x**2)"),
        ("y^2 ~ x", "I(y**2)"),
        ("y ~ x + (x^2 | g)", "I(x**2)"),
    ],
)
def test_a_power_of_one_term_is_refused_with_the_remedy(formula, remedy):
    with pytest.raises(StudyError, match=re.escape(remedy)):
        parse_formula(formula)


@pytest.mark.parametrize("side", ["(a + b)^2", "(a + b)**2", "(a*b)^2", ".^2"])
def test_a_power_of_several_terms_crosses_them(side):
    assert len(parse_formula(f"y ~ {side}", ["y", "a", "b"]).terms.products) == 3
