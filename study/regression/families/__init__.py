"""The families, one file each. Other code asks a family or a link what it declares, and never what it is called."""

from study.regression.families.bernoulli import BERNOULLI
from study.regression.families.beta import BETA
from study.regression.families.binomial import BINOMIAL
from study.regression.families.gaussian import GAUSSIAN
from study.regression.families.negative_binomial import NEGATIVE_BINOMIAL
from study.regression.families.ordinal import ORDINAL
from study.regression.families.poisson import POISSON

FAMILIES = {each.name: each for each in (ORDINAL, GAUSSIAN, BERNOULLI, BINOMIAL, POISSON, NEGATIVE_BINOMIAL, BETA)}


def needs_order(name: str) -> bool:
    """Whether there is such a family, and its outcome must be read as ordered categories."""
    return name in FAMILIES and FAMILIES[name].has_thresholds
