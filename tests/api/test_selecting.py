import copy
import operator
import pickle

import numpy as np
import pytest
import xarray as xr

import study
from study.results import results as results_module
from tests.replicates import estimates

SPEC = {
    "replications": 6,
    "variables": {"X": "normal(0, 1)", "Z": "normal(X, 1)", "Y": "X + Z + normal(0, 1)"},
    "grid": {"n": [20, 40]},
    "methods": {
        "crude": {"formula": "Y ~ Z", "engine": "mle"},
        "adjusted": {"formula": "Y ~ Z + X", "engine": "mle"},
        "robust": {"formula": "Y ~ Z + X", "engine": "mle", "se": "robust"},
    },
    "estimands": {"e": {"coefficient": "Z", "truth": 1}},
}
PLAIN = xr.DataArray([1.0, 2.0], {"n": [20, 40]})


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return study.run(SPEC, tmp_path_factory.mktemp("three"), jobs=1)


def assert_selects(data):
    assert data.sizes["method"] > 1
    chosen = data.sel(method="adjusted")
    assert "method" not in chosen.dims
    assert chosen.identical(data.isel(method=data["method"].values.tolist().index("adjusted")))


def test_all_that_is_returned_selects(results, monkeypatch):
    monkeypatch.setattr(results_module, "_IN_MEMORY", 0)
    lazy = study.load(results.folder)
    assert not lazy.replicates["e"].estimate.variable._in_memory
    for each in (results, lazy, pickle.loads(pickle.dumps(results))):
        for data in (each.summary["e"], each.replicates["e"], each.fits, each.measure(), each.compare()):
            assert_selects(data)
        assert_selects(each.flags()["e"])
    assert_selects(pickle.loads(pickle.dumps(results.summary))["e"])
    frame = estimates(method=["a", "adjusted", "robust"])
    outside = study.summarize(frame, estimate="b", se="se", truth=1, by="method", replicate="rep")
    for data in (outside, outside.study.measure(), outside.study.compare(), outside.study.replicates["b"]):
        assert_selects(data)


DERIVED = {
    "attribute": lambda s: s.bias,
    "item": lambda s: s["bias"][0],
    "several": lambda s: s[["bias", "rmse"]],
    "data_vars": lambda s: next(iter(s.data_vars.values())),
    "get": lambda s: s.get("bias"),
    "coordinate": lambda s: s.coords["method"],
    "iteration": lambda s: next(iter(s.bias)),
    "loc": lambda s: s.loc[{"n": 20}],
    "arithmetic": lambda s: -((2 * s.bias + s.rmse) ** 2),
    "plain on the left": lambda s: PLAIN * s.bias,
    "plain array and dataset": lambda s: PLAIN * s,
    "comparison": lambda s: operator.lt(PLAIN, s.bias),
    "matmul": lambda s: s.bias @ PLAIN,
    "ufunc": lambda s: np.hypot(PLAIN, s.bias),
    "ufunc of a dataset": lambda s: np.abs(s),
    "ufunc with two results": lambda s: np.modf(s.bias)[0],
    "reduction": lambda s: s.mean("n").bias.max("selection"),
    "quantile": lambda s: s.bias.quantile(0.5, "n", method="nearest"),
    "idxmin": lambda s: s.bias.idxmin("n"),
    "where": lambda s: s.where(s.bias > 0),
    "fillna": lambda s: s.bias.fillna(0).clip(0).round(2).astype("float32").isnull(),
    "groupby": lambda s: s.groupby("n").mean(),
    "groupby map": lambda s: s.bias.groupby("n").map(lambda part: xr.where(part > 0, part, 0)),
    "groupby parts": lambda s: next(iter(s.groupby("n")))[1],
    "groupby arithmetic": lambda s: s.bias.groupby("n") - PLAIN,
    "weighted": lambda s: s.bias.weighted(PLAIN).mean("n"),
    "rolling": lambda s: s[["bias"]].rolling(n=2).mean(),
    "coarsen": lambda s: s.bias.coarsen(n=2).mean(),
    "concat": lambda s: xr.concat([s, s], "again"),
    "concat of arrays": lambda s: xr.concat([s.bias.sel(method="crude"), s.bias.sel(method="adjusted")], "method"),
    "align": lambda s: xr.align(PLAIN, s.bias)[1],
    "merge": lambda s: s.merge(PLAIN.rename("other")),
    "to_dataarray": lambda s: s.to_dataarray(),
    "to_dataset": lambda s: s.bias.to_dataset(),
    "stack": lambda s: s.stack(cell=["method", "n"]).unstack(),
    "interp": lambda s: s.bias.interp(n=30, method="nearest"),
    "copy": lambda s: copy.deepcopy(s.bias.T),
    "pickle": lambda s: pickle.loads(pickle.dumps(s.bias)),
}


