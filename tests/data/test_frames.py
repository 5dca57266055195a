import numpy as np
import pandas as pd
import pytest

from study.data.frames import from_frame
from study.errors import StudyError

NAN = np.nan
SCALE = ["low", "medium", "high"]


def encode(column, categories=None, **roles):
    table = from_frame(pd.DataFrame({"x": column}), ["x"], {"x": categories} if categories else None, **roles)
    return table.columns["x"], table.levels.get("x")


@pytest.mark.parametrize(
    ("column", "options", "values", "levels"),
    [
        ([True, False], {}, [1, 0], (False, True)),
        ([True, None, False], {}, [1, NAN, 0], (False, True)),
        (pd.array([True, None], "boolean"), {}, [1, NAN], (False, True)),
        (pd.array([3, None], "Int64"), {}, [3, NAN], None),
        (pd.array([0.5, None], "float32[pyarrow]"), {}, [0.5, NAN], None),
        (["1.5", " 2", None, ""], {}, [1.5, 2, NAN, NAN], None),
        (["m", "f ", None, "f"], {}, [1, 0, NAN, 0], ("f", "m")),
        (["é", "e\u0301"], {}, [0, 0], ("é",)),
        (["18-30", "31-50", "51+"], {}, [0, 1, 2], ("18-30", "31-50", "51+")),
        (pd.Categorical(["f", "m", None], ["m", "f"]), {}, [1, 0, NAN], ("m", "f")),
        (pd.Categorical([10, 2, 10]), {}, [1, 0, 1], ("2", "10")),
        (["f", "m"], {"categories": ["m", "f"]}, [1, 0], ("m", "f")),
        (["1", "2", "3+"], {"categories": [1, 2, "3+"]}, [0, 1, 2], ("1", "2", "3+")),
        ([2.0, 1.0], {"categories": ["2", "1"]}, [0, 1], ("2", "1")),
        (["a", "A"], {"categories": ["a", "A"]}, [0, 1], ("a", "A")),
        (["1", "2", "2b"], {"labels": ["x"]}, [0, 1, 2], ("1", "2", "2b")),
        ([3, -1, 3], {"ordinal": ["x"]}, [3, -1, 3], (-1, 3)),
        ([3, 1], {"ordinal": ["x"], "categories": [1, 2, 3]}, [3, 1], (1, 2, 3)),
        (pd.Categorical([3, 1], [1, 2, 3]), {"ordinal": ["x"]}, [3, 1], (1, 2, 3)),
        (pd.Categorical([3, 1], [3, 2, 1], ordered=True), {"ordinal": ["x"]}, [0, 2], ("3", "2", "1")),
        (["high", "low"], {"ordinal": ["x"], "categories": SCALE}, [2, 0], tuple(SCALE)),
        (pd.Categorical(["high", "low"], SCALE, ordered=True), {"ordinal": ["x"]}, [2, 0], tuple(SCALE)),
    ],
)
def test_values_and_levels(column, options, values, levels):
    found, found_levels = encode(column, **options)
    np.testing.assert_array_equal(found, values)
    assert found_levels == levels


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ([1.5, "two", 3], {}, "holds numbers, but the row with index 1 holds 'two'"),
        (["?"] * 5 + ["1", "2"], {}, r"index 0 holds '\?' \(the first of 5 such rows\)"),
        ([f"{kg} kg" for kg in range(50, 70)], {}, "a unit or a sign attached"),
        ([1, -np.inf], {}, "index 1 holds -inf"),
        ([NAN, NAN], {}, "every row is missing"),
        ([None, None], {}, "every row is missing"),
        ([], {}, "no rows"),
        (["male", "female", "Male"], {}, "index 0 holds 'male' and the row with index 2 holds 'Male'"),
        (pd.Categorical(["very good", "very  good"]), {}, "differ only in case"),
        (SCALE, {"ordinal": ["x"]}, "needs its order.*--categories"),
        (pd.Categorical(SCALE), {"ordinal": ["x"]}, "needs its order"),
        (["low", "hihg"], {"categories": SCALE}, "index 1 holds 'hihg'.*Did you mean 'high'"),
        ([1, 2.5], {"categories": [1, 2, 3]}, r"holds 2.5, which is not among its categories \(1, 2, 3\)"),
        (SCALE, {"categories": [1, 2, 3]}, "given as numbers"),
        (SCALE, {"categories": ["low", "low"]}, "once each"),
        (SCALE, {"categories": "low,high"}, "must be a list"),
        (pd.to_datetime(["2020-01-01"]), {}, "datetime"),
        ([[1], [2]], {}, "one number or word"),
    ],
)
def test_faults(column, options, message):
    with pytest.raises(StudyError, match=message):
        encode(column, **options)


def test_all_faults_are_reported_together():
    with pytest.raises(StudyError, match=r"(?s)2 problems.*'x'.*holds inf.*'tmep'.*Did you mean 'Temp'"):
        from_frame(pd.DataFrame({"x": [np.inf], "Temp": [1]}), ["x", "tmep"])


def test_the_table_does_not_follow_later_edits():
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    table = from_frame(frame, ["x"])
    frame.loc[0, "x"] = 9
    assert table.columns["x"].tolist() == [1, 2]
