"""The choice of engine, and its options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class EngineOptions:
    """`draws` asks for the accuracy of that many independent draws, in the limits of intervals at `level`.

    `se` is for `mle`: "model", "robust", "cluster(name)" or "cr2(name)". So is `reml`, for a linear model with group
    terms. `values` is for `grid`: each parameter's possible values.
    """

    engine: str = "auto"
    draws: int = 1000
    level: float = 0.95
    se: str | None = None
    values: Mapping[str, Sequence[float]] | None = None
    reml: bool = True


def is_cr2(se: str | None) -> bool:
    return (se or "").lstrip().startswith("cr2")
