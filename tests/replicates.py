"""Datasets of replicates with known behaviour, for the tests of measures, tables and plots."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats


def two_methods(studies, replicates, *, df=None, level=0.95, varying=False, failing=0.0, correlation=0.8, seed=0):
    """Two correlated, biased methods whose errors are normal or Student's t, in `studies` independent studies."""
    rng = np.random.default_rng(seed)
    shape = (studies, 2, replicates)
    shared, own = rng.normal(size=(studies, 1, replicates)), rng.normal(size=shape)
    noise = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    if df:
        noise /= np.sqrt(rng.chisquare(df, shared.shape) / df)
    truth = rng.uniform(0.3, 0.7, (studies, replicates)) if varying else np.full(studies, 0.5)
    scale = np.array([0.2, 0.25])[:, None]
    estimate = truth.reshape(studies, 1, -1) + 0.4 * scale + scale * noise
    sd = 0.8 * scale * np.sqrt(rng.chisquare(20, shape) / 20)
    reach = stats.norm.ppf((1 + level) / 2) * sd
    status = np.where(rng.random(shape) < failing, 2, 1).astype(np.int8)
    columns = {"estimate": estimate, "sd": sd, "lower": estimate - reach, "upper": estimate + reach, "status": status}
    return xr.Dataset(
        {name: (("study", "method", "replicate"), values) for name, values in columns.items()}
        | {"truth": (("study", "replicate")[: truth.ndim], truth)},
        {"study": np.arange(studies), "method": ["a", "b"], "replicate": np.arange(replicates)},
        {"level": level, "null": 0.0},
    )


def estimates(replicates=60, seed=0, **factors):
    """A row for each fit of a crossed design: `b` is unbiased for 1, with the right standard error `se`."""
    levels = (factors or {"method": ["a", "b"]}) | {"rep": range(replicates)}
    frame = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.2, 0.3, len(frame))
    return frame.assign(b=rng.normal(1, se), se=se)
