import re

import numpy as np
import pytest

from study import limits
from study.errors import InputError, StudyError
from study.estimands.define import define_estimands
from study.estimands.estimate.variables import from_variables
from study.process.process import Definition, Process

VARIABLES = {
    "S": "categorical(male=0.5, female=0.5)",
    "Z": "bernoulli(0.5)",
    "T": "normal(p, 1)",
    "V": "ordinal(T + Z, cuts)",
}
PARAMETERS = {"cuts": [0, 1], "t": 23, "temperatures": [16, 30]}
PROCESS = Process(Definition(seed=1, parameters=PARAMETERS, drawn={"p": "beta(1, 1)"}, variables=VARIABLES))
MEAN = {"mean": "V"}


def defined(table, **others):
    return define_estimands({"e": table, **others}, PROCESS)["e"]


def test_versus_inherits_the_rest_of_at_and_pairs_lists():
    estimand = defined(MEAN | {"at": {"S": ["female", "male"], "T": [1, 2, 3], "Z": 1}, "versus": {"T": [0, 1, 2]}})
    assert estimand.coords == {"S": ["female", "male"], "T": [1, 2, 3]}
    at, versus = ({name: values.tolist() for name, values in side.items()} for side in estimand.sides)
    assert at == {"S": [1, 1, 1, 0, 0, 0], "T": [1, 2, 3] * 2, "Z": [1] * 6}
    assert versus == at | {"T": [0, 1, 2] * 2}


def test_a_setting_may_be_an_expression_of_parameters():
    estimand = defined(MEAN | {"at": {"T": "temperatures"}, "versus": {"T": "t - 1"}})
    assert estimand.coords == {"T": [16, 30]}
    assert estimand.sides[1]["T"].tolist() == [22, 22]


def test_a_list_of_truths_asks_for_each_element():
    assert defined({"parameter": "cut", "truth": "cuts"}).coords == {"element": [1, 2]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "e: needs one of mean"),
        (MEAN | {"coefficient": "T"}, "it has mean and coefficient"),
        ({"mean": "v"}, "e.mean: unknown variable 'v'. Did you mean 'V'?"),
        ({"mean": "V > 1"}, 'as in Z = "V > 1"'),
        ({"mean": "S"}, "S holds names"),
        ({"probabilities": "T"}, "T has no fixed set of categories"),
        (MEAN | {"at": {"S": "Male"}}, "e.at.S: S has no category 'Male'. Did you mean 'male'?"),
        (MEAN | {"at": {"Z": 2}}, "Z cannot be 2; its values are 0, 1"),
        (MEAN | {"at": {"T": "p"}}, "the same for all rows and replicates"),
        (MEAN | {"at": {"T": ["t", 23]}}, "listed twice"),
        (MEAN | {"at": {"V": 1}}, "e.at.V: is the outcome itself"),
        (MEAN | {"at": {"T": [1, 2]}, "versus": {"T": [1, 2, 3]}}, "has 3 values to pair with the 2 in at"),
        (MEAN | {"at": {"T": 1}, "versus": {"T": 1}}, "e.versus: is the same setting as at"),
        (MEAN | {"contrast": "ratio"}, "e.contrast: needs a second setting"),
        (MEAN | {"at": {"T": 1}, "hold": ["T"]}, "cannot hold T"),
        (MEAN | {"unit": "typical"}, "no hidden variable of a unit"),
        (MEAN | {"alternative": "less"}, "needs a null"),
        (MEAN | {"at": {"T": [1, 2]}, "truth": [1, 2, 3]}, "must be one number or a list of 2"),
        ({"coefficient": "T"}, "e.truth: is needed"),
        ({"coefficient": "T", "truth": "T"}, "T is a variable"),
        ({"coefficient": "T", "truth": "normal(0, 1)"}, "cannot draw random numbers"),
        ({"coefficient": "T", "truth": 1, "at": {"Z": 1}}, "e.at: belongs to a mean"),
        ({"expression": "exp(Z)"}, "the process does not say what Z is"),
        ({"expression": "1 + 1"}, "must give one number from other estimands"),
        (MEAN | {"at": {"T": list(range(limits.QUANTITIES)), "Z": [0, 1]}}, "Use a coarser grid"),
    ],
)
def test_a_fault_names_its_place_and_cause(table, message):
    with pytest.raises(InputError, match=re.escape(message)):
        defined(table)


def test_faults_of_several_estimands_come_together():
    with pytest.raises(InputError) as caught:
        defined(MEAN | {"at": {"t": 1, "Z": 3}}, other={"mean": "W"}, reader={"expression": "2*e"})
    assert [problem.place for problem in caught.value.problems] == ["e.at.t", "e.at.Z", "other.mean"]


def test_expressions_must_fit_together():
    with pytest.raises(InputError, match="reads itself"):
        defined({"expression": "f"}, f={"expression": "e"})
    with pytest.raises(InputError, match="different values of T"):
        defined({"expression": "a - b"}, a=MEAN | {"at": {"T": [1, 2]}}, b=MEAN | {"at": {"T": [1, 3]}})


def test_expressions_that_double_at_each_step_are_refused():
    tables = {f"{side}{k}": {"expression": f"a{k + 1} + b{k + 1}"} for side in "ab" for k in range(60)}
    with pytest.raises(InputError, match=f"at most {limits.ESTIMAND_TERMS} estimands"):
        define_estimands(tables | {"a60": MEAN, "b60": MEAN}, PROCESS)


def test_a_pymc_models_variables_answer_by_name():
    rng = np.random.default_rng(1)
    draws = {"b": rng.normal(size=(5, 2)), "curve": rng.normal(size=(5, 2)), "s": rng.normal(size=5)}
    curve = MEAN | {"at": {"T": [1, 2]}}
    assert (from_variables(defined({"parameter": "b", "truth": "cuts"}), draws) == draws["b"]).all()
    found = from_variables(defined({"expression": "curve * b[2] + s * t", "null": 0}, curve=curve), draws)
    assert found == pytest.approx(draws["curve"] * draws["b"][:, 1:] + 23 * draws["s"][:, None])
    with pytest.raises(StudyError, match="no variable 'e'"):
        from_variables(defined(curve), draws)
    with pytest.raises(StudyError, match="b has 2 values"):
        from_variables(defined({"parameter": "b", "truth": 0}), draws)
