"""What was asked of `study.fit`, and how it binds to a DataFrame as a model and its rows."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from study.data.frames import as_series, from_frame
from study.data.labelled import has_index, unlabelled
from study.data.names import clean_name, label_of, matching, respelled, subtracted
from study.data.numbers import merged
from study.data.read import DataFile
from study.data.table import Levels, Table, is_labelled, levels_to_json
from study.digest import digest
from study.errors import Problems, StudyError
from study.expressions.parse import parse
from study.inference.options import EngineOptions
from study.methods.engine_limits import check_settings, cluster_of
from study.regression.families import needs_order
from study.regression.formula import Format1Formula, Formula, parse_formula
from study.regression.model import Model, define_model
from study.regression.sample import ROW, Sample, prepare

INTERVALS = ("equal_tailed", "hdi")

_KEPT = 16  # requests whose models are kept, for a loop that fits one to many data sets
_LOOKED_UP = re.compile(r"lookup\(\s*`?([^,`]+?)`?\s*,")
_OPERATORS = re.compile(r"[-+*/:~|^`<>=]|\w\(|^[\d.,\s]*$")


@dataclass(frozen=True)
class Request:
    """The arguments of `study.fit` but for the data, as plain values that JSON can hold."""

    formula: str
    family: str
    link: str | None
    trials: str | float | None
    categories: list[Any] | dict[str, list[Any]] | None
    priors: dict[str, str] | None
    center_priors: bool
    recorded: Any
    weights: str | None
    margins: dict[str, Any] | None
    frequencies: str | None
    parameters: dict[str, Any] | None
    engine: str
    draws: int
    se: str | None
    values: dict[str, list[float]] | None
    level: float
    interval: str
    seed: int = field(repr=False, compare=False)  # so that requests which differ only here share their model

    def __hash__(self) -> int:
        return hash(repr(self))

    def __post_init__(self) -> None:
        problems = Problems()
        if self.interval not in INTERVALS:
            problems.add("interval", f"must be 'equal_tailed' or 'hdi'; got {self.interval!r}.")
        for name, value in (self.parameters or {}).items():
            try:
                np.array(value, np.float64)
            except (TypeError, ValueError):
                problems.add(f"parameters.{name}", f"must be a number or a list of numbers; got {value!r:.60}.")
        problems.raise_any()

    @property
    def is_format_1(self) -> bool:
        """Whether it was read from a saved fit of that format, whose meaning it keeps."""
        return isinstance(self.formula, Format1Formula)

    @property
    def settings(self) -> EngineOptions:
        return EngineOptions(self.engine, self.draws, self.level, self.se, self.values)

    def levels(self, outcome: str) -> dict[str, list[Any]]:
        """The categories that were given, by column."""
        return {outcome: self.categories} if isinstance(self.categories, list) else self.categories or {}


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


def quote(text: str, names: Collection[str]) -> str:
    """Put backticks around each of `names` that is not an identifier, wherever it stands outside quotes."""
    text = unicodedata.normalize("NFC", text)
    folded = clean_name(text).lower()
    odd = [
        name for name in names if not (name.isidentifier() and name.isascii()) and clean_name(name).lower() in folded
    ]
    if not odd:
        return text
    choices = "|".join(
        r"\s+".join(map(re.escape, name.split())) for name in sorted(filter(None, odd), key=len, reverse=True)
    )
    pattern = rf"""`[^`]*`|(?<![\w.])({choices})(?![\w.])|'[^']*'|"[^"]*\""""
    return re.sub(pattern, lambda match: f"`{match[1]}`" if match[1] else match[0], text, flags=re.IGNORECASE)


@dataclass(frozen=True)
class Analysis:
    """A request with the columns that it reads. `table` has every row of the data, complete or not."""

    request: Request
    table: Table
    variables: list[str]
    source: str = ""
    unused: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def model(self) -> Model:
        levels = self.table.levels
        return _model(self.request, tuple(self.variables), tuple(levels.items()), repr(levels_to_json(levels)))

    @cached_property
    def sample(self) -> Sample:
        return prepare(self.model, self.table)

    @cached_property
    def gaps(self) -> dict[str, int]:
        """How many values each column lacks."""
        counts = {name: int(np.isnan(self.table.columns[name]).sum()) for name in self.model.variables}
        return {name: count for name, count in counts.items() if count}

    @cached_property
    def data_key(self) -> str:
        columns = {name: self.table.columns[name] for name in self.model.variables}
        hashes = {name: hashlib.sha256(column.tobytes()).hexdigest() for name, column in columns.items()}
        return digest(hashes, dict(self.table.levels))

    @cached_property
    def model_key(self) -> str:
        """Covers the priors as resolved, so that a default that changes with the package changes it too."""
        priors = [str(prior) for prior in self.sample.resolved_priors]
        return digest(asdict(self.request), self.model.names, priors)


def _quoted(request: Request, variables: Sequence[str]) -> Request:
    """Let a column be named as it is, spaces and all, unless its name could be read as part of a formula."""
    names = [name for name in variables if not _OPERATORS.search(name)]
    texts = {"formula": request.formula, "weights": request.weights, "trials": request.trials}
    quoted: dict[str, Any] = {
        k: quote(t, names) for k, t in texts.items() if isinstance(t, str) and not matching(t, variables)
    }
    if "formula" in quoted and request.is_format_1:
        quoted["formula"] = Format1Formula(quoted["formula"])
    return replace(request, **quoted)


@lru_cache(maxsize=_KEPT)
def _model(request: Request, variables: tuple[str, ...], found: tuple[tuple[str, Levels], ...], _: str) -> Model:
    """The last argument is for the cache alone, to which False would equal 0, and a value label its text."""
    request, levels = _quoted(request, variables), dict(found)
    outcome = parse_formula(request.formula, variables).outcome.label
    given = request.levels(outcome).get(outcome)
    model = define_model(
        request.formula,
        levels=levels,
        variables=list(variables),
        parameters=request.parameters,
        family=request.family,
        link=request.link,
        trials=request.trials,
        categories=given and list(levels.get(outcome, given)),
        priors=request.priors,
        center_priors=request.center_priors,
        recorded=request.recorded,
        weights=request.weights,
        margins=request.margins,
        frequencies=request.frequencies,
        cluster=cluster_of(request.se),
    )
    check_settings(model, request.settings)
    return model


def _named(request: Request, variables: list[str], dotted: list[str]) -> tuple[Formula, list[str]]:
    """The formula, and the names that the request reads if the data have these columns. A dot stands for `dotted`."""
    quoted, problems = _quoted(request, variables), Problems()
    options = [quoted.weights, quoted.trials, quoted.frequencies, cluster_of(request.se)]
    with problems.at("formula"):
        formula = parse_formula(quoted.formula, [name for name in dotted if name not in options])
    problems.raise_any()
    read = [*formula.names, *(text for text in options if isinstance(text, str)), *(request.margins or ())]
    for text in (quoted.weights, quoted.trials):
        with suppress(StudyError):  # defining the model reports it, with the other faults
            read += sorted(parse(text).names) if isinstance(text, str) and not matching(text, variables) else []
    return formula, read


@lru_cache(maxsize=_KEPT)
def _reading(request: Request, header: tuple[str, ...]) -> tuple[Formula, list[str], list[str]]:
    """The formula, the names of all the columns as the request spells them, and those that it reads."""
    variables, problems = list(dict.fromkeys(map(clean_name, header))), Problems()
    formula, read = _named(request, variables, [])
    declared = request.levels(formula.outcome.label).keys() - {formula.outcome.label}
    typed = {*read, *declared, *subtracted(formula.text)} - {
        *(request.parameters or ()),
        *{"design"} & {request.weights},
    }
    variables = list(dict.fromkeys(respelled(variables, typed)))
    formula, read = _named(request, variables, variables)
    for name in declared - set(variables):
        problems.add("categories", f"there is no column {name!r}.")
    problems.raise_any()
    return formula, variables, [name for name in variables if name in read]


def bind(request: Request, data: pd.DataFrame | DataFile, arrays: Mapping[str, Any] | None = None) -> Analysis:
    """Read, check and encode the columns that the request uses. `arrays` are options that have a value for each row."""
    added = {f"({name})": column for name, column in (arrays or {}).items()}
    header = data.names if isinstance(data, DataFile) else map(str, data.columns.tolist())
    formula, variables, read = _reading(request, (*header, *added))
    outcome, declared = formula.outcome.label, request.levels(formula.outcome.label)
    frame = data.read([name for name in read if name not in added], declared) if isinstance(data, DataFile) else data
    for name, column in (arrays or {}).items():
        frame = _with_column(frame, name, column)
    table = from_frame(
        frame,
        read,
        declared,
        ordinal=[outcome] if needs_order(request.family) else [],
        labels=[*formula.grouping, *filter(None, [cluster_of(request.se)])],
        format_1=request.is_format_1,
    )
    table, unused = _settle_levels(table, formula, request, {outcome, *declared})
    numbers = frame.index.to_numpy(np.float64) if frame.index.dtype.kind in "iu" else np.arange(float(len(frame)))
    table = Table({**table.columns, ROW: numbers}, table.levels, table.starts)
    return Analysis(request, table, variables, frame.attrs.get("source", ""), unused)


def _with_column(frame: pd.DataFrame, name: str, column: Any) -> pd.DataFrame:
    column = as_series(column)
    if np.shape(column) != (len(frame),):
        raise StudyError(
            f"{name}: needs one value for each of the {len(frame):,} rows; its shape is {np.shape(column)}."
        )
    if isinstance(column, pd.Series) and not column.index.equals(frame.index):
        raise StudyError(f"{name}: its index is not the data's. Make it a column of the data, and give its name.")
    return frame.assign(**{f"({name})": column})


def _settle_levels(
    table: Table, formula: Formula, request: Request, fixed: Collection[str]
) -> tuple[Table, dict[str, list[str]]]:
    """Give levels to numbers that are used as categories, and take from a predictor those that no complete row has."""
    columns, levels, unused = dict(table.columns), dict(table.levels), {}
    complete = ~np.isnan(sum(columns.values(), np.zeros(table.rows)))
    if request.frequencies in columns:
        complete &= table.numbers(request.frequencies) != 0
    if not complete.any():
        gaps = ", ".join(f"{name} in {count:,}" for name, c in columns.items() if (count := np.isnan(c).sum()))
        raise StudyError(f"No row is complete, so there is nothing to fit. Values are missing for {gaps or 'none'}.")
    margins = request.margins or {}
    looked_up = _LOOKED_UP.findall(f"{request.formula} {request.weights} {request.trials}")
    for name in {*formula.categorical, *margins, *looked_up} & columns.keys() - levels.keys():
        columns[name] = merged(columns[name])
        levels[name] = tuple(np.unique(columns[name][complete]).tolist())
    for name in {*formula.grouping, cluster_of(request.se) or ""} & columns.keys() - levels.keys():
        columns[name] = merged(columns[name])
    for factor in formula.terms.factors:
        name, own = factor.label, levels.get(factor.label, ())
        if is_labelled(own) and name not in fixed and name not in margins:
            held = np.bincount(columns[name][complete].astype(np.intp), minlength=len(own)) > 0
            if not held.all():
                unused[name] = [str(level) for level, kept in zip(own, held, strict=True) if not kept]
                levels[name] = tuple(compress(own, held))  # type: ignore[assignment]
                places = np.append(np.maximum(np.cumsum(held) - 1.0, 0), np.nan)
                if name == request.frequencies:  # a row that counts 0 times must not take another category's count
                    places[:-1][~held] = np.nan
                columns[name] = places[np.nan_to_num(columns[name], nan=-1).astype(np.intp)]
        if len(levels.get(name, ())) == 1:
            raise StudyError(f"column {name!r}: all rows used hold {levels[name][0]!r}. Take it out of the formula.")
    return Table(columns, levels, table.starts), unused
