"""Kernels that add the sampling error of the rows to the draws of an average over them."""

import numpy as np

from study.jit import kernel
from study.jit.special import normal_quantile
from study.jit.vectors import Floats, Integers
from study.streams import uniform_pair

_GOLDEN = (5**0.5 - 1) / 2


@kernel
def student_scores(starts: Integers, key: int, replicates: Integers, df: Floats) -> Floats:
    """A Student's t for each draw, on a randomly shifted golden-ratio sequence: far more even than at random.

    Three terms of Fisher's series in 1 / df give its 95% limits to 1% from df = 3 up, and leave every moment finite.
    """
    out = np.empty(starts[-1])
    for r in range(replicates.size):
        own, shift, step = out[starts[r] : starts[r + 1]], uniform_pair(key, replicates[r], 0, 0)[0], 1 / df[r]
        for s in range(own.size):
            u = shift + s * _GOLDEN
            z = normal_quantile(max(u - np.floor(u), 1e-12))
            q = z * z
            terms = (q + 1) / 4, (3 + q * (16 + 5 * q)) / 96, (q * (17 + q * (19 + 3 * q)) - 15) / 384
            own[s] = z * (1 + step * (terms[0] + step * (terms[1] + step * terms[2])))
    return out


@kernel
def skewed(scores: Floats, skews: Floats, starts: Integers) -> Floats:
    """Scores (Q, total) given a skewness (Q, R), by Wilson and Hilferty's cube: (Q, total)."""
    out = np.empty_like(scores)
    for q in range(skews.shape[0]):
        for r in range(starts.size - 1):
            own, source, skew = out[q, starts[r] : starts[r + 1]], scores[q, starts[r] :], skews[q, r]
            for s in range(own.size):
                root = source[s] / 6 - skew / 36
                own[s] = root * (6 + skew * root * (6 + 2 * skew * root))
    return out


@kernel
def shifted_within(values: Floats, shifts: Floats, starts: Integers, low: float, high: float) -> Floats:
    """values + shifts, as far as halfway to a bound. A longer shift s leaves d² / (4 s) of the distance d."""
    out = np.empty_like(values)
    for q in range(values.shape[0]):
        for r in range(starts.size - 1):
            own, value, shift = out[q, starts[r] : starts[r + 1]], values[q, starts[r] :], shifts[q, starts[r] :]
            for s in range(own.size):
                bound = high if shift[s] > 0 else low
                distance = bound - value[s]
                is_far = 2 * abs(shift[s]) > abs(distance)
                own[s] = bound - distance * distance / (4 * shift[s]) if is_far else value[s] + shift[s]
    return out
