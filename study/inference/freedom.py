"""Degrees of freedom that differ between the quantities of one fit. Each kind matches a χ² to the estimated variance
of a quantity with the slopes s along a fit's directions: df = 2 E[variance]² / Var[variance] (Satterthwaite 1946)."""

from typing import NamedTuple

import numpy as np

from study.jit import kernel
from study.jit.vectors import Floats, Integers, add_multiple, dot, fill


class Satterthwaite(NamedTuple):
    """`changes` (R, k, d, d) are those of the covariance, by one standard error of each of k independent sources."""

    changes: Floats

    def df(self, which: Integers, slopes: Floats, variances: Floats) -> Floats:
        """(Q, M) for the fits `which`, from slopes (Q, M, d) and their variances (Q, M)."""
        spread = _squared_forms(self.changes, which, np.ascontiguousarray(slopes))
        return np.divide(2 * variances**2, spread, np.full(spread.shape, np.inf), where=spread > 0)


@kernel
def _squared_forms(changes: Floats, which: Integers, slopes: Floats) -> Floats:
    """Σₖ (sᵀ changesₖ s)²."""
    out = np.zeros(slopes.shape[:2])
    for m in range(which.size):
        for q in range(slopes.shape[0]):
            own = slopes[q, m]
            for k in range(changes.shape[1]):
                form = 0.0
                for j in range(own.size):
                    form += own[j] * dot(own, changes[which[m], k, j])
                out[q, m] += form * form
    return out


class BellMcCaffrey(NamedTuple):
    """For CR2 errors, as if the rows' errors were independent and alike. Rows are sorted by cluster: fit r has the
    clusters from firsts[r] to firsts[r + 1], and cluster g the rows from edges[g] to edges[g + 1]."""

    columns: Floats  # (rows, d): X along the directions, with XᵀX = I
    adjusted: Floats  # (rows, d): (I − X_g X_gᵀ)^(−½) X_g
    edges: Integers
    firsts: Integers

    def df(self, which: Integers, slopes: Floats, variances: Floats) -> Floats:
        return _cluster_df(*self, which, np.ascontiguousarray(slopes))


@kernel
def _cluster_df(
    columns: Floats, adjusted: Floats, edges: Integers, firsts: Integers, which: Integers, slopes: Floats
) -> Floats:
    """tr(G)² / tr(G²) for G = diag(|a_g|²) − BᵀB, where a_g is a cluster's `adjusted` times s, and B has the columns
    X_gᵀa_g. A running sum of their outer products keeps the time linear in the clusters."""
    d = columns.shape[1]
    out, own, earlier = np.empty(slopes.shape[:2]), np.empty(d), np.empty((d, d))
    for m in range(which.size):
        for q in range(slopes.shape[0]):
            fill(earlier.reshape(-1), 0.0)
            trace = squares = 0.0
            for g in range(firsts[which[m]], firsts[which[m] + 1]):
                fill(own, 0.0)
                diagonal = 0.0
                for i in range(edges[g], edges[g + 1]):
                    value = dot(adjusted[i], slopes[q, m])
                    diagonal += value * value
                    add_multiple(own, value, columns[i])
                diagonal -= dot(own, own)
                trace += diagonal
                squares += diagonal * diagonal
                for j in range(d):
                    squares += 2 * own[j] * dot(own, earlier[j])
                    add_multiple(earlier[j], own[j], own)
            out[q, m] = trace * trace / squares if trace > 1e-9 * dot(slopes[q, m], slopes[q, m]) else np.inf
    return out


Freedom = Satterthwaite | BellMcCaffrey
KINDS: tuple[type[Freedom], ...] = (Satterthwaite, BellMcCaffrey)
