"""Labelled numbers, as Stata, SPSS and SAS store them, keep their numbers."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import study
from study.errors import StudyError
from study.plan.plan import bind, unpack
from tests.data.saving import save

AGREE = {0: "never", 10: "seldom", 25: "often", 50: "always", 98: "don't know"}
RNG, SIZE = np.random.default_rng(4), 120
X = RNG.normal(size=SIZE)
ROWS = pd.DataFrame(
    {
        "x": X,
        "use": np.array([10, 25, 50])[np.digitize(X + RNG.logistic(size=SIZE), [-0.7, 0.7])],  # nobody says never
        "sex": RNG.integers(1, 3, SIZE),
        "owns": RNG.integers(0, 2, SIZE),
        "hours": RNG.integers(5, 60, SIZE),
    }
)
ROWS.loc[:9, "use"] = 98
ROWS.loc[10:14, "hours"] = -7
ANSWERED = ROWS[10:]
LABELS = {
    "use": AGREE,
    "sex": {1: "male", 2: "female", 3: "other"},
    "owns": {0: "no", 1: "yes", 8: "not asked"},
    "hours": {-7: "varies"},
}


@pytest.fixture(scope="module", params=["dta", "sav"])
def path(request, tmp_path_factory):
    return save(ROWS, tmp_path_factory.mktemp("labels") / f"a.{request.param}", LABELS)


def codes(column):
    return {label: label.code for label in column.cat.categories}


def population(path, estimand, methods=None, **keys):
    spec = {"seed": 1, "population": {"file": path, **keys}, "grid": {"n": 60}, "estimands": {"e": estimand}}
    return bind(spec | {"methods": methods or {"m": {"formula": "use ~ 1", "family": "ordinal", "engine": "mle"}}})


def truth(plan):
    return plan.truth(plan.cells[0], "e").value


@pytest.mark.parametrize("missing", [[98, -7], ["98", "-7"], ["don't know", "varies"]])
def test_missing_matches_a_code_or_its_label(path, missing):
    frame = study.read(path, missing=missing)
    assert codes(frame.use) == {"never": 0, "seldom": 10, "often": 25, "always": 50}
    assert frame.use.isna().tolist() == (ROWS.use == 98).tolist()
    np.testing.assert_array_equal(frame.hours, ROWS.hours.mask(ROWS.hours == -7))


def test_spss_declares_codes_and_ranges_missing(tmp_path):
    declared = {"use": [{"lo": 90, "hi": 99}], "hours": [-7]}
    frame = study.read(save(ROWS, tmp_path / "a.zsav", LABELS, declared))
    assert list(codes(frame.use)) == ["never", "seldom", "often", "always"]
    assert (frame.use.isna().sum(), frame.hours.isna().sum()) == (10, 5)


def test_statas_extended_missing_values_are_missing(tmp_path):
    labels = {"v": {1: "low", 2: "high", "a": "refused"}}
    rows = pd.DataFrame({"v": [1, "a", 2], "w": [4, 5, "b"]})
    declared = {"v": ["a"], "w": ["b"]}
    pyreadstat.write_dta(rows, tmp_path / "a.dta", variable_value_labels=labels, missing_user_values=declared)
    frame = study.read(tmp_path / "a.dta")
    assert (codes(frame.v), frame.v.cat.codes.tolist()) == ({"low": 1, "high": 2}, [0, -1, 1])
    np.testing.assert_array_equal(frame.w, [4, 5, np.nan])


def test_sas_takes_its_labels_from_the_catalog_beside_it(tmp_path, monkeypatch):
    """No library writes these two kinds of file, so an SPSS file that names the same set of labels stands in."""
    stand_in = save(ROWS, tmp_path / "a.sav", {"sex": {1: "?", 2: "??"}})
    [name] = pyreadstat.read_sav(stand_in)[1].value_labels
    catalog = SimpleNamespace(value_labels={name: {1.0: "male", 2.0: "female"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bdat", pyreadstat.read_sav)
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda _: (None, catalog))
    (tmp_path / "formats.sas7bcat").touch()
    assert codes(study.read(stand_in.rename(tmp_path / "a.sas7bdat")).sex) == {"male": 1, "female": 2}


def test_codes_that_share_a_label_stay_apart(tmp_path):
    path = save(pd.DataFrame({"job": [4, 7, 8]}), tmp_path / "a.sav", {"job": {4: "nurse", 7: "else", 8: "else"}})
    assert codes(study.read(path).job) == {"nurse": 4, "else (7)": 7, "else (8)": 8}
    assert study.read(path, missing="else").job.isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("x ~ hours", {}),
        ("use ~ x", {}),
        ("use ~ x", {"family": "poisson"}),
        ("x ~ I(use) + I(use > 10) + abs(use - 25):hours", {}),
        ("owns ~ x", {"family": "bernoulli"}),
        ("x ~ hours", {"weights": "sex"}),
        ("x ~ use", {"categories": {"use": [10, 25, 50, 98]}}),
        ("x ~ hours", {"margins": {"sex": {1: 0.3, 2: 0.7}}}),
    ],
)
def test_where_numbers_are_needed_the_codes_count(path, formula, options):
    found, expected = (study.fit(formula, data, engine="mle", **options).summary() for data in (path, ROWS))
    pd.testing.assert_frame_equal(found, expected)


def test_a_labelled_predictor_has_its_labels_and_takes_codes_too(path):
    fit = study.fit("x ~ sex", path, engine="mle")
    assert fit.names[:2] == ["Intercept", "sex[female]"]
    for given in (["female", "male"], [2, 1]):
        np.testing.assert_allclose(fit.predict({"sex": given}).expected, ROWS.groupby("sex").x.mean()[[2, 1]])


def test_rows_to_predict_give_their_codes_to_a_numeric_predictor(path):
    fit = study.fit("x ~ use", ROWS, engine="mle")
    np.testing.assert_array_equal(fit.predict(path).expected, fit.predict(ROWS).expected)


def test_a_scale_keeps_its_empty_category_and_its_codes_through_a_saved_fit(path, tmp_path):
    fit = study.fit("use ~ x", study.read(path, missing=98), family="ordinal", draws=200, file=tmp_path / "a.fit")
    numbers = study.fit("use ~ x", ANSWERED, family="ordinal", draws=200, categories=[0, 10, 25, 50])
    for each in (fit, study.load_fit(tmp_path / "a.fit")):
        found = each.predict({"x": 0.5})
        assert found.category.values.tolist() == ["never", "seldom", "often", "always"]
        np.testing.assert_allclose(found.expected, numbers.predict({"x": 0.5}).expected)


def test_the_same_labels_with_other_codes_are_other_data(tmp_path):
    found = []
    for step in (1, 3):
        rows = pd.DataFrame({"use": step * np.array([1, 2, 3] * 30)})
        path = save(rows, tmp_path / "a.dta", {"use": {step: "a", 2 * step: "b", 3 * step: "c"}})
        fit = study.fit("use ~ 1", path, family="ordinal", engine="mle", file=tmp_path / "a.fit")
        plan = population(path, {"mean": "use"})
        found.append((fit.predict().expected.mean().item(), plan.truth_key(plan.cells[0], "e")))
    assert [mean for mean, _ in found] == pytest.approx([2, 6])
    assert found[0][1] != found[1][1]


@pytest.mark.parametrize(
    "keys",
    [
        {"filter": "use != 98"},
        {"filter": 'use != "don\'t know"'},
        {"filter": "use <= 'always'"},
        {"filter": "USE in [0, 10, 25, 50]"},
        {"filter": "not missing(use)", "missing": [98]},
        {"filter": 'use != "don\'t know"', "missing": 98},
    ],
)
def test_a_filter_matches_a_code_or_its_label_and_the_scale_loses_it(path, keys):
    plan = population(path, {"mean": "use"}, **keys)
    assert plan.inputs.file.levels["use"] == ("never", "seldom", "often", "always")
    assert truth(plan) == truth(unpack(plan.pack())) == pytest.approx(ANSWERED.use.mean())


def test_a_category_that_a_filter_empties_by_chance_stays(path):
    most = ANSWERED.query("use == 10").x.max()
    plan = population(path, {"probabilities": "use"}, filter=f"use < 98 and x > {most + 1e-9}", replace=True)
    assert plan.inputs.file.levels["use"] == ("never", "seldom", "often", "always")
    assert truth(plan)[:2].tolist() == [0, 0]


def test_a_filter_matches_a_label_in_a_numeric_column(path):
    plan = population(
        path, {"mean": "hours"}, {"m": {"formula": "hours ~ 1"}}, filter="hours != 'varies' and hours < 40"
    )
    assert truth(plan) == pytest.approx(ROWS.query("0 < hours < 40").hours.mean())


def test_every_method_estimates_the_mean_of_the_codes(path):
    ordinal = {"formula": "use ~ 1", "family": "ordinal", "engine": "mle"}
    methods = {
        "own": ordinal,
        "labels": ordinal | {"categories": ["seldom", "often", "always"]},
        "codes": ordinal | {"categories": [10, 25, 50]},
        "linear": {"formula": "use ~ 1", "engine": "mle"},
    }
    plan = population(path, {"mean": "use"}, methods, filter="use in [10, 25, 50]")
    mean = plan.simulate(plan.cells[0], 0).use.map(lambda label: label.code).astype(float).mean()
    for answers in plan.compute(plan.cells[0], plan.methods, np.arange(1)).values():
        assert answers.estimates["e"]["estimate"].item() == pytest.approx(mean)


def test_a_setting_names_a_code_or_its_label(path):
    for sex in ("female", 2):
        estimand = {"mean": "x", "at": {"sex": sex}, "truth": {"method": "m"}}
        plan = population(path, estimand, {"m": {"formula": "x ~ sex", "engine": "mle"}})
        assert truth(plan) == pytest.approx(ROWS.query("sex == 2").x.mean())


def test_a_chance_is_the_mean_only_of_the_codes_0_and_1(path):
    plan = population(path, {"mean": "owns"}, {"m": {"formula": "owns ~ 1", "family": "bernoulli"}})
    assert truth(plan) == pytest.approx(ROWS.owns.mean())
    with pytest.raises(StudyError, match="codes of sex are not 0 and 1"):
        population(path, {"mean": "sex"}, {"m": {"formula": "sex ~ 1", "family": "bernoulli"}})


def test_names_are_no_frequencies():
    with pytest.raises(StudyError, match="sex holds names, and counts are needed"):
        study.fit("x ~ 1", ROWS.assign(sex=ROWS.sex.map(LABELS["sex"])), frequencies="sex")
