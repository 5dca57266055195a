import ast
import re
import warnings

import numpy as np
import pytest

from study import limits
from study.data.table import Table
from study.errors import InputError
from study.expressions.evaluate import PerReplicate, TableSource, check, evaluate
from study.expressions.fuse import fused
from study.expressions.parse import parse
from study.expressions.priors import parse_prior

NAN = np.nan
COLUMNS = {
    "S": [0, 1, NAN],
    "V": [1, 3, 2],
    "G": [10, -5, 0.5],
    "x": [-1, 4, NAN],
    "air temp": [1, 2, 3],
    "S[female]:T": [7, 8, 9],
}
LEVELS = {"S": ("male", "female"), "V": (1.0, 2.0, 3.0), "G": (10.0, 0.5, -5.0)}
TABLE = Table({name: np.array(values, float) for name, values in COLUMNS.items()}, LEVELS, np.array([0, 2, 3]))
PARAMETERS = {"r": [0.1, 0.2, 0.4], "e": 0.1, "lambda": 2, "µ": 5, "a.b": 3, "p": PerReplicate(np.array([0.5, 0.7]))}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2*3 - 4/8", 6.5),
        ("-2**2 + 7 // 2 + 7 % 4", 2),
        ("lambda * µ + a.b + True", 14),
        (" 1e-1 +\n .9", 1),
        ("logistic(logit(e)) + log(exp(2)) + sqrt(abs(-9))", 5.1),
        ("minimum(3, 1, 2) + maximum(r, 0.2)", [1.2, 1.2, 1.4]),
        ("r ** 2", [0.01, 0.04, 0.16]),
        ("[[1-e, e], [e, 1-e]]", [[0.9, 0.1], [0.1, 0.9]]),
        ("lookup(2, r)", 0.4),
        ("[p, 1]", [[0.5, 1], [0.7, 1]]),
        ("[[1-p, p], [0, 1]]", [[[0.5, 0.5], [0, 1]], [[0.3, 0.7], [0, 1]]]),
    ],
)
def test_values_of_parameters(text, expected):
    np.testing.assert_allclose(evaluate(parse(text), PARAMETERS), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("e", [0.1, 0.1, 0.1]),
        ("S == 'female'", [0, 1, NAN]),
        ("S not in ['female']", [1, 0, NAN]),
        ("1 < V <= 2", [0, 0, 1]),
        ("x >= V", [0, 1, NAN]),
        ("x > 0 or V == 2", [0, 1, 1]),
        ("x > 0 and V == 2", [0, 0, NAN]),
        ("not x", [0, 0, NAN]),
        ("missing(x)", [0, 0, 1]),
        ("x ** 0", [1, 1, NAN]),
        ("where(x > 0, sqrt(x), 0)", [0, 2, NAN]),
        ("where(V > 2, 'hot', 'cold') == 'cold'", [1, 0, 1]),
        ("1 / lookup(V, r)", [10, 2.5, 5]),
        ("lookup(S, [5, 6])", [5, 6, NAN]),
        ("lookup(G, r)", [0.1, 0.4, 0.2]),
        ("lookup(V - 2, r)", [0.1, 0.4, 0.2]),
        ("lookup((V > 1) + (V > 2), r)", [0.1, 0.4, 0.2]),
        ("lookup(V, r * p)", [0.05, 0.2, 0.14]),
        ("lookup(V, lookup(S, [[1, 2, 3], [4, 5, 6]]))", [1, 6, NAN]),
        ("`air temp` + S[female]:T + p", [8.5, 10.5, 12.7]),
        ("r * V", [[0.1, 0.2, 0.4], [0.3, 0.6, 1.2], [0.2, 0.4, 0.8]]),
    ],
)
def test_values_of_rows(text, expected):
    np.testing.assert_allclose(evaluate(parse(text), PARAMETERS, TABLE), expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("x^2", "x**2"),
        ("2x", "2*x"),
        ("2(x + 1)", "2*(x + 1)"),
        ("1 if x else 2", "where("),
        ("S = 'male'", "=="),
        ("0,5", "decimal with a point"),
        ("(x + 1", "never closed"),
        ("S == female", "quotation marks: 'female'"),
        ("S == 'Female'", "unknown category 'Female'. Did you mean 'female'?"),
        ("S == 1", "compares labels with a number"),
        ("V == '1'", "without quotation marks"),
        ("2 * S", "S holds labels"),
        ("max(x, 1)", "Did you mean 'maximum'?"),
        ("np.exp(x)", "Did you mean 'exp'?"),
        ("log10(x)", "Write log(x) / log(10)."),
        ("pi*x", "Add it under [parameters]."),
        ("log(x, 2)", "Write log(x)"),
        ("r[1]", "lookup(position, r)"),
        ("r + [1, 2]", "same length"),
        ("lookup(V, [1, 2])", "lookup needs 3 values, one for each category of V; it got 2."),
        ("lookup(x, r)", "x has none"),
        ("lookup(3, r)", "from 0 to 2"),
        ("normal(0, 1)", "must not be random"),
        ("lag(x, 0)", "[units]"),
        ("1 / 0", "no finite value"),
        ("1e999", "1e308"),
        ("9**9**9", "no finite value"),
        ("__import__('os')", "unknown function"),
        ("(1).real", "no meaning"),
        ("[x for x in r]", "cannot be read"),
        pytest.param("(" * 10_000 + "1" + ")" * 10_000, "within each other", id="brackets"),
        pytest.param("-" * 40_000 + "1", "within each other", id="signs"),
        pytest.param("x+" * 20_000 + "1", "within each other", id="terms"),
        pytest.param("x**" * 10_000 + "1", "within each other", id="powers"),
        pytest.param("9" * 9000, "", id="digits"),
        pytest.param("1" * (limits.EXPRESSION_LENGTH + 1), "the limit is 50,000", id="length"),
        pytest.param("0 < (" * 60 + "x" + ") < 2" * 60, "chain", id="chains"),
    ],
)
def test_faults_say_what_to_do(text, words):
    with pytest.raises(InputError, match=re.escape(words) or "."):
        evaluate(parse(text), PARAMETERS, TABLE)


