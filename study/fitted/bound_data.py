"""The options of `study.fit` bound to a data set: the columns that they read, the method, and its sample."""

import hashlib
import itertools
import re
import secrets
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from study.data.frames import as_series, from_frame
from study.data.labelled import arranged, check_unambiguous, has_index, unlabelled
from study.data.names import clean_name, label_of, matching, respelled, subtracted
from study.data.numbers import merged
from study.data.read import DataFile
from study.data.table import Levels, Table, is_labelled, levels_to_json
from study.digest import digest
from study.errors import Problems, StudyError
from study.expressions.parse import parse
from study.methods.formula import FittedFormula, FormulaMethod, formula_of
from study.methods.method import Scope
from study.regression.families import is_nominal, needs_order
from study.regression.formula import Format1Formula, Formula
from study.regression.model import Model
from study.regression.row_faults import ROW
from study.regression.sample import Sample
from study.spec.options import FitOptions

_KEPT = 16  # sets of options whose methods are kept, for a loop that fits one to many data sets
_LOOKED_UP = re.compile(r"lookup\(\s*`?([^,`]+?)`?\s*,")
_OPERATORS = re.compile(r"[-+*/:~|^`<>=]|\w\(|^[\d.,\s]*$")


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
class BoundData:
    """`table` has every row of the columns that the options read, complete or not. `variables` names all columns."""

    options: FitOptions
    table: Table
    variables: list[str]
    source: str = ""
    unused: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of_replicate(cls, fitted: FittedFormula, table: Table, seed: int) -> Self:
        """The rows of one replicate of a study, with the sample that was fitted there, which knows its design."""
        method = fitted.method
        scope = method.scope
        given = {name: value for name, value in method.options if name in FitOptions.keywords()}
        given |= {"parameters": scope.parameters, "level": scope.level, "seed": seed, "values": method.settings.values}
        bound = cls(FitOptions.of(method.options.formula, **given), table, list(scope.variables))
        vars(bound).update(method=replace(method, model=fitted.sample.model), sample=fitted.sample)
        return bound

    @cached_property
    def method(self) -> FormulaMethod:
        levels = self.table.levels
        options = _unseeded(self.options)
        return _method(options, tuple(self.variables), tuple(levels.items()), repr(levels_to_json(levels)))

    @property
    def model(self) -> Model:
        return self.method.model

    @cached_property
    def sample(self) -> Sample:
        return self.method.prepare(self.table)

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
        return digest(self.options.stored(), self.model.names, priors)


def is_format_1(options: FitOptions) -> bool:
    """Whether they were read from a saved fit of that format, whose meaning they keep."""
    return isinstance(options.formula, Format1Formula)


def _unseeded(options: FitOptions) -> FitOptions:
    """For the caches: fits that differ only in their seed share their method."""
    return options.model_copy(update={"seed": 0})


def _declared(options: FitOptions, outcome: str) -> dict[str, list[Any]]:
    """The categories that were given, by column."""
    return {outcome: options.categories} if isinstance(options.categories, list) else options.categories or {}


def _row_expressions(options: FitOptions) -> dict[str, str]:
    """The options that are given as an expression of columns, or as the name of one."""
    names = [name for name, option in options.declared().items() if option.is_column and option.is_expression]
    return {name: text for name in names if isinstance(text := getattr(options, name), str)}


def _quote(text: str, names: Sequence[str], variables: Sequence[str]) -> str:
    return text if matching(text, variables) else quote(text, names)


def _quoted(options: FitOptions, variables: Sequence[str]) -> FitOptions:
    """Let a column be named as it is, spaces and all, unless its name could be read as part of a formula."""
    names = [name for name in variables if not _OPERATORS.search(name)]
    texts = {"formula": options.formula, "log_likelihood": options.log_likelihood, **_row_expressions(options)}
    quoted: dict[str, Any] = {k: _quote(text, names, variables) for k, text in texts.items() if text}
    if options.likelihood:
        quoted["likelihood"] = {outcome: quote(text, names) for outcome, text in options.likelihood.items()}
    if isinstance(options.censored, dict):
        quoted["censored"] = {side: _quote(text, names, variables) for side, text in options.censored.items()}
    elif options.censored:
        quoted["censored"] = _quote(options.censored, names, variables)
    if isinstance(options.recorded, str):
        quoted["recorded"] = quote(options.recorded, [name for name in names if name not in (options.parameters or ())])
    if "formula" in quoted and is_format_1(options):
        quoted["formula"] = Format1Formula(quoted["formula"])
    return options.model_copy(update=quoted)


@lru_cache(maxsize=_KEPT)
def _method(
    options: FitOptions, variables: tuple[str, ...], found: tuple[tuple[str, Levels], ...], _: str
) -> FormulaMethod:
    """The last argument is for the cache alone, to which False would equal 0, and a value label its text."""
    options = _quoted(options, variables)
    levels = dict(found)
    outcome = formula_of(options, variables).outcome.label
    given = _declared(options, outcome).get(outcome)
    options = options.model_copy(update={"categories": given and list(levels.get(outcome, given))})
    return FormulaMethod.bind(options, Scope(variables, levels, options.parameters or {}, options.level))


