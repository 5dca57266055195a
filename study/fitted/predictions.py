"""Predictions with their labels: new rows from a DataFrame, and results as Datasets."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from study import limits
from study.data.frames import from_frame, numeric_column
from study.data.names import matching
from study.data.table import Table, is_coded, is_labelled, is_logical
from study.errors import StudyError
from study.fitted.bound_data import BoundData
from study.inference.fits import STEP, Fits
from study.posterior.ranges import Range
from study.regression.distributional.model import DistributionalModel
from study.regression.model import Model
from study.regression.prediction import Prediction
from study.regression.row_faults import ROW

if TYPE_CHECKING:
    import xarray as xr

UNITS = ("average", "typical", "own")


def encode_rows(bound: BoundData, frame: pd.DataFrame) -> Table:
    """New rows with the fit's own levels. They need its predictors, and may have its grouping columns."""
    model, levels = bound.model, bound.table.levels
    needed = {*model.design.variables, *(name for group in model.groups for name in group.design.variables)}
    if isinstance(model, DistributionalModel) and model.recording:
        needed |= model.recording.variables.intersection(model.variables)
    needed |= set(model.variables).intersection(model.trials.names if model.trials else ())
    given = {name for name in model.variables if matching(name, frame.columns.tolist())}
    if lacking := [name for name in model.variables if name in needed - given]:
        raise StudyError(f"The rows to predict need a value of every predictor, and lack {', '.join(lacking)}.")
    grouping = [name for name in model.formula.grouping if name in given - needed]
    known = {name: levels[name] for name in needed if name in levels and not is_logical(levels[name])}
    table = from_frame(frame, [name for name in model.variables if name in needed] + grouping, known, labels=grouping)
    numbers = {name: numeric_column(frame, name) for name in needed - known.keys()}  # of value labels, their codes
    kept = {name: each for name, each in table.levels.items() if not (name in numbers and is_labelled(each))}
    return Table({**table.columns, **numbers}, kept, table.starts)


def category_names(model: Model) -> list[Any] | None:
    """The labels of `probability`'s categories, for the families that have it."""
    if model.categories is None:
        return [0, 1] if model.family.has_categories or model.family.has_trials else None
    return [int(c) if not isinstance(c, str) and float(c).is_integer() else c for c in model.categories]


def _has_mean(model: Model) -> bool:
    return not (model.family.is_nominal and is_labelled(model.categories))


def check_size(prediction: Prediction) -> None:
    if prediction.unit not in UNITS:
        raise StudyError(f"unit must be 'average' (over groups), 'typical' or 'own'; got {prediction.unit!r}.")
    rows, count = prediction.table.rows, prediction.points.shape[1]
    if rows * count * (2 + len(category_names(prediction.sample.model) or ())) > limits.PREDICTED_VALUES:
        raise StudyError(
            f"{rows:,} rows at {count:,} draws make more than {limits.PREDICTED_VALUES:,} values, the limit. "
            "Predict fewer rows at a time, or give a smaller number as draws."
        )


def used_rows(bound: BoundData) -> Any:
    return bound.sample.table.columns[ROW].astype(np.int64)


def draws_dataset(prediction: Prediction, labels: Any, rng: np.random.Generator) -> "xr.Dataset":
    import xarray as xr

    model = prediction.sample.model
    variables: dict[str, Any] = {"expected": (("draw", "row"), prediction.expected().T)} if _has_mean(model) else {}
    coords = {"draw": np.arange(prediction.points.shape[1]), "row": labels}
    if categories := category_names(model):
        variables["probability"] = (("draw", "row", "category"), prediction.probabilities().transpose(2, 0, 1))
        coords["category"] = categories
    variables["outcome"] = (("draw", "row"), prediction.outcomes(rng).T)
    scale = "the codes of the categories" if is_coded(model.categories) else "1 for the first category, and so on"
    counted = {"ordinal_values": scale} if is_labelled(model.categories) else {}
    return xr.Dataset(variables, coords, counted if model.family.is_polytomous else {})


def estimates_dataset(prediction: Prediction, labels: Any, fits: Fits, level: float) -> "xr.Dataset":
    """Maximum likelihood has no draws: each prediction comes with the delta method's error and limits."""
    import xarray as xr

    model, coords, variables = prediction.sample.model, {"row": labels}, {}
    errors = prediction.own_errors()
    moved = None if errors is None else replace(prediction, points=prediction.points[:, :1], shifts=STEP * errors)
    parts: dict[str, Any] = {}
    if _has_mean(model):
        parts["expected"] = (Prediction.mean, model.mean_range, model.trials_of(prediction.table))
    if categories := category_names(model):
        parts["probability"], coords["category"] = (Prediction.probabilities, Range(0.0, 1.0), 1.0), categories
    for name, (predict, bounds, trials) in parts.items():
        values, error = predict(prediction), None
        flat = values.reshape(-1, values.shape[-1])
        if moved is not None:
            error = fits.error_with(flat, ((predict(moved).reshape(-1, 1) - flat[:, :1]) / STEP) ** 2)
        found = fits.summarise(flat, level, bounds=bounds, error=error)
        found = {key: column * trials for key, column in found.items()}
        for key, suffix in (("estimate", ""), ("sd", "_se"), ("lower", "_lower"), ("upper", "_upper")):
            variables[name + suffix] = (("row", "category")[: values.ndim - 1], found[key].reshape(values.shape[:-1]))
    return xr.Dataset(variables, coords)


def take(table: Table, rows: Any) -> Table:
    """These rows of one replicate, repeats and all."""
    return Table({name: column[rows] for name, column in table.columns.items()}, table.levels, np.array([0, len(rows)]))
