"""The rows of a population file that a spec uses."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from study.data.frames import find_column, from_frame, numeric_column
from study.data.names import label_of, matching, respelled, subtracted
from study.data.numbers import merged, rounded
from study.data.read import DataFile
from study.data.scales import value_labels_of
from study.data.table import Levels, Table, ValueLabel
from study.data.typed import as_scale
from study.data.vectors import find_vectors
from study.errors import Problems, StudyError
from study.expressions.evaluate import evaluate
from study.expressions.parse import Expression, called, parse
from study.plan import grid, names_used
from study.plan.parameters import resolve
from study.regression.families import needs_order
from study.spec.options import WRITTEN_KINDS
from study.spec.schema import READING_KEYS, Spec


def read_population(spec: Spec, path: Path) -> Table:
    """The filtered rows, in those columns that the spec uses. No other is read, so no fault in one is of concern."""
    varied = grid.varied(spec)
    shared = {name: value for name, value in spec.parameters.items() if name not in varied}
    constants = resolve(shared, grid.places(spec), Problems()).fixed
    population = spec.population
    problems = Problems()
    with problems.at("file"):
        if not path.exists():
            source = f" Get it from {population.source.rstrip('.')}." if population.source else ""
            raise StudyError(f"there is no file {path}.{source} To read it from another place, give --population FILE.")
        file = DataFile(path, **population.model_dump(include=set(READING_KEYS)))
        header, named, further = _columns(spec, file.names)
        in_filter = {name for each in names_used.parsed([population.filter]) for name in each.names} - constants.keys()
        in_filter = {name for name in in_filter if matching(name, file.names)}
        frame = file.read([*named, *further, *in_filter], _categories(spec, header))
    problems.raise_any()
    with problems.at("filter"):
        if population.filter is not None:
            frame = _filtered(frame, file, sorted(in_filter), constants, spec)
    problems.raise_any()
    with problems.at("file"):
        table = _convert(frame, spec, header, named, further)
    problems.raise_any()
    return table


def _columns(spec: Spec, names: list[str]) -> tuple[list[str], list[str], list[str]]:
    """The file's columns as the spec spells them: all, those that it names, and those that only code or a dot sees."""
    taken, population = {*spec.variables, *grid.places(spec)}, spec.population
    typed = {name for name in names_used.variables(spec) if isinstance(name, str)} - taken
    vectors = find_vectors(names)
    typed = {column for name in typed for column in vectors.get(name, (name,))}
    typed |= {*population.categories, *(population.columns or ())}
    left_out = {name for method in spec.methods.values() for name in subtracted(method.formula or "")} - taken
    header = respelled(names, (typed | left_out) - ({"design", *spec.estimands} - set(names)))
    named = [name for name in dict.fromkeys(header) if name in typed]
    named += [name for name in (*population.categories, *(population.columns or ())) if name not in named]
    sees_all = names_used.sees_everything(spec) and population.columns is None
    further = [
        name for name in header if sees_all and name not in typed and name not in taken and header.count(name) == 1
    ]
    return header, named, further


def _categories(spec: Spec, header: list[str]) -> dict[str, list[Any]]:
    """Those that the population lists, and the named ones that a method lists for its outcome."""
    formulas = names_used.formulas(spec, header)
    listed = {formula.outcome.label: spec.methods[name].categories for name, formula in formulas.items()}
    return {
        name: given for name, given in listed.items() if given and isinstance(given[0], str)
    } | spec.population.categories


def _filtered(
    frame: pd.DataFrame, file: DataFile, names: list[str], constants: Mapping[str, Any], spec: Spec
) -> pd.DataFrame:
    """The rows that pass, and in each labelled scale that the filter reads, the categories that can."""
    expression = parse(spec.population.filter or "")
    if varying := sorted(expression.names & grid.places(spec).keys() - constants.keys()):
        raise expression.fault(
            f"the population is the same throughout, and {varying[0]} is not. Use a scheme's weight."
        )
    labels = {name: file.labels(name) for name in names}
    codes = {name: numeric_column(frame, name) for name in names if labels[name][0]}
    # Declared categories hold only after the filter, which may be there to remove other values.
    worded = [name for name in names if _is_labels(spec, name)]
    used = from_frame(frame, [name for name in names if name not in codes], labels=worded)
    columns = {name: np.empty(0) for name in file.names if name not in constants}  # for suggestions
    columns |= {name: rounded(column) for name, column in used.columns.items()}
    levels = dict(used.levels)
    for name, values in codes.items():
        columns[name], levels[name] = _with_labels(values, labels[name][0])
    keep = _passes(expression, constants, Table(columns, levels, used.starts))
    if not keep.any():
        raise expression.fault(f"it keeps none of the file's {len(frame):,} rows.")

    def can_pass(name: str, label: ValueLabel) -> bool:
        everywhere = np.full(len(frame), float(levels[name].index(label)))  # type: ignore[arg-type]
        return bool(_passes(expression, constants, Table({**columns, name: everywhere}, levels, used.starts)).any())

    kept = frame[keep].copy(deep=False)
    for name, values in codes.items():
        held = set(np.unique(values[keep]).tolist())
        possible = [label for label in labels[name][1] if label.code in held or can_pass(name, label)]
        if (scale := as_scale(values[keep], possible)) is not None:
            kept[find_column(frame, name).name] = scale
    return kept


