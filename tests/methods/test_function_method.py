import pickle
import random
import shutil
import subprocess
import sys
import warnings

import cloudpickle
import numpy as np
import pytest
from scipy import stats

from study.plan.plan import bind, unpack
from tests.plan.studies import LINE, edited, faults


def own(function, spec=LINE, **method):
    return bind(edited(spec, methods__mine={"function": function, **method}))


def answers(plan, replicates=3, **options):
    return plan.compute(plan.cells[0], ["mine"], np.arange(replicates), **options)["mine"]


def regression(data):
    line = stats.linregress(data.X, data.Y)
    return {"slope": {"estimate": line.slope, "sd": line.stderr, "df": len(data) - 2, "p": line.pvalue}}


def test_scipys_regression_gives_our_least_squares():
    plan = own(regression, edited(LINE, estimands__slope__null=0, level=0.9))
    found = plan.compute(plan.cells[0], plan.methods, np.arange(20))
    for field in ("estimate", "sd", "lower", "upper", "p", "df"):
        np.testing.assert_allclose(*(found[m].estimates["slope"][field] for m in plan.methods), rtol=1e-6)


def test_limits_without_df_are_normal_and_given_limits_are_kept():
    def limits(**reply):
        found = answers(own(lambda data: {"slope": reply})).estimates["slope"]
        return found["lower"][0, 0], found["upper"][0, 0]

    assert limits(estimate=1, sd=2) == pytest.approx(stats.norm(1, 2).interval(0.95))
    assert limits(estimate=1, sd=2, lower=0, upper=np.inf) == (0, np.inf)
    assert np.isnan(limits(estimate=1, sd=None)).all()


def test_draws_are_summarised_as_the_method_says():
    draws = stats.expon.ppf((np.arange(20_000) + 0.5) / 20_000)
    for method, expected in (
        ({}, [np.log(2), *stats.expon.interval(0.95)]),
        ({"estimate": "mean", "interval": "hdi"}, [1, 0, stats.expon.ppf(0.95)]),
    ):
        found = answers(own(lambda data: {"slope": {"draws": draws.reshape(4, -1)}}, **method), 1).estimates["slope"]
        assert [found[field].item() for field in ("estimate", "lower", "upper")] == pytest.approx(expected, abs=2e-3)


def test_an_expression_follows_from_draws():
    spec = edited(LINE, estimands__other={"truth": 0}, estimands__gap={"expression": "slope - other"})
    draws = np.arange(100.0)
    found = answers(own(lambda data: {"slope": {"draws": draws + 2}, "other": {"draws": draws}}, spec), 1)
    assert [found.estimates["gap"][field].item() for field in ("estimate", "sd", "lower")] == [2, 0, 2]


def test_arguments_come_by_name():
    seen = []

    def function(rows, level, b, sizes, n, label, trim, options, parameters, default=7):
        seen.append((level, b, sizes.tolist(), n, label, list(trim), options, parameters["b"], default))
        trim.append(0)
        sizes[0] = 0
        return {"slope": {"estimate": b}}

    spec = edited(LINE, parameters={"b": {"draw": "normal(0, 1)"}, "sizes": [4, 8], "label": "skewed"})
    found = answers(own(function, spec, options={"trim": [1]}), strict=True).estimates["slope"]
    assert seen == [(0.95, b, [4, 8], 30, "skewed", [1], {"trim": [1]}, b, 7) for b in found["truth"][:, 0]]
    assert len(set(found["truth"][:, 0])) == 3


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda: 0, {}, "first argument"),
        (lambda data, bb: 0, {}, "needs 'bb'.*Did you mean 'b'"),
        (lambda data, trim=0: 0, {"trimm": 1}, "no option 'trimm'. Did you mean 'trim'"),
    ],
)
def test_a_signature_that_cannot_be_met_is_a_fault(function, options, words):
    with pytest.raises(Exception, match=f"methods.mine.function: .*{words}"):
        own(function, options=options)


def test_random_numbers_depend_on_the_replicate_alone():
    def function(data, rng):
        return {"slope": {"estimate": rng.random(), "sd": np.random.random(), "p": random.random()}}

    plan, state = own(function), np.random.get_state()[1].copy()
    block, single = (plan.compute(plan.cells[0], ["mine"], r)["mine"].estimates["slope"] for r in ([0, 1, 2], [2]))
    for field in ("estimate", "sd", "p"):
        assert len(set(block[field][:, 0])) == 3
        assert block[field][2] == single[field][0]
    assert np.array_equal(np.random.get_state()[1], state)


