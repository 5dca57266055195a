import pytest

import study
from study.errors import InputError, StudyError
from study.measures.definitions import MEASURES
from study.plan.plan import bind
from study.plan.validation.rules import RESULT_NAMES
from tests.plan.studies import EXPERIMENTS, LINE, THERMAL, edited, faults


def test_a_faulty_variable_does_not_hide_the_fault_of_a_scheme_that_reads_it(tmp_path):
    text = (EXPERIMENTS / "selection_bias.toml").read_text()
    path = tmp_path / "survey.toml"
    path.write_text(text.replace("b_temp*T", "0.37*Temp").replace("0.8, 0.9]", "0.8]").replace("b_temp", "slope"))
    with pytest.raises(InputError) as caught:
        bind(path)
    assert str(caught.value).splitlines()[:5] == [
        f"{path} has 2 problems:",
        "  variables.V: unknown name 'Temp'. Did you mean 'T'?",
        "      ordinal(0.37*Temp + 0.88*C - 0.16*(S == 'female'), cuts)",
        "                   ^^^^",
        "  selection.extremes.weight: lookup needs 7 values, one for each category of V; it got 6.",
    ]


def test_faults_of_every_section_come_in_one_report():
    spec = edited(
        THERMAL,
        replicatons=5,
        level=95,
        parameters__loop="2*loop",
        variables__C="lognormal(0.25 - 0.04*T 0.15)",
        grid__n=[100, 2.5],
        variables__A="normal(B, 1)",
        variables__B="normal(A, 1)",
        variables__W="ordinal(T, [2, 1])",
        selection__extremes__wieght="1",
        selection__nobody={"weight": "T > 1000"},
        methods__ordinal__priors__b="normal(0, -1)",
        methods__other={"formula": "V ~ Z", "famly": "ordinal"},
        estimands__mean_vote__at__S="mail",
    )
    assert set(faults(spec)) == {
        "replicatons",
        "level",
        "parameters.loop",
        "variables.C",
        "variables.A",
        "variables.W",
        "grid.n",
        "selection.extremes.wieght",
        "selection.nobody.weight",
        "methods.ordinal.priors.b",
        "methods.other.famly",
        "methods.other.formula",
        "estimands.mean_vote.at.S",
    }


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"variables__V": {"a": 1}}, "variables.V"),
        ({"variables__V": "ordinal(T, "}, "variables.V"),
        ({"variables__S": "categorical(male=0.5 female=0.5)"}, "variables.S"),
        ({"variables__V": "absent.py:vote"}, "variables.V"),
        ({"parameters__cuts": {"drew": "1"}}, "parameters.cuts"),
        ({"parameters__cuts": "[1, 2"}, "parameters.cuts"),
        ({"parameters__response": [[1, 2], [3]]}, "parameters.response"),
        ({"grid__n": []}, "grid.n"),
        ({"population__file": "absent.csv"}, "population.file"),
        ({"methods__ordinal__engine": "stan"}, "methods.ordinal.engine"),
    ],
)
def test_a_fault_is_not_reported_again_as_its_consequences(change, place):
    assert all(found.startswith(place) for found in faults(edited(THERMAL, **change)))


