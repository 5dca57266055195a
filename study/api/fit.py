"""`study.fit` and `study.load_fit`."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from study.arguments import checked
from study.data.frames import as_source
from study.errors import StudyError
from study.fitted.bound_data import bind
from study.fitted.fit import Fit, fit_data
from study.fitted.storage import read_fit
from study.spec.options import FitOptions, joined_formulas


def _with_options(function: Any) -> Callable[..., Fit]:
    """Spell out `**options` in the function's signature and docstring, for help() and completion."""
    signature = inspect.signature(function)
    formula, data, file, _ = signature.parameters.values()
    keywords = []
    lines = [inspect.getdoc(function) or "", ""]
    for name, hint in FitOptions.keywords().items():
        keywords.append(inspect.Parameter(name, file.kind, default=FitOptions.defaults()[name], annotation=hint))
        lines.append(f"{name}: {FitOptions.declared()[name].help} {' | '.join(FitOptions.choices(name))}".strip())
    function.__signature__ = signature.replace(parameters=[formula, data, *keywords, file])
    function.__annotations__ |= FitOptions.keywords()
    function.__doc__ = "\n".join(lines)
    return function


@checked
@_with_options
def fit(
    formula: str | Sequence[str] | None = None,
    data: Any = None,
    *,
    file: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Fit:
    """Fit one model to a DataFrame, a dict of columns or a data file, as a replicate of a study would.

    The model is a `formula`, or is written out as a `likelihood` or a `log_likelihood`.
    The options are those of a spec's method. `categories` lists the outcome's in order or, as a dict, any column's.
    `trials`, `weights` and `frequencies` may also be arrays.
    With `file`, the fit is saved there, and is read back instead for as long as data and options stay the same.
    A fit that fails its checks of accuracy raises StudyError with the reason.
    """
    if data is None:
        raise StudyError("data: give a DataFrame, a dict of columns or a file, as in study.fit(data=rows, ...).")
    return fit_data(
        joined_formulas(formula), as_source(data), options, None if file is None else Path(file).expanduser()
    )


@checked
def load_fit(path: str | os.PathLike[str], data: Any = None) -> Fit:
    """A saved fit, with the rows and the model that it was made from. Given `data`, it refuses if they differ."""
    bound, fits = read_fit(Path(path).expanduser())
    if data is not None and bind(bound.options, as_source(data)).data_key != bound.data_key:
        raise StudyError(f"{path} was fitted to other data than these. Fit the model again.")
    return Fit(bound, fits)
