"""What a fitted model says of given rows: the outcome's mean, its categories' chances, and new outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from study import limits
from study.data.frames import from_frame, numeric_column
from study.data.names import matching
from study.data.table import Table, is_coded, is_labelled, is_logical
from study.errors import StudyError
from study.estimands.estimate.response import Response
from study.fitted.groups import new_effects
from study.fitted.request import Analysis
from study.inference.fits import Fits
from study.jit.vectors import Floats
from study.posterior.ranges import Range
from study.regression.model import Model
from study.regression.sample import ROW

if TYPE_CHECKING:
    import xarray as xr

UNITS = ("average", "typical")

_CHUNK_VALUES = 2_000_000


def encode_rows(analysis: Analysis, frame: pd.DataFrame) -> Table:
    """New rows with the fit's own levels. They need its predictors, and may have its grouping columns."""
    model, levels = analysis.model, analysis.table.levels
    needed = {*model.design.variables, *(name for group in model.groups for name in group.design.variables)}
    needed |= set(model.variables).intersection(model.trials.names if model.trials else ())
    given = {name for name in model.variables if matching(name, frame.columns.tolist())}
    if lacking := [name for name in model.variables if name in needed - given]:
        raise StudyError(f"The rows to predict need a value of every predictor, and lack {', '.join(lacking)}.")
    grouping = [name for name in model.formula.grouping if name in given - needed]
    known = {name: levels[name] for name in needed if name in levels and not is_logical(levels[name])}
    table = from_frame(frame, [name for name in model.variables if name in needed] + grouping, known, labels=grouping)
    numbers = {name: numeric_column(frame, name) for name in needed - known.keys()}  # of value labels, their codes
    own = {name: each for name, each in table.levels.items() if not (name in numbers and is_labelled(each))}
    return Table({**table.columns, **numbers}, own, table.starts)


def category_names(model: Model) -> list[Any] | None:
    """The labels of `probability`'s categories, for the families that have it."""
    if model.categories is None:
        return [0, 1] if model.family.has_categories or model.family.has_trials else None
    return [int(c) if not isinstance(c, str) and float(c).is_integer() else c for c in model.categories]


@dataclass(frozen=True)
class Prediction:
    """For the rows of `table` at the parameters `points` (d, N). Each result has rows first and points last."""

    analysis: Analysis
    table: Table
    points: Floats
    unit: str = "average"

    def _parts(self) -> Iterator[tuple[slice, Floats]]:
        """η for a few rows at a time."""
        model = self.analysis.model
        x, offset = model.design.matrix(self.table, self.analysis.sample.table)
        step = max(_CHUNK_VALUES // (self.points.shape[1] * len(model.categories or [0])), 1)
        for first in range(0, self.table.rows, step):
            rows = slice(first, first + step)
            yield rows, model.predictor(x[:, rows], offset[rows], self.points)

    def _response(self, by_category: bool) -> Floats:
        model = self.analysis.model
        response = Response(model, by_category, self.unit == "average")
        effects = response.effects(self.table, self.analysis.sample.table)
        size = len(category_names(model) or ()) if by_category else 1
        out = np.empty((self.table.rows, size, self.points.shape[1]))
        for rows, eta in self._parts():
            out[rows] = response.at(eta, self.points, [column[rows, None] for column in effects])
            out[rows][np.isnan(eta[:, 0])] = np.nan
        return out

    def mean(self) -> Floats:
        """For one trial, if the outcome is binomial."""
        return self._response(False)[:, 0]

    def expected(self) -> Floats:
        out = self.mean()
        out *= self.analysis.model.trials_of(self.table)[:, None]
        return out

    def probabilities(self) -> Floats:
        return self._response(True)

    def outcomes(self, rng: np.random.Generator) -> Floats:
        """As they would be recorded, in new groups: rows that share a group share its effects."""
        model, out = self.analysis.model, np.empty((self.table.rows, self.points.shape[1]))
        trials, fitted = model.trials_of(self.table), self.analysis.sample.table
        effects = list(new_effects(model, self.table, fitted, self.points, rng)) if self.unit == "average" else []
        for rows, eta in self._parts():
            for column, codes, drawn in effects:
                eta += column[rows, None] * drawn[codes[rows]]
            good = np.isfinite(eta).all(axis=1) & (trials[rows] >= 0)
            out[rows] = np.nan
            out[rows][good] = model.simulate_at(eta[good], self.points, rng, trials[rows][good])
        return out


def check_size(prediction: Prediction) -> None:
    if prediction.unit not in UNITS:
        raise StudyError(f"unit must be 'average' (over groups) or 'typical'; got {prediction.unit!r}.")
    rows, count = prediction.table.rows, prediction.points.shape[1]
    if rows * count * (2 + len(category_names(prediction.analysis.model) or ())) > limits.PREDICTED_VALUES:
        raise StudyError(
            f"{rows:,} rows at {count:,} draws make more than {limits.PREDICTED_VALUES:,} values, the limit. "
            "Predict fewer rows at a time, or give a smaller number as draws."
        )


def used_rows(analysis: Analysis) -> Any:
    return analysis.sample.table.columns[ROW].astype(np.int64)


def draws_dataset(prediction: Prediction, labels: Any, rng: np.random.Generator) -> "xr.Dataset":
    import xarray as xr

    model = prediction.analysis.model
    variables: dict[str, Any] = {"expected": (("draw", "row"), prediction.expected().T)}
    coords = {"draw": np.arange(prediction.points.shape[1]), "row": labels}
    if categories := category_names(model):
        variables["probability"] = (("draw", "row", "category"), prediction.probabilities().transpose(2, 0, 1))
        coords["category"] = categories
    variables["outcome"] = (("draw", "row"), prediction.outcomes(rng).T)
    scale = "the codes of the categories" if is_coded(model.categories) else "1 for the first category, and so on"
    counted = {"ordinal_values": scale} if is_labelled(model.categories) else {}
    return xr.Dataset(variables, coords, counted if model.family.has_thresholds else {})


def estimates_dataset(prediction: Prediction, labels: Any, fits: Fits, level: float) -> "xr.Dataset":
    """Maximum likelihood has no draws: each prediction comes with the delta method's error and limits."""
    import xarray as xr

    model, coords, variables = prediction.analysis.model, {"row": labels}, {}
    parts: dict[str, Any] = {"expected": (prediction.mean(), model.mean_range, model.trials_of(prediction.table))}
    if categories := category_names(model):
        parts["probability"], coords["category"] = (prediction.probabilities(), Range(0.0, 1.0), 1.0), categories
    for name, (values, bounds, trials) in parts.items():
        found = fits.summarise(values.reshape(-1, values.shape[-1]), level, bounds=bounds)
        found = {key: column * trials for key, column in found.items()}
        for key, suffix in (("estimate", ""), ("sd", "_se"), ("lower", "_lower"), ("upper", "_upper")):
            variables[name + suffix] = (("row", "category")[: values.ndim - 1], found[key].reshape(values.shape[:-1]))
    return xr.Dataset(variables, coords)


def take(table: Table, rows: Any) -> Table:
    """These rows of one replicate, repeats and all."""
    return Table({name: own[rows] for name, own in table.columns.items()}, table.levels, np.array([0, len(rows)]))


def observed(analysis: Analysis) -> Floats:
    """The outcomes fitted, on the scale of predicted ones."""
    model, y = analysis.model, analysis.sample.y
    return model.values[y.astype(np.intp)] if model.family.has_thresholds else y
