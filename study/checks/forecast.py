"""What a short trial says of a study before it is run: its samples, each method's bias, and its cost."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from study.errors import StudyError
from study.estimands.truth.truths import Truth
from study.jit.vectors import Floats
from study.methods.method import Estimates
from study.plan.bound_cell import BoundCell
from study.plan.grid import Cell
from study.plan.plan import Plan
from study.plan.sample_statistics import sample_count
from study.process.sampler import Sampler

T = TypeVar("T")

_LARGE_ROWS = 100_000  # of a large sample
_LARGE_REPLICATES = 8
_TIMED_CELLS = 12
_TIMING = 0.01  # seconds that are enough to time
_TIMING_ALL = 5  # seconds, after which only a much larger n is still timed
_RECORD_BYTES = 90  # of a fit's status, texts and blank diagnostics, as measured on the shipped experiments
_FEW, _MANY = 3, 30  # replicates


@dataclass(frozen=True)
class Bias:
    """For each estimand: a method's mean error (Q,) in samples of size n, its Monte Carlo error, and the truth's."""

    n: int
    estimands: dict[str, tuple[Floats, Floats, Floats]]


@dataclass(frozen=True)
class Cost:
    """A run's expected time and size. `failures` counts each method's reasons for failing, in its `fits` trial fits."""

    seconds: float
    bytes: float
    fits: Counter[str]
    failures: dict[str, Counter[str]]
    tracebacks: dict[str, str]


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly from the first to the last."""
    return [items[i] for i in sorted({round(at) for at in np.linspace(0, len(items) - 1, min(count, len(items)))})]


def varying_truths(plan: Plan, cell: Cell, estimand: str) -> Floats:
    """The truths (replicates, quantities) of up to 200 replicates, for an estimand whose truth varies."""
    bound_cell = plan.bound_cell(cell)
    numbers = np.arange(np.clip(sample_count(bound_cell), 8, 200))
    return bound_cell.truths.varying(estimand, bound_cell.sample(numbers))["truth"]


def _resized(plan: Plan, cell: Cell, n: int, is_random: bool) -> BoundCell:
    """The cell with only its sampler changed, so that a parameter which follows n keeps its value."""
    bound_cell = BoundCell(plan.inputs, cell)
    bound_cell.process = plan.process(cell)
    scheme = bound_cell.scheme
    bound_cell.sampler = Sampler(
        bound_cell.process, n, *(() if is_random else (scheme.weight, scheme.by, scheme.shares))
    )
    bound_cell.sampler.check()
    return bound_cell


