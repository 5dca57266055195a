"""Traces: a few numbers that sum up some rows from a function of the process, and change when the function does."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from study.digest import digest
from study.errors import StudyError
from study.jit.vectors import Floats
from study.plan import keys
from study.plan.bound_cell import BoundCell
from study.plan.keys import Key
from study.streams import generator, stream_key

_ROWS = 4096  # so that a change of one in a thousand shows, even in a variable that is 0 or 1
_MOST_SAMPLES = 16
_MISSING = 0.618  # counted for a missing value, and unlike any category
_UNIT_ROWS = 8  # taken for units whose sizes vary


def traces(bound: BoundCell) -> dict[Key, Callable[[], Floats]]:
    """The way to make each of a cell's traces. A key's one place is that of the function that it traces."""
    process = bound.process
    n = bound.cell.n
    units = _ROWS // (process.fixed_rows(process.unit) or _UNIT_ROWS) + 1
    found: dict[Key, Callable[[], Floats]] = {}
    for place, names in _made(bound):
        made = keys.process_key(bound, names)
        trials: list[tuple[int, int, dict[str, float]]] = [(n, int(np.clip(units // n, 1, _MOST_SAMPLES)), {})]
        if not process.opaque:
            count = _MOST_SAMPLES if process.drawn else 1
            trials += [(units // count + 1, count, values) for values in [{}, *_interventions(bound, names[0])]]
        for trial in trials:
            found[Key.of(digest(made, trial), [place])] = partial(_trace, bound, names, *trial)
    return found


def _made(bound: BoundCell) -> Iterator[tuple[str, list[str]]]:
    """Each function of the process, with the variables that it makes."""
    process = bound.process
    if process.opaque:
        yield "process.function", sorted(process.given)
    yield from ((variable.place, [name]) for name, variable in process.variables.items() if variable.call)


def _interventions(bound: BoundCell, name: str) -> Iterator[dict[str, float]]:
    """The first and last value of a variable's causes in each estimand, since samples may never reach those."""
    process = bound.process
    causes = process.ancestors([name]) - {name, process.index}
    for side in (side for estimand in bound.estimands.values() for side in estimand.sides):
        for point in (0, -1):
            yield {cause: float(side[cause][point]) for cause in sorted(causes & side.keys())}


def _trace(bound: BoundCell, names: list[str], size: int, count: int, values: dict[str, float]) -> Floats:
    """(3, columns): a hash of each column's name and labels, a randomly weighted sum of it, and the sum of its sizes.

    A fault is a way to behave like any other. If it matters to the study, the run itself reports it.
    """
    key = stream_key(bound.process.seed, "trace")
    try:
        table = bound.process.generate(size, key, np.arange(count)).under(values, names)
    except StudyError:
        return np.zeros((3, 1))
    weights = generator(key, 0).uniform(1, 2, table.rows)
    sums = []
    for name, column in table.columns.items():
        labels = int(digest(name, table.levels.get(name), table.rows)[:8], 16)
        filled = np.nan_to_num(column, nan=_MISSING)
        sums.append([labels, weights @ filled, weights @ abs(filled)])
    return np.array(sums).T


def check_samples_differ(bound: BoundCell) -> None:
    """Refuse a process of functions that draw nothing from the replicate's stream, unless every method does."""
    inputs = bound.inputs
    process = bound.process
    functions = [inputs.seeded[place] for place, _ in _made(bound)]
    if not functions or process.finite or process.drawn or process.sites(process.names):
        return
    if any(function.draws for function in functions) or inputs.spec.replications == 1:
        return
    methods = inputs.spec.methods
    if all(method.function and inputs.seeded[f"methods.{name}.function"].takes_rng for name, method in methods.items()):
        return
    table = bound.sample(np.arange(2)).table
    first = table.part(0, 1).columns
    second = table.part(1, 2).columns
    if not process.observed and all(np.array_equal(first[name], second[name], equal_nan=True) for name in first):
        raise StudyError(
            f"{'process' if process.opaque else 'variables'}: every replicate has the same rows. Add the argument "
            "`rng` to the function, and draw from that. If the rows are meant to be fixed and only the methods are "
            "random, give each method the argument `rng`."
        )