def test_a_function_gets_the_simulated_rows_and_cannot_change_them_for_others():
    frames = []

    def vandal(data):
        frames.append(data.copy())
        data.iloc[:, :2] = 0.0
        data.loc[:, "G"] = "a"
        data.drop(columns="K", inplace=True)
        return {"slope": {"estimate": 0}}

    spec = edited(LINE, variables__G="categorical(a=0.5, b=0.5)", variables__K="bernoulli(0.5)")
    for each in (spec, edited(spec, observed__K="bernoulli(0.98)")):
        frames.clear()
        plan = own(vandal, each)
        cell, replicates = plan.cells[0], np.arange(8)
        after = plan.compute(cell, ["mine", "ols"], replicates, strict=True)["ols"].estimates["slope"]
        np.testing.assert_equal(after, plan.compute(cell, ["ols"], replicates)["ols"].estimates["slope"])
        assert all(frames[r].equals(plan.simulate(cell, r)) for r in replicates)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (None, "must return a dict"),
        ({"estimate": 1.0}, "must name an estimand"),
        ({"slope": 0.3}, "must be a dict"),
        ({"slope": {}}, "is empty"),
        ({"slope": {"estimate": 1, "se": 1}}, "Did you mean 'sd'?"),
        ({"slope": {"estimate": "1"}}, "must be numbers"),
        ({"slope": {"estimate": 1j}}, "must be numbers"),
        ({"slope": {"estimate": [1, 2]}}, "must be one number"),
        ({"slope": {"estimate": np.nan}}, "is NaN"),
        ({"slope": {"estimate": np.inf}}, "must be finite"),
        ({"slope": {"estimate": 1, "sd": -1.0}}, "not negative"),
        ({"slope": {"lower": 0.0, "upper": np.nan}}, "is NaN"),
        ({"slope": {"lower": 2.0, "upper": 1.0}}, "above its upper"),
        ({"slope": {"lower": 2.0}}, "only one limit"),
        ({"slope": {"p": 5}}, "from 0 to 1"),
        ({"slope": {"draws": [1.0]}}, "must have the shape"),
    ],
)
def test_a_malformed_answer_is_a_failed_fit(reply, words):
    found = answers(own(lambda data: reply), 1)
    assert found.fits["status"][0] == "failed"
    assert words in found.fits["reason"][0]
    assert all(np.isnan(values).all() for values in found.estimates["slope"].values())


def test_an_answer_has_its_estimands_shape():
    spec = edited(
        LINE, variables__Z="bernoulli(0.5)", estimands={"m": {"mean": "Y", "at": {"X": [0, 1, 2], "Z": [0, 1]}}}
    )
    grid = np.arange(6.0).reshape(3, 2)
    assert answers(own(lambda data: {"m": {"estimate": grid}}, spec)).estimates["m"]["estimate"][0].tolist() == [
        *range(6)
    ]
    for wrong in (grid.T, 1.0):
        assert "shape (3, 2)" in answers(own(lambda data, x=wrong: {"m": {"estimate": x}}, spec)).fits["reason"][0]


def test_exceptions_and_warnings_belong_to_their_own_replicates():
    def moody(data):
        if data.Y[0] > 0.5:
            raise ZeroDivisionError("no spread")
        if data.Y[0] < -0.5:
            warnings.warn("shaky", stacklevel=1)
        return {"slope": {"estimate": data.Y[0]}}

    plan = own(moody)
    fits = answers(plan, 20).fits
    first = np.array([plan.simulate(plan.cells[0], r).Y[0] for r in range(20)])
    assert fits["reason"].tolist() == np.where(first > 0.5, "ZeroDivisionError: no spread", "").tolist()
    assert fits["warning"].tolist() == np.where(first < -0.5, "UserWarning: shaky", "").tolist()
    assert "in moody" in fits["traceback"][first.argmax()]
    assert 'own.py", line' not in fits["traceback"][first.argmax()].replace("test_function_method.py", "")
    with pytest.raises(ZeroDivisionError):
        answers(plan, 20, strict=True)
    assert answers(own(lambda data: sys.exit(3))).fits["reason"][0] == "SystemExit: 3"


