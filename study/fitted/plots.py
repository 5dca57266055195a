"""What each plot of a fit shows, as plain arrays for `study.report.fit_plots` to draw."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from study import limits
from study.arguments import checked
from study.data.table import Table, is_labelled
from study.errors import StudyError, suggest
from study.fitted.bound_data import BoundData
from study.fitted.draws import Draws, Quantities
from study.fitted.predictions import category_names, encode_rows, take
from study.inference.fits import Fits
from study.jit.vectors import Floats
from study.posterior.draws import Chains
from study.posterior.ranges import Range
from study.regression.design import level_name
from study.regression.prediction import Prediction
from study.regression.written.symbolic_model import SymbolicModel
from study.report import fit_plots, fit_predictive
from study.report.fit_predictive import Band, Sweep
from study.report.style import saved

At = Mapping[str, str | float | bool | Sequence[str | float | bool]]
_PREDICTIVE = ("check", "lines", "categories")
KINDS = ("posterior", "intervals", "pairs", "trace", "autocorrelation", *_PREDICTIVE)

_LINES, _REPLICATES, _DOTS, _STEPS = 50, 400, 1500, 80
_CHECKED_ROWS = 20_000


@dataclass(frozen=True)
class FitPlots:
    draws: Draws
    fits: Fits
    prior: Callable[[], Draws]
    summary: Callable[..., pd.DataFrame]

    @property
    def bound(self) -> BoundData:
        return self.draws.bound

    def draw(self, kind: str, options: Mapping[str, Any], path: str | os.PathLike[str] | None) -> Figure:
        if kind not in KINDS:
            raise StudyError(f"unknown plot {kind!r}. {suggest(str(kind), KINDS)}")
        if kind in _PREDICTIVE and (reason := self.bound.model.family.why_no_outcome):
            raise StudyError(f"Cannot predict: {reason}")
        known = inspect.signature(getattr(self, kind)).parameters
        for name in options.keys() - known.keys():
            raise StudyError(f"The {kind} plot takes no {name}; it takes {', '.join(known)}.")
        return saved(checked(getattr(self, kind))(**options), path)

    def _values(self, quantities: Quantities, most: int) -> dict[str, Floats]:
        if not self.fits.is_bayesian:
            raise StudyError(
                "A maximum-likelihood fit has no draws. Its plots are intervals, check, lines, categories."
            )
        values = self.draws.values(quantities)
        if quantities is None:
            return dict(list(values.items())[:most])
        if len(values) > limits.FIT_PANELS:
            raise StudyError(f"A plot shows at most {limits.FIT_PANELS} quantities; name fewer.")
        return values

    def _title(self, title: str, quantities: Quantities, shown: int) -> str:
        count = len(self.bound.model.names)
        return f"{title} (the first {shown} of {count} parameters)" if quantities is None and shown < count else title

    def posterior(self, quantities: Quantities = None) -> Figure:
        after, prior = self._values(quantities, limits.FIT_PANELS), self.prior()
        before, listed = prior.values(quantities), self.bound.options.values is not None
        title = self._title("Posterior against prior", quantities, len(after))
        return fit_plots.densities(after, self.draws.weighted, before, prior.weighted, listed, title)

    def intervals(self, quantities: Quantities = None) -> Figure:
        return fit_plots.intervals(
            self.summary(quantities), self.summary(quantities, level=0.5), self.bound.options.level
        )

    def pairs(self, quantities: Quantities = None) -> Figure:
        values = self._values(quantities, fit_plots.MOST_PAIRED)
        if not 2 <= len(values) <= 2 * fit_plots.MOST_PAIRED:
            raise StudyError(f"The pairs plot takes 2 to {2 * fit_plots.MOST_PAIRED} quantities; got {len(values)}.")
        chosen = self.draws.weighted.resample(_DOTS, self.draws.rng("pairs"))
        return fit_plots.pairs(values, self.draws.weighted, chosen, self._title("Pairs", quantities, len(values)))

    def _chains(self) -> Chains:
        if not isinstance(self.draws.weighted, Chains):
            raise StudyError("This fit has no long Markov chains to show. For some, use engine = 'pymc'.")
        return self.draws.weighted

    def trace(self, quantities: Quantities = None) -> Figure:
        count, values = self._chains().count, self._values(quantities, limits.FIT_PANELS)
        series = {name: x.reshape(count, -1) for name, x in values.items()}
        return fit_plots.by_chain(series, self._title("Trace", quantities, len(values)), "Draw")

    def autocorrelation(self, quantities: Quantities = None) -> Figure:
        chains, values = self._chains(), self._values(quantities, limits.FIT_PANELS)
        series = {name: chains.autocorrelation(x)[:, :31] for name, x in values.items()}
        return fit_plots.by_chain(series, self._title("Autocorrelation", quantities, len(values)), "Lag", baseline=True)

    def _points(self, count: int, prior: bool) -> Floats:
        if prior or self.fits.is_bayesian:
            return (self.prior() if prior else self.draws).equally_weighted(count)
        return np.repeat(self.fits.draws[:, :1], count, axis=1)

    def _observations(self, most: int) -> Any:
        """The row of each observation, or of a random `most` of them."""
        sample = self.bound.sample
        is_seen = ~np.isnan([sample.y, *(sample.table.columns[name] for name in sample.model.design.variables)]).any(
            axis=0
        )
        ends = np.cumsum(is_seen * (1 if sample.frequencies is None else sample.frequencies))
        chosen = self.draws.rng("rows").choice(int(ends[-1]), min(most, int(ends[-1])), replace=False)
        return np.searchsorted(ends, np.sort(chosen), side="right")

    def check(self, prior: bool = False) -> Figure:
        if self.bound.model.censored:
            raise StudyError("A censored outcome cannot be compared with simulated ones. Try the lines plot.")
        model, sample, rows = self.bound.model, self.bound.sample, self._observations(_CHECKED_ROWS)
        prediction = Prediction(self.bound.sample, take(sample.table, rows), self._points(_REPLICATES, prior))
        data = sample.outcomes[rows], prediction.outcomes(self.draws.rng("check"))
        weights = np.ones(rows.size) if sample.weights is None else sample.weights[rows]
        title = f"{'Prior p' if prior else 'Posterior p' if self.fits.is_bayesian else 'P'}redictive check"
        title += f" (a random {rows.size:,} observations)" if rows.size == _CHECKED_ROWS < sample.n_used[0] else ""
        if model.family.is_continuous:
            support = model.family.mean_range.low, model.family.mean_range.high
            return fit_predictive.density_check(*data, weights, support, model.outcome, title)
        named = None if model.family.has_trials else self._named_outcomes()
        return fit_predictive.bar_check(*data, weights, named, self.bound.options.level, model.outcome, title)

    def _named_outcomes(self) -> dict[float, str] | None:
        model = self.bound.model
        names = category_names(model)
        return dict(zip(model.values.tolist(), map(str, names), strict=True)) if names else None

    def _sweep(self, x: str | None, at: At | None) -> tuple[Table, Sweep]:
        """Rows that run through x's range, with the other predictors as in `at`, or at their mean or first level."""
        model, sample, at = self.bound.model, self.bound.sample, dict[str, Any](at or {})
        levels, columns, names = sample.table.levels, sample.table.columns, model.design.variables
        in_order = sorted(names, key=model.formula.names.index)
        x = x or next((name for name in in_order if name not in levels and name not in at), next(iter(in_order), None))
        if isinstance(model, SymbolicModel):
            model.require_mean()
        if x is None:
            raise StudyError("This model has no predictor to draw against. Try the check plot.")
        for name in {x, *at} - set(names):
            raise StudyError(f"{name!r} is not a predictor. {suggest(name, names)}")
        held: dict[str, Any] = {}
        for name in model.variables:
            column = np.ma.masked_invalid(columns[name])
            distinct = levels.get(name) or np.unique(column.compressed()).tolist()
            mean = float(f"{np.ma.average(column, weights=sample.frequencies):.3g}")
            held[name] = distinct[0] if name in levels or len(distinct) <= 2 else mean
        grid = at.pop(x, levels.get(x) or np.linspace(np.nanmin(columns[x]), np.nanmax(columns[x]), _STEPS))
        if np.ndim(grid) != 1 or any(map(np.ndim, at.values())):
            raise StudyError(f"In at, {x} takes a list of values, and each other predictor takes one.")
        table = encode_rows(self.bound, pd.DataFrame(held | at | {x: list(grid)}))
        ticks = [level_name(level) for level in levels[x]] if is_labelled(levels.get(x)) else None
        others = ", ".join(f"{name} = {level_name((held | at)[name])}" for name in in_order if name != x)
        return table, Sweep(x, table.columns[x], ticks, others)

    def _band(self, values: Floats, bounds: Range) -> Band:
        found = self.fits.summarise(values, self.bound.options.level, bounds=bounds)
        return Band(found["estimate"][0], found["lower"][0], found["upper"][0], self.bound.options.level)

    def lines(self, x: str | None = None, at: At | None = None) -> Figure:
        model, sample = self.bound.model, self.bound.sample
        if model.family.is_nominal and len(model.categories or ()) > 2:
            raise StudyError("Categories without an order have no mean to draw. Try the categories plot.")
        table, sweep = self._sweep(x, at)
        rows = self._observations(2 * _DOTS)
        with np.errstate(invalid="ignore"):
            dots = sample.table.columns[sweep.name][rows], (sample.outcomes / model.trials_of(sample.table))[rows]
        curves = {
            name: Prediction(sample, table, self._points(_LINES, name == "Prior")).mean()
            for name in ("Prior", "Posterior") * self.fits.is_bayesian
        }
        band = self._band(Prediction(sample, table, self.fits.draws).mean(), model.mean_range)
        named = self._named_outcomes() if not model.family.has_trials else None
        outcome = model.outcome + " per trial" * model.family.has_trials + " without censoring" * bool(model.censored)
        return fit_predictive.lines(sweep, curves, band, dots, outcome, named)

    def categories(self, x: str | None = None, at: At | None = None) -> Figure:
        model, names = self.bound.model, category_names(self.bound.model)
        if not names:
            raise StudyError(f"A {model.family.name} outcome has no categories. Try the lines plot.")
        table, sweep = self._sweep(x, at)
        shares = Prediction(self.bound.sample, table, self.fits.draws).probabilities()
        bands = {str(name): self._band(shares[:, k], Range(0.0, 1.0)) for k, name in enumerate(names)}
        return fit_predictive.categories(sweep, bands, model.outcome)
