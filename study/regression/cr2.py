"""Bell and McCaffrey's (2002) cluster-robust errors for least squares, as `estimatr::lm_robust(se_type = "CR2")`.

A cluster's residuals are multiplied by (I − H_g)^(−½), for its block H_g of the hat matrix. With orthonormal columns
and X_g = U S Vᵀ, that turns X_g into U S (I − S²)^(−½) Vᵀ, so no matrix of rows by rows is needed.
"""

import numpy as np

from study.inference.freedom import BellMcCaffrey
from study.jit.vectors import Floats, Integers
from study.regression.likelihood.rows import OFFSET, WEIGHT, X, Y
from study.regression.sample import Sample, cluster_codes
from study.survey.design import first_groups

_ALONE = 1e-9  # 1 less a leverage, below which a cluster fixes a combination of the coefficients by itself


def _adjusted(columns: Floats, edges: Integers) -> tuple[Floats, Floats]:
    """Each cluster's adjusted columns (rows, d), and the part of its columns that it fits by itself."""
    (adjusted, alone), sizes = np.zeros((2, *columns.shape)), np.diff(edges)
    for size in np.unique(sizes).tolist():
        rows = edges[:-1][sizes == size, None] + np.arange(size)
        left, values, right = np.linalg.svd(columns[rows], full_matrices=False)
        rest = 1 - values**2
        adjusted[rows] = left * (values / np.sqrt(np.where(rest > _ALONE, rest, np.inf)))[:, None] @ right
        if (rest <= _ALONE).any():
            alone[rows] = left * (rest <= _ALONE)[:, None] @ right
    return adjusted, alone


def bias_reduced(
    sample: Sample, which: Integers, theta: Floats, directions: Floats, covariance: Floats, unbiased: Floats
) -> tuple[Floats, BellMcCaffrey]:
    """The clustered `covariance` (M, d, d) with CR2's in place of the coefficients' part, and the degrees of freedom.

    theta (M, d) is the maximum, whose σ² is too small by the factors `unbiased` (M,). What a cluster fixes by itself
    has no residual, so its variance is taken from the model.
    """
    slopes, starts = sample.model.parameters.slopes, sample.table.starts
    codes = cluster_codes(sample.table, (sample.model.cluster or "",))
    firsts, edges = first_groups(starts, codes), np.concatenate([[0], np.cumsum(np.bincount(codes))])
    rows = sample.rows[:, np.argsort(sample.sorted(codes), kind="stable")]
    design = np.vstack([np.ones((slopes.start, codes.size)), rows[X:]]).T.copy()
    columns, residuals = np.zeros((codes.size, theta.shape[1])), np.zeros(codes.size)
    spans = [slice(*starts[r : r + 2]) for r in which.tolist()]
    for own, point, axes in zip(spans, theta, directions, strict=True):
        scales = np.sqrt(rows[WEIGHT, own]) / point[slopes.stop]
        columns[own] = design[own] @ axes[: slopes.stop] * scales[:, None]
        residuals[own] = (rows[Y, own] - rows[OFFSET, own] - design[own] @ point[: slopes.stop]) * scales
    adjusted, alone = _adjusted(np.nan_to_num(columns), edges)
    scores, out = np.add.reduceat(adjusted * residuals[:, None], edges[:-1]), np.empty_like(covariance)
    for m, (r, own) in enumerate(zip(which.tolist(), spans, strict=True)):
        totals, others = scores[firsts[r] : firsts[r + 1]], np.eye(theta.shape[1]) - columns[own].T @ columns[own]
        out[m] = totals.T @ totals + unbiased[m] * alone[own].T @ alone[own] + others @ covariance[m] @ others
    return out, BellMcCaffrey(columns, adjusted, edges, firsts)