def _named(options: FitOptions, variables: list[str], dotted: list[str]) -> tuple[Formula, list[str]]:
    """The formula, and the names that the options read if the data have these columns. A dot stands for `dotted`."""
    quoted = _quoted(options, variables)
    columns = quoted.columns()
    problems = Problems()
    with problems.at("" if options.is_written else "formula"):
        formula = formula_of(quoted, [name for name in dotted if name not in columns])
    problems.raise_any()
    read = [*formula.names, *columns, *(options.margins or ())]
    for text in _row_expressions(quoted).values():
        with suppress(StudyError):  # defining the model reports it, with the other faults
            read += sorted(parse(text).names) if not matching(text, variables) else []
    for text in quoted.expressions("censored").values():
        with suppress(StudyError):
            read += [text] if matching(text, variables) else sorted(parse(text).names)
    if isinstance(quoted.recorded, str):
        with suppress(StudyError):
            read += sorted(parse(quoted.recorded).names.difference(options.parameters or (), options.priors or ()))
    return formula, read


@lru_cache(maxsize=_KEPT)
def _reading(options: FitOptions, header: tuple[str, ...]) -> tuple[Formula, list[str], list[str]]:
    """The formula, the names of all the columns as the options spell them, and those that they read."""
    variables = list(dict.fromkeys(map(clean_name, header)))
    problems = Problems()
    formula, read = _named(options, variables, [])
    declared = _declared(options, formula.outcome.label).keys() - {formula.outcome.label}
    typed = {*read, *declared, *subtracted((options.formula and formula.text) or "")} - {
        *(options.parameters or ()),
        *{"design"} & {options.weights},
    }
    variables = list(dict.fromkeys(respelled(variables, typed)))
    formula, read = _named(options, variables, variables)
    for name in declared - set(variables):
        problems.add("categories", f"there is no column {name!r}.")
    problems.raise_any()
    return formula, variables, [name for name in variables if name in read]


def bind(options: FitOptions, data: pd.DataFrame | DataFile, arrays: Mapping[str, Any] | None = None) -> BoundData:
    """Read, check and encode the columns that the options use. `arrays` are options that have a value for each row."""
    added = {f"({name})": column for name, column in (arrays or {}).items()}
    header = data.names if isinstance(data, DataFile) else map(str, data.columns.tolist())
    formula, variables, read = _reading(_unseeded(options), (*header, *added))
    outcome = formula.outcome.label
    declared = _declared(options, outcome)
    frame = data.read([name for name in read if name not in added], declared) if isinstance(data, DataFile) else data
    for name, column in (arrays or {}).items():
        frame = _with_column(frame, name, column)
    table = from_frame(
        frame,
        read,
        declared,
        ordinal=[outcome] if needs_order(options.family) else formula.ordinal,
        labels=[*formula.grouping, *filter(None, [options.cluster])],
        format_1=is_format_1(options),
    )
    table, unused = _settle_levels(table, formula, options, {outcome, *declared})
    numbers = frame.index.to_numpy(np.float64) if frame.index.dtype.kind in "iu" else np.arange(float(len(frame)))
    table = Table({**table.columns, ROW: numbers}, table.levels, table.starts)
    return BoundData(options, table, variables, frame.attrs.get("source", ""), unused)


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
    table: Table, formula: Formula, options: FitOptions, fixed: Collection[str]
) -> tuple[Table, dict[str, list[str]]]:
    """Give levels to numbers that are used as categories, and take from a predictor those that no complete row has."""
    columns, levels, unused = dict(table.columns), dict(table.levels), {}
    complete = ~np.isnan(sum(columns.values(), np.zeros(table.rows)))
    if options.frequencies in columns:
        complete &= table.numbers(options.frequencies) != 0
    if options.is_written:  # A row may count though it lacks some values.
        complete = np.ones(table.rows, bool)
    if not complete.any():
        gaps = ", ".join(f"{name} in {count:,}" for name, c in columns.items() if (count := np.isnan(c).sum()))
        raise StudyError(f"No row is complete, so there is nothing to fit. Values are missing for {gaps or 'none'}.")
    margins = options.margins or {}
    looked_up = _LOOKED_UP.findall(
        f"{options.formula or formula.text} {options.weights} {options.trials} {options.recorded}"
    )
    nominal = [formula.outcome.label] * is_nominal(options.family)
    for name in {*formula.categorical, *nominal, *margins, *looked_up} & columns.keys() - levels.keys():
        columns[name] = merged(columns[name])
        levels[name] = tuple(np.unique(columns[name][complete & ~np.isnan(columns[name])]).tolist())
    for name in {*formula.grouping, options.cluster or ""} & columns.keys() - levels.keys():
        columns[name] = merged(columns[name])
    for factor in formula.predictors:
        name, known = factor.label, levels.get(factor.label, ())
        if is_labelled(known) and name not in fixed and name not in margins:
            held = np.bincount(columns[name][complete].astype(np.intp), minlength=len(known)) > 0
            if not held.all():
                unused[name] = [str(level) for level, kept in zip(known, held, strict=True) if not kept]
                levels[name] = tuple(itertools.compress(known, held))  # type: ignore[assignment]
                places = np.append(np.maximum(np.cumsum(held) - 1.0, 0), np.nan)
                if name == options.frequencies:  # a row that counts 0 times must not take another category's count
                    places[:-1][~held] = np.nan
                columns[name] = places[np.nan_to_num(columns[name], nan=-1).astype(np.intp)]
        if len(levels.get(name, ())) == 1:
            raise StudyError(f"column {name!r}: all rows used hold {levels[name][0]!r}. Take it out of the formula.")
    return Table(columns, levels, table.starts), unused


def bind_keywords(formula: str | None, source: Any, keywords: Mapping[str, Any]) -> BoundData:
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
