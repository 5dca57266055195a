import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

import study
from tests.replicates import estimates

HOSTILE = ["=1+1", "+x", "@SUM(A1)", "-2+3", "<script>a</script>", "a|b *c* _d_ `e`", "$x_{$", "[red]\\%", "\x1b[2Jx"]


def summary_of(frame, **options):
    by = [name for name in frame if name not in ("rep", "b", "se")]
    return study.summarize(frame, estimate="b", se="se", truth=1, by=by, replicate="rep", **options)


@pytest.fixture(scope="module")
def hostile():
    return summary_of(estimates(method=HOSTILE)).study


def test_entries_are_the_summarys_values():
    summary = summary_of(estimates(400))
    row = summary.study.text(measures=["bias", "coverage"]).splitlines()[4]
    name, *numbers = re.findall(r"[^\s()]+", row)
    expected = [summary[x].sel({"method": "b"}) for x in ("bias", "bias_mcse", "coverage", "coverage_mcse")]
    assert name == "b"
    np.testing.assert_allclose(np.array(numbers, float), expected, atol=0.0005)


def test_a_share_of_zero_has_its_wilson_bound_and_a_mark():
    frame = estimates(1000).assign(b=lambda x: x.b + 10 * (x.method == "b"))
    sound, biased = summary_of(frame).study.text(width=120).splitlines()[3:5]
    assert "0.000 (<0.004)*" in biased
    assert "*" not in sound


@pytest.mark.parametrize("width", [60, 80])
@pytest.mark.parametrize("options", [{}, {"measures": "all"}, {"measures": "all", "across": "method"}])
def test_text_fits_its_width(width, options):
    frame = estimates(
        20, a_factor_with_a_long_name=[1e-6, 2e6], method=["長い名前" * 12, "m" * 90 + "1", "m" * 90 + "2"]
    )
    text = summary_of(frame).study.text(width=width, **options)
    assert max(map(cell_len, text.splitlines())) <= width
    assert "m1" in text
    assert "m2" in text


def test_of_two_hundred_cells_the_short_table_shows_the_worst():
    frame = estimates(40, x=range(20), y=range(10))
    frame.loc[(frame.x == 13) & (frame.y == 7), "b"] += 1
    findings = summary_of(frame).study
    text = findings.text()
    assert len(text.splitlines()) < 32
    assert "of 200 rows, the 20 with the worst coverage" in text
    assert re.search(r"^(13| ) +7 .*\*", text, re.MULTILINE)
    assert len(findings.text(measures="bias").splitlines()) > 200


def test_csv_holds_numbers_and_no_formula(hostile):
    header, *rows = csv.reader(io.StringIO(hostile.text(format="csv")))
    names = [row[header.index("method")] for row in rows]
    assert sorted(name.removeprefix("'") for name in names) == sorted(HOSTILE)
    assert not any(name.startswith(tuple("=+-@")) for name in names)
    bias = [float(row[header.index("bias")]) for row in rows]
    np.testing.assert_allclose(bias, hostile.table().bias, atol=0.005)
    assert min(bias) < 0


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_markup_stays_text(hostile, form):
    text = hostile.text(format=form)
    page = MarkdownIt("commonmark").enable("table").render(text) if form == "markdown" else text.replace("\x1b", " ")
    cells = [row[0] for row in ElementTree.fromstring(f"<p>{page}</p>").findall(".//tbody/tr")]
    assert sorted(cell.text.strip() for cell in cells) == sorted(name.lstrip("\x1b") for name in HOSTILE)
    assert not any(len(cell) for cell in cells)


def test_latex_and_the_terminal_get_no_commands(hostile):
    latex = hostile.text(format="latex")
    assert r"\$x\_\{\$ &" in latex
    assert r"{[}red{]}\textbackslash{}\% &" in latex
    assert "\x1b" not in latex + hostile.text()


def test_labels_are_for_readers_and_names_for_the_terminal():
    labels = {"b": "Slope", "n": "Sample size", "method": ["First", "Second"]}
    findings = summary_of(estimates(n=[1000, 20000], method=["x", "y"]), labels=labels).study
    assert all(word in findings.text(format="markdown") for word in ("Slope", "Sample size", "Second", "20,000"))
    assert "Second" not in findings.text()


def test_a_comparison_is_a_table_too():
    text = summary_of(estimates()).study.compare(measures="rmse", contrast="ratio").study.text(format="markdown")
    assert "ratio to a" in text


def test_the_suffix_chooses_the_format(hostile, tmp_path):
    assert hostile.text(path=tmp_path / "new" / "t.tex").startswith(r"\begin{table}")
    assert (tmp_path / "new" / "t.tex").read_text() == hostile.text(format="latex")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": "biass"}, "Did you mean 'bias'"),
        ({"where": {"m": 1}}, "no dimension 'm'"),
        ({"where": {"method": "c"}}, "no level 'c'"),
        ({"across": "n"}, "no dimension 'n'"),
        ({"format": "word"}, "Unknown format"),
        ({"path": "t.docx"}, "end it with"),
        ({"decimals": 99}, "from 0 to 15"),
        ({"estimand": "c"}, "no estimand 'c'"),
    ],
)
def test_bad_requests_are_explained(options, message):
    with pytest.raises(study.StudyError, match=message):
        summary_of(estimates()).study.text(**options)


def test_a_truth_has_the_digits_of_the_bias_that_is_measured_from_it():
    frame = estimates(400).assign(b=lambda x: 2023.4567 + (x.b - 1) / x.b.std() * 0.1)
    shown = study.summarize(frame, estimate="b", truth=2023.4567, by="method").study
    assert " 2023.457 " in shown.text()
    assert {row["truth"] for row in csv.DictReader(io.StringIO(shown.text(format="csv")))} == {"2023.457"}


def test_good_fits_without_limits_are_not_passed_over(tmp_path):
    frame = estimates(50).assign(se=lambda x: x.se.where((x.method == "a") | (x.rep < x.rep.min() + 10)))
    summary = summary_of(frame)
    assert "coverage_worst" in summary.study.text(width=70)
    assert "40 of its 50 good fits gave no interval." in summary.study.report(tmp_path / "r.html").read_text("utf-8")


def test_latex_names_the_letters_and_signs_that_pdflatex_lacks():
    text = summary_of(estimates(method=["Δ ≠ λ", "Λ ≈ ∞"])).study.text(format="latex")
    assert r"$\Delta$ $\ne$ $\lambda$" in text
    assert r"$\Lambda$ $\approx$ $\infty$" in text


def test_large_levels_keep_their_decimals():
    text = summary_of(estimates(dose=[10000.25, 10000.5, 2e6])).study.text(format="markdown")
    assert all(f"| {level} |" in text for level in ("10,000.25", "10,000.5", "2,000,000"))


def test_the_short_table_shows_the_worst_of_every_method():
    frame = estimates(40, x=range(30), method=["sound", "biased"])
    frame.loc[frame.method == "biased", "b"] += 1
    text = summary_of(frame).study.text()
    assert (text.count(" sound "), text.count(" biased ")) == (10, 10)
