"""`Fit`: one model fitted to one data set, and how it is made."""

import html
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from study import limits
from study.arguments import checked_methods
from study.data.frames import as_frame
from study.errors import StudyError, encodable
from study.fitted import decisions, predictions
from study.fitted.bound_data import BoundData, bind_keywords
from study.fitted.decisions import Probability
from study.fitted.draws import Draws, Quantities, posterior_of, prior_of
from study.fitted.groups import effects_table
from study.fitted.header import describe, first_record, priors_of
from study.fitted.storage import reusable, write_fit
from study.inference.fits import Fits
from study.jit.vectors import Floats
from study.posterior.draws import Chains
from study.regression.group_effects import group_names, intercept_likelihood
from study.regression.prediction import Prediction
from study.regression.written.model import NO_OUTCOME
from study.report import fit_text
from study.report.files import write
from study.report.sheet import NARROWEST
from study.streams import stream_key

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_CHAINS = 4

_log = logging.getLogger("study")


@lru_cache(maxsize=64)
def _index(labels: tuple[str, ...], name: str | None = None) -> pd.Index:
    """Making an index of text takes pandas as long as a small fit takes."""
    return pd.Index(labels, name=name)


def _numbers_frame(names: Iterable[str], columns: Mapping[str, Floats]) -> pd.DataFrame:
    rows, header = _index(tuple(names), "parameter").view(), _index(tuple(columns)).view()
    return pd.DataFrame(np.array(list(columns.values())).T, rows, header, copy=False)


