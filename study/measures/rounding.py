"""How far an estimate may lie from a value and still equal it, so that rounding decides no measure.

Known margins or strata can make an estimate exact. Its interval is then a point, which misses the truth by rounding
and by what an iterative fit left undone. An interval with a real width is judged strictly, in however tiny units.
"""

import numpy as np

ROUNDING = 1e-14  # some fifty units in the last place
_UNFINISHED = 1e-7  # Newton's method and raking stop within about 1e-8
_CANCELLED = 5e-13  # what is left where long weighted sums cancel: 1.4e-13 has been seen


def exactness(centre: np.ndarray, width: np.ndarray, value: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """For each exact estimate, the distance within which it equals `value`; 0 for every other estimate.

    That distance is 1e-7 |value| or, for a value of 0, 5e-13 `unit`. An estimate is exact if its interval is no wider
    than that, and some replicate of its method shows that this is no mere precision: its interval is a point, or it
    hits 0 to the last digit. All arrays broadcast to (methods, quantities, replicates).
    """
    distance = np.where(value == 0, _CANCELLED * unit, _UNFINISHED * abs(value))
    narrow = width <= distance
    if not narrow.any():
        return np.zeros((1, 1, 1))
    shows = narrow & ((width <= ROUNDING * abs(centre)) | (centre == 0))
    return np.where(narrow & shows.any(-1, keepdims=True), distance, 0.0)
