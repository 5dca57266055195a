"""`study.fit` and `study.load_fit`."""

import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from study.api.fitting.request import Request, bind, by_category, plain
from study.api.fitting.result import Fit
from study.api.fitting.storage import read_fit, reusable
from study.arguments import checked
from study.data.frames import as_frame
from study.engines.solve import solve
from study.errors import StudyError
from study.streams import stream_key

_log = logging.getLogger("study")


@checked
def fit(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    link: str | None = None,
    trials: str | float | Sequence[Any] | None = None,
    categories: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    priors: Mapping[str, str] | None = None,
    center_priors: bool = True,
    recorded: Any = None,
    weights: str | Sequence[Any] | None = None,
    margins: Mapping[str, Any] | None = None,
    frequencies: str | Sequence[Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    engine: str = "auto",
    draws: int = 4000,
    se: str | None = None,
    values: Mapping[str, Sequence[float]] | None = None,
    level: float = 0.95,
    interval: str = "equal_tailed",
    seed: int | None = 1,
    file: str | os.PathLike[str] | None = None,
) -> Fit:
    """Fit one model to a DataFrame, a dict of columns or a data file, as a replicate of a study would.

    The options are those of a spec's method. `categories` lists the outcome's in order or, as a dict, any column's.
    `trials`, `weights` and `frequencies` may also be arrays. `parameters` are constants for expressions to name.
    With `file`, the fit is saved there, and is read back instead for as long as data and options stay the same.
    A fit that cannot prove its answer raises StudyError with the reason.
    """
    frame = as_frame(data)
    by_row: dict[str, Any] = {"trials": trials, "weights": weights, "frequencies": frequencies}
    for name, given in by_row.items():
        if np.ndim(given):
            frame, by_row[name] = _with_column(frame, name, given), f"({name})"
    options = {
        "formula": formula,
        "family": family,
        "link": link,
        "categories": categories,
        "priors": priors,
        "center_priors": center_priors,
        "recorded": recorded,
        "margins": {k: by_category(v) for k, v in margins.items()} if isinstance(margins, Mapping) else margins,
        "parameters": parameters,
        "engine": engine,
        "draws": draws,
        "se": se,
        "values": values,
        "level": level,
        "interval": interval,
        "seed": secrets.randbits(32) if seed is None else seed,
    }
    analysis = bind(Request(**plain(options | by_row)), frame)
    if analysis.sample.faults:
        raise StudyError(f"Cannot fit {formula}: {analysis.sample.faults[0]}.")
    if file is not None and (saved := reusable(Path(file).expanduser(), analysis)):
        _log.info("Reusing %s: its data and model are unchanged.", file)
        return Fit(analysis, saved)
    request = analysis.request
    fits = solve(analysis.sample, request.settings, stream_key(request.seed, "fit"), np.zeros(1, np.int64))
    if not fits.ok[0]:
        raise StudyError(f"Cannot fit {formula}: {fits.records['reason'][0]}.")
    result = Fit(analysis, fits)
    if file is not None:
        result.save(file)
    return result


def _with_column(frame: pd.DataFrame, name: str, column: Any) -> pd.DataFrame:
    if np.shape(column) != (len(frame),):
        raise StudyError(
            f"{name}: needs one value for each of the {len(frame):,} rows; its shape is {np.shape(column)}."
        )
    if isinstance(column, pd.Series) and not column.index.equals(frame.index):
        raise StudyError(f"{name}: its index is not the data's. Make it a column of the data, and give its name.")
    return frame.assign(**{f"({name})": column})


@checked
def load_fit(path: str | os.PathLike[str], data: Any = None) -> Fit:
    """A saved fit, with the rows and the model that it was made from. Given `data`, it refuses if they differ."""
    analysis, fits = read_fit(Path(path).expanduser())
    if data is not None and bind(analysis.request, as_frame(data)).data_key != analysis.data_key:
        raise StudyError(f"{path} was fitted to other data than these. Fit the model again.")
    return Fit(analysis, fits)