def _with_labels(values: np.ndarray, labels: list[ValueLabel]) -> tuple[np.ndarray, Levels]:
    """Positions and levels by which a filter can match a code or its label. A code without one is its own label."""
    known = {label.code: label for label in labels}
    codes = np.union1d(values[~np.isnan(values)], list(known))
    levels = tuple(known.get(code) or ValueLabel(label_of(code), code) for code in codes.tolist())
    return np.where(np.isnan(values), np.nan, np.searchsorted(codes, values)), levels


def _passes(expression: Expression, constants: Mapping[str, Any], table: Table) -> np.ndarray:
    keep = np.asarray(evaluate(expression, constants, table))
    if keep.shape != (table.rows,) or not np.isin(keep[~np.isnan(keep)], (0, 1)).all():
        raise expression.fault("must be true or false for each row, as in age >= 18.")
    return keep == 1


def _is_labels(spec: Spec, name: str) -> bool:
    listed = list(spec.population.categories.values())
    return any(isinstance(listed[at][0], str) for at in matching(name, list(spec.population.categories)))


def _convert(frame: pd.DataFrame, spec: Spec, header: list[str], named: list[str], further: list[str]) -> Table:
    formulas = names_used.formulas(spec, header)
    counted = {
        name for name in set(_with_categories(spec)) & set(named) if find_column(frame, name).dtype.kind in "biuf"
    }
    counted |= {name for name in set(_scales(spec)) & set(named) if value_labels_of(find_column(frame, name))}
    counted |= {formula.outcome.label for name, formula in formulas.items() if needs_order(spec.methods[name].family)}
    counted |= {name for formula in formulas.values() for name in formula.ordinal}
    labels = {name for formula in formulas.values() for name in formula.grouping}
    labels |= {method.cluster for method in spec.methods.values() if method.cluster}
    table = from_frame(frame, named, _categories(spec, header), ordinal=counted, labels=labels)

    columns, levels = dict(table.columns), dict(table.levels)
    columns |= {name: merged(columns[name]) for name in labels & columns.keys() - levels.keys()}
    for name in further:
        with suppress(StudyError):
            extra = from_frame(frame, [name])
            columns |= extra.columns
            levels |= extra.levels
    taken = {*spec.variables, *grid.places(spec)}
    if _asked(spec) - {
        *taken,
        *named,
        *find_vectors(named),
    }:  # The spec is at fault, and the message should suggest a column.
        columns = {name: np.broadcast_to(np.nan, table.rows) for name in header if name not in taken} | columns
    return Table({name: columns[name] for name in header if name in columns}, levels, table.starts)


def _asked(spec: Spec) -> set[str]:
    """The names that must be those of variables, parameters or columns."""
    options = [each for method in spec.methods.values() for each in (method.weights, method.trials)]
    computed = {each.text for each in names_used.parsed(options) if each.text not in each.names}
    names = names_used.variables(spec.model_copy(update={"estimands": {}}))
    names |= {name for estimand in spec.estimands.values() for name in (estimand.mean, estimand.probabilities) if name}
    return {name for name in names if isinstance(name, str)} - computed - {"design"}


def _scales(spec: Spec) -> Iterator[str]:
    """The names for which the spec gives or asks for something in every category, whether a row has it or not."""
    written = (text for method in spec.methods.values() for text in method.expressions(*WRITTEN_KINDS).values())
    for expression in (*names_used.expressions(spec), *names_used.parsed(written)):
        for node in ast.walk(expression.tree):
            if isinstance(node, ast.Call) and called(node) == "lookup":
                yield from (first.id for first in node.args[:1] if isinstance(first, ast.Name))
    yield from (estimand.probabilities for estimand in spec.estimands.values() if estimand.probabilities)


def _with_categories(spec: Spec) -> Iterator[str]:
    """The names that are used as only a variable with a fixed set of categories can be."""
    yield from _scales(spec)
    for formula in names_used.formulas(spec).values():
        yield from formula.categorical
    for method in spec.methods.values():
        yield from method.margins or ()
    yield from (scheme.by for scheme in spec.selection.values() if scheme.by)
