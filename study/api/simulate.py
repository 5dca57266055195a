"""The rows that one replicate sees."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from study.arguments import Place, checked
from study.plan.inputs import Source
from study.plan.plan import bind


@checked
def simulate(
    spec: Source,
    n: int | str | None = None,
    selection: str | None = None,
    replicate: int = 0,
    *,
    where: Mapping[str, Any] | None = None,
    population: Place | None = None,
    **levels: Any,
) -> pd.DataFrame:
    """Exactly the rows that the methods are given in one replicate of one cell. Replicates are numbered from 0.

    `n`, `selection` and further keywords (or `where`, for a name that Python does not allow as one) choose the cell;
    an axis that is left out is at its first level. `n` and parameters may also take values that the grid lacks.
    `population` replaces the spec's population file.
    """
    chosen = {"n": n, "selection": selection, **(where or {}), **levels}
    plan, cell = bind(spec, population_file=population).reach({k: v for k, v in chosen.items() if v is not None})
    return plan.simulate(cell, replicate)