@pytest.mark.parametrize("name", DERIVED)
def test_what_is_derived_selects_too(results, name):
    assert_selects(DERIVED[name](results.summary["e"]))


def test_the_keyword_takes_all_that_the_dict_does(results):
    summary = results.summary["e"]
    for wanted in (["robust", "crude"], slice("adjusted", None), summary.method[1:], summary.method != "crude"):
        assert summary.sel(method=wanted, n=20).identical(summary.sel({"method": wanted, "n": 20}))
    assert summary.sel({"n": 20}, method="crude").identical(summary.loc[{"n": 20, "method": "crude"}])
    assert "method" not in summary.bias.sel(method="crude", drop=True).coords
    assert summary.drop_sel(method="crude").method.values.tolist() == ["adjusted", "robust"]
    assert summary.bias.stack(cell=["method", "n"]).sel(method="crude").size == 2
    assert "crude" in summary.sel(method="crude").study.text()
    wider = summary.bias.reindex(method=["robust", "other"], n=[20], fill_value=-1)
    assert wider.values.ravel().tolist() == [summary.bias.sel(method="robust", n=20).item(), -1]


def test_an_unknown_method_is_an_error(results):
    bias = results.summary["e"].bias
    for wanted in ("adjsted", ["crude", "adjsted"]):
        with pytest.raises(study.StudyError, match=r"no method 'adjsted'\. Did you mean 'adjusted'"):
            bias.sel(method=wanted)
    with pytest.raises(KeyError, match="no method 'adjusted'"):
        bias.sel(method="crude").sel(method="adjusted")
    with pytest.raises(KeyError, match="no dimension is called method"):
        bias.mean("method").sel(method="crude")
    with pytest.raises(KeyError, match="no method 'adjsted'"):
        bias.reindex(method="adjsted")
    with pytest.raises(study.StudyError, match="To select"):
        bias.interp(method="crude")
    with pytest.raises(study.StudyError, match="twice"):
        bias.sel({"method": "crude"}, method="robust")


def test_xarrays_own_option_works_unless_a_method_has_its_name(results):
    bias = results.summary["e"].bias
    assert bias.sel(n=35, method="nearest").identical(bias.sel(n=40))
    assert bias.reindex(n=[35], method="ffill").values.tolist() == bias.sel(n=[20]).values.tolist()
    matching = bias.assign_coords(method=["crude", "nearest", "robust"])
    one = matching.isel(method=1)
    assert matching.sel(method="nearest").identical(one)
    assert one.sel(n=35, method="nearest").identical(one.sel(n=40))
    assert matching.sel({"method": "nearest"}).identical(one)


def test_they_behave_as_plain_objects_do_and_leave_those_alone(results):
    summary = results.summary["e"].copy(deep=True)
    summary["bias"].attrs["units"] = "K"
    assert summary.bias.attrs == {"units": "K"}
    backwards = PLAIN[::-1]
    assert (backwards - summary.bias).n.values.tolist() == [40, 20]
    assert type(summary.pipe(lambda _: backwards)) is type(summary.get("absent", backwards)) is xr.DataArray
    assert type(PLAIN.weighted(PLAIN).mean()) is xr.DataArray
