"""From the spread that a fit gives a quantity to its whole error about its truth.

A sampled row moves an estimate through the fit, by aᵀs for its score s, and through each average over rows, by its own
term. The design gives the variance of the rows' own terms, their correlation with the fit's, and the correction for a
finite population.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.estimands.estimate.averages import Average, nudge
from study.estimands.estimate.fitted import FittedBlock
from study.estimands.estimate.rows import normalised
from study.jit import kernel
from study.jit.special import normal_quantile
from study.jit.vectors import Floats, Integers
from study.regression.likelihood.rows import WEIGHT
from study.regression.response import Response
from study.streams import uniform_pair
from study.survey.design import SurveyDesign

Combine = Callable[[Sequence[Floats], Floats], Floats]  # a quantity (Q, N), from its sides' values and the parameters

_MANY_DF = 1000
_LEAST_KEPT = 1e-3  # of a posterior's variance
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class SamplingError:
    """The error of quantities whose `values` (Q, total) are `combine` of their `sides`, over the fit and the rows.

    `finite` is the design whose population holds the truth, if that is finite. If it `is_census_fit`, a
    method's value in all of that population, a row moves it through the fit as well as through the sides.
    """

    block: FittedBlock
    values: Floats
    sides: Sequence[tuple[Response, Average]]
    combine: Combine
    finite: SurveyDesign | None = None
    is_census_fit: bool = False

    @property
    def _design(self) -> SurveyDesign:
        return self.block.sample.unit_design

    @cached_property
    def _centres(self) -> list[Floats]:
        return [self.block.middle(side.values) if side.centre is None else side.centre for _, side in self.sides]

    @cached_property
    def _slopes(self) -> list[Floats]:
        """The derivative (Q, R) of the quantities by each side, at the centre of the fit."""
        centres, found = self._centres, []
        for k, (_, side) in enumerate(self.sides):
            step = 1e-4 * np.sqrt(self.block.fits.variance(side.values)) + 1e-7 * abs(centres[k])
            moved = ([*centres[:k], centres[k] + move, *centres[k + 1 :]] for move in (step, -step))
            up, down = (self.combine(each, self.block.centre) for each in moved)
            found.append(np.where(step > 0, (up - down) / (2 * step), 0))
        return found

    def _by_chain_rule(self, terms: Sequence[Floats | None], starts: Integers) -> Floats | None:
        """The quantities' terms (Q, rows or units), from those of the sides that have any."""
        pairs = zip(self._slopes, terms, strict=True)
        parts = [np.repeat(slope, np.diff(starts), axis=1) * own for slope, own in pairs if own is not None]
        return sum(parts[1:], parts[0]) if parts else None

    @cached_property
    def _side_residuals(self) -> list[Floats | None]:
        return [None if side.sampling is None else self._design.residuals(side.sampling) for _, side in self.sides]

    @cached_property
    def _residuals(self) -> Floats | None:
        """The units' own terms (Q, units), whose squares sum to the variance of the averages."""
        if all(own is None for own in self._side_residuals):
            return None
        return self._by_chain_rule(self._side_residuals, self._design.unit_starts)

    @cached_property
    def _df(self) -> Floats:
        """The degrees of freedom (Q, R) of the averages' variance: the design's, or fewer if units lack rows."""
        counts = [side.unit_counts - 1 for _, side in self.sides if side.unit_counts is not None]
        return np.minimum(np.min(counts, axis=0), self._design.degrees_of_freedom()).clip(min=1)

    @cached_property
    def _through_fit(self) -> Floats:
        """Each sampled row's influence through the fit (Q, rows)."""
        return self.block.influence(self.values)

    def _correlation(self, own: Floats, squares: Floats) -> Floats:
        """The correlation (Q, R) of the fit's error with the averages'. It is 0 if the model is taken at its word."""
        if not self.block.has_sandwich:
            return np.zeros_like(squares)
        fitted = self._design.residuals(self.block.sample.calibrated(self._through_fit))
        scale = np.sqrt(self._design.sums(fitted**2) * squares)
        return np.divide(self._design.sums(fitted * own), scale, np.zeros_like(scale), where=scale > 0).clip(-1, 1)

    @cached_property
    def _truth(self) -> Floats:
        """Each sampled row's influence on a finite population's value, over its chance of being sampled (Q, rows)."""
        own = self._by_chain_rule([side.truth for _, side in self.sides], self._design.starts)
        own = np.zeros_like(self._through_fit) if own is None else own
        if not self.is_census_fit:
            return own
        assert self.finite is not None
        assert self.finite.inclusion is not None
        sample, starts = self.block.sample, self._design.starts
        fitted = normalised(sample.unsorted(sample.rows[WEIGHT]), starts)
        counts = 1 if self.finite.frequencies is None else self.finite.frequencies
        ratios = np.where(fitted > 0, normalised(counts / self.finite.inclusion, starts) / fitted, 0)
        return own + ratios * self._through_fit

    def _finite_correction(self) -> Floats:
        assert self.finite is not None
        starts, fitted = self._design.starts, self._through_fit
        sampling = self._by_chain_rule([side.sampling for _, side in self.sides], starts)
        plain = self._by_chain_rule([side.influence for _, side in self.sides], starts)
        calibrated = self.block.sample.calibrated(fitted)
        if sampling is None or plain is None:
            return self.finite.finite_correction(calibrated, fitted, self._truth)
        return self.finite.finite_correction(calibrated + sampling, fitted + plain, self._truth)

    def wald_error(self, further: Floats | None = None) -> tuple[Floats, Floats] | None:
        """For maximum likelihood, the variance and its degrees of freedom (Q, R), if they are not the fit's own.

        Averages over few units cap the degrees of freedom at Satterthwaite's. `further` is the variance that is
        left when the parameters are known.
        """
        own, fits = self._residuals, self.block.fits
        if own is None and self.finite is None and further is None:
            return None
        variance, df = fits.error_with(self.values, np.zeros(1) if further is None else further)
        if own is not None:
            squares = self._design.sums(own**2)
            variance = variance + squares + 2 * self._correlation(own, squares) * np.sqrt(variance * squares)
            most = np.floor(self._df * np.maximum(variance / squares, 1) ** 2 + 1e-6)
            df = np.where(most < _MANY_DF, np.minimum(df, np.maximum(most, 1)), df)
        return np.maximum(variance, 0) * (1 if self.finite is None else self._finite_correction()), df

    def draws(self) -> Floats:
        """For a posterior, the values (Q, total) with the averages' error added, and shrunk for a finite population."""
        values = self.values if self._residuals is None else self._with_averages_error(self._residuals)
        return values if self.finite is None else self._shrunk(values)

    def _with_averages_error(self, own: Floats) -> Floats:
        """The values plus a drawn error of the averages. Each side moves by its regression on that error."""
        block, squares, sides = self.block, self._design.sums(own**2), []
        noise = self._independent_error(own, squares)
        if block.has_sandwich:
            correlation, spread = self._correlation(own, squares), np.sqrt(block.fits.variance(self.values))
            tied = np.divide(correlation, spread, np.zeros_like(spread), where=spread > 0)
            deviations = self.values - block.by_draw(block.middle(self.values))
            noise = noise * block.by_draw(np.sqrt(1 - correlation**2)) + deviations * block.by_draw(tied)
        for (response, side), residuals in zip(self.sides, self._side_residuals, strict=True):
            if residuals is None or side.centre is None:
                sides.append(side.values)
                continue
            loading = np.where(squares > 0, self._design.sums(residuals * own) / np.sqrt(squares), 0)
            sides.append(nudge(response, side.values, side.centre, block.by_draw(loading) * noise, block))
        return self.combine(sides, block.draws)

    def _independent_error(self, own: Floats, squares: Floats) -> Floats:
        """An error of scale 1 for each draw (Q, total).

        It has the skewness of the Bayesian bootstrap, whose variance is Σz² n / (n + 1) and whose third moment is
        2 Σz³ n² / ((n + 1)(n + 2)). But the bootstrap takes the rows' spread as known, and so covers too seldom in a
        small sample. So the tails are Student's: with the design's degrees of freedom, or a weighted fit's own.
        """
        block, design, scales = self.block, self._design, self.block.fits.scales
        n, cubes = design.unit_counts, design.sums(own**2 * own / np.sqrt(np.maximum(design.counts, 1)))
        ratio = np.divide(cubes, squares**1.5, np.zeros_like(squares), where=squares > 1e-200)
        df = self._df if block.fits.df is None else np.where(self._df < block.fits.df, self._df, np.inf)
        distinct, which = np.unique(df, axis=0, return_inverse=True)
        scores = np.array([_student_scores(block.starts, block.key, block.replicates, row) for row in distinct])
        noise = _skewed(scores[which.ravel()], 2 * ratio * np.sqrt(n * (n + 1)) / (n + 2), block.starts)
        return noise if scales is None else noise * scales

    def _shrunk(self, values: Floats) -> Floats:
        """Values (Q, total) shrunk about their mean by the finite-population correction.

        Priors and Monte Carlo error set that mean a little apart from the estimate that the data alone would give, and
        even a census keeps this gap as an error.
        """
        block = self.block
        assert self.finite is not None
        assert self.finite.inclusion is not None
        mean, correction = block.middle(values), self._finite_correction()
        sampled_share = np.diff(self.finite.starts) / block.sums(1 / self.finite.inclusion[None])
        known = sampled_share * block.sums(self._through_fit)
        gap = mean - self.combine(self._centres, block.centre) - known
        with_gap = np.fmin(correction + _LEAST_KEPT + gap**2 / block.fits.variance(values), np.maximum(correction, 1))
        return block.by_draw(mean) + block.by_draw(np.sqrt(with_gap)) * (values - block.by_draw(mean))


@kernel
def _student_scores(starts: Integers, key: int, replicates: Integers, df: Floats) -> Floats:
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
def _skewed(scores: Floats, skews: Floats, starts: Integers) -> Floats:
    """Scores (Q, total) given a skewness (Q, R), by Wilson and Hilferty's cube: (Q, total)."""
    out = np.empty_like(scores)
    for q in range(skews.shape[0]):
        for r in range(starts.size - 1):
            own, source, skew = out[q, starts[r] : starts[r + 1]], scores[q, starts[r] :], skews[q, r]
            for s in range(own.size):
                root = source[s] / 6 - skew / 36
                own[s] = root * (6 + skew * root * (6 + 2 * skew * root))
    return out