@checked_methods
class Fit:
    """Made by `study.fit`. Print it for the model, its priors, its diagnostics and its summary.

    Wherever a method takes `quantities`, they are parameters or expressions of them: `"T"`, `["T", "T / C"]`, or
    `{"odds_ratio": "exp(T)"}`.
    """

    def __init__(self, bound: BoundData, fits: Fits) -> None:
        self._bound = bound
        self._fits = fits
        self._options = bound.options
        self._points = posterior_of(bound, fits)

    @property
    def names(self) -> list[str]:
        """The parameters."""
        return list(self._bound.model.names)

    @property
    def effects(self) -> list[str]:
        """What the indices and the intervals plot are for by default: the slopes, or all parameters without any."""
        return self.names[self._bound.model.parameters.slopes] or self.names

    @property
    def is_bayesian(self) -> bool:
        return self._fits.is_bayesian

    @property
    def n_used(self) -> int:
        """The observations fitted: complete rows, each counted by its frequency."""
        return int(self._bound.sample.n_used[0])

    @property
    def n_dropped(self) -> int:
        """The rows left out, for a missing value or a weight or frequency of 0."""
        return self._bound.table.rows - self._bound.sample.table.rows

    @property
    def priors(self) -> dict[str, str]:
        """Every prior, defaults too, in the form that `priors=` takes."""
        return {key: text for key, text, _ in priors_of(self._bound)}

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The engine that answered, and what it recorded."""
        return {name: value for name, value in first_record(self._fits.records).items() if name != "status"}

    @property
    def _posterior(self) -> Draws:
        if not self.is_bayesian:
            raise StudyError(
                "A maximum-likelihood fit has no posterior and no prior. Fit with engine = 'auto' for this."
            )
        return self._points

    @cached_property
    def _prior(self) -> Draws:
        return prior_of(self._posterior)

    def summary(
        self, quantities: Quantities = None, *, level: float | None = None, interval: str | None = None
    ) -> pd.DataFrame:
        """A row for each quantity: mean, sd, median, mad, lower, upper, ess, ess_tail, rhat (for chains) and mcse_….

        For maximum likelihood: estimate, se, lower, upper, and p against 0 for a quantity that can be 0. Where
        each has degrees of freedom of its own, they are df.
        """
        level, interval = self._interval(level, interval)
        named = self._points.values(quantities)
        values = np.array(list(named.values()))
        if self.is_bayesian:
            found = self._points.weighted.summarise(values, level, interval)
            if self._fits.df is not None:  # weighted: the design-based standard error is the scale of a Student's t
                found |= {"mean": self._fits.means(values)[:, 0], "sd": np.sqrt(self._fits.variance(values)[:, 0])}
            return _numbers_frame(named, found)
        ranges = self._points.ranges(quantities)
        found = {name: np.empty(len(named)) for name in ("estimate", "se", "lower", "upper", "p")}
        for bounds in set(ranges):
            alike = [bounds == other for other in ranges]
            summary = self._fits.summarise(values[alike], level, null=0.0 if bounds.holds(0.0) else None, bounds=bounds)
            for name, column in found.items():
                column[alike] = summary.get("sd" if name == "se" else name, [np.nan])[0]
        if self._fits.freedom is not None:
            df = self._fits.degrees_of_freedom(values, self._fits.variance(values))[:, 0]
            found["df"] = np.where(np.isnan(found["se"]), np.nan, df)
        return _numbers_frame(named, found)

    def _or_effects(self, quantities: Quantities) -> Quantities:
        return self.effects if quantities is None else quantities

    def _interval(self, level: float | None, interval: str | None) -> tuple[float, str]:
        """Those that are given, checked, or else the fit's own."""
        given = {name: value for name, value in {"level": level, "interval": interval}.items() if value is not None}
        options = self._options.changed(**given) if given else self._options
        return options.level, options.interval

    def draws(self, quantities: Quantities = None, *, prior: bool = False) -> pd.DataFrame:
        """Equally weighted draws from the posterior or the prior, a column for each quantity."""
        draws = self._prior if prior else self._posterior
        chosen = draws.weighted.resample(self._options.draws, draws.rng("resample"))
        return pd.DataFrame({name: x[chosen] for name, x in draws.values(quantities).items()}).rename_axis("draw")

    def probability(
        self, statement: str, *, prior: bool = False, derived: Mapping[str, str] | None = None
    ) -> Probability:
        """The probability of a statement such as "T > 0.3 and C < 1": a float, with its error as `.mcse`.

        `derived` names expressions for the statement to use.
        """
        return decisions.probability(self._prior if prior else self._posterior, statement, derived or {})

    def direction(self, quantities: Quantities = None, *, null: float = 0.0) -> pd.DataFrame:
        """The probability of direction, pd = max(P(θ < null), P(θ > null)), and its two-sided p-value 2 (1 - pd)."""
        return decisions.direction(self._posterior, self._or_effects(quantities), null)

    def rope(self, quantities: Quantities = None, *, region: Sequence[float]) -> pd.DataFrame:
        """The share of the whole posterior in a region of practical equivalence, such as (-0.1, 0.1)."""
        return decisions.rope(self._posterior, self._or_effects(quantities), region)

    def bayes_factor(
        self, quantities: Quantities = None, *, null: float | Sequence[float] = 0.0, scale: str = "jeffreys"
    ) -> pd.DataFrame:
        """The Bayes factor against a point (Savage–Dickey) or an interval, worded as by "jeffreys" or "raftery"."""
        return decisions.bayes_factor(self._posterior, self._prior, self._or_effects(quantities), null, scale)

    def group_effects(self, *, level: float | None = None) -> pd.DataFrame:
        """Each group's own effects, by term, effect and group; for one random intercept, by group.

        For maximum likelihood they are conditional modes, with the error of predicting the effects by them.
        """
        return effects_table(self._points, self._fits, self._interval(level, None)[0])

    def predict(
        self, rows: Any = None, *, prior: bool = False, unit: str = "average", draws: int | None = None
    ) -> "xr.Dataset":
        """Equally weighted draws for the given rows, or for those fitted, from the posterior or the prior.

        `expected` (draw, row) is the outcome's mean, `probability` (draw, row, category) is there for ordinal and
        binary outcomes, and `outcome` (draw, row) holds predictive draws. With group terms they are for new groups:
        averaged over them, or for a `unit="typical"` one. With `unit="own"` they are for each row's own groups.
        Maximum likelihood gives estimates with errors and limits.
        """
        bound, frame = self._bound, None if rows is None else as_frame(rows)
        table = bound.sample.table if frame is None else predictions.encode_rows(bound, frame)
        labels = predictions.used_rows(bound) if frame is None else frame.index.to_flat_index().to_numpy()
        points = self._equal(draws, prior) if self.is_bayesian or prior else self._fits.draws
        unit = "average" if prior and unit == "own" else unit  # before the data, every group is new
        prediction = Prediction(
            bound.sample, table, points, unit, self._points.rng("groups") if self.is_bayesian else None
        )
        predictions.check_size(prediction)
        if self.is_bayesian:
            return predictions.draws_dataset(prediction, labels, self._points.rng("outcomes"))
        return predictions.estimates_dataset(prediction, labels, self._fits, self._options.level)

    def _equal(self, count: int | None, prior: bool = False) -> Floats:
        count = self._options.draws if count is None else count
        if not 1 <= count <= limits.RUN_DRAWS:
            raise StudyError(f"draws must be a whole number from 1 to {limits.RUN_DRAWS:,}; got {count!r}.")
        return (self._prior if prior else self._posterior).equally_weighted(count)

    def to_arviz(self, *, log_likelihood: bool = False, predictive: bool = False, prior: bool = False) -> Any:
        """The draws as the installed ArviZ holds them. Weighted draws are resampled, and dealt into four chains.

        `log_likelihood` adds one value for each observation, or with a random intercept for each group.
        """
        from study.posterior.inference_data import inference_data

        bound, posterior = self._bound, self._posterior
        sample, outcome = bound.sample, bound.model.outcome
        points = posterior.points
        if not isinstance(posterior.weighted, Chains):
            points = self._equal(-(-self._options.draws // _CHAINS) * _CHAINS)
        counts = np.ones(sample.table.rows, np.int64) if sample.frequencies is None else sample.frequencies.astype(int)
        if (log_likelihood or predictive) and self.n_used * points.shape[1] > limits.PREDICTED_VALUES:
            raise StudyError(f"That is over {limits.PREDICTED_VALUES:,} values, the limit. Fit with fewer draws.")
        each = np.repeat(np.arange(counts.size), counts)  # a row with a frequency is that many observations
        rows = predictions.used_rows(bound) if sample.frequencies is None else np.arange(each.size)
        labels, unit = {"row": rows}, "group" if bound.model.groups else "row"
        groups = {"posterior": points} | ({"prior": self._equal(points.shape[1], prior=True)} if prior else {})
        sampled = {name: dict(zip(self.names, values, strict=True)) for name, values in groups.items()}
        for name, values in groups.items() if predictive else ():
            outcomes = Prediction(sample, predictions.take(sample.table, each), values).outcomes(posterior.rng(name))
            sampled[f"{name}_predictive"] = {outcome: outcomes}
        if log_likelihood and bound.model.groups:
            intercept_likelihood(sample, "Pointwise log-likelihoods")
            sampled["log_likelihood"] = {outcome: sample.pointwise(points)}
            labels["group"] = group_names(sample.table, bound.model.groups[0].by)[0]
        elif log_likelihood:
            sampled["log_likelihood"] = {outcome: (sample.pointwise(points) / counts[:, None])[each]}
        observed = {} if outcome == NO_OUTCOME else {"observed_data": {outcome: sample.outcomes[each]}}
        return inference_data(sampled, observed, _CHAINS, unit, labels)

    def plot(
        self,
        kind: str = "posterior",
        quantities: Quantities = None,
        *,
        path: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> "Figure":
        """A matplotlib figure, also saved if `path` ends in .png, .svg or .pdf.

        Of quantities: "posterior" (against the prior), "intervals", "pairs", "trace", "autocorrelation".
        Of predictions: "check" (`prior=True` for the prior's), and "lines" and "categories", which take `x`, the
        predictor to vary, and `at`, a dict of values for the others.
        """
        from study.fitted.plots import FitPlots

        plots = FitPlots(self._points, self._fits, lambda: self._prior, self.summary)
        quantities = self._or_effects(quantities) if kind == "intervals" else quantities
        return plots.draw(kind, options | ({} if quantities is None else {"quantities": quantities}), path)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the draws, the model and the columns used, for `study.load_fit`."""
        return write_fit(Path(path).expanduser(), self._bound, self._fits)

    def to_csv(self, path: str | os.PathLike[str], quantities: Quantities = None) -> Path:
        """Write the summary with all its digits. A name that a spreadsheet would run as a formula stays text."""
        return write(Path(path), fit_text.summary_csv(self.summary(quantities)))

    def text(
        self, quantities: Quantities = None, *, level: float | None = None, interval: str | None = None, width: int = 88
    ) -> str:
        """The model, its data, priors and diagnostics, and the summary to the digits that its errors support."""
        (level, interval), width = self._interval(level, interval), max(width, NARROWEST)
        summary = self.summary(quantities, level=level, interval=interval)
        sheet = fit_text.summary_sheet(summary, level, interval, self._options.draws, width)
        heading = fit_text.heading(
            self._options.formula or self._bound.model.formula.text, describe(self._bound, self._fits), width
        )
        return f"{heading}\n\n{sheet.text(width)}"

    def indices_text(self, table: pd.DataFrame, caption: str = "", width: int = 88) -> str:
        """A table from `direction`, `rope` or `bayes_factor`, to the digits that its errors support."""
        if not {"mcse_pd", "mcse_share", "mcse_log"} & set(table.columns):
            raise StudyError("table: must be one that direction, rope or bayes_factor gave.")
        return fit_text.index_sheet(table, caption, self._posterior.weighted.resolution).text(width)

    def __repr__(self) -> str:
        return encodable(self.text())

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(self.text())}</pre>'


def fit_data(formula: str | None, source: Any, keywords: Mapping[str, Any], file: Path | None) -> Fit:
    """`source` is a DataFrame or a DataFile. A fit that is saved in `file` is reused if it still holds."""
    bound = bind_keywords(formula, source, keywords)
    formula = formula or bound.model.formula.text
    if bound.sample.faults:
        raise StudyError(f"Cannot fit {formula}: {bound.sample.faults[0]}.")
    if file is not None and (saved := reusable(file, bound)):
        _log.info("Reusing %s: its data and model are unchanged.", file)
        return Fit(bound, saved)
    fits = bound.method.solve(bound.sample, stream_key(bound.options.seed, "fit"), np.zeros(1, np.int64))
    if not fits.ok[0]:
        raise StudyError(f"Cannot fit {formula}: {fits.records['reason'][0]}.")
    result = Fit(bound, fits)
    if "warning" in fits.records and result.summary(result.effects).estimate.isna().all():
        raise StudyError(f"Cannot fit {formula}: {fits.records['warning'][0]}.")
    if file is not None:
        result.save(file)
    return result
