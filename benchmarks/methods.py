"""What a replicate costs with a cure for selection, with least squares, and around a user's function."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks.specs import thermal
from benchmarks.timing import best_seconds, header, milliseconds, replicate_seconds, row, times

CURES = {"weights": {"weights": "1 / lookup(V, response)"}, "recorded": {"recorded": "response"}}
N = 30
LINE = {
    "variables": {"X": "normal(0, 1)", "Y": "normal(0.5*X, 1)"},
    "grid": {"n": [N]},
    "methods": {"ols": {"formula": "Y ~ X", "engine": "mle"}},
    "estimands": {"slope": {"coefficient": "X", "truth": 0.5}},
}


def statsmodels_loop(count=200):
    rng, ones = np.random.default_rng(0), np.ones(N)
    for _ in range(count):
        x = rng.normal(size=N)
        fit = sm.OLS(rng.normal(0.5 * x), np.column_stack([ones, x])).fit()
        fit.params[1], fit.bse[1], fit.conf_int()[1]


def frames(count=200):
    x, y = np.random.default_rng(0).normal(size=(2, N))
    for _ in range(count):
        pd.DataFrame({"X": x, "Y": y})


def idle(data):
    return {"slope": {"estimate": 0.5, "sd": 0.1, "df": 28}}


def main():
    """Each of our times is a whole run on one core, from the spec to the stored summary, over its replicates."""
    header("A replicate", "ms", "Beside", "ms", "Ratio")
    naive, _ = replicate_seconds(thermal(10_000))
    for name, keys in CURES.items():
        cured, _ = replicate_seconds(thermal(10_000, **keys))
        row(
            f"`{name}`, n = 10,000",
            milliseconds(cured),
            "the naive model",
            milliseconds(naive),
            f"{times(cured / naive)} the cost",
        )
    ours, peer = replicate_seconds(LINE)[0], best_seconds(statsmodels_loop) / 200
    row(
        f"gaussian `mle`, n = {N}",
        milliseconds(ours),
        "a loop over statsmodels' OLS",
        milliseconds(peer),
        f"{times(peer / ours)} faster",
    )
    ours, frame = replicate_seconds(LINE | {"methods": {"own": {"function": idle}}})[0], best_seconds(frames) / 200
    row(
        "a function that does nothing",
        milliseconds(ours),
        "building its DataFrame",
        milliseconds(frame),
        f"{times(ours / frame)} the cost",
    )