@pytest.mark.parametrize(
    ("change", "place", "words"),
    [
        ({"grid": None}, "grid.n", "sample size is needed"),
        ({"grid": None, "n": 30}, "n", "belongs under [grid]"),
        ({"grid": None, "parameters__n": 30}, "parameters.n", "belongs under [grid]"),
        ({"grid__n": [30, 30.0]}, "grid.n", "listed twice"),
        ({"grid__n": ["30"]}, "grid.n", "whole number"),
        ({"grid__bb": [1, 2]}, "grid.bb", "Did you mean 'b'?"),
        ({"grid__seed": [1, 2]}, "grid.seed", "nothing in the spec uses"),
        ({"grid__case": {"A": {"n": 5}}}, "grid.case", "set by grid.n too"),
        ({"grid__case": {"A": {"c": 5}, "B": {"b": 1}}}, "grid.case.B", "does not set c"),
        ({"grid__width": [1, 2], "variables__X": "normal(0, width)"}, "grid.width", "another name"),
        ({"grid__method": [1, 2], "variables__X": "normal(0, method)"}, "grid.method", "another name"),
        ({"grid__s": [1, -1], "variables__X": "normal(0, s)"}, "variables.X", "(At s = -1.)"),
        ({"parameters__b": "normal(0, 1)"}, "parameters.b", "draw"),
        ({"parameters__b": "efect", "parameters__effect": 1}, "parameters.b", "Did you mean 'effect'?"),
        ({"parameters__b": "c", "parameters__c": "b"}, "parameters.b", "depends on itself"),
        ({"parameters__b": float("nan")}, "parameters.b", "finite"),
        ({"variables": None}, "variables", "there are none"),
        ({"variables__X": "normal(Y, 1)"}, "variables", "X"),
        ({"methods__ols__seed": 3}, "methods.ols.seed", "top of the spec"),
        ({"methods__formula": "Y ~ X"}, "methods.formula", "[methods.first]"),
        ({"methods__ols__draws": 100}, "methods.ols.draws", "makes no draws"),
        ({"methods__ols__function": "a.py:f"}, "methods.ols", "exactly one of"),
        ({"methods__ols__estimands": ["slop"]}, "methods.ols.estimands", "Did you mean 'slope'?"),
        ({"methods__mean": {"formula": "Y ~ 1"}}, "methods.mean", "can answer no estimand"),
        ({"methods__mean": {"formula": "Y ~ 1", "estimands": "slope"}}, "methods.mean.estimands", "no parameter 'X'"),
        ({"estimands__slope__coefficient": "x"}, "estimands.slope", "Did you mean 'X'?"),
        ({"estimands__slope__truth": {"method": "osl"}}, "estimands.slope.truth", "unknown method"),
        (
            {"estimands__slope__truth": {"method": "ols"}, "parameters__b": {"draw": "normal(0, 1)"}},
            "estimands.slope.truth",
            "drawn",
        ),
        ({"estimands__a/b": {"truth": 1}}, "estimands.a/b", "cannot be a name"),
        ({"estimands__m": {"mean": "Y", "at": {"X": {"from": 0, "to": 1}}}}, "estimands.m.at.X", "three numbers"),
        ({"grid__xs": [[0, 1], [0, 2]], "estimands__m": {"mean": "Y", "at": {"X": "xs"}}}, "estimands.m", "differ"),
        ({"selection__s": {"weight": "0*X"}}, "selection.s.weight", "can never fill"),
        ({"selection__s": {"by": "X"}}, "selection.s", "both by and shares"),
        ({"selection__s": {"weight": "Y > 0"}, "methods__ols__weights": "design"}, "methods.ols.weights", "no chance"),
        ({"grid__selection": ["random"]}, "grid.selection", "[selection.NAME]"),
        ({"labels__slpe": "Slope"}, "labels.slpe", "Did you mean 'slope'?"),
        ({"precision__power": 0.01}, "precision.power", "null"),
        ({"population__replace": True}, "population", "with a file"),
    ],
)
def test_a_fault_names_its_place_and_remedy(change, place, words):
    found = faults(edited(LINE, **change))
    assert len(found) == 1
    assert next(iter(found)).startswith(place)
    assert words in next(iter(found.values()))


def test_no_axis_can_take_the_name_of_a_measure(tmp_path):
    summary = study.run(edited(LINE, estimands__slope__null=0), tmp_path, replications=3, jobs=1).summary["slope"]
    assert {*MEASURES, *(name.removesuffix("_mcse") for name in summary)} <= RESULT_NAMES


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"[variables]\nX = normal(0, 1)\n", "line 2: this is not valid TOML.*double quotes"),
        (b"seed = 1\nseed = 2\n", "only once"),
        ("title = 'é'".encode("cp1252"), "not UTF-8"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_is_no_toml(tmp_path, content, words):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(StudyError, match=words):
        bind(tmp_path / "a.toml")


def test_a_spec_as_windows_saves_it_is_the_same_spec(tmp_path):
    text = (EXPERIMENTS / "first.toml").read_text()
    (tmp_path / "a.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert bind(tmp_path / "a.toml").spec == bind(EXPERIMENTS / "first.toml").spec
