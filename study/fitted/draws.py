"""What a fit holds of its parameters, before or after the data, and any quantity that is a function of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from study.arguments import listed
from study.data.table import Table
from study.errors import Problems, StudyError
from study.expressions.evaluate import check, evaluate
from study.expressions.parse import parse
from study.fitted.bound_data import BoundData, quote
from study.inference.fits import Fits
from study.inference.grid import listed_points
from study.jit.vectors import Floats
from study.posterior.draws import Chains, Exact, Weighted
from study.posterior.ranges import Range, range_of
from study.regression.target import target_of
from study.streams import generator, stream_key

Quantities = str | Sequence[str] | Mapping[str, str] | None
"""Parameters or expressions of them; a dict gives each a name."""

_PRIOR_DRAWS = 2**16


def by_name(quantities: Quantities) -> Mapping[str, str]:
    """Each quantity's text, by its name."""
    return quantities if isinstance(quantities, Mapping) else {text: text for text in listed(quantities) or ()}


@dataclass(frozen=True)
class Draws:
    """Points (d, N) in the parameters' space, and how they are weighted."""

    bound: BoundData
    points: Floats
    weighted: Weighted

    def rng(self, purpose: str) -> np.random.Generator:
        return generator(stream_key(self.bound.options.seed, purpose), 0)

    def equally_weighted(self, count: int) -> Floats:
        return np.ascontiguousarray(self.points[:, self.weighted.resample(count, self.rng("resample"))])

    def values(self, quantities: Quantities, largest: float = np.inf) -> dict[str, Floats]:
        """Each quantity at each point. None stands for every parameter. An expression is clipped to ±`largest`."""
        columns = dict(zip(self.bound.model.names, self.points, strict=True))
        if quantities is None:
            return columns
        found, problems = dict[str, Floats](), Problems()
        for name, text in by_name(quantities).items():
            with problems.at(name if name != text else ""):
                found[name] = self._evaluate(str(text), found | columns, largest)
        problems.raise_any()
        if not found:
            raise StudyError("No quantity was named. Give a parameter, or an expression of parameters.")
        return found

    def ranges(self, quantities: Quantities) -> list[Range]:
        """The range of each of those quantities."""
        known = self.bound.model.ranges
        texts = by_name(quantities or list(known))

        def value(name: str, inputs: list[Floats]) -> Floats:
            columns, found = dict(zip(known, inputs, strict=True)), dict[str, Floats]()
            for each, text in texts.items():
                found[each] = self._evaluate(str(text), found | columns, None)
            return found[name]

        return [known.get(text) or range_of(partial(value, name), list(known.values())) for name, text in texts.items()]

    def _evaluate(self, text: str, columns: Mapping[str, Floats], largest: float | None) -> Floats:
        """Values are cut off at `largest`, and must be finite. With None they are left as they come."""
        if text in columns:
            return columns[text]
        size, constants = next(iter(columns.values())).size, self.bound.options.parameters or {}
        expression = parse(quote(text, columns))
        check(expression, constants, {}, list(columns))
        if expression.is_random:
            raise StudyError(f"{text} draws random numbers. A quantity is a function of the parameters alone.")
        with np.errstate(all="ignore"):
            values = np.asarray(evaluate(expression, constants, Table(columns, {}, np.array([0, size]))), np.float64)
        if values.shape not in ((), (size,)):
            raise StudyError(f"{text} must be one number, not a list.")
        if largest is not None and not np.isfinite(values := np.clip(values, -largest, largest)).all():
            raise StudyError(f"{text} is undefined or infinite for some values that its parameters can take.")
        return np.broadcast_to(values, size).copy()


def posterior_of(bound: BoundData, fits: Fits) -> Draws:
    chains = fits.records["chains"][0]
    kind: Callable[[Floats], Any] = Exact if fits.records["engine"][0] == "grid" else Weighted
    return Draws(bound, fits.draws, Chains(fits.weights, int(chains)) if chains > 0 else kind(fits.weights))


def prior_of(posterior: Draws) -> Draws:
    """Independent draws from the priors or, for a grid over listed values, those values with their prior chances."""
    bound, sample = posterior.bound, posterior.bound.sample
    if bound.options.values is None:
        points = sample.prior_draws(_PRIOR_DRAWS, posterior.rng("prior"))
        return Draws(bound, points, Weighted(np.full(_PRIOR_DRAWS, 1 / _PRIOR_DRAWS)))
    points, _, log_chances = listed_points(target_of(sample), 0, bound.options.values)
    chances = np.exp(log_chances - log_chances.max())
    return Draws(bound, points, Exact(chances / chances.sum()))
