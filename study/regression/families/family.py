"""The contract of a family: all that other code may know of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.errors import StudyError
from study.inference.likelihood import Hazard
from study.jit import inline, named
from study.jit.vectors import Floats
from study.posterior.ranges import Range
from study.regression.families.links import Link, inverse_link

Slopes = tuple[float, float, float, float, float]  # a row's derivatives by a, b, aa, ab and bb

_POSITIVE = Range(0.0)

EXACT_FIT = "the likelihood has no maximum: the model fits the outcome exactly, or its mean runs to a bound"


@dataclass(frozen=True)
class Terms:
    """A row's log-likelihood under one link, as a function of two numbers, a and b.

    In a cumulative model they are the thresholds above and below the row's category, less η. In the others a is η with
    its intercept, and b is the auxiliary parameter. `direction` is da/dη and db/dη. `shared(a, b)` gives two numbers
    that do not vary with η, so are computed once. `value` and `slopes` take (y, trials, a, b, those two, recorded).
    """

    tag: str
    shared: Callable[[float, float], tuple[float, float]]
    value: Callable[..., float]
    slopes: Callable[..., Slopes]
    direction: tuple[float, float]


@dataclass(frozen=True)
class Auxiliary:
    """A parameter of a family beside its mean. A formula of its own has a log link, or a logit between two bounds."""

    name: str
    prior: str | None  # its default; None if it is in the outcome's units, and so gets exponential(1 / sd(y))
    no_maximum: str = ""  # why a search for the maximum likelihood has failed, if it ended above `runs_off_at`
    runs_off_at: float = -np.inf
    range: Range = _POSITIVE
    start: Callable[[Any], Any] | None = None  # a first guess, given the residual SD on the link's scale
    inflates_zeros: bool = False  # it is the chance of a structural zero, and no argument of the distribution


@dataclass(frozen=True, eq=False, kw_only=True)
class Family:
    """A distribution of the outcome given its mean. Arrays of η and of means are (rows, N), for N draws.

    It is fitted through `terms`, which are written by hand, or else compiled from its `distribution`: one of the
    process's, with these `arguments`, or a model of categories. Only the second way takes further formulas.
    """

    name: str
    links: tuple[Link, ...]  # the first is the default
    terms: Callable[[Link, str], Terms] | None = None  # of a link and a tag for its kernels; see `through_link`
    mean_range: Range  # a binomial's is for one trial
    support: str  # in words
    holds: Any  # (y, trials): true on the support
    inside: Callable[[Any, Any, Link], Any] | None = None  # (y, trials, link): means near y that the link can give
    draw: Any = None  # (rng, mean, trials, auxiliary): simulated outcomes
    # (pm, y, the link's PymcMean, trials, auxiliary): each row's log-likelihood, using none of this package's
    # densities. A family with thresholds needs none: `study.pymc.likelihood` builds it from the link's.
    in_pymc: Any = None
    distribution: str | None = None
    # (mean, each auxiliary): the distribution's, where a mean has a `value` and a `log_value`. With thresholds it is
    # (the module `written.ordinal`, position, thresholds, the link's `cdf`), and gives the density and the chances.
    arguments: Any = None
    auxiliary: Auxiliary | None = None  # which is positive
    further: tuple[Auxiliary, ...] = ()
    hazard: Hazard = Hazard.ANY
    concave_links: tuple[Link, ...] = ()  # under these it has no hazard
    is_continuous: bool = False
    is_normal: bool = False  # its fit is least squares: noise is additive, and its variance has degrees of freedom
    has_categories: bool = False
    has_thresholds: bool = False  # in place of an intercept
    is_cumulative: bool = False  # its thresholds are in rising order
    is_nominal: bool = False  # each category but the first has a predictor of its own
    has_trials: bool = False
    is_partial: bool = False  # its likelihood leaves out a baseline, so it has no intercept and gives no outcome

    @property
    def auxiliaries(self) -> tuple[Auxiliary, ...]:
        return (self.auxiliary, *self.further) if self.auxiliary else self.further

    @property
    def is_polytomous(self) -> bool:
        """Whether it takes any number of categories."""
        return self.has_thresholds or self.is_nominal

    def link(self, name: str | None) -> Link:
        for link in self.links:
            if name is None or name == link.name:
                return link
        choices = ", ".join(link.name for link in self.links)
        raise StudyError(f"the {self.name} family has no link {name!r}. Choose from {choices}.")

    @property
    def why_no_outcome(self) -> str | None:
        """Why it has no means, probabilities or draws of the outcome, if it has none."""
        if not self.is_partial:
            return None
        return (
            f"the {self.name} family leaves the baseline hazard unknown, so it says nothing of the times themselves. "
            'Ask for a coefficient or an expression of them, or use family = "weibull" or "lognormal".'
        )

    def mean(self, link: Link, eta: Floats, cuts: Floats, values: Floats) -> Floats:
        """E[Y] = g⁻¹(η). A family with thresholds also needs those (K - 1, N), and its categories' values (K,)."""
        return eta if link.is_identity else inverse_link(link)(eta)

    def probabilities(self, link: Link, eta: Floats, cuts: Floats) -> Floats:
        """P(Y = k) as (rows, K, N), if it has categories. Without thresholds there are two."""
        rate = self.mean(link, eta, cuts, np.empty(0))
        return np.stack([1 - rate, rate], axis=1)


@inline
def nothing_shared(a: float, b: float) -> tuple[float, float]:
    return 0.0, 0.0


@inline
def times(count: float, value: float) -> float:
    """count × value, where no outcomes times an infinite logarithm is 0."""
    return count * value if count != 0 else 0.0


def through_link(value_at: Any, slopes_at: Any, shared: Any = nothing_shared) -> Callable[[Link, str], Terms]:
    """A family's `terms`, from `inline` functions of (y, trials, the link's Mean, auxiliary, two shared numbers)."""

    def terms(link: Link, tag: str) -> Terms:
        mean = link.mean

        @inline
        @named(tag)
        def value(y: float, trials: float, a: float, b: float, s: float, t: float, recorded: Any) -> float:
            return value_at(y, trials, mean(a, recorded), b, s, t)

        @inline
        @named(tag)
        def slopes(y: float, trials: float, a: float, b: float, s: float, t: float, recorded: Any) -> Slopes:
            return slopes_at(y, trials, mean(a, recorded), b, s, t)

        return Terms(tag, shared, value, slopes, (1.0, 0.0))

    return terms
