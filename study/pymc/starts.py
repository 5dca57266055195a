"""Where chains start. Priors that conflict with the data can make a mode near each, so some chains start at each.

A box is (2, parameters): the lowest and the highest start of every parameter but the groups' correlations.
"""

import numpy as np

from study.jit.vectors import Floats
from study.pymc.data import Arrays
from study.regression.sample import Sample
from study.regression.target import target_of
from study.regression.written.symbolic_model import SymbolicModel


def near_data(sample: Sample, data: Arrays) -> Floats:
    """A box about the model in which no predictor matters, inside the priors' bounds."""
    model = sample.model
    if isinstance(model, SymbolicModel):  # a small one about its first guess
        best = target_of(sample).guesses[0][0]
        medians = np.array([prior.quantile([0.45, 0.55]) for prior in sample.resolved_priors]).T
        return np.sort(best + 0.02 * (medians - best), axis=0)[:, : model.parameters.sds.stop]
    parameters = model.parameters
    coefficients = slice(parameters.slopes.stop)
    y = data["y"] / np.maximum(data["trials"], 1)
    sd = float(np.std(y)) or 1.0
    unit = sd if model.link.is_identity else 1.0  # of η

    middle = np.ones(parameters.sds.stop)
    if model.family.has_thresholds:
        counts = np.cumsum(np.bincount(data["y"], minlength=len(model.categories or ())) + 0.5)
        middle[parameters.cuts] = model.link.apply(counts[:-1] / counts[-1]) + data["offset"].mean()
        middle[coefficients] = 0
    else:
        mean = np.mean(y) if model.family.is_normal else (np.sum(y) + 0.5) / (y.size + 1)
        eta = np.nan_to_num(model.link.apply(mean), neginf=0.0)
        middle[coefficients] = np.linalg.lstsq(data["x"], eta - data["offset"])[0]
    middle[parameters.auxiliary] = sd if model.family.is_normal else 1.0
    middle[parameters.sds] = 0.2 * unit

    width = middle.copy()  # a positive parameter starts within half of its middle
    sizes = np.sqrt((data["x"] ** 2).mean(axis=0))
    width[coefficients] = 0.4 * unit / np.where(sizes > 0, sizes, 1)
    width[parameters.cuts] = 1.0
    lower, upper = np.array([(prior.lower, prior.upper) for prior in sample.resolved_priors[: middle.size]]).T
    width = np.minimum(width, upper - lower)
    return np.clip(middle - width / 2, lower, upper - width) + np.outer([0.02, 0.98], width)


def among_priors(sample: Sample, widths: Floats) -> Floats:
    """A box that holds the middle fifth of each prior, or at most `widths` (parameters,) of it about the median."""
    priors = sample.resolved_priors[: widths.size]
    low, median, high = np.array([prior.quantile([0.4, 0.5, 0.6]) for prior in priors]).T
    return np.array([np.maximum(low, median - widths / 2), np.minimum(high, median + widths / 2)])
