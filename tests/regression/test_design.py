import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given, settings
from hypothesis import strategies as st

from study.errors import StudyError
from study.regression.define import define_model
from study.regression.formula import parse_formula
from study.regression.sample import prepare
from tests.blocks import sample_of, table_of

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=60),
        "C": RNG.uniform(1, 2, 60),
        "air temp": RNG.normal(size=60),
        "k": RNG.integers(1, 4, 60),
        "a": pd.Categorical(RNG.choice(["u", "v", "w"], 60), ["w", "u", "v"]),
        "b": RNG.choice(["no", "yes"], 60),
    }
)
TABLE = table_of(FRAME, {"k": (1.0, 2.0, 3.0)})


def model_of(formula, **options):
    return define_model(formula, levels=TABLE.levels, variables=list(TABLE.columns), **options)


@pytest.mark.parametrize(
    "side",
    ["a + b", "a*b", "a:b", "0 + a", "0 + a:b + k", "a/k", "(a + b + k)**2", "`air temp`:a + b", "log(k) + I(k**2)",
     "center(k):a", "scale(k) + I(center(k)**2)", "C(k)*b", "b - 1"],
)  # fmt: skip
def test_columns_are_those_of_formulaic(side):
    expected = model_matrix(side, FRAME.drop(columns="C")).drop(columns="Intercept", errors="ignore")
    design = model_of(f"y ~ {side}").design
    np.testing.assert_allclose(design.matrix(TABLE)[0].T, expected, atol=1e-12)
    assert design.names == [name.replace("[T.", "[").replace("C(k)", "k") for name in expected.columns]


def test_a_variable_may_be_called_c_beside_the_function():
    assert model_of("y ~ C + C(k) + a:C").names == ["Intercept", "C", "k[2]", "k[3]", "a[u]:C", "a[v]:C", "sigma"]


def test_centring_is_by_replicate_and_new_rows_use_the_sample():
    sample = sample_of("y ~ scale(C)", [FRAME[:20], FRAME[20:]])
    x = sample.model.design.matrix(table_of([FRAME[:1], FRAME[:1]]), sample.table)[0]
    np.testing.assert_allclose(x[0], [(FRAME.C[0] - part.mean()) / part.std() for part in (FRAME.C[:20], FRAME.C[20:])])


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ (1 | a)", ["Intercept", "sigma", "sd[a]"]),
        ("y ~ (1|a/b) + C - 1", ["C", "sigma", "sd[a]", "sd[a:b]"]),
        ("y ~ 0 + C + (1|a)", ["C", "sigma", "sd[a]"]),
        ("y ~ C + (C | a)", ["Intercept", "C", "sigma", "sd[a]", "sd[C|a]", "cor[Intercept,C|a]"]),
        ("y ~ C + (0 + C || a) + offset(log(k))", ["Intercept", "C", "sigma", "sd[C|a]"]),
        ("y ~ . - a - `air temp` + (1 | k)", ["Intercept", "C", "b[yes]", "sigma", "sd[k]"]),
    ],
)
def test_group_terms(formula, names):
    assert model_of(formula).names == names


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ c", {}, "Did you mean 'C'"),
        ("y", {}, "one ~"),
        ("y + C ~ k", {}, "one outcome"),
        ("y | k ~ C", {}, "group term"),
        ("y ~ C + 2:k", {}, r"I\(2\*x\)"),
        ("y ~ y", {}, "both the outcome"),
        ("y ~ C(C)", {}, "fixed set of categories"),
        ("y ~ normal(0, 1)", {}, "random"),
        ("y ~ __import__('os').getcwd()", {}, "formula"),
        ("y ~ (C + k + a + b)**99", {}, "more than 20,000 terms"),
        ("y ~ " + "(" * 10_000 + "C" + ")" * 9_000, {}, "nest at most"),
        ("y ~ " + "C + " * 10_000 + "C", {}, "at most 20,000 characters"),
        ("k ~ 0 + C", {"family": "ordinal"}, "thresholds are its intercepts"),
        ("y ~ C", {"family": "ordinal"}, "no fixed set of categories"),
        ("a ~ C", {}, "holds names"),
        ("a ~ C", {"family": "bernoulli"}, "two categories"),
        ("k ~ C", {"family": "binomial"}, "needs trials"),
        ("k ~ C", {"family": "poisson", "link": "logit"}, "no link 'logit'"),
        ("y ~ C", {"priors": {"C": "normal(0, 1)"}}, r"Did you mean 'b\[C\]'"),
        ("y ~ C", {"priors": {"sigma": "uniform(-2, -1)"}}, "leaves nothing"),
        ("k ~ C", {"family": "ordinal", "recorded": "[1, 2]"}, "needs 3 numbers"),
        ("k ~ C", {"family": "ordinal", "recorded": "[1, 0, 1]"}, "no chance"),
        ("y ~ C", {"margins": {"k": [0.5, 0.2, 0.2]}}, "sum to 1"),
        ("y ~ C + (1 | a)", {"weights": "C"}, "cannot be combined"),
    ],
)
def test_faults_say_what_to_do(formula, options, message):
    with pytest.raises(StudyError, match=message):
        model_of(formula, **options)


def test_faults_come_together():
    with pytest.raises(StudyError, match="3 problems"):
        model_of("y ~ c + q", link="logit")


PIECES = [
    *"yCkab~+-*:/^()|.012`'{}[],é",
    "**",
    "||",
    "I(",
    "C(",
    "log(",
    "center(",
    "ns(",
    "poly(",
    "offset(",
    "==",
    "%in%",
    "lambda",
]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join), st.sampled_from(["y ~ ", "y ~ C + ", ""]))
def test_any_text_gives_a_model_or_our_own_error(text, start):
    try:
        sample = prepare(model_of(start + text), TABLE)
    except StudyError as error:
        assert str(error)  # noqa: PT017
    else:
        assert sample.rows.shape[0] == 4 + len(sample.model.design.names)


def test_a_formula_lists_what_it_reads():
    formula = parse_formula("log(y) ~ center(`air temp`) + C(k) + (1 | a:b)")
    assert (formula.names, formula.categorical, formula.grouping) == (
        ["y", "air temp", "k", "a", "b"],
        ["k"],
        ["a", "b"],
    )


@pytest.mark.parametrize("formula", ["y ~ C(k) + k:C", "y ~ k:C + C(k)"])
def test_a_variable_may_be_both_categories_and_a_number(formula):
    x, _ = model_of(formula).design.matrix(TABLE)
    np.testing.assert_array_equal(x, [FRAME.k == 2, FRAME.k == 3, FRAME.k * FRAME.C])


def test_a_categorical_is_the_same_term_with_and_without_its_wrapper():
    assert model_of("y ~ C(a) + a + a:k").names == model_of("y ~ a + a:k").names


@pytest.mark.parametrize(("term", "advice"), [("factor(k)", r"C\(x\)"), ("bs(k, 2)", r"ns\(x, 4\)")])
def test_a_function_from_r_is_answered_with_ours(term, advice):
    with pytest.raises(StudyError, match=advice):
        model_of(f"y ~ {term}")
