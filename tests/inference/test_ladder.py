"""Inference on a target that is no regression, and so on the contract alone."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

from study.expressions.priors import parse_prior
from study.inference.chains.nuts import NUTS
from study.inference.fits import Attempt, Fits
from study.inference.grid import GRID
from study.inference.ladder import LADDER, climb
from study.inference.likelihood import Hazard, Likelihood
from study.inference.maximum import as_parameters, find_maxima
from study.inference.options import EngineOptions
from study.inference.priors import Prior, ScaledPriors
from study.inference.rung import Rung
from study.inference.target import Target

LIMIT_ERROR = 0.085  # of a 95% limit from 1,000 independent draws, in posterior SDs
EVENTS, TIME = 12, 4.0
FIRST = np.zeros(1, np.int64)


class Events(Likelihood):
    """A Poisson process's rate."""

    def at(self, r, draws):
        return EVENTS * np.log(draws[0]) - TIME * draws[0]

    def derivatives(self, which, theta, rough=False):
        return self.at(0, theta.T), EVENTS / theta - TIME, -EVENTS / theta[:, :, None] ** 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Rate(Target):
    priors = ScaledPriors(
        (Prior("rate", slice(0, 1), parse_prior("gamma(2, 1)", {}), False),), np.zeros((1, 1)), np.ones((1, 1))
    )
    guesses = (np.ones((1, 1)),)

    def only(self, r):
        return self


TARGET = Rate(names=["rate"], likelihood=Events(), rows=np.array([EVENTS]))


def attempt_of(ladder, target=TARGET):
    with np.errstate(all="ignore"):
        return dict(climb(ladder, target, FIRST, EngineOptions(), 1, [0]))[0]


@pytest.mark.parametrize(
    ("ladder", "hazard", "engine"),
    [
        (LADDER, Hazard.ANY, "adaptive"),
        (LADDER, Hazard.NONE, "importance"),
        ([NUTS], Hazard.ANY, "nuts"),
        ([GRID], Hazard.ANY, "grid"),
    ],
)
def test_a_rate_has_its_gamma_posterior(ladder, hazard, engine):
    fits = Fits.collect([attempt_of(ladder, replace(TARGET, hazard=hazard))], 1)
    found, exact = fits.summarise(fits.draws), stats.gamma(EVENTS + 2, scale=1 / (TIME + 1))
    assert fits.records["engine"][0] == engine
    gaps = np.ravel([found["lower"], found["upper"]]) - exact.interval(0.95)
    assert np.abs(gaps).max() < 4 * LIMIT_ERROR * exact.std()


def test_a_rate_has_its_maximum_likelihood_estimate():
    target = replace(TARGET, power=0.0)
    modes, axes = find_maxima(target, FIRST)
    theta, directions = as_parameters(target, FIRST, modes.centre, axes.directions)
    assert axes.is_maximum[0]
    assert (theta.item(), directions.item()) == pytest.approx((EVENTS / TIME, EVENTS**0.5 / TIME), rel=1e-6)


def test_each_rung_that_applies_is_tried_once_in_order_until_one_answers():
    tried = []

    def refusing(name):
        return Rung(lambda _: tried.append(name) or Attempt(name, reason=name))

    first, second, never = map(refusing, ("first", "second", "never"))
    ladder = [second.when(lambda _: False), first, second, first]
    assert attempt_of(ladder).reason == "second"
    assert tried == ["first", "second"]
    assert attempt_of([first, GRID, never]).engine == "grid"
    assert "never" not in tried
