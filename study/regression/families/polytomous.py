"""Models of K categories beside the cumulative one. `study.regression.written.ordinal` has their formulas."""

from typing import Any

from study.inference.likelihood import Hazard
from study.posterior.ranges import Range
from study.regression.families.family import Family
from study.regression.families.links import CLOGLOG, LOGIT, PROBIT

_SHARED: dict[str, Any] = {
    "mean_range": Range(),
    "support": "one of the categories",
    "holds": lambda y, trials: y >= 0,
    "hazard": Hazard.NONE,
    "has_categories": True,
}

ADJACENT = Family(
    name="adjacent",
    links=(LOGIT,),
    distribution="adjacent",
    arguments=lambda models, position, thresholds, cdf: models.adjacent(position, thresholds),
    has_thresholds=True,
    **_SHARED,
)
SEQUENTIAL = Family(
    name="sequential",
    links=(LOGIT, PROBIT, CLOGLOG),
    distribution="sequential",
    arguments=lambda models, *given: models.sequential(*given),
    has_thresholds=True,
    **_SHARED,
)
CATEGORICAL = Family(name="categorical", links=(LOGIT,), distribution="categorical", is_nominal=True, **_SHARED)
