"""Weights raked to known shares, and the part of the sampling error that this removes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from study.jit.vectors import Floats, Integers

_RAKING_ROUNDS = 500


@dataclass(frozen=True)
class Margin:
    """A variable's known shares. `labels` names its categories, and `codes` gives each row's, or -1 if it has none."""

    variable: str
    labels: Sequence[str]
    shares: Floats
    codes: Integers


def rake(weights: Floats, margins: Sequence[Margin], rows: slice) -> str:
    """Scale the weights of these rows in place until they give every margin. Returns why they cannot, if so."""
    own = weights[rows]
    codes = [np.maximum(margin.codes[rows], 0) for margin in margins]
    for _ in range(_RAKING_ROUNDS):
        worst = 0.0
        for margin, code in zip(margins, codes, strict=True):
            totals = np.bincount(code, own, margin.shares.size)
            if not totals.all():
                label = margin.labels[int(np.argmin(totals))]
                return f"no row has {margin.variable} = {label}, so no weights can give its known share"
            factors = margin.shares * totals.sum() / totals
            own *= factors[code]
            worst = max(worst, np.abs(factors - 1).max())
        if worst < 1e-9 or len(margins) == 1:
            return ""
    return "no weights give all the margins at once; merge rare categories or use fewer margins"


def calibration_residuals(influence: Floats, weights: Floats, margins: Sequence[Margin], starts: Integers) -> Floats:
    """Weighted influences z (k, rows) less their weighted regression on the margins' indicators x:

        z_i − w_i x_iᵀ (Σ w x xᵀ)⁻¹ Σ x z.

    Only this part varies from sample to sample once the weights are calibrated (Deville and Särndal 1992).
    """
    if not margins:
        return influence
    out = influence.copy()
    for first, last in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True):
        own = slice(first, last)
        plain = np.vstack([np.eye(margin.shares.size)[:, margin.codes[own]] for margin in margins])
        weighted = plain * weights[own]
        inverse = np.linalg.pinv(weighted @ plain.T, rtol=1e-10, hermitian=True)
        out[:, own] -= out[:, own].copy() @ plain.T @ inverse @ weighted
    return out
