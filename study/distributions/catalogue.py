"""The distributions of numbers, by the names that users write."""

from study.distributions.continuous import CONTINUOUS
from study.distributions.counts import COUNTS
from study.distributions.definition import Distribution

DISTRIBUTIONS: dict[str, Distribution] = {**CONTINUOUS, **COUNTS}
