import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study import limits
from study.api.read import read
from study.data.frames import from_frame, numeric_column
from study.errors import StudyError
from tests.reference import data_file

CLEAN = pd.DataFrame(
    {
        "sex": ["female", "male", "male", "female", "male"],
        "air temp": [23.5, -1.25, np.nan, 1234.5, 19.0],
        "clo é": [0.5, 0.61, 0.7, 1.125, 0.9],
        "vote": [1, 2, 3, 2, 7],
    }
)
TEXT = CLEAN.to_csv(index=False)
EUROPEAN = CLEAN.to_csv(index=False, sep=";", decimal=",")
HEAD, BODY = TEXT.split("\n", 1)

FORMS = {
    "plain": TEXT,
    "semicolons": CLEAN.to_csv(index=False, sep=";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "tabs and decimal commas": CLEAN.to_csv(index=False, sep="\t", decimal=","),
    "byte-order mark": "\ufeff" + TEXT,
    "windows": TEXT.replace("\n", "\r\n"),
    "old mac": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.rstrip(),
    "empty rows": "\n" + TEXT.replace("\n", "\n\n") + ",,,\n  \n",
    "spaces": TEXT.replace(",", " , ").replace("\n", "\u00a0\n"),
    "spaces before quotes": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "title": "Survey of 2020, second wave\n" + TEXT,
    "padded title": "Survey,,,\n,,,\n" + TEXT,
    "title with semicolons": "Survey, all sites\n\n" + EUROPEAN,
    "details as wide as the table": "Exported,today,by,me\n\n" + TEXT,
    "names of groups": ",climate,,answer\n" + TEXT,
    "comments": f"# made today\n{HEAD}\n# first site\n{BODY}",
    "declared separator": "sep=;\n" + EUROPEAN,
    "write.csv": CLEAN.to_csv(na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
    "write.table": CLEAN.to_csv(na_rep="NA", sep="\t", index_label=False),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators below the header": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "thousands commas": TEXT.replace("1234.5", '"1,234.5"'),
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5"),
    "typographic minus": TEXT.replace("-", "−"),
    "separate accents": TEXT.replace("é", "e\u0301"),
    "stata's missing value": TEXT.replace(",,", ",.,"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="votes.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def assert_clean(frame):
    assert frame.astype({"sex": object}).reset_index(drop=True).equals(CLEAN.astype({"sex": object}))


@pytest.fixture(params=["one block", "a block for each line"])
def blocks(request, monkeypatch):
    if request.param != "one block":
        monkeypatch.setattr("study.data.cells._PIECE", 1)
        monkeypatch.setattr("study.data.cells._BLOCK_PIECES", 1)


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_table(saved, form):
    whole = read(saved(FORMS[form]))
    assert_clean(whole)
    pd.testing.assert_frame_equal(read(saved(FORMS[form]), columns="air temp"), whole[["air temp"]])


@pytest.mark.usefixtures("blocks")
def test_rows_keep_their_numbers_and_a_late_word_makes_all_of_its_column_text(saved):
    frame = read(saved('id,note,x\n007,"two\nlines",1\n\n1.50,,2\n,"a\n\nb",\n,,\nb,c,2.5\n'), columns=["id", "x"])
    assert frame.index.tolist() == [2, 4, 5, 7]
    assert frame.id.fillna("").tolist() == ["007", "1.50", "", "b"]
    np.testing.assert_array_equal(frame.x, [1, 2, np.nan, 2.5])


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a,5,1,5,b", "row 302: .* 4 fields, and this has 5"),
        ("a,5,b", "row 302: .* 4 fields, and this has 3"),
        ('a,5,1,"b', "row 302: a quotation mark is never closed"),
        ("Total,5,1,", "row 302: 'Total' marks a summary"),
    ],
)
def test_a_fault_far_down_in_a_column_that_is_not_read(saved, line, message):
    with pytest.raises(StudyError, match=message):
        read(saved("g,x,y,note\n" + "a,1,2,b\n" * 300 + line), columns="x")


def test_other_formats_give_the_clean_table(tmp_path):
    CLEAN.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(EUROPEAN.encode()))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Notes": ["Collected in May"]}).to_excel(book, sheet_name="About", index=False)
        CLEAN.to_excel(book, sheet_name="Votes", index=False, startrow=2, startcol=1)
        book.sheets["Votes"]["A1"] = "A title"
    for name in ("a.parquet", "a.csv.gz", "a.xlsx"):
        assert_clean(read(tmp_path / name))
    assert read(tmp_path / "a.xlsx").index.tolist() == [4, 5, 6, 7, 8]


def test_stata_labels_give_an_ordinal_outcome_its_order(tmp_path):
    labels = {"vote": {1: "low", 2: "medium", 3: "high", 9: "refused"}}
    pd.DataFrame({"vote": [3, 1, 9, 2]}).to_stata(tmp_path / "a.dta", write_index=False, value_labels=labels)
    table = from_frame(read(tmp_path / "a.dta", missing=["refused"]), ["vote"], ordinal=["vote"])
    assert table.levels["vote"] == ("low", "medium", "high")
    np.testing.assert_array_equal(table.columns["vote"], [2, 0, np.nan, 1])


def test_a_workbook_with_two_tables_asks_which(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        CLEAN.head(2).to_excel(book, sheet_name="Pilot", index=False)
        CLEAN.to_excel(book, sheet_name="Main", index=False)
    with pytest.raises(StudyError, match=r"several sheets: Pilot, Main.*--sheet"):
        read(tmp_path / "a.xlsx")
    assert_clean(read(tmp_path / "a.xlsx", sheet="Main"))


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("x;g\n1.234;a\n12;b\n", 1.234, 1234),
        ("x;g\n1,234;a\n12;b\n", 1234, 1.234),
        ('x,g\n"1,234",a\n12,b\n', 1234, 1.234),
    ],
)
def test_an_ambiguous_mark_needs_the_option(saved, text, point, comma):
    with pytest.raises(StudyError, match=r"row 2 holds '1.234'.*--decimal"):
        numeric_column(read(saved(text)), "x")
    assert read(saved(text), decimal=".").x.tolist() == [point, 12]
    assert read(saved(text), decimal=",").x.tolist() == [comma, 12]


