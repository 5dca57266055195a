"""The contract between a model and inference: a density to climb or sample, in the coordinates of `space`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from study.inference.likelihood import Derivatives, Hazard, Likelihood
from study.inference.priors import ScaledPriors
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


class Expansion(NamedTuple):
    """Parameters (M, d), and the log-likelihood's values (M,), gradients (M, d) and Hessians (M, d, d) by them."""

    theta: Floats
    values: Floats
    gradients: Floats
    hessians: Floats


def _none() -> slice:
    return slice(0, 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Target(ABC):
    """likelihood × prior^`power`, for each of a block's R replicates. With a power of 0 it is the likelihood alone.

    A point u of the search has the parameters θ(u), and those may be a centred form of the `original` ones. A model
    gives the first three fields and the abstract methods. What else it declares lets inference take a quicker way.
    """

    names: Sequence[str]
    likelihood: Likelihood
    rows: Integers  # (R,), which set the cost of a point

    hazard: Hazard = Hazard.ANY
    coefficients: slice = field(default_factory=lambda: slice(None))
    thresholds: slice = field(default_factory=_none)  # in rising order
    scale: slice = field(default_factory=_none)  # one positive parameter that the others' spread may follow
    group_sds: slice = field(default_factory=_none)  # the likelihood is even in these, so may peak at 0
    is_normal_given_scale: bool = False
    has_hard_bounds: bool = False  # the likelihood ends abruptly, and has `bound_normals`
    has_walls: bool = False  # it is 0 at some points, where the model is no distribution, and has no such normals
    allows_hmc: bool = False  # the likelihood has `gradients`, and no plateau that short chains could not cross
    priors_give_ranges: bool = False  # so that they bound the likelihood alone too

    power: float = 1.0
    cube_root: bool = False  # the space that importance sampling prefers, and derivatives that are only roughly right
    held: NDArray[np.bool_] | None = None  # (R, d): the coordinates that Newton's method leaves where they start

    @property
    @abstractmethod
    def priors(self) -> ScaledPriors: ...

    @property
    @abstractmethod
    def guesses(self) -> list[Floats]:
        """Parameters (R, d) that the data suggest, the likeliest first and the safest last."""

    @abstractmethod
    def only(self, r: int) -> Self:
        """The same target for a block of replicate r alone."""

    @property
    def observations(self) -> Floats:
        """How many each replicate's rows stand for (R,)."""
        return self.rows.astype(np.float64)

    @property
    def units(self) -> Floats:
        """How many independent observations or groups each replicate has (R,)."""
        return self.observations

    @cached_property
    def anchors(self) -> Integers:
        """The threshold (R,) from which the others are built."""
        return np.full(self.rows.size, self.thresholds.start)

    def original(self, r: int, theta: Floats) -> Floats:
        """Parameters (d, N) moved, in place, to the scale on which they are reported."""
        return theta

    def centred(self, r: int, draws: Floats) -> Floats:
        """The inverse of `original`."""
        return draws

    def why_improper(self, r: int) -> str | None:
        """Why replicate r has no posterior, if that is known."""
        return None

    @cached_property
    def space(self) -> Space:
        lower = np.full(len(self.names), -np.inf)
        upper = np.full(len(self.names), np.inf)
        lower[self.scale] = 0.0
        cubed = np.zeros(lower.size, bool)
        for prior in self.priors.priors if self.power or self.priors_give_ranges else ():
            own = prior.distribution
            lower[prior.span], upper[prior.span] = own.lower, own.upper
            cubed[prior.span] = own.is_truncated or own.name in ("exponential", "half_normal")  # flat at the bound
        cubed[self.group_sds] = True
        cubed[self.thresholds] = cubed[self.scale] = False
        return make_space(lower, upper, self.thresholds, cubed if self.cube_root else None)

    def starts(self) -> Iterator[Floats]:
        """Parameters (R, d) to search from: each is needed only if the one before is impossible."""
        yield from self.guesses
        if self.power:
            yield self.prior_centre()

    def start_at(self, r: int, u: Floats) -> Floats:
        """Replicate r's point (d,) as a start (R, d) for a search, in this target or another of the same block."""
        return np.repeat(self.parameters(np.array([r]), u[None]), self.rows.size, axis=0)

    def prior_centre(self) -> Floats:
        """The priors' medians (R, d), but with the data's thresholds, since equal ones are impossible."""
        centre = self.priors.quantiles(0.5)
        centre[:, self.thresholds] = self.guesses[0][:, self.thresholds]
        return centre

    def prior_points(self, r: int, count: int, rng: np.random.Generator) -> Floats:
        """A Latin hypercube sample (d, count) of replicate r's prior."""
        cells = rng.permuted(np.tile(np.arange(count), (len(self.names), 1)), axis=1)
        theta = (cells + rng.uniform(1e-9, 1 - 1e-9, cells.shape)) / count
        for prior in self.priors.priors:
            theta[prior.span] = prior.distribution.quantile(theta[prior.span])
        theta = self.priors.locations[r, :, None] + self.priors.scales[r, :, None] * theta
        theta[self.thresholds].sort(axis=0)
        return np.ascontiguousarray(self.unconstrain(np.full(count, r), np.ascontiguousarray(theta.T)).T)

    def log_prior(self, r: int, u: Floats) -> Floats:
        """The log density (N,) of `prior_points` at points (d, N). It integrates to 1."""
        values = np.full(u.shape[1], self._prior_constants[r])
        self.weigh_prior(r, u, values)
        return values

    @cached_property
    def _prior_constants(self) -> Floats:
        """What `weigh_prior` leaves out (R,): the defaults' scales, two-sided bounds, and the thresholds' order."""
        space = self.space
        widths = (space.upper - space.lower)[space.kinds == BETWEEN]
        shared = (np.log(widths) - LOG_ROOT_2PI).sum() + math.lgamma(space.last_cut - space.first_cut + 1)
        return shared - np.log(self.priors.scales).sum(axis=1)

    def weigh_prior(self, r: int, u: Floats, log_weights: Floats) -> Floats:
        """θ(u) for replicate r's points (d, N). Adds log prior(θ) + log |dθ/du| to `log_weights` (N,)."""
        theta = constrain(u, self.space, self.anchors[r], log_weights)
        self.priors.add_log_density(r, theta, log_weights)
        return theta

    def unconstrain(self, which: Integers, theta: Floats) -> Floats:
        """The points (M, d) of parameters (M, d), one for each of the replicates `which`."""
        return unconstrain(theta, self.space, self.anchors[which])

    def parameters(self, which: Integers, u: Floats) -> Floats:
        """θ(u) for points (M, d), one for each of the replicates `which`."""
        return constrain_each(u, self.space, self.anchors[which])[1]

    def _constrain(self, r: int, u: Floats) -> Floats:
        return constrain(u, self.space, self.anchors[r], np.zeros(u.shape[1]))

    def draws(self, r: int, u: Floats) -> Floats:
        """Replicate r's points (d, N) as parameters on the original scale."""
        return self.original(r, self._constrain(r, u))

    def expand(self, which: Integers, u: Floats) -> tuple[Derivatives, Expansion]:
        """The log density with its derivatives by u at points (M, d), and the likelihood's own expansion there."""
        anchors = self.anchors[which]
        between, theta, log_jacobian = constrain_each(u, self.space, anchors)
        own = self.likelihood.derivatives(which, theta, rough=self.cube_root)
        values, gradients, hessians = found = (own[0].copy(), own[1].copy(), own[2].copy())
        if self.power:
            values += log_jacobian
            self.priors.add_derivatives(which, theta, self.power, found)
        pull_back(u, between, self.space, anchors, float(self.power > 0), gradients, hessians)
        if self.held is not None:
            m, j = np.nonzero(self.held[which])
            curvature = hessians[m, j, j]
            gradients[m, j] = hessians[m, j] = hessians[m, :, j] = 0
            hessians[m, j, j] = np.fmin(curvature, -1.0)
        return found, Expansion(theta, *own)

    def derivatives(self, which: Integers, u: Floats) -> Derivatives:
        return self.expand(which, u)[0]

    def density(self, r: int, u: Floats) -> Floats:
        """Replicate r's log posterior (N,) at points (d, N), up to a constant."""
        values = np.zeros(u.shape[1])
        likelihood = self.likelihood.at(r, self.weigh_prior(r, u, values))
        return np.where(values == -np.inf, values, values + likelihood)

    def gradients(self, r: int, u: Floats) -> Floats:
        """The log posterior's gradients by u (d, N), for at most a tile of points."""
        theta = self._constrain(r, u)
        gradients = self.likelihood.gradients(r, theta)
        self.priors.add_gradients(r, theta, gradients)
        pull_back_gradients(u, self.space, self.anchors[r], 1.0, gradients)
        return gradients

    def bound_normals(self, r: int, u: Floats) -> Floats:
        """For each point (d, N), the normal in u of the hard bound that it lies furthest beyond; 0 if it is inside."""
        normals = self.likelihood.bound_normals(r, self._constrain(r, u))
        pull_back_gradients(u, self.space, self.anchors[r], 0.0, normals)
        return normals
