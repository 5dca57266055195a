"""A scale counts by its codes beside another scale, after edits in pandas, and wherever a number is needed."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import study
from study.cli import main
from study.errors import StudyError
from study.plan.plan import bind
from tests.data.saving import save

RNG, SIZE = np.random.default_rng(21), 150
ROWS = pd.DataFrame(
    {
        "y": RNG.normal(size=SIZE),
        "before": [7, *RNG.choice([0, 2, 7], SIZE - 1)],
        "after": RNG.choice([0, 2, 7], SIZE),
        "flipped": RNG.choice([0, 2, 7], SIZE),
        "cars": RNG.choice([0, 2, 5], SIZE),
        "tries": RNG.choice([3, 6], SIZE),
        "hits": RNG.integers(0, 4, SIZE),
    }
)
ROWS["gap"] = ROWS.y.mask(ROWS.before == 2) + RNG.normal(size=SIZE)
PAIN = {0: "none", 2: "mild", 7: "severe"}
LABELS = {
    "before": PAIN,
    "after": {0: "No pain", 2: "mild", 7: "Severe"},
    "flipped": {0: "severe", 2: "mild", 7: "none"},
    "cars": {0: "no car", 2: "a pair", 5: "a fleet"},
    "tries": {3: "short", 6: "long"},
}
LINEAR = {"formula": "y ~ 1", "engine": "mle"}


@pytest.fixture(scope="module", params=["dta", "sav"])
def path(request, tmp_path_factory):
    return save(ROWS, tmp_path_factory.mktemp("scales") / f"a.{request.param}", LABELS)


@pytest.fixture(scope="module")
def csv(tmp_path_factory):
    return save(ROWS, tmp_path_factory.mktemp("scales") / "a.csv")


def planned(path, mean="y", method=LINEAR, population=None, **tables):
    spec = {"seed": 2, "population": {"file": path, **(population or {})}, "grid": {"n": 30}}
    return bind(spec | {"methods": {"m": method}, "estimands": {"e": {"mean": mean}}} | tables)


def truth(plan):
    return plan.truth(plan.cells[0], "e").value


def estimates(plan):
    return plan.compute(plan.cells[0], plan.methods, np.arange(3))["m"].estimates["e"]["estimate"]


def ordinal_mean(data, **options):
    return study.fit("before ~ 1", data, family="ordinal", engine="mle", **options).predict().expected.mean().item()


@pytest.mark.parametrize("other", ["after", "flipped"])
@pytest.mark.parametrize("operator", ["==", "!="])
def test_two_scales_compare_by_code(path, other, operator):
    rule = f"before {operator} {other}"
    holds = ROWS.eval(rule)
    assert study.fit(f"I({rule}) ~ 1", path, engine="mle").summary().estimate.iloc[0] == pytest.approx(holds.mean())
    assert truth(planned(path, population={"filter": rule})) == pytest.approx(ROWS.y[holds].mean())
    plan = planned(path, "V", LINEAR | {"formula": "V ~ 1"}, variables={"V": rule})
    assert truth(plan) == pytest.approx(holds.mean())


def test_a_choice_between_scales_keeps_each_ones_codes(path):
    plan = planned(path, "V", LINEAR | {"formula": "V ~ 1"}, variables={"V": "where(y > 0, before, flipped)"})
    assert truth(plan) == pytest.approx(ROWS.before.where(ROWS.y > 0, ROWS.flipped).mean())


def test_a_scale_with_a_word_added_has_no_mean(path):
    variables = {"V": "where(y > 0, before, 'unasked')"}
    with pytest.raises(StudyError, match="'unasked' has no code"):
        truth(planned(path, "V", {"formula": "V ~ 1", "family": "ordinal"}, variables=variables))


def test_a_predictor_that_loses_a_category_keeps_its_codes(path):
    found = study.fit("gap ~ before + I(before == after)", path, engine="mle").summary()
    expected = study.fit("gap ~ C(before) + I(before == after)", ROWS, engine="mle").summary()
    np.testing.assert_allclose(found.estimate, expected.estimate)


def parquet(frame, folder):
    return save(frame, folder / "a.parquet")


def halves(frame):
    """With different categories, so that joining them gives no Categorical."""
    parts = [frame[frame.before == "severe"], frame[frame.before != "severe"]]
    return pd.concat([part.assign(before=part.before.cat.remove_unused_categories()) for part in parts])


EDITS = {
    "set": lambda frame, _: frame.assign(before=frame.before.cat.set_categories(["none", "mild", "severe"])),
    "text": lambda frame, _: frame.astype({"before": str}),
    "concat": lambda frame, _: halves(frame),
    "parquet": parquet,
    "read_parquet": lambda frame, folder: pd.read_parquet(parquet(frame, folder)),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("options", [{}, {"categories": ["none", "mild", "severe"]}])
def test_codes_outlast_an_edit(path, tmp_path, edit, options):
    data = EDITS[edit](study.read(path), tmp_path)
    assert ordinal_mean(data, **options) == pytest.approx(ROWS.before.mean())
    found, expected = (
        study.fit("before ~ y", each, family="ordinal", engine="mle", **own).summary().estimate
        for each, own in ((data, options), (ROWS, {}))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_parquet_population_keeps_its_codes(path, tmp_path):
    plan = planned(
        parquet(study.read(path), tmp_path), "before", {"formula": "before ~ 1"}, {"missing": [2], "filter": "cars > 0"}
    )
    assert truth(plan) == pytest.approx(ROWS.query("before != 2 and cars == 5").before.mean())


@pytest.mark.parametrize("options", [{}, {"categories": ["none", "mild", "awful"]}])
def test_a_scale_with_some_codes_lost_is_refused_with_a_remedy_that_works(path, options):
    frame = study.read(path)
    renamed = frame.assign(before=frame.before.cat.rename_categories({"severe": "awful"}))
    with pytest.raises(StudyError, match=r"'awful' has no code.*label\.code"):
        ordinal_mean(renamed, **options)
    with pytest.raises(StudyError, match="'awful' has no code"):
        study.fit("I(before == after) ~ 1", renamed)
    assert "before[awful]" in study.fit("y ~ before", renamed, engine="mle").names
    numbers = frame.before.map(lambda label: label.code, na_action="ignore").astype(float)
    assert ordinal_mean(frame.assign(before=numbers)) == pytest.approx(ROWS.before.mean())


def test_two_waves_that_spell_a_label_differently_are_refused(path, tmp_path):
    second = save(ROWS, tmp_path / "b.dta", {"before": PAIN | {7: "very bad"}})
    waves = pd.concat([study.read(path), study.read(second)])
    with pytest.raises(StudyError, match="'severe' and 'very bad' are labels of one code"):
        ordinal_mean(waves)


def test_a_process_that_returns_a_scale_keeps_its_codes(path):
    frame = study.read(path, columns=["before"])
    frame["before"] = frame.before.cat.set_categories(["none", "mild", "severe"])

    def process(n):
        return frame[:n]

    methods = {"m": {"formula": "before ~ 1", "family": "ordinal", "engine": "mle"}}
    plan = bind(
        {"process": process, "grid": {"n": 40}, "methods": methods, "estimands": {"e": {"mean": "before", "truth": 3}}}
    )
    np.testing.assert_allclose(estimates(plan), ROWS.before[:40].mean(), rtol=1e-6)


@pytest.mark.parametrize(
    ("missing", "gone"), [(2, [2]), ("2", [3]), (0, [1]), ("3", [3]), (7.0, [7]), ("7", [9]), ([2, "2"], [2, 3])]
)
@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_a_missing_number_is_a_code_first_and_a_text_is_a_label_first(tmp_path, suffix, missing, gone):
    values = pd.Series([1, 2, 3, 7, 9])  # 7 has no label
    path = save(values.to_frame("v"), tmp_path / f"a.{suffix}", {"v": {1: "0", 2: "1", 3: "2", 9: "7"}})
    assert values[study.read(path, missing=missing).v.isna().to_numpy()].tolist() == gone


def test_a_missing_number_is_a_code_on_the_command_line_and_in_a_spec(tmp_path):
    path, out = save(ROWS, tmp_path / "a.dta", {"before": {0: "1", 2: "0", 7: "2"}}), tmp_path / "fit.csv"
    expected = pytest.approx(ROWS.query("before != 2").before.mean())
    CliRunner().invoke(main, ["fit", "before ~ 1", str(path), "--engine", "mle", "--missing", "2", "--out", str(out)])
    assert pd.read_csv(out).estimate[0] == expected
    assert truth(planned(path, "before", {"formula": "before ~ 1"}, {"missing": [2]})) == expected


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ scale(hits)", {"frequencies": "cars"}),
        ("y ~ hits", {"frequencies": "tries", "se": "robust"}),
        ("y ~ C(cars)", {"frequencies": "cars"}),
        ("gap ~ C(before)", {"weights": "before + 1"}),
        ("hits ~ y + offset(cars)", {"family": "poisson"}),
        ("hits ~ y", {"family": "binomial", "trials": "tries"}),
    ],
)
def test_a_scale_counts_rows_by_its_codes(path, formula, options):
    found, expected = (study.fit(formula, data, engine="mle", **options).summary() for data in (path, ROWS))
    np.testing.assert_allclose(found[["estimate", "se"]], expected[["estimate", "se"]])


def test_a_scale_is_a_selections_weight(path, csv):
    method, selection = LINEAR | {"weights": "design"}, {"s": {"weight": "tries"}}
    found, expected = (estimates(planned(each, method=method, selection=selection)) for each in (path, csv))
    np.testing.assert_allclose(found, expected)
    assert np.isfinite(found).all()


@pytest.mark.parametrize("key", ["weights", "frequencies"])
def test_a_scale_that_weights_the_rows_leaves_no_truth_to_derive(path, csv, key):
    for each in (path, csv):
        with pytest.raises(StudyError, match="weights the rows by tries"):
            planned(each, method=LINEAR | {key: "tries"})


def share(data):
    data = pd.concat([data, data[:9]])
    return {"e": {"estimate": (data.cars == 2).mean() + (data.before != 7).mean() + data.after.isin([0, 7]).mean()}}


def has_fleet(cars):
    return 1.0 * (cars == 5)


def test_a_function_finds_rows_by_their_codes(path, csv):
    np.testing.assert_allclose(*(estimates(planned(each, method={"function": share})) for each in (path, csv)))
    tables = {"method": LINEAR | {"formula": "V ~ 1"}, "variables": {"V": has_fleet}}
    np.testing.assert_allclose(*(estimates(planned(each, "V", **tables)) for each in (path, csv)))
    frame = study.read(path)
    assert (frame.cars == 5).tolist() == (frame.cars == "a fleet").tolist() == (ROWS.cars == 5).tolist()