def test_other_columns_settle_a_decimal_mark_but_never_make_thousands(saved):
    frame = read(saved("x;y;z\n1,234;0,5;1.234\n2;1;7\n"))
    assert frame.x.tolist() == [1.234, 2]
    with pytest.raises(StudyError, match="decimals or thousands"):
        numeric_column(frame, "z")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ("Title\n\nx\n1\n2\n", [1, 2]),
        ("x\nvery good\nbad\n", ["very good", "bad"]),
    ],
)
def test_a_single_column(saved, text, values):
    assert read(saved(text)).x.tolist() == values


def test_r_separates_with_spaces_by_default(saved):
    assert_clean(read(saved(CLEAN.to_csv(sep=" ", na_rep="NA", index_label=False), "votes.txt")))


def test_words_that_may_be_levels_are_not_missing(saved):
    frame = read(saved("x,g\n1,None\n2,null\n3,NA\n"))
    assert from_frame(frame, ["g"]).levels["g"] == ("None", "null")


def test_long_identifiers_stay_distinct(saved):
    table = from_frame(read(saved("id,x\n90071992547409931,1\n90071992547409932,2\n,3\n")), ["id"])
    np.testing.assert_array_equal(table.columns["id"], [0, 1, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEAD, "has no rows"),
        (TEXT + "male,3\n", "row 7: .* 4 fields, and this has 2"),
        (TEXT.replace("0.61", "0,61"), "row 3: .* 4 fields, and this has 5"),
        ("id,x\n1,23,5\n2,19,25\n", "row 2: .* a decimal comma without quotes"),
        (f"{TEXT}\n{TEXT}", "row 8 holds 'vote'"),
        (TEXT.replace(",3\n", ',"3\n'), "row 4: a quotation mark is never closed"),
        (TEXT + "Total,1275.75,3.835,15\n", "row 7: 'Total' marks a summary"),
        ("Title\n\n" + TEXT.replace("0.7", "about 0.7"), "row 6 holds 'about 0.7'"),
        (f"{HEAD}\n,°C,clo,\n{BODY}", "row 2 holds '°C'"),
        (TEXT.replace("0.7", '"0,7"'), "row 4 holds '0,7'. Use one mark"),
        (TEXT.replace("0.7", "Inf"), "row 4 holds inf"),
        (TEXT.replace("vote", "sex"), "2 columns have this name"),
    ],
)
@pytest.mark.usefixtures("blocks")
def test_a_faulty_file_gets_its_row_and_cause(saved, text, message):
    with pytest.raises(StudyError, match=message):
        from_frame(read(saved(text)), CLEAN.columns)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(saved, encoding):
    path = saved(TEXT, encoding=encoding)
    with pytest.raises(StudyError, match="--encoding"):
        read(path)
    assert_clean(read(path, encoding=encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "UTF8", "utf-16-le"])