def test_an_estimand_that_a_function_leaves_out_does_not_fail_the_others():
    plan = own(regression, edited(LINE, estimands__level={"mean": "Y"}))
    found = answers(plan)
    assert np.isfinite(found.estimates["slope"]["estimate"]).all()
    assert "no answer for level" in found.fits["warning"][0]
    assert answers(plan, estimands=["level"]).fits["status"][0] == "ok"


SPEC = """
variables = { Y = "normal(0, 1)" }
grid = { n = 10 }
methods.mine.function = "code/random.py:mine"
estimands.centre.truth = 0
"""
SCRIPT = """
from __future__ import annotations
import dataclasses, random
import parts.scale

@dataclasses.dataclass
class Box:
    value: float

def mine(data):
    from late import shift
    return {"centre": {"estimate": Box(parts.scale.double(data.Y.mean()) + shift + 0 * random.random()).value}}
"""


def test_a_plan_carries_its_code_to_where_the_files_are_not(tmp_path):
    files = {"a.toml": SPEC, "code/random.py": SCRIPT, "code/late.py": "shift = 1"}
    files |= {"code/parts/scale.py": "from .two import TWO\ndouble = lambda x: TWO * x", "code/parts/two.py": "TWO = 2"}
    for name, text in files.items():
        (tmp_path / "spec" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "spec" / name).write_text(text)
    plan = bind(tmp_path / "spec" / "a.toml")
    expected = 2 * plan.simulate(plan.cells[0], 0).Y.mean() + 1
    shutil.rmtree(tmp_path / "spec")
    program = "import pickle, sys; p = pickle.load(sys.stdin.buffer); a = p.compute(p.cells[0], ['mine'], [0], True);"
    program += "print(a['mine'].estimates['centre']['estimate'].item())"
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(plan), capture_output=True, check=True)
    assert float(done.stdout) == expected
    assert answers(unpack(plan.pack())).estimates["centre"]["estimate"][0] == expected


def test_a_function_from_the_users_own_module_travels_as_its_code(tmp_path, monkeypatch):
    (tmp_path / "my_methods.py").write_text("def f(data): return {'slope': {'estimate': 7}}")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        packed = own(__import__("my_methods").f).pack()
        del sys.modules["my_methods"]
    assert answers(unpack(packed)).estimates["slope"]["estimate"][0] == 7


def test_a_notebooks_function_survives_pickling_and_packing():
    plan = own(lambda data, weights: {"slope": {"estimate": data.Y[:2] @ weights}}, options={"weights": np.ones(2)})
    for again in (pickle.loads(cloudpickle.dumps(plan)), unpack(plan.pack())):
        assert again.key(again.cells[0], "mine", "slope") == plan.key(plan.cells[0], "mine", "slope")
        np.testing.assert_equal(answers(again, strict=True).estimates, answers(plan).estimates)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def mean(data): pass", "has no function 'maen'. Did you mean 'mean'?"),
        ("def maen(data)", "not valid Python, at line 1"),
        ("\nimport no_such_package", "failed at line 2: ModuleNotFoundError"),
        ("raise SystemExit", "SystemExit"),
    ],
)
def test_a_file_that_does_not_load_is_a_fault(tmp_path, code, words):
    (tmp_path / "m.py").write_text(code)
    assert words in faults(edited(LINE, methods__mine={"function": f"{tmp_path}/m.py:maen"}))["methods.mine.function"]


@pytest.mark.parametrize("engine", ["importance", pytest.param("pymc", marks=pytest.mark.validate)])
def test_a_pymc_model_gives_the_conjugate_posterior(engine):
    def model(data, scale):
        import pymc as pm

        with pm.Model() as built:
            slope = pm.Normal("X", 0, scale)
            if engine == "pymc":
                pm.Logistic("unused", 0, 1)  # a prior that only chains can take
            pm.Normal("Y", slope * data.X.to_numpy(), 1, observed=data.Y)
        return built

    plan = bind(edited(LINE, methods={"mine": {"model": model, "options": {"scale": 0.3}, "draws": 4000}}))
    answered = answers(plan, strict=True)
    assert set(answered.fits["engine"]) == {engine}
    found = answered.estimates["slope"]
    for r in range(3):
        data = plan.simulate(plan.cells[0], r)
        precision = data.X @ data.X + 0.3**-2
        limits = stats.norm(data.X @ data.Y / precision, precision**-0.5).interval(0.95)
        assert [found["lower"][r, 0], found["upper"][r, 0]] == pytest.approx(limits, abs=0.17 * precision**-0.5)
