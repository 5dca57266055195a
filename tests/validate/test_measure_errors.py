"""The mean reported Monte Carlo error is within 15% of the real spread over 1,000 studies of 500 replicates."""

import numpy as np
import pytest

from study.measures.definitions import MEASURES
from study.measures.summary import compare, measure
from tests.replicates import two_methods

pytestmark = pytest.mark.validate

WORLDS = {
    "normal": {},
    "t8": {"df": 8},
    "t8, nearly equal methods": {"df": 8, "correlation": 0.98},
    "t8, unrelated methods": {"df": 8, "correlation": 0.0},
    "t8, varying truth, failures": {"df": 8, "varying": True, "failing": 0.1},
}


def ratios(summary):
    names = [name for name in summary.data_vars if f"{name}_mcse" in summary]
    found = {name: (summary[f"{name}_mcse"].mean("study") / summary[name].std("study", ddof=1)) for name in names}
    return {(name, str(x.method.item())): x.item() for name, ratio in found.items() for x in ratio}


def astray(found):
    return {key: round(ratio, 3) for key, ratio in found.items() if not 0.85 <= ratio <= 1.15}


@pytest.mark.parametrize("world", WORLDS)
def test_every_measure(world):
    found = ratios(measure(two_methods(1000, 500, **WORLDS[world])))
    del found["precision_gain", "a"]  # the reference's own gain is exactly 0
    assert {name for name, _ in found} == set(MEASURES)
    assert not astray(found)


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(("contrast", "level"), [("difference", 0.95), ("ratio", 0.8)])
def test_every_comparison(world, contrast, level):
    # Ratios are taken at 80%, where the reference misses on each side often enough to be divided by.
    found = ratios(compare(two_methods(1000, 500, level=level, **WORLDS[world]), contrast=contrast))
    assert {name for name, _ in found} == set(MEASURES) - {"precision_gain"}
    assert not astray(found)


@pytest.mark.parametrize("resampling", ["bootstrap", "jackknife"])
def test_a_users_measure_and_its_comparison(resampling):
    replicates = two_methods(1000, 500, df=8, failing=0.05)
    own = {"mae": lambda error: np.abs(error).sum() / error.size}
    summary = measure(replicates, own=own, resampling=resampling)[["mae", "mae_mcse"]]
    assert not astray(ratios(summary))
    assert not astray(ratios(compare(replicates, ["mae"], own=own, resampling=resampling)))