def test_a_byte_order_mark_is_no_part_of_a_name(saved, encoding):
    assert_clean(read(saved("\ufeff" + TEXT, encoding=encoding), encoding=encoding))


@pytest.mark.parametrize("encoding", [None, "utf_8", "utf-16-le"])
def test_a_quoted_name_may_follow_a_byte_order_mark(saved, encoding):
    path = saved('\ufeff"a, b",c\n1,2\n3,4\n', encoding=encoding or "utf-8")
    assert read(path, encoding=encoding).to_dict("list") == {"a, b": [1, 3], "c": [2, 4]}


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_sheets_number_keeps_its_digits_as_a_name_or_a_label(tmp_path, decimal):
    pd.DataFrame({"dose": ["placebo", 0.125, 2.5], 0.025: [1, 2, 3]}).to_excel(tmp_path / "a.xlsx", index=False)
    frame = read(tmp_path / "a.xlsx", decimal=decimal)
    assert frame.to_dict("list") == {"dose": ["placebo", "0.125", "2.5"], "0.025": [1, 2, 3]}


def test_an_unknown_encoding_is_named(saved):
    with pytest.raises(StudyError, match="no encoding 'ansi-1'"):
        read(saved(TEXT), encoding="ansi-1")


def test_a_number_stored_in_a_sheet_is_never_read_as_thousands(tmp_path):
    pd.DataFrame({"x": [1.234, 2.5, 7], "typed": [1.234, "0,5", 7]}).to_excel(tmp_path / "a.xlsx", index=False)
    frame = read(tmp_path / "a.xlsx", decimal=",")
    assert (frame.x.tolist(), frame.typed.tolist()) == ([1.234, 2.5, 7], [1.234, 0.5, 7])
    with pytest.raises(StudyError, match="Use one mark"):
        numeric_column(read(tmp_path / "a.xlsx"), "typed")


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.dta", "a.csv.gz", "a.sav", "a.xls", "a.sas7bdat", "a.rds"])
def test_a_damaged_or_foreign_file_is_refused(saved, name):
    with pytest.raises(StudyError, match="cannot be read"):
        read(saved(TEXT, name))


def test_a_missing_file_suggests_its_neighbour(saved):
    with pytest.raises(StudyError, match=r"Did you mean 'votes.csv'"):
        read(saved(TEXT).with_name("vote.csv"))


@pytest.mark.parametrize("limit", ["FILE_CELLS", "FILE_LINE"])
def test_limits(saved, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 15)
    with pytest.raises(StudyError, match=r"over 15 .* the limit"):
        read(saved(TEXT))


@pytest.mark.parametrize(("name", "separator"), [("Trolley.csv", ";"), ("soup.csv", ","), ("Howell1.csv", ";")])
def test_public_files_are_read_as_pandas_reads_them(name, separator):
    expected = pd.read_csv(data_file(name), sep=separator)
    pd.testing.assert_frame_equal(read(data_file(name)).reset_index(drop=True), expected)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.tuples(st.text('ab,;\t" ', max_size=4), st.floats(-1e6, 1e6), st.integers(-9, 9999)), min_size=1),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    title=st.sampled_from(["", "A title\n", "Wave 2, May\n\n"]),
)
def test_any_written_table_is_read_back_or_refused(tmp_path_factory, rows, separator, decimal, title):
    stream = io.StringIO()
    cells = [[f"w{word}w", repr(x).replace(".", decimal), count] for word, x, count in rows]
    csv.writer(stream, delimiter=separator).writerows([["word", "x", "count"], *cells])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(title + stream.getvalue(), newline="")
    frame = read(path)
    assert frame.word.tolist() == [row[0] for row in cells]
    assert frame["count"].tolist() == [row[2] for row in rows]
    if frame.x.dtype.kind == "f":
        assert frame.x.tolist() == [row[1] for row in rows]
    else:
        with pytest.raises(StudyError, match="decimals or thousands"):
            numeric_column(frame, "x")


@pytest.mark.parametrize("text", ["x,ok\n1.5,true\n-99.0,false\n", "x;ok\n1,5;true\n-99,00;false\n"])
def test_a_missing_code_is_matched_as_a_number(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    frame = read(tmp_path / "a.csv", missing=[-99, 0])
    np.testing.assert_array_equal(frame.x, [1.5, np.nan])
    assert frame.ok.tolist() == [True, False]
