"""A quick slice of the crossing test. `make validate` runs all of it."""

from types import SimpleNamespace

import pytest

from tests.crossing.features import FEATURES, is_right
from tests.crossing.verdicts import measured, refusal, wrong

SLICE = [
    "gaussian formula default mle cluster fixed strata outcome infinite design recoded none",
    "gaussian formula default auto none fixed strata class finite design assign none",
    "ordinal formula default mle none fixed case_control predictor infinite design bernoulli none",
    "ordinal formula other mle cluster visits pairs outcome infinite design bernoulli none",
    "bernoulli formula default auto none fixed outcome all infinite recorded bernoulli none",
    "poisson formula default mle cluster fixed class class infinite response bernoulli none",
    "binomial formula default mle none fixed random all file_outcome margins bernoulli robust",
    "gaussian formula default mle cluster informative random all infinite none bernoulli none",
    "gaussian vector default mle group_term slope strata outcome finite none bernoulli ml",
]
SLOW = [
    "gaussian formula default mle none fixed strata all finite design bernoulli none",
    "ordinal second default mle none fixed outcome all infinite recorded bernoulli none",
    "poisson written default mle cluster fixed strata outcome finite design recoded none",
]


@pytest.mark.parametrize("levels", SLICE + [pytest.param(each, marks=pytest.mark.validate) for each in SLOW])
def test_a_right_model_is_unbiased_and_covers(levels):
    choice = SimpleNamespace(**dict(zip(FEATURES, levels.split(), strict=True)))
    assert is_right(choice)
    assert refusal(choice, 0) is None
    failing = wrong(measured(choice, 0, 2000 if choice.engine == "mle" else 400))
    assert failing.empty, failing.to_string()
