import itertools
import subprocess
import sys
from types import SimpleNamespace

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text

import study
from study.report.labels import Labels
from study.report.plots.dag import dag
from study.report.plots.kinds import KINDS
from study.report.style import PALETTE
from study.report.subject import Subject
from tests.replicates import estimates

WORDS = {"b": "$x_{$", "n": "Size in $", "method": ["$x_{$", "_hidden", "<script>"]}


def findings(frame, **options):
    by = [name for name in frame if name not in ("rep", "b", "se")]
    return study.summarize(frame, estimate="b", se="se", truth=1, by=by, replicate="rep", **options).study


def texts_of(figure):
    """The texts that are drawn, each with its box."""
    figure.draw_without_rendering()
    unseen = set()
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        low, high = sorted(axis.get_view_interval())
        ticks = [*axis.majorTicks, *axis.minorTicks]
        used = axis.majorTicks[: len(axis.get_majorticklocs())] if axis.axes.axison else []
        spare = [tick for tick in ticks if tick not in used or not low <= tick.get_loc() <= high]
        unseen |= {label for tick in spare for label in (tick.label1, tick.label2)}
    shown = [text for text in set(figure.findobj(Text)) - unseen if text.get_visible() and text.get_text().strip()]
    return [(text, text.get_window_extent()) for text in shown]


def assert_legible(figure):
    texts = texts_of(figure)
    page = figure.bbox.padded(1)
    assert not [text.get_text() for text, box in texts if not (page.contains(*box.min) and page.contains(*box.max))]
    upright = [(text.get_text(), box.padded(-1)) for text, box in texts if text.get_rotation() % 90 == 0]
    assert not [(a, b) for (a, one), (b, other) in itertools.combinations(upright, 2) if one.overlaps(other)]
    return [text.get_text() for text, _ in texts]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_legible_with_awkward_labels_and_a_method_that_always_fails(kind):
    frame = estimates(30, n=[100, 1000], method=["a", "b", "c"])
    frame.loc[frame.method == "c", "b"] = np.nan
    before = dict(mpl.rcParams)
    texts = " ".join(assert_legible(findings(frame, labels=WORDS).plot(kind))).replace("\n", " ")
    assert r"\$x_{\$" in texts
    assert "_hidden" in texts
    assert "every fit of <script> failed" in texts
    assert dict(mpl.rcParams) == before


@pytest.mark.parametrize("kind", ["overview", "lollipop", "heat", "nested_loop", "zip", "distribution", "lines"])
def test_one_cell(kind):
    assert_legible(findings(estimates(30, method=["only"])).plot(kind))


@pytest.mark.parametrize("kind", ["overview", "heat", "lollipop"])
def test_two_hundred_cells(kind):
    frame = estimates(10, n=[10, 20, 50, 100, 1000], x=np.arange(10) / 10, shape=list("pqrs"), method=["a", "b"])
    assert_legible(findings(frame).plot(kind))


def test_lines_draw_the_measure_its_band_and_the_nominal_line():
    found = findings(estimates(n=[1000, 10, 100], method=["a", "b"]), level=0.9)
    (axis,) = found.plot("coverage", where={"method": "b"}).axes
    line, nominal = axis.lines
    summary = found.summary["b"].sel({"method": "b"})
    np.testing.assert_array_equal(line.get_xydata().T, [[10, 100, 1000], summary.coverage])
    band = axis.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*summary.coverage_lower.values, *summary.coverage_upper.values}
    assert nominal.get_ydata()[0] == 0.9
    assert axis.get_xscale() == "log"


def test_the_zips_colour_changes_at_the_coverage():
    found = findings(estimates(200, method=["a"]).assign(b=lambda x: x.b + 0.3))
    intervals = found.plot("zip").axes[0].collections[0]
    covers = [to_hex(colour).upper() == PALETTE[5] for colour in intervals.get_colors()]
    assert covers == [low <= 1 <= high for (low, _), (high, _) in intervals.get_segments()]
    assert covers == sorted(covers, reverse=True)
    assert np.mean(covers) == found.summary["b"].coverage.item()