def _large_size(plan: Plan, cell: Cell, method: str, budget: float) -> int:
    """The n of a large sample: the cell's own in a finite population, and for a slow method what time allows."""
    bound_cell = plan.bound_cell(cell)
    bound, large = bound_cell.method(method), max(_LARGE_ROWS * cell.n // bound_cell.sampler.rows, cell.n)
    if bound_cell.process.finite and not bound_cell.process.replace:
        return cell.n
    if bound.is_quick and bound.options.engine != "pymc":
        return large
    n, wanted = cell.n, {method: plan.estimands_of(method)}
    bound_cell.compute(wanted, np.arange(1), False)  # This one may compile.
    while 4 * n <= large:
        began = time.perf_counter()
        try:
            answers = _resized(plan, cell, 4 * n, False).compute(wanted, np.arange(1), False)[method]
        except StudyError:
            break
        if answers.fits["status"][0] != "ok":
            break
        n *= 4
        if time.perf_counter() - began > budget / _LARGE_REPLICATES:
            break
    return n


def large_sample_bias(plan: Plan, cell: Cell, method: str, budget: float) -> tuple[Bias, Bias]:
    """The bias under the cell's scheme, and in a simple random sample as large. Each takes about `budget` seconds."""
    n = _large_size(plan, cell, method, budget)
    try:
        bound_cell = _resized(plan, cell, n, False)
    except StudyError:  # The process fixes the size, as with groups of given counts.
        bound_cell, n = plan.bound_cell(cell), cell.n
    own = _bias(plan, bound_cell, method, budget)
    is_random = bound_cell.scheme.weight is None and bound_cell.scheme.by is None
    return own, own if is_random else _bias(plan, _resized(plan, cell, n, True), method, budget)


def _bias(plan: Plan, bound_cell: BoundCell, method: str, budget: float) -> Bias:
    fewest = 8 * _LARGE_REPLICATES if bound_cell.process.drawn else _LARGE_REPLICATES
    wanted = int(np.clip(_LARGE_ROWS * _LARGE_REPLICATES // bound_cell.sampler.rows, fewest, 2000))
    blocks, done, began = [], 0, time.perf_counter()
    while done < wanted and (done < _FEW or time.perf_counter() - began < budget):
        numbers = np.arange(done, min(done + min(max(done, 1), bound_cell.block_size()), wanted))
        blocks.append(bound_cell.compute({method: plan.estimands_of(method)}, numbers, False)[method])
        began, done = began if done else time.perf_counter(), done + numbers.size  # The first may have compiled.
    found = {}
    for name, fields in Estimates.join(blocks).estimates.items():
        truth = plan.truth(bound_cell.cell, name) or Truth(fields["truth"], np.zeros(1))
        errors = fields["estimate"] - truth.value
        if (count := (good := np.isfinite(errors).all(axis=1)).sum()) >= _FEW:
            variance = errors[good].var(axis=0, ddof=1)
            if count < _MANY:  # So few may agree by chance, and the method's own standard error is then a floor.
                variance = np.fmax(variance, np.mean(fields["sd"][good] ** 2, axis=0))
            found[name] = errors[good].mean(axis=0), np.sqrt(variance / count), truth.error
    return Bias(bound_cell.sampler.n, found)


def _timed(plan: Plan, cell: Cell, methods: list[str]) -> Iterator[tuple[float, dict[str, Estimates]]]:
    """Seconds a replicate, over ever more of them. The first round may include compiling."""
    done = 0
    while True:
        began = time.perf_counter()
        answers = plan.compute(cell, methods, np.arange(done, 4 * done + 1))
        seconds = time.perf_counter() - began
        yield seconds / (3 * done + 1), answers
        if done and (seconds > _TIMING or done > plan.spec.replications):
            return
        done = 4 * done + 1


def estimate_cost(plan: Plan) -> Cost:
    """The study's cost on one core. Some cells are timed, and each other is taken to be like the nearest in size."""
    timed: list[tuple[Cell, float]] = []
    fits, failures, tracebacks = Counter[str](), {method: Counter[str]() for method in plan.methods}, dict[str, str]()
    began = time.perf_counter()
    for cell in spread(sorted(plan.cells, key=lambda cell: cell.n), _TIMED_CELLS):
        if timed and time.perf_counter() - began > _TIMING_ALL and cell.n <= 2 * timed[-1][0].n:
            continue
        rounds = list(_timed(plan, cell, plan.methods))
        timed.append((cell, min(seconds for seconds, _ in rounds[1:][-2:])))
        for method, answers in (pair for _, each in rounds for pair in each.items()):
            fits[method] += len(answers.fits["status"])
            failures[method].update(answers.fits["reason"][answers.fits["status"] != "ok"].tolist())
            tracebacks[method] = tracebacks.get(method) or next(filter(None, answers.fits.get("traceback", ())), "")

    def seconds(cell: Cell) -> float:
        near, each = min(timed, key=lambda pair: (abs(np.log(pair[0].n / cell.n)), abs(pair[0].index - cell.index)))
        return each * max(cell.n / near.n, 1)

    values = sum(_values(answers) for answers in rounds[-1][1].values()) * len(plan.cells)
    return Cost(
        sum(map(seconds, plan.cells)) * plan.spec.replications,
        (16 * values + _RECORD_BYTES * len(plan.cells) * len(plan.methods)) * plan.spec.replications,
        fits,
        failures,
        tracebacks,
    )


def _values(answers: Estimates) -> Any:
    """How many numbers one fit stores. Each is kept in a shard and once more in the exported files."""
    records = sum(column.dtype != object and not np.isnan(column).all() for column in answers.fits.values())
    return records + sum(column.shape[1] for fields in answers.estimates.values() for column in fields.values())
