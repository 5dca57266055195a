"""Each option of the record reaches the storage key, `study.fit`, its saved fit, and `study fit`."""

import inspect
import pickle
import shlex
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import study
from study.cli import main
from study.methods.method import Meanings
from study.plan.plan import bind
from study.spec.options import CODE_KINDS, WRITTEN_KINDS, FitOptions, MethodOptions, Option


def first(data, k=0):
    return {"level": {"estimate": k}}


def second(data, k=0):
    return {"level": {"estimate": k + 1}}


class Example(NamedTuple):
    """The other options that an option needs, a value to change it to, and that as a flag."""

    base: dict[str, Any]
    value: Any
    flag: str = ""


# The formulas read every variable, so that a key cannot change only because the method sees other columns.
LINEAR = {"formula": "K ~ X + B + W"}
BINARY = {"formula": "B ~ X", "family": "bernoulli"}
GRID = {"formula": "B ~ 1", "family": "bernoulli", "engine": "grid"}
UNKNOWNS = {"priors": {"Intercept": "normal(0, 5)"}}
EXAMPLES = {
    "likelihood": Example(
        UNKNOWNS | {"likelihood": {"K": "normal(Intercept, 2)"}},
        {"K": "normal(Intercept, 3)"},
        "--likelihood 'K=normal(Intercept, 3)'",
    ),
    "log_likelihood": Example(
        UNKNOWNS | {"log_likelihood": "-(K - Intercept)**2"},
        "-(K - Intercept)**4",
        "--log-likelihood '-(K - Intercept)**4'",
    ),
    "formula": Example(LINEAR, "K ~ X * B + W"),
    "function": Example({"function": first}, second),
    "model": Example({"model": first}, second),
    "options": Example({"function": first}, {"k": 1}),
    "estimands": Example(LINEAR, ["level"]),
    "family": Example(LINEAR | {"link": "log", "engine": "mle"}, "poisson", "--family poisson"),
    "link": Example(BINARY, "probit", "--link probit"),
    "trials": Example(LINEAR | {"family": "binomial", "trials": "9"}, "12", "--trials 12"),
    "categories": Example(BINARY | {"family": "ordinal"}, [0, 1, 2], "--categories 0,1,2"),
    "priors": Example(LINEAR, {"b": "normal(0, 1)"}, "--prior 'b=normal(0, 1)'"),
    "center_priors": Example(LINEAR, False, "--no-center-priors"),
    "recorded": Example(BINARY, [1, 0.5], "--recorded 1,0.5"),
    "censored": Example(LINEAR, "K > 4", "--censored 'K > 4'"),
    "weights": Example(LINEAR, "W", "--weights W"),
    "margins": Example(LINEAR, {"B": [0.3, 0.7]}, "--margins B=0.3,0.7"),
    "frequencies": Example(LINEAR, "W", "--frequencies W"),
    "engine": Example(LINEAR, "laplace", "--engine laplace"),
    "draws": Example(LINEAR, 500, "--draws 500"),
    "estimate": Example(LINEAR, "mean"),
    "interval": Example(LINEAR, "hdi", "--interval hdi"),
    "se": Example(LINEAR | {"engine": "mle"}, "robust", "--se robust"),
    "reml": Example({"formula": "K ~ X + B + (1 | W)", "engine": "mle"}, False, "--no-reml"),
    "values": Example(GRID, {"Intercept": [0.1, 0.2]}, "--values Intercept=0.1,0.2"),
    "parameters": Example(LINEAR, {"k": 2}, "--parameter k=2"),
    "level": Example(LINEAR, 0.9, "--level 0.9"),
    "seed": Example(LINEAR, 2, "--seed 2"),
}
SPEC = {
    "variables": {"X": "normal(0, 1)", "B": "bernoulli(0.5)", "W": "1 + poisson(1)", "K": "1 + binomial(5, 0.5)"},
    "grid": {"n": [40]},
    "estimands": {"level": {"parameter": "Intercept", "truth": 0}, "slope": {"coefficient": "X", "truth": 0}},
}
OF_CODE = [
    (name, kind) for name, option in MethodOptions.declared().items() for kind in CODE_KINDS if kind in option.kinds
]


def plan_of(method):
    other = {"formula": "K ~ X"}  # so that each estimand is answered
    return bind(SPEC | {"methods": {"m": method, "other": other}})


def key(method):
    plan = plan_of(method)
    return plan.key(plan.cells[0], "m")


@pytest.fixture(scope="module")
def rows():
    return study.simulate(SPEC)


