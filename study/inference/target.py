"""The density that an engine climbs or samples, in the space of `study.inference.space`."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from study.inference.likelihood import Derivatives, Hazard
from study.inference.space import (
    BETWEEN,
    Space,
    constrain,
    constrain_each,
    make_space,
    pull_back,
    pull_back_gradients,
    unconstrain,
)
from study.jit.special import LOG_ROOT_2PI
from study.jit.vectors import Floats, Integers
from study.regression.likelihood.block import RowLikelihood
from study.regression.likelihood.sums import wall_normals
from study.regression.sample import Sample
from study.regression.scales import starting_points


class Target:
    """The posterior of each replicate in a block, with the prior raised to `power`; with power 0, the likelihood.

    `walls` allows the space that importance sampling prefers, and derivatives that are only roughly right. `latest`
    keeps each replicate's last parameters with the likelihood's derivatives there, for shortcuts to expand about.
    """

    def __init__(self, sample: Sample, power: float = 1.0, walls: bool = False) -> None:
        self.sample, self.model, self.power, self.walls = sample, sample.model, power, walls
        self.likelihood = sample.likelihood
        count, d = sample.replicates, len(self.model.names)
        self.latest = (np.empty((count, d)), np.empty(count), np.empty((count, d)), np.empty((count, d, d)))

    @cached_property
    def space(self) -> Space:
        parameters = self.model.parameters
        lower, upper = np.full(len(parameters.names), -np.inf), np.full(len(parameters.names), np.inf)
        lower[parameters.auxiliary] = 0.0  # but not a group's SD: the likelihood is even in it, so may peak at 0
        cubed = np.zeros(lower.size, bool)
        for prior in self.model.priors if self.power else ():
            own = prior.distribution
            lower[prior.span], upper[prior.span] = own.lower, own.upper
            cubed[prior.span] = own.is_truncated or own.name in ("exponential", "half_normal")  # flat at the bound
        cubed[parameters.sds], cubed[parameters.cuts], cubed[parameters.auxiliary] = True, False, False
        return make_space(lower, upper, parameters.cuts, cubed if self.walls else None)

    @cached_property
    def hazard(self) -> Hazard:
        """What the likelihood may hide. Under `recorded`, a row's likelihood can have a floor."""
        family = self.model.family
        own = Hazard.NONE if self.model.link in family.concave_links else family.hazard
        return own if self.model.recorded is None else max(own, Hazard.PLATEAU)

    @cached_property
    def _shares(self) -> Floats:
        """The smoothed share of the rows below each threshold (R, K - 1)."""
        running = np.cumsum(self.sample.category_weights + 0.5, axis=1)
        return running[:, :-1] / running[:, -1:]

    @cached_property
    def anchors(self) -> Integers:
        if not self.model.family.has_thresholds:
            return np.full(self.sample.replicates, self.space.first_cut)
        return self.space.first_cut + np.abs(self._shares - 0.5).argmin(axis=1)

    def starts(self) -> Iterator[Floats]:
        """Parameters (R, d) to search from: each is needed only if the one before is impossible."""
        yield from self._guesses
        if self.power:
            yield self.prior_centre()

    @cached_property
    def _guesses(self) -> list[Floats]:
        sample, parameters = self.sample, self.model.parameters
        if not self.model.family.has_thresholds:
            return starting_points(self.model, sample.regression)
        start = np.zeros((sample.replicates, len(parameters.names)))
        start[:, parameters.cuts], start[:, parameters.sds] = self.model.link.apply(self._shares), 0.7
        if self.model.design.has_offset:
            start[:, parameters.cuts] += sample.regression.offset[:, None]
        return [start]

    def prior_centre(self) -> Floats:
        """The priors' medians, but with the data's thresholds, since equal ones are impossible."""
        centre, cuts = self.sample.priors.quantiles(0.5), self.model.parameters.cuts
        centre[:, cuts] = self._guesses[0][:, cuts]
        return centre

    def prior_points(self, r: int, count: int, rng: np.random.Generator) -> Floats:
        """Draws (d, count) from replicate r's prior. Each parameter has one in each cell of equal probability."""
        priors = self.sample.priors
        cells = rng.permuted(np.tile(np.arange(count), (len(self.model.names), 1)), axis=1)
        theta = (cells + rng.uniform(1e-9, 1 - 1e-9, cells.shape)) / count
        for prior in priors.priors:
            theta[prior.span] = prior.distribution.quantile(theta[prior.span])
        theta = priors.locations[r, :, None] + priors.scales[r, :, None] * theta
        theta[self.model.parameters.cuts].sort(axis=0)
        return np.ascontiguousarray(self.unconstrain(np.full(count, r), np.ascontiguousarray(theta.T)).T)

    def log_prior(self, r: int, u: Floats) -> Floats:
        """The log density of `prior_points` at points (d, N). It integrates to 1."""
        values = np.full(u.shape[1], self._prior_constants[r])
        self.weigh_prior(r, u, values)
        return values

    @cached_property
    def _prior_constants(self) -> Floats:
        """What `weigh_prior` leaves out (R,): the defaults' scales, two-sided bounds, and the thresholds' order."""
        space = self.space
        widths = (space.upper - space.lower)[space.kinds == BETWEEN]
        shared = (np.log(widths) - LOG_ROOT_2PI).sum() + math.lgamma(space.last_cut - space.first_cut + 1)
        return shared - np.log(self.sample.priors.scales).sum(axis=1)

    def coarse(self, which: Integers, step: int) -> "Target":
        assert isinstance(self.likelihood, RowLikelihood)
        twin = copy.copy(self)
        twin.likelihood = self.likelihood.coarse(which, step)
        return twin

    def unconstrain(self, which: Integers, theta: Floats) -> Floats:
        return unconstrain(theta, self.space, self.anchors[which])

    def parameters(self, which: Integers, u: Floats) -> Floats:
        """One point (M, d) for each replicate."""
        return constrain_each(u, self.space, self.anchors[which])[1]

    def start_at(self, r: int, u: Floats) -> Floats:
        """Replicate r's point (d,) as a start for a search, in this target or in another of the same block."""
        return np.repeat(self.parameters(np.array([r]), u[None]), self.sample.replicates, axis=0)

    def _constrain(self, r: int, u: Floats) -> Floats:
        return constrain(u, self.space, self.anchors[r], np.zeros(u.shape[1]))

    def draws(self, r: int, u: Floats) -> Floats:
        """Replicate r's points (d, N) on the original scale."""
        return self.original(r, self._constrain(r, u))

    def derivatives(self, which: Integers, u: Floats, keep: bool = True) -> Derivatives:
        """The log densities (M,) of points (M, d), with gradients and Hessians. Unless `keep`, `latest` stays."""
        anchors = self.anchors[which]
        between, theta, log_jacobian = constrain_each(u, self.space, anchors)
        found = self.likelihood.derivatives(which, theta, rough=self.walls)
        if keep:
            for kept, new in zip(self.latest, (theta, *found), strict=True):
                kept[which] = new
        if self.power:
            found[0][:] += log_jacobian
            self.sample.priors.add_derivatives(which, theta, self.power, found)
        pull_back(u, between, self.space, anchors, float(self.power > 0), found[1], found[2])
        return found

    def density(self, r: int, u: Floats) -> Floats:
        """Replicate r's log posterior at points (d, N), up to a constant."""
        values = np.zeros(u.shape[1])
        likelihood = self.likelihood.at(r, self.weigh_prior(r, u, values))
        return np.where(values == -np.inf, values, values + likelihood)

    def gradients(self, r: int, u: Floats) -> Floats:
        """Those of `density`, for at most a tile of points. The rows must be independent."""
        assert isinstance(self.likelihood, RowLikelihood)
        theta = self._constrain(r, u)
        gradients = self.likelihood.gradients(r, theta)
        self.sample.priors.add_gradients(r, theta, gradients)
        pull_back_gradients(u, self.space, self.anchors[r], 1.0, gradients)
        return gradients

    def wall_normals(self, r: int, u: Floats) -> Floats:
        """For each point, the gradient of the predictor that lies furthest beyond the link's range; 0 if none does."""
        assert isinstance(self.likelihood, RowLikelihood)
        theta, likelihood = self._constrain(r, u), self.likelihood
        assert self.model.predictor_bounds
        normals = wall_normals(
            likelihood.rows, likelihood.bounds[r], likelihood.layout, theta, *self.model.predictor_bounds
        )
        pull_back_gradients(u, self.space, self.anchors[r], 0.0, normals)
        return normals

    def weigh_prior(self, r: int, u: Floats, log_weights: Floats) -> Floats:
        """The parameters (d, N) of replicate r's points. Adds the log prior and the log Jacobian to `log_weights`."""
        theta = constrain(u, self.space, self.anchors[r], log_weights)
        self.sample.priors.add_log_density(r, theta, log_weights)
        return theta

    def original(self, r: int, theta: Floats) -> Floats:
        """Draws moved, in place, from the centred to the original scale."""
        return self.model.parameters.uncentre(theta, self.sample.means[r : r + 1])
