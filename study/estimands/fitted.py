"""A block of samples with their fits, and what every estimand needs of those."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from study.estimands.sums import weighted_sums
from study.jit.vectors import Floats, Integers
from study.models.sample import Sample


class Fits(Protocol):
    """The fits of a block, as `study.engines.fits.Fits` has them."""

    @property
    def draws(self) -> Floats: ...
    @property
    def weights(self) -> Floats: ...
    @property
    def starts(self) -> Integers: ...
    @property
    def is_bayesian(self) -> bool: ...

    def summarise(self, values: Floats, *args: Any, **options: Any) -> dict[str, Floats]: ...


def one_fit(fits: Any, r: int) -> Fits:
    """A posterior as a block of its own, to be summarised."""
    own = slice(fits.starts[r], fits.starts[r + 1])
    return replace(fits, draws=fits.draws[:, own], weights=fits.weights[own], starts=fits.starts[r : r + 2] - own.start)


class FittedBlock:
    """Replicate r has the draws starts[r] to starts[r + 1]: none if its fit failed."""

    def __init__(self, sample: Sample, fits: Fits, key: int, replicates: Integers) -> None:
        self.sample, self.is_bayesian, self.key = sample, fits.is_bayesian, key
        self.draws, self.weights, self.starts = np.ascontiguousarray(fits.draws), fits.weights, fits.starts
        self.replicates = np.asarray(replicates, np.int64)

    def by_draw(self, values: Floats) -> Floats:
        """(..., R) to (..., total)."""
        return np.repeat(values, np.diff(self.starts), axis=-1)

    def middle(self, values: Floats) -> Floats:
        """The posterior mean of values (Q, total), or their estimate: (Q, R). It means nothing for a failed fit."""
        if self.is_bayesian:
            return weighted_sums(np.ascontiguousarray(values), self.weights, self.starts)
        return np.ascontiguousarray(values[:, np.minimum(self.starts[:-1], self.starts[-1] - 1)])

    @cached_property
    def centre(self) -> Floats:
        return self.middle(self.draws)

    @cached_property
    def deviations(self) -> Floats:
        return self.draws - self.by_draw(self.centre)

    def slopes_of(self, draws: Floats) -> Floats:
        """What multiplies the columns of `Response.design`: the intercept if there is one, the slopes, and 1."""
        return np.concatenate([draws[: self.sample.model.parameters.slopes.stop], np.ones((1, draws.shape[1]))])

    @cached_property
    def slopes(self) -> Floats:
        return self.slopes_of(self.draws)

    @cached_property
    def central_slopes(self) -> Floats:
        return self.slopes_of(self.centre)
