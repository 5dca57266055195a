"""Numbers are what was typed, and files are read as their programs export them."""

import numpy as np
import pandas as pd
import pytest

import study
from study.errors import StudyError
from study.plan.plan import bind
from tests.data.saving import save

Y = [2.5, 3.25, 1.5, 4.75, 2.0, 3.5, 5.25, 1.0]


def written(tmp_path, text, name="a.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


def names(formula, data, **options):
    return study.fit(formula, data, engine="mle", **options).names[1:-1]


def rows_of(path, formula="y ~ 1", **keys):
    spec = {"population": {"file": path, **keys}, "grid": {"n": 2}, "methods": {"m": {"formula": formula}}}
    return bind(spec).inputs.file


@pytest.mark.parametrize("suffix", ["dta", "parquet"])
def test_single_precision_is_the_number_typed(tmp_path, suffix):
    dose = [0.1, 0.35, 2.2, 1e-5, 0.35, 2**24 + 2, np.nan, 99.9]
    path = save(pd.DataFrame({"y": Y, "dose": np.float32(dose)}), tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(study.read(path, missing=99.9).dose, [*dose[:-1], np.nan])
    assert rows_of(path, filter="dose == 0.35").columns["y"].tolist() == [3.25, 2.0]


def test_single_precision_in_a_dataframe_too():
    assert names("y ~ C(d)", pd.DataFrame({"y": Y, "d": np.float32([0.1, 0.6] * 4)})) == ["d[0.6]"]


NOISY = [0.1, 4.1 - 4, 0.7, 0.1 * 7, 1 / 3, 1 - 2 / 3, 0.1, 0.7]


@pytest.mark.parametrize("categories", [None, [0.1, 1 / 3, 0.7]])
def test_values_that_differ_by_rounding_error_are_one_category(categories):
    assert len(set(NOISY)) == 6
    fit = study.fit("v ~ 1", {"v": NOISY}, family="ordinal", engine="mle", categories=categories)
    shares = fit.predict().probability[0]
    assert shares.category.values.tolist() == [0.1, 1 / 3, 0.7]
    np.testing.assert_allclose(shares, [3 / 8, 2 / 8, 3 / 8])


def test_they_are_one_level_group_and_value_everywhere(tmp_path):
    rows = pd.DataFrame({"y": Y, "v": NOISY})
    path = save(rows, tmp_path / "a.csv")
    assert len(names("y ~ C(v)", rows)) == 2
    assert "2 degrees of freedom" in str(study.fit("y ~ 1", rows, engine="mle", se="cluster(v)"))
    assert study.summarize(rows, estimate="y", by="v").n_ok.sel(v=0.7).item() == 3
    assert rows_of(path, filter="v in [0.1, 0.7]").rows == 6
    assert rows_of(path, filter="v >= 1/3").rows == 5
    assert rows_of(path, "y ~ C(v)").levels["v"] == (0.1, 1 / 3, 0.7)


@pytest.mark.parametrize("values", [[0, 1e-16, 1e-15, 1], [1e15, 1e15 + 1, 1e15 + 2, 1e15 + 3]])
def test_small_or_long_numbers_stay_apart(values):
    assert study.summarize(pd.DataFrame({"y": Y, "v": values * 2}), estimate="y", by="v").v.values.tolist() == values


TICKED = ["2", "2,4", "4", "4,11", "2", "2,4", "4", "4,11"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "sav", None])
@pytest.mark.parametrize("last", ["4,11", "2,4,11"])
def test_ticked_answers_are_levels_among_decimal_points(tmp_path, suffix, last):
    rows = pd.DataFrame({"y": Y, "why": [last if cell == "4,11" else cell for cell in TICKED]})
    data = save(rows, tmp_path / f"a.{suffix}") if suffix else rows
    assert set(names("y ~ why", data)) == {"why[2,4]", "why[4]", f"why[{last}]"}


def test_a_column_that_is_not_read_shows_the_decimal_mark(tmp_path):
    rows = pd.DataFrame({"score": range(8), "why": TICKED, "other": Y})
    assert "why[2,4]" in names("score ~ why", written(tmp_path, rows.to_csv(index=False, sep="\t")))
    assert names("score ~ why", written(tmp_path, rows.assign(other="0,5").to_csv(index=False, sep="\t"))) == ["why"]


@pytest.mark.parametrize("separator", ",;\t")
def test_where_nothing_shows_it_the_user_says(tmp_path, separator):
    path = written(tmp_path, pd.DataFrame({"score": range(8), "why": TICKED}).to_csv(index=False, sep=separator))
    with pytest.raises(StudyError, match=r"row 3 holds '2,4'.*a decimal or several ticked answers.*--decimal"):
        names("score ~ why", path)
    assert "why[2,4]" in names("score ~ why", study.read(path, decimal="."))
    assert study.read(path, decimal=",").why.tolist()[:2] == [2, 2.4]


@pytest.mark.parametrize("cells", [["3,1", "1", "2", "3"], ["1", "2,5", "5", "3,5"]])
def test_commas_that_may_be_either_are_refused_among_points(tmp_path, cells):
    with pytest.raises(StudyError, match="a decimal or several ticked answers"):
        names("y ~ x", save(pd.DataFrame({"y": Y, "x": cells * 2}), tmp_path / "a.csv"))


QUESTIONS = ["Start Date", "Response ID", "How old are you?\nIn years, please.", "Your faculty"]
IDENTIFIERS = [f'{{"ImportId":"{name}"}}' for name in ("startDate", "_recordId", "QID7", "QID9")]
ANSWERS = [[f"2024-05-0{k + 1}", f"R_{k}", 20 + k, ["arts", "law"][k % 2]] for k in range(4)]


@pytest.mark.parametrize(
    ("above", "suffix"),
    [([QUESTIONS, IDENTIFIERS], "csv"), ([QUESTIONS], "xlsx"), ([QUESTIONS], "csv"), ([IDENTIFIERS], "csv")],
)
def test_qualtrics_rows_are_not_respondents(tmp_path, above, suffix):
    rows = pd.DataFrame([*above, *ANSWERS], columns=["StartDate", "ResponseId", "Q7", "Q9"])
    frame = study.read(save(rows, tmp_path / f"a.{suffix}"), columns=["Q7", "Q9"])
    assert frame.to_dict("list") == {"Q7": [20, 21, 22, 23], "Q9": ["arts", "law"] * 2}
    assert frame.index[0] == len(above) + 2


def test_qualtrics_questions_may_be_the_names(tmp_path):
    path = save(pd.DataFrame([QUESTIONS, IDENTIFIERS, *ANSWERS], columns=list("abcd")), tmp_path / "a.csv")
    assert study.read(path, header=2)["Your faculty"].tolist() == ["arts", "law"] * 2


@pytest.mark.parametrize(("mark", "suffix"), [("NA", "csv"), ("N/A", "xlsx")])
def test_a_listed_level_is_not_missing(tmp_path, mark, suffix):
    levels = {"country": ["ZA", mark]}
    rows = pd.DataFrame({"y": [*Y[:7], mark], "country": ["ZA", mark, "", mark, "ZA", "ZA", mark, "ZA"]})
    path = save(rows, tmp_path / f"a.{suffix}")
    for data in (path, study.read(path, categories=levels)):
        fit = study.fit("y ~ country", data, engine="mle", categories=levels)
        assert fit.summary().estimate[f"country[{mark}]"] == pytest.approx((3.25 + 4.75 + 5.25 - 2.5 - 2 - 3.5) / 3)
    assert rows_of(path, categories=levels, filter=f"country == '{mark}'").rows == 3
    with pytest.raises(StudyError, match="may have been read as a missing value"):
        study.fit("y ~ country", study.read(path), categories=levels)


HEADINGS = pd.DataFrame({"Air  Temp": Y, "SEX": list("mffmmffm"), "Wt": range(1, 9), "t": Y[::-1], "T": range(8)})


@pytest.mark.parametrize("outcome", ["air temp", "AIR  TEMP", "`Air  Temp`", "`air temp`"])
def test_a_column_is_found_despite_case_and_spaces(tmp_path, outcome):
    options = {"engine": "mle", "categories": {"sex": ["m", "f"]}, "weights": "1 / wt"}
    expected = study.fit("y ~ sex + t", HEADINGS.set_axis(["y", "sex", "wt", "t", "u"], axis=1), **options)
    for data in (HEADINGS, save(HEADINGS, tmp_path / "a.csv")):
        fit = study.fit(f"{outcome} ~ sex + t", data, **options)
        pd.testing.assert_frame_equal(fit.summary(), expected.summary())
        np.testing.assert_array_equal(fit.predict(data).expected, expected.predict().expected)


def test_a_dot_leaves_out_columns_however_they_are_spelled(tmp_path):
    assert names("wt ~ . - (sex + air temp) - T", HEADINGS) == ["t"]
    spec = {"population": {"file": save(HEADINGS, tmp_path / "a.csv")}, "grid": {"n": 8}}
    plan = bind(spec | {"methods": {"m": {"formula": "wt ~ . - sex - `air temp` - T"}}})
    assert plan.regression(plan.cells[0], "m").model.names == ["Intercept", "t", "sigma"]


def test_a_parameter_is_not_taken_for_a_column():
    fit = study.fit("t ~ I(wt * T)", HEADINGS, engine="mle", parameters={"wt": 2})
    assert fit.summary().estimate.iloc[1] == pytest.approx(np.polyfit(2 * HEADINGS["T"], HEADINGS.t, 1)[0])


def test_a_name_that_fits_two_columns_or_a_column_with_two_names_is_refused(tmp_path):
    path = save(HEADINGS.rename(columns={"t": "Age", "T": "AGE"}), tmp_path / "a.csv")
    for read in (lambda formula: names(formula, path), lambda formula: rows_of(path, formula)):
        with pytest.raises(StudyError, match="2 columns have this name: 'Age', 'AGE'"):
            read("wt ~ age")
        with pytest.raises(StudyError, match="'WT' and 'wt' both mean the column 'Wt'"):
            read("wt ~ WT")


def test_design_weights_are_not_a_column_called_design(tmp_path):
    path = save(pd.DataFrame({"y": Y, "Design": range(8)}), tmp_path / "a.csv")
    spec = {"population": {"file": path}, "grid": {"n": 4}, "methods": {"m": {"formula": "y ~ 1", "weights": "design"}}}
    assert list(bind(spec).inputs.file.columns) == ["y"]


@pytest.mark.parametrize("suffix", ["csv", "sav"])
def test_integer_columns_reach_functions_as_integers(tmp_path, suffix):
    rows = pd.DataFrame({"y": Y, "ward": [0, 1, 2, 1] * 2, "beds": [3, 4, np.nan, 5] * 2, "name": list("abcdefgh")})
    seen = []

    def method(data):
        seen.append({name: column.dtype.kind for name, column in data.items()})
        return {"estimate": data.y.mean()}

    spec = {"population": {"file": save(rows, tmp_path / f"a.{suffix}"), "columns": ["ward", "beds"]}, "grid": {"n": 8}}
    spec["variables"] = {"rate": lambda ward: np.array([0.5, 1.5, 2.5])[ward]}
    plan = bind(spec | {"methods": {"m": {"function": method}}, "estimands": {"e": {"mean": "y"}}})
    plan.compute(plan.cells[0], ["m"], np.arange(2))
    assert seen[-1] == {"y": "f", "ward": "i", "beds": "f", "rate": "f"}
    sample = plan.simulate(plan.cells[0], 0)
    assert (sample.rate == sample.ward + 0.5).all()


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "dta", "parquet"])
def test_only_the_columns_used_are_read(tmp_path, monkeypatch, suffix):
    rows = pd.DataFrame({"y": Y, "w": range(1, 9)} | {f"q{k}": range(8) for k in range(10)})
    path = save(rows, tmp_path / f"a.{suffix}")
    asked, read = [], study.data.read.DataFile.read
    monkeypatch.setattr("study.data.read.DataFile.read", lambda *given: asked.append(read(*given)) or asked[-1])
    study.fit("y ~ q1", path, engine="mle", weights="1 / w")
    study.summarize(path, estimate="y", by="q2")
    spec = {"population": {"file": path, "filter": "q3 > 0"}, "grid": {"n": 2}}
    bind(spec | {"methods": {"m": {"formula": "y ~ 1", "weights": "1 / w"}}})
    assert [list(frame) for frame in asked] == [["y", "w", "q1"], ["y", "q2"], ["y", "w", "q3"]]
    with pytest.raises(StudyError, match="Did you mean 'q1'"):
        study.read(path, columns="qq1")


def test_a_named_index_of_a_parquet_file_is_a_column(tmp_path):
    for index in (pd.RangeIndex(3, 11, name="id"), pd.Index([5, 3, 4, 6, 7, 8, 9, 1], name="id")):
        path = save(pd.DataFrame({"y": Y}, index), tmp_path / "a.parquet")
        assert study.read(path).to_dict("list") == {"id": index.tolist(), "y": Y}
        assert study.read(path, columns="id").id.tolist() == index.tolist()


@pytest.mark.parametrize("suffix", ["por", "zsav", "xpt"])
def test_other_files_of_spss_and_sas(tmp_path, suffix):
    rows = pd.DataFrame({"Y": Y, "ARM": list("ab") * 4})
    assert study.read(save(rows, tmp_path / f"a.{suffix}")).to_dict("list") == rows.to_dict("list")
