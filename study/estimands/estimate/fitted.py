"""A block of samples with their fits, and what every estimand needs of those."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from study.inference.fits import Fits
from study.jit.sums import combinations, weighted_sums
from study.jit.vectors import Floats, Integers
from study.process.rows import Rows
from study.regression.sample import Sample


def one_fit(fits: Fits, r: int) -> Fits:
    """A posterior as a block of its own, to be summarised."""
    own = slice(fits.starts[r], fits.starts[r + 1])
    starts, df = fits.starts[r : r + 2] - own.start, None if fits.df is None else fits.df[r : r + 1]
    return replace(fits, draws=fits.draws[:, own], weights=fits.weights[own], starts=starts, df=df)


@dataclass(frozen=True)
class FittedBlock:
    """Replicate r has the draws starts[r] to starts[r + 1]: none if its fit failed. `key` and `replicates` fix what
    is random.

    `source` gives the process's rows behind the sample. `has_sandwich` says that the fits' errors come from the
    design, not from the model. `complete_rows_gain` is above 0 for a predictor whose population the method's weights
    describe better over the used rows than over all, as weights for nonresponse do.
    """

    sample: Sample
    fits: Fits
    key: int
    replicates: Integers
    source: Callable[[], Rows]
    has_sandwich: bool = False
    complete_rows_gain: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_bayesian(self) -> bool:
        return self.fits.is_bayesian

    @cached_property
    def draws(self) -> Floats:
        return np.ascontiguousarray(self.fits.draws)

    @property
    def weights(self) -> Floats:
        return self.fits.weights

    @property
    def starts(self) -> Integers:
        return self.fits.starts

    @cached_property
    def process_rows(self) -> Rows:
        return self.source()

    def sums(self, values: Floats) -> Floats:
        """Sampled rows' values (Q, rows) summed in each replicate (Q, R)."""
        return weighted_sums(np.ascontiguousarray(values), np.ones(values.shape[1]), self.sample.sampled.starts)

    def by_draw(self, values: Floats) -> Floats:
        """Each replicate's values (..., R), repeated for each of its draws (..., total)."""
        return np.repeat(values, np.diff(self.starts), axis=-1)

    def middle(self, values: Floats) -> Floats:
        """The posterior mean of values (Q, total), or their estimate: (Q, R). It means nothing for a failed fit."""
        if self.is_bayesian:
            return self.fits.means(values)
        return np.ascontiguousarray(values[:, np.minimum(self.starts[:-1], self.starts[-1] - 1)])

    @cached_property
    def centre(self) -> Floats:
        return self.middle(self.draws)

    @cached_property
    def at_centre(self) -> "FittedBlock":
        """The same block, with each fit's centre as its only draw."""
        count = self.sample.replicates
        return replace(self, fits=Fits(self.centre, np.ones(count), np.arange(count + 1), self.fits.records))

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

    @cached_property
    def _centred_draws(self) -> Floats:
        return self.sample.model.parameters.uncentre(self.draws.copy(), -self.sample.means, self.starts)

    @cached_property
    def _scores(self) -> Floats:
        """Each sampled row's weighted score at the centre (d, rows)."""
        ok = np.flatnonzero(np.diff(self.starts))
        theta = np.ascontiguousarray(self.middle(self._centred_draws).T[ok])
        return self.sample.unsorted(self.sample.likelihood.scores(ok, theta))

    def influence(self, values: Floats) -> Floats:
        """How far each sampled row moves the estimate of values (Q, total) through the fit (Q, rows)."""
        slopes = self.fits.sensitivity(values, self._centred_draws)
        return np.array([combinations(self._scores, each, self.sample.sampled.starts) for each in slopes])
