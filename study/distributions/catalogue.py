"""The distributions of numbers, by the names that users write."""

import numpy as np

from study.distributions.continuous import CONTINUOUS
from study.distributions.counts import COUNTS
from study.distributions.definition import Distribution
from study.distributions.rowwise import Array, Value

DISTRIBUTIONS: dict[str, Distribution] = {**CONTINUOUS, **COUNTS}


def draw(name: str, u: Array, *arguments: Value) -> Array:
    """The quantiles at uniforms `u` of any shape, to which the arguments broadcast. NaN where one is not allowed."""
    flat = [np.broadcast_to(a, u.shape).astype(np.float64).ravel() if np.ndim(a) else np.float64(a) for a in arguments]
    with np.errstate(all="ignore"):
        return DISTRIBUTIONS[name].draw(u.ravel(), *flat).reshape(u.shape)
