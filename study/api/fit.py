"""`study.fit` and `study.load_fit`."""

import itertools
import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from study.arguments import checked
from study.data.frames import as_source
from study.data.labelled import arranged, check_unambiguous, has_index
from study.data.names import label_of
from study.errors import Problems, StudyError
from study.fitted.fit import Fit
from study.fitted.request import Analysis, Request, bind, plain
from study.fitted.storage import read_fit, reusable
from study.methods.engines import solve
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
    source = as_source(data)
    by_row: dict[str, Any] = {"trials": trials, "weights": weights, "frequencies": frequencies}
    arrays = {name: given for name, given in by_row.items() if np.ndim(given)}
    by_row |= {name: f"({name})" for name in arrays}
    options = {
        "formula": formula,
        "family": family,
        "link": link,
        "categories": categories,
        "priors": priors,
        "center_priors": center_priors,
        "recorded": recorded,
        "margins": margins,
        "parameters": parameters,
        "engine": engine,
        "draws": draws,
        "se": se,
        "values": values,
        "level": level,
        "interval": interval,
        "seed": secrets.randbits(32) if seed is None else seed,
    }
    analysis = bind(Request(**plain(_by_category(options | by_row, source, arrays))), source, arrays)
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
    if "warning" in fits.records and result.summary(result.effects).estimate.isna().all():
        raise StudyError(f"Cannot fit {formula}: {fits.records['warning'][0]}.")
    if file is not None:
        result.save(file)
    return result


def _by_category(options: dict[str, Any], source: Any, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with any Series or DataFrame in `margins` and `recorded` put in its categories' order."""
    margins, recorded = dict(options["margins"] or {}), options["recorded"]
    vectors = {name: value for name, value in (options["parameters"] or {}).items() if has_index(value) and value.ndim}
    if not (vectors or has_index(recorded) or any(map(has_index, margins.values()))):
        return options

    def draft(shares: dict[str, Any]) -> Analysis:
        return bind(Request(**plain(options | {"margins": shares or None, "recorded": None})), source, arrays)

    problems, levels = Problems(), draft(dict.fromkeys(margins)).table.levels
    for name, shares in margins.items():
        with problems.at(f"margins.{name}"):
            own = levels.get(label_of(name))
            margins[name] = own and arranged(shares, {name: own})  # with no levels, the model says what is wrong
    for (name, vector), own in itertools.product(vectors.items(), levels.values()):
        with problems.at(f"parameters.{name}"):
            check_unambiguous(len(vector), own)
    problems.raise_any()
    if has_index(recorded):
        categories = draft(margins).model.categories or (0, 1)
        with problems.at("recorded"):
            is_square = sum(size > 1 for size in recorded.shape) > 1
            recorded = arranged(recorded, dict.fromkeys(("true", "recorded")[: 1 + is_square], categories))
    problems.raise_any()
    return options | {"margins": margins or None, "recorded": recorded}


@checked
def load_fit(path: str | os.PathLike[str], data: Any = None) -> Fit:
    """A saved fit, with the rows and the model that it was made from. Given `data`, it refuses if they differ."""
    analysis, fits = read_fit(Path(path).expanduser())
    if data is not None and bind(analysis.request, as_source(data)).data_key != analysis.data_key:
        raise StudyError(f"{path} was fitted to other data than these. Fit the model again.")
    return Fit(analysis, fits)
