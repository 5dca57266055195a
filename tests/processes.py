"""Processes and samples from plain arguments."""

import numpy as np

from study.expressions.draws import DISTRIBUTIONS
from study.process.process import Definition, Process
from study.process.sampler import Sampler

THERMAL = {
    "S": "categorical(male=0.5, female=0.5)",
    "T": "normal(23, 2)",
    "C": "lognormal(0.25 + 0.03*(S == 'female') - 0.04*T, 0.15, min=0.3, max=2)",
    "V": "ordinal(0.37*T + 0.88*C - 0.16*(S == 'female'), [4.45, 5.65, 7.45, 9.85, 11.65, 12.85])",
}
RESPONSE = [0.9, 0.8, 0.3, 0.2, 0.3, 0.8, 0.9]


def draw(name, u, *arguments):
    """A distribution's quantiles at uniforms of any shape, to which the arguments broadcast."""
    flat = [np.broadcast_to(a, u.shape).astype(float).ravel() if np.ndim(a) else np.float64(a) for a in arguments]
    with np.errstate(all="ignore"):
        return DISTRIBUTIONS[name].draw(u.ravel(), *flat).reshape(u.shape)


def sampler(variables, n, weight=None, by=None, shares=None, **definition):
    made = Sampler(Process(Definition(variables=variables, **definition)), n, weight, by, shares)
    made.check()
    return made


def sample(variables, n, replicates=1, **options):
    return sampler(variables, n, **options).sample(np.arange(replicates))


def assert_mean(values, expected):
    """Within four standard errors of independent values, for each column."""
    values = np.asarray(values, float)
    error = values.std(axis=0) / np.sqrt(len(values))
    assert (np.abs(values.mean(axis=0) - expected) <= 4 * error + 1e-12).all(), (values.mean(axis=0), expected)
