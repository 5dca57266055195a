"""Indices that bear on a decision: a statement's probability, direction, practical equivalence, Bayes factors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from study.errors import StudyError
from study.fitted.draws import Draws, Quantities, by_name
from study.jit.vectors import Floats
from study.posterior.density import Base
from study.posterior.evidence import Evidence, against_point, against_region
from study.report.fit_text import share_text

_STRONG_CORRELATION = 0.7
_LARGEST = 1e50  # exp(b) overflows in the tail of a Cauchy prior, which matters nothing near a null


class Probability(float):
    """A posterior probability, which also has its Monte Carlo error as `mcse` and prints to what that supports."""

    mcse: float
    text: str

    def __repr__(self) -> str:
        return self.text


def _frame(rows: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="parameter"))


def _region(region: Any) -> tuple[float, float]:
    try:
        lower, upper = map(float, region)
    except (TypeError, ValueError):
        lower = upper = math.nan
    if not lower < upper:
        raise StudyError(f"A region is two numbers, the lower first, as in (-0.1, 0.1); got {region!r}.")
    return lower, upper


def _point(null: Any) -> float:
    if not (isinstance(null, int | float | np.number) and math.isfinite(null)):
        raise StudyError(f"null must be a number; got {null!r}.")
    return float(null)


def probability(draws: Draws, statement: str, derived: Mapping[str, str]) -> Probability:
    holds = draws.values({**derived, statement: statement})[statement]
    if not np.isin(holds, (0, 1)).all():
        raise StudyError(f"{statement} is a number, not a statement. Compare it with something: {statement} > 0.")
    share = Probability(draws.weighted.share(holds == 1))
    share.mcse = draws.weighted.mean_error(holds)
    share.text = share_text(share, share.mcse, draws.weighted.resolution)
    return share


def direction(draws: Draws, quantities: Quantities, null: float) -> pd.DataFrame:
    rows, null = {}, _point(null)
    for name, x in draws.values(quantities).items():
        side = max(x > null, x < null, key=draws.weighted.share)
        share = draws.weighted.share(side)
        rows[name] = {"pd": share, "p": min(2 * (1 - share), 1.0), "mcse_pd": draws.weighted.mean_error(side)}
    return _frame(rows)


def rope(draws: Draws, quantities: Quantities, region: Sequence[float]) -> pd.DataFrame:
    (lower, upper), rows = _region(region), {}
    model = draws.bound.model
    slopes = draws.values(model.names[model.parameters.slopes] or None)
    for name, x in draws.values(quantities).items():
        inside = (lower <= x) & (x <= upper)
        others = [other for other in slopes if other != name and name in slopes]
        tied = [other for other in others if abs(draws.weighted.correlation(x, slopes[other])) > _STRONG_CORRELATION]
        note = f"strongly correlated with {', '.join(tied)}, so its own share can mislead" if tied else ""
        rows[name] = {
            "share": draws.weighted.share(inside),
            "mcse_share": draws.weighted.mean_error(inside),
            "note": note,
        }
    return _frame(rows)


def bayes_factor(posterior: Draws, prior: Draws, quantities: Quantities, null: Any, scale: str) -> pd.DataFrame:
    model, rows = posterior.bound.model, dict[str, dict[str, Any]]()
    if model.is_weighted:
        raise StudyError("A weighted likelihood is no probability of the data, so it gives no Bayes factor.")
    defaults = {name for each in model.priors if each.is_default for name in model.names[each.span]}
    before = prior.values(quantities, _LARGEST)
    for name, x in posterior.values(quantities).items():
        text = by_name(quantities).get(name, name)
        evidence = _evidence(posterior, prior, text, x, before[name], null)
        caution = "rests on a default prior, whose width sets its size" if text in defaults else ""
        rows[name] = {
            "bayes_factor": math.inf if evidence.log > 700 else math.exp(evidence.log),
            "log": evidence.log,
            "mcse_log": evidence.error,
            "evidence": evidence.wording(scale),
            "note": "; ".join(filter(None, (evidence.note, caution))),
        }
    if all(math.isnan(row["log"]) for row in rows.values()):
        raise StudyError(" ".join(f"{name}: {row['note']}." for name, row in rows.items()))
    return _frame(rows)


def _evidence(posterior: Draws, prior: Draws, text: str, x: Floats, before: Floats, null: Any) -> Evidence:
    bound = posterior.bound
    model, listed = bound.model, bound.options.values is not None
    exact = None  # the quantity's prior in closed form: centring shifts intercepts, and sorting changes thresholds
    if text in model.names and not listed:
        j, shifted = model.names.index(text), model.parameters.locations
        if not (shifted.start <= j < shifted.stop and (model.family.has_thresholds or bound.sample.means.any())):
            exact = bound.sample.resolved_priors[j]
    base = Base(draws=before) if exact is None else Base(exact)
    if not np.ndim(null) and not listed:
        return against_point(x, posterior.weighted, base, _point(null))
    lower, upper = _region(null) if np.ndim(null) else (_point(null) - 1e-12, _point(null) + 1e-12)
    inside = (lower <= before) & (before <= upper)
    share, error = prior.weighted.share(inside), prior.weighted.mean_error(inside)
    if exact is not None:
        share, error = float(np.diff(exact.cdf(np.array([lower, upper])))[0]), 0.0
    return against_region(x, posterior.weighted, (lower, upper), share, error, base)
