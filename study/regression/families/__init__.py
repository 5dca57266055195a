"""The families. Other code asks a family or a link what it declares, and never what it is called."""

from study.regression.families.bernoulli import BERNOULLI
from study.regression.families.beta import BETA
from study.regression.families.binomial import BINOMIAL
from study.regression.families.cox import COX
from study.regression.families.gaussian import GAUSSIAN
from study.regression.families.negative_binomial import NEGATIVE_BINOMIAL
from study.regression.families.ordinal import ORDINAL
from study.regression.families.poisson import POISSON
from study.regression.families.polytomous import ADJACENT, CATEGORICAL, SEQUENTIAL
from study.regression.families.positive import GAMMA, LOGNORMAL, WEIBULL
from study.regression.families.student import STUDENT
from study.regression.families.zero_inflated import ZERO_INFLATED_NEGATIVE_BINOMIAL, ZERO_INFLATED_POISSON

FAMILIES = {
    each.name: each
    for each in (
        *(ORDINAL, ADJACENT, SEQUENTIAL, CATEGORICAL, BERNOULLI, BINOMIAL),
        *(GAUSSIAN, STUDENT, GAMMA, LOGNORMAL, WEIBULL, COX, BETA),
        *(POISSON, NEGATIVE_BINOMIAL, ZERO_INFLATED_POISSON, ZERO_INFLATED_NEGATIVE_BINOMIAL),
    )
}


def is_nominal(name: str) -> bool:
    """Whether there is such a family, and it takes even numbers as categories without an order."""
    return name in FAMILIES and FAMILIES[name].is_nominal


def needs_order(name: str) -> bool:
    """Whether there is such a family, and its outcome must be read as ordered categories."""
    return name in FAMILIES and FAMILIES[name].has_thresholds
