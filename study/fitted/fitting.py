"""From the arguments of `study.fit` to a Fit."""

import itertools
import logging
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from study.data.labelled import arranged, check_unambiguous, has_index, unlabelled
from study.data.names import label_of
from study.errors import Problems, StudyError
from study.fitted.bound_data import BoundData, bind
from study.fitted.fit import Fit
from study.fitted.storage import reusable
from study.spec.options import FitOptions
from study.streams import stream_key

_log = logging.getLogger("study")


def fit_data(formula: str, source: Any, keywords: Mapping[str, Any], file: Path | None) -> Fit:
    """`source` is a DataFrame or a DataFile. A fit that is saved in `file` is reused if it still holds."""
    bound = _bind_keywords(formula, source, keywords)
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


def _bind_keywords(formula: str, source: Any, keywords: Mapping[str, Any]) -> BoundData:
    """An array for a column becomes one. A Series or DataFrame in `margins` or `recorded` is read by its labels, which
    takes the data's categories from a first binding without it."""
    columns = [name for name, option in FitOptions.declared().items() if option.is_column]
    arrays = {name: keywords[name] for name in columns if np.ndim(keywords.get(name, 0))}
    given = {**keywords, **{name: f"({name})" for name in arrays}}
    if given.get("seed", 0) is None:
        given["seed"] = secrets.randbits(32)

    def bound(**changes: Any) -> BoundData:
        return bind(FitOptions.of(formula, **plain(given | changes)), source, arrays)

    margins = dict(given.get("margins") or {})
    recorded = given.get("recorded")
    vectors = {
        name: value for name, value in (given.get("parameters") or {}).items() if has_index(value) and value.ndim
    }
    if not (vectors or has_index(recorded) or any(map(has_index, margins.values()))):
        return bound()
    problems = Problems()
    levels = bound(margins=dict.fromkeys(margins) or None, recorded=None).table.levels
    for name, shares in margins.items():
        with problems.at(f"margins.{name}"):
            known = levels.get(label_of(name))
            margins[name] = known and arranged(shares, {name: known})  # with no levels, the model says what is wrong
    for (name, vector), known in itertools.product(vectors.items(), levels.values()):
        with problems.at(f"parameters.{name}"):
            check_unambiguous(len(vector), known)
    problems.raise_any()
    if recorded is not None and has_index(recorded):
        categories = bound(margins=margins or None, recorded=None).model.categories or (0, 1)
        with problems.at("recorded"):
            is_square = sum(size > 1 for size in recorded.shape) > 1
            recorded = arranged(recorded, dict.fromkeys(("true", "recorded")[: 1 + is_square], categories))
    problems.raise_any()
    return bound(margins=margins or None, recorded=recorded)


def plain(value: Any, place: tuple[str, ...] = ()) -> Any:
    """Any list-like, array or table as Python's own lists and numbers, which no caller can change afterwards."""
    if value is None or type(value) in (str, int, float):
        return value
    if isinstance(value, Mapping):
        named = {label_of(int(k) if isinstance(k, bool | np.bool_) else k): item for k, item in value.items()}
        return {name: plain(item, (*place, name)) for name, item in named.items()}
    if has_index(value):
        problems = Problems()
        with problems.at(".".join(place)):
            value = unlabelled(value, are_levels=place[0] in ("categories", "values"))
        problems.raise_any()
    if isinstance(value, set | frozenset):
        raise StudyError(f"A set has no order. Give a list in place of {value!r:.60}.")
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return [plain(item, place) for item in value] if is_list else value