def test_versus_pairs_by_replicate():
    frame = estimates()
    points = findings(frame.sample(frac=1, random_state=0)).plot("versus", reference="b").axes[0].collections[0]
    np.testing.assert_array_equal(
        points.get_offsets(), frame.pivot(index="rep", columns="method", values="b")[["b", "a"]]
    )


def test_heat_and_nested_loop_put_each_cell_in_its_place():
    found = findings(estimates(10, x=[1, 2], y=[1, 2, 3]))
    bias = found.summary["b"].bias.values
    np.testing.assert_array_equal(found.plot("heat", measure="bias", x="x").axes[0].collections[0].get_array(), bias.T)
    np.testing.assert_array_equal(
        found.plot("nested_loop", measure="bias").axes[0].lines[0].get_ydata()[:-1], bias.ravel()
    )


def test_the_dag_boxes_the_selection_node_and_runs_from_left_to_right():
    edges = ["SC", "TC", "SV", "TV", "CV", "VP"]
    figure = dag(SimpleNamespace(nodes=list("STCVP"), edges=edges, hidden=(), boxed="P"), Labels({"T": "$x_{$"}))
    assert_legible(figure)
    nodes = {text.get_text().split()[0]: text for text in figure.axes[0].texts}
    assert [name for name, text in nodes.items() if "Square" in repr(text.get_bbox_patch().get_boxstyle())] == ["P"]
    assert all(nodes[a].get_position()[0] < nodes[b].get_position()[0] for a, b in edges)
    assert len(figure.axes[0].patches) == len(edges)


def test_a_dag_too_large_to_read_is_refused():
    with pytest.raises(study.StudyError, match="1 to 100 variables"):
        dag(SimpleNamespace(nodes=[f"x{i}" for i in range(101)]), Labels())


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.SVG", b"<?xml"), ("a.pdf", b"%PDF")])
def test_saving(tmp_path, name, start):
    findings(estimates(10)).plot("lollipop", path=tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_drawing_needs_no_pyplot():
    code = "import sys, study.report.plots.kinds, study.report.page; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("zipp", {}, "Did you mean 'zip'"),
        ("zip", {"measure": "bias"}, "no option 'measure'"),
        ("lines", {"x": "m"}, "no dimension 'm'"),
        ("heat", {"measure": "size"}, "no measure 'size'"),
        ("curve", {"replicate": 99}, "no level 99"),
        ("versus", {"where": {"method": "a"}}, "needs two methods"),
        ("lollipop", {"path": "a.bmp"}, ".png, .svg or .pdf"),
        ("dag", {}, "no process"),
    ],
)
def test_bad_requests_are_explained(kind, options, message):
    with pytest.raises(study.StudyError, match=message):
        findings(estimates(10)).plot(kind, **options)


def test_a_histogram_of_proportions_has_no_comb():
    frame = estimates(2100, method=["a"]).assign(b=np.arange(2100) % 21 / 20)
    axis = study.summarize(frame, estimate="b", truth=0.5).study.plot("distribution").axes[0]
    np.testing.assert_allclose(axis.patches[0].get_data().values[:21], 1 / 21)


def test_a_long_label_leaves_every_panel_its_own_title():
    shown = findings(estimates(20, dose=[1, 2], x=[3, 4]), labels={"dose": "The dose that was given, " * 5})
    assert len({axes.get_title() for axes in shown.plot("zip").axes}) == 4


def test_a_title_counts_the_levels_that_are_shown_among_all_of_them():
    summary = findings(estimates(20, x=range(7))).summary
    subject = Subject.of("b", next(iter(summary.values())), None).thinned({"x": 3}).thinned({"x": 2})
    assert subject.notes == ("showing 2 of 7 levels of x",)
