"""The rows of a population file that a spec uses."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from study.data.frames import find_column, from_frame
from study.data.read import read_table
from study.data.table import Table
from study.engines.settings import cluster_of
from study.errors import Problems, StudyError
from study.expressions.evaluate import evaluate
from study.expressions.parse import called, parse
from study.plan import grid, mentions
from study.spec.schema import READING_KEYS, Spec


def read_population(spec: Spec, path: Path, constants: Mapping[str, Any]) -> Table:
    """The filtered rows, in those columns that the spec names: no fault in another column is of any concern."""
    population, problems = spec.population, Problems()
    with problems.at("file"):
        if not path.exists():
            source = f" Get it from {population.source.rstrip('.')}." if population.source else ""
            raise StudyError(f"there is no file {path}.{source} To read it from another place, give --population FILE.")
        frame = read_table(path, **population.model_dump(include=set(READING_KEYS)))
    problems.raise_any()
    with problems.at("filter"):
        frame = frame if population.filter is None else _filtered(frame, population.filter, constants, spec)
    problems.raise_any()
    with problems.at("file"):
        table = _convert(frame, spec)
    problems.raise_any()
    return table


def _present(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Those of `names` that are columns, in the file's order."""
    found = {}
    for name in names:
        with suppress(StudyError):
            found[name] = frame.columns.get_loc(find_column(frame, name).name)
    return sorted(found, key=lambda name: (found[name], name))


def _filtered(frame: pd.DataFrame, text: str, constants: Mapping[str, Any], spec: Spec) -> pd.DataFrame:
    expression = parse(text)
    if varying := sorted(expression.names & grid.places(spec).keys() - constants.keys()):
        raise expression.fault(
            f"the population is the same throughout, and {varying[0]} is not. Use a scheme's weight."
        )
    names = _present(frame, expression.names - constants.keys())
    # Declared categories hold only after the filter, which may be there to remove other values.
    used = from_frame(frame, names, labels=[name for name in names if _is_labels(spec, name)])
    others = {str(name): np.empty(0) for name in frame.columns if name not in constants}  # for suggestions
    keep = np.asarray(evaluate(expression, constants, Table({**others, **used.columns}, used.levels, used.starts)))
    if keep.shape != (len(frame),) or not np.isin(keep[~np.isnan(keep)], (0, 1)).all():
        raise expression.fault("must be true or false for each row, as in age >= 18.")
    if not (keep == 1).any():
        raise expression.fault(f"it keeps none of the file's {len(frame):,} rows.")
    return frame[keep == 1]


def _is_labels(spec: Spec, name: str) -> bool:
    return isinstance(spec.population.categories.get(name, [0])[0], str)


def _convert(frame: pd.DataFrame, spec: Spec) -> Table:
    taken = {*spec.variables, *grid.places(spec)}
    named = _present(frame, mentions.variables(spec) - taken)
    formulas = mentions.formulas(spec, list(map(str, frame.columns)))
    outcomes = {formulas[name].outcome.label: spec.methods[name] for name in formulas}
    categories = {name: method.categories for name, method in outcomes.items() if method.categories}
    categories = {k: v for k, v in categories.items() if isinstance(v[0], str)} | spec.population.categories
    counted = {
        name for name in _present(frame, _with_categories(spec)) if find_column(frame, name).dtype.kind in "biuf"
    }
    counted |= {formula.outcome.label for name, formula in formulas.items() if spec.methods[name].family == "ordinal"}
    labels = {name for formula in formulas.values() for name in formula.grouping}
    labels |= {name for method in spec.methods.values() if (name := cluster_of(method.se))}
    needed = [*named, *spec.population.categories]
    table = from_frame(frame, needed, categories, ordinal=counted, labels=labels)

    columns, levels = dict(table.columns), dict(table.levels)
    # A name that is no column is a fault, and its message should suggest one.
    asked = mentions.variables(spec.model_copy(update={"estimands": {}})) - {"design"}
    if mentions.sees_everything(spec) or asked - {*taken, *named}:
        for name in frame.columns.difference([*taken, *(find_column(frame, name).name for name in needed)], sort=False):
            with suppress(StudyError):
                extra = from_frame(frame, [name])
                columns, levels = columns | dict(extra.columns), levels | dict(extra.levels)
    return Table({name: columns[name] for name in _present(frame, columns)}, levels, table.starts)


def _with_categories(spec: Spec) -> Iterator[str]:
    """The names that are used as only a variable with a fixed set of categories can be."""
    for expression in mentions.expressions(spec):
        for node in ast.walk(expression.tree):
            if isinstance(node, ast.Call) and called(node) == "lookup":
                yield from (first.id for first in node.args[:1] if isinstance(first, ast.Name))
    for formula in mentions.formulas(spec).values():
        yield from formula.categorical
    for method in spec.methods.values():
        yield from method.margins or ()
    yield from (scheme.by for scheme in spec.selection.values() if scheme.by)
    yield from (estimand.probabilities for estimand in spec.estimands.values() if estimand.probabilities)