def test_the_deepest_expressions_allowed_can_be_evaluated():
    depth = limits.EXPRESSION_DEPTH - 2
    for text, expected in (("V" + "+V" * depth, depth + 1), ("abs(" * depth + "V" + ")" * depth, 1)):
        assert evaluate(parse(text), {}, TABLE)[0] == expected
        assert parse(text).canonical


def test_every_unknown_name_is_marked_where_it_stands():
    with pytest.raises(InputError) as raised:
        evaluate(parse(" µ*lamda + `air tmp`"), PARAMETERS, TABLE)
    first, second = raised.value.problems
    assert (first.span, first.message) == ((3, 8), "unknown name 'lamda'. Did you mean 'lambda'?")
    assert second.span == (11, 20)


def test_an_expression_knows_its_names_and_its_canonical_form():
    expression = parse("normal(exp + log(`a b`), sd=1.0)")
    assert expression.names == {"exp", "a b"}
    assert expression.is_random
    assert expression.canonical == parse(" normal( (exp)+log(`a b`), sd = 1 )").canonical
    assert expression.canonical != parse("normal(exp - log(`a b`), sd=1)").canonical


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("normal(sd=2*e, mean=µ)", "normal(5, 0.2)"),
        ("student_t(3, min=0)", "student_t(3, 0, 1, min=0)"),
        ("uniform(min=-1, max=2)", "uniform(-1, 2)"),
    ],
)
def test_priors_read_parameters_and_keywords(text, shown):
    assert str(parse_prior(text, PARAMETERS)) == shown


@pytest.mark.parametrize(
    "text", ["2*normal(0, 1)", "poisson(2)", "normal(normal(0, 1), 1)", "normal(0)", "normal(0, 0)", "3"]
)
def test_a_prior_is_one_continuous_distribution(text):
    with pytest.raises(InputError):
        parse_prior(text, {})


@pytest.mark.parametrize(
    "text",
    [
        "1 - 0.1*K",
        "0.3 + X*0.7 - 2",
        "X + 1 + 2 - K",
        "0.1*X - 0.2*K + X*K - 3 + K/3 + 0.7*(X - 1) - X + 1e-3*X*X + 5*K",
        "logistic(1 + log(K)) + logistic(-1000*K)",
    ],
)
def test_a_fused_expression_is_rounded_as_it_was_written(text):
    columns = {"X": np.random.default_rng(3).normal(size=110), "K": np.arange(110.0) % 11}
    node, source = check(parse(text), {}, {}, columns), TableSource({}, Table(columns, {}, np.array([0, 110])))
    with np.errstate(all="ignore"):
        found, expected = fused(node).evaluate(source), node.evaluate(source)
    np.testing.assert_allclose(found, expected, rtol=1e-14 * ("logistic" in text))


def test_an_expression_has_one_canonical_form_on_every_python():
    """It keys random streams, and `ast.dump` leaves out empty lists from Python 3.13 on."""
    assert parse("exp( x )").canonical == "Call(Name('exp', Load()), [Name('x', Load())], [])"


def test_parsing_is_silent_and_never_ignores_other_warnings(monkeypatch):
    """Another thread's `catch_warnings` would keep any filter that it met meanwhile."""

    def warning_parse(*arguments, **keywords):
        warnings.warn("from another thread", stacklevel=1)
        return real(*arguments, **keywords)

    real = ast.parse
    with monkeypatch.context() as patch, warnings.catch_warnings(record=True, action="always") as caught:
        patch.setattr(ast, "parse", warning_parse)
        parse("x > 731and x < 732")
    assert [str(each.message) for each in caught] == ["from another thread"]