@pytest.mark.parametrize("name", MethodOptions.model_fields)
def test_each_option_changes_the_key_unless_its_field_says_otherwise(name):
    base, value, _ = EXAMPLES[name]
    assert (key(base) != key(base | {name: value})) == MethodOptions.declared()[name].in_key


@pytest.mark.parametrize(("name", "kind"), [each for each in OF_CODE if each[0] not in ("function", "model")])
def test_each_option_that_a_users_code_takes_changes_its_key(name, kind):
    base = {kind: first}
    assert (key(base) != key(base | {name: EXAMPLES[name].value})) == MethodOptions.declared()[name].in_key


def test_only_the_list_of_estimands_stays_out_of_the_key():
    assert [name for name, option in FitOptions.declared().items() if not option.in_key] == ["estimands"]


@pytest.mark.parametrize("name", FitOptions.keywords())
def test_each_keyword_is_saved_and_keyed(name, rows, tmp_path):
    base, value, _ = EXAMPLES[name]
    assert inspect.signature(study.fit).parameters[name].default == FitOptions.model_fields[name].default
    before = study.fit(data=rows, **base)._bound
    study.fit(data=rows, **base | {name: value}, file=tmp_path / "a.fit")
    after = study.load_fit(tmp_path / "a.fit")._bound
    assert getattr(after.options, name) == value
    assert after.model_key != before.model_key


@pytest.mark.parametrize("name", FitOptions.keywords())
def test_each_keyword_has_a_flag(name, tmp_path, monkeypatch):
    class Called(Exception):
        pass

    def fit(formula, data, file, **keywords):
        raise Called(keywords)

    monkeypatch.setattr("study.api.fit.fit", fit)
    pd.DataFrame({"B": [0, 1]}).to_csv(tmp_path / "a.csv")
    _, value, flag = EXAMPLES[name]
    formula = [] if name in WRITTEN_KINDS else ["B ~ 1"]
    (keywords,) = (
        CliRunner().invoke(main, ["fit", *formula, str(tmp_path / "a.csv"), *shlex.split(flag)]).exception.args
    )
    defaults = {each: FitOptions.defaults()[each] for each in FitOptions.keywords()}
    assert keywords == defaults | {name: {"B": value} if name == "categories" else value}
    assert FitOptions.declared()[name].help


class Later(FitOptions):
    """As if three options had been added."""

    trim: float | None = None
    subset: Annotated[str | None, Option(is_expression=True)] = None
    note: Annotated[str, Option(in_key=False, in_fit=False)] = ""


def test_a_later_option_enters_keys_only_when_it_is_set():
    plan = plan_of(LINEAR)
    method = plan.method(plan.cells[0], "m")
    meanings = Meanings(lambda text: ["resolved", getattr(text, "text", text)], str, str)

    def identity(**given):
        return method.bind(Later(**LINEAR, draws=1000, **given), method.scope).identity(meanings)

    assert identity() == identity(trim=None, note="a") == method.identity(meanings)
    assert identity(trim=5) == [*identity(), {"trim": 5}]
    assert identity(subset="k")[-1] == {"subset": {"subset": ["resolved", "k"]}}
    assert Later.of("y ~ x").stored() == FitOptions.of("y ~ x").stored()
    assert Later.of("y ~ x", trim=5).stored() == FitOptions.of("y ~ x").stored() | {"trim": 5}


def test_a_pickle_that_lacks_an_option_gets_its_default():
    options = MethodOptions(formula="y ~ x")
    del vars(options)["draws"]
    assert pickle.loads(pickle.dumps(options)).draws == 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "lapalce"}, "engine: must be 'auto', .*Did you mean 'laplace'"),
        ({"draws": 5}, "draws: must be at least 10; it got 5"),
        ({"level": 95}, "level: must lie between 0 and 1, as in 0.95"),
        ({"se": "clustered", "interval": "widest"}, r"(?s)2 problems.*'hdi'.*'cluster\(variable\)'"),
        ({"parameters": {"k": "two"}}, "parameters.k: must be a number or a list of numbers"),
        ({"famly": "poisson"}, "famly.*Did you mean 'family'"),
        ({"estimate": "mean"}, "estimate"),
        (GRID | {"values": {"Intercept": [np.inf]}}, "values.Intercept: must be a list of finite numbers"),
    ],
)
def test_a_bad_keyword_is_explained(options, message, rows):
    with pytest.raises(study.StudyError, match=message):
        study.fit(data=rows, **LINEAR | options)
