"""A selection scheme: who takes part, and in which numbers."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from study.data.table import Table, is_labelled
from study.distributions.categorical import are_shares
from study.distributions.rowwise import Array, lies_within
from study.errors import Problems, StudyError
from study.expressions.evaluate import evaluate
from study.expressions.functions import as_number, lookup, numeric
from study.expressions.nodes import Column, Constant, Operation, constant, show
from study.expressions.parse import parse
from study.process.frame import Index
from study.process.graph import Variable
from study.process.process import Process
from study.process.rows import Rows
from study.process.units import Tier

_CHUNK = 65_536  # rows. A chunk costs about as much in Python as 8,000 rows do in kernels.
_CHUNK_COLUMNS = 32
_TRIAL = 4096
_FEWEST_IN_GROUP = 3  # units, on average


@dataclass(frozen=True, eq=False)
class Scheme:
    """Each stratum, a category of `by` or else everyone, gives its quota of units."""

    process: Process
    quotas: Index
    weight: Variable | None = None
    by: Variable | None = None  # the position of each unit's stratum
    used: frozenset[str] = frozenset()

    @cached_property
    def n(self) -> int:
        return int(self.quotas.sum())

    @cached_property
    def rules(self) -> list[Variable]:
        return [rule for rule in (self.weight, self.by) if rule is not None]

    @cached_property
    def tier(self) -> Tier:
        """The tier whose members take part, or do not, as a whole."""
        return self.process.units.outermost if self.weight is None else self.weight.tier

    @cached_property
    def thins(self) -> bool:
        """Whether it selects rows or inner units. An outermost unit then counts toward n if it keeps a row."""
        return self.tier != self.process.units.outermost

    @cached_property
    def causes(self) -> set[str]:
        """The variables that must exist before selection."""
        process = self.process
        causes = process.ancestors(name for rule in self.rules for name in process.parents_of(rule))
        return causes | process.count_causes if self.thins else causes

    @cached_property
    def follows_drawn(self) -> bool:
        reads_drawn = any(not rule.reads.isdisjoint(self.process.drawn) for rule in self.rules)
        return reads_drawn or (bool(self.rules) and self.process.follows_drawn(self.causes))

    @cached_property
    def balanced(self) -> set[str]:
        """The variables whose `assign` fixes sizes in the sample: all but those on which taking part depends."""
        return {name for name, variable in self.process.variables.items() if variable.assigns} - self.causes

    @property
    def quota_variable(self) -> str:
        """The name that `by` gives, if there are quotas."""
        return "" if self.by is None else min(self.by.reads)

    @cached_property
    def assigned_shares(self) -> dict[str, Array]:
        """The shares of each variable whose `assign` fixes its groups' sizes, with enough in each to show a spread."""
        found = {name: self.process.variables[name].fixed_shares for name in sorted(self.balanced) if not self.thins}
        return {name: own for name, own in found.items() if own is not None and _FEWEST_IN_GROUP * own.size <= self.n}

    @cached_property
    def bound(self) -> float:
        """An upper bound on the weights; 0 if none is known."""
        if self.weight is None:
            return 1.0
        node = self.weight.node
        ceiling = node.value if isinstance(node, Constant) else node.ceiling if isinstance(node, Operation) else None
        return float(ceiling or max(node.levels or [0]))

    @cached_property
    def ceiling(self) -> float:
        """The divisor of all chances, which keeps more of the candidates and changes no one's relative chance."""
        return self.bound if 0 < self.bound < 1 and not self.thins else 1.0

    @cached_property
    def unit_rows(self) -> float:
        """The mean number of rows in an outermost unit."""
        rows = self.process.units.rows
        return 1.0 if self.process.unit is None else float(np.diff(self.trial(256, 0).bounds(rows)).mean())

    @cached_property
    def chunk(self) -> int:
        """The candidates to generate at once."""
        width = max(1, len(self.causes) / _CHUNK_COLUMNS) * (self.unit_rows if self.thins else 1)
        return max(1, int(_CHUNK / width) // 8) * 8

    @cached_property
    def trial_size(self) -> int:
        return max(64, int(_TRIAL / self.unit_rows))

    def trial(self, size: int, key: int) -> Rows:
        """About `size` units of no replicate, spread over many draws of any drawn parameters."""
        process = self.process
        length = self.n if process.opaque else size // 64 if process.drawn else size
        return process.generate(length, key, np.arange(max(1, min(size // length, 256))))

    def weights(self, rows: Rows) -> Array | None:
        if self.weight is None:
            return None
        weights = rows.value(self.weight)
        relative = self.process.finite and not self.thins
        if not lies_within(weights, 0.0, np.inf if relative else 1.0):
            raise self.weight.fault(_complaint(weights, relative))
        return weights

    def strata(self, rows: Rows) -> Array | None:
        """The position of each unit's stratum; NaN for a row of a file that lacks the value."""
        return None if self.by is None else rows.value(self.by)

    def chances(self, rows: Rows) -> Array:
        """Each unit's chance of taking part in each stratum (strata, units).

        Where a stratum's chance given its variable's parents has a closed form, that stands in for the stratum drawn.
        """
        process, name = self.process, self.quota_variable
        if self.by is None:
            return self._taking_part(rows)[None]
        if self.has_smooth_strata:
            shares = self._shares_given_parents(rows)
            assert shares is not None
            if self.weight is None or name not in process.ancestors(process.parents_of(self.weight)):
                return shares.T * self._taking_part(rows)
            levels = process.levels[name]
            values = range(len(levels)) if is_labelled(levels) else levels
            return shares.T * [self._taking_part(rows.intervened({name: float(value)})) for value in values]
        return (rows.value(self.by) == np.arange(self.quotas.size)[:, None]) * self._taking_part(rows)

    @cached_property
    def has_smooth_strata(self) -> bool:
        """Whether `chances` can do without the noise of the strata's variable."""
        process, name = self.process, self.quota_variable
        if self.by is None or name not in process.variables or process.calls_user(self.causes):
            return False
        shares = self._shares_given_parents(self.trial(self.trial_size, 0))
        return shares is not None and bool(np.isfinite(shares).all() and (shares > 0).all())

    def _shares_given_parents(self, rows: Rows) -> Array | None:
        process, name = self.process, self.quota_variable
        parents = Table({each: rows.own(each) for each in process.parents[name]}, process.levels, rows.frame.starts)
        return process.probabilities(name, parents, rows.parameters)

    def _taking_part(self, rows: Rows) -> Array:
        weights = self.weights(rows)
        if weights is None or not self.thins:
            return np.ones(rows.frame.size) if weights is None else weights
        with np.errstate(divide="ignore"):
            return -np.expm1(np.add.reduceat(np.log1p(-weights), rows.bounds(self.tier)[:-1]))

    def mean_chances(self, rows: Rows) -> Array:
        """The mean over these units of the weight, counted in each stratum."""
        if self.by is None or (self.weight is None and self.has_smooth_strata):
            return self.chances(rows).mean(axis=1)
        strata = np.nan_to_num(rows.value(self.by), nan=self.quotas.size).astype(np.int64)
        return np.bincount(strata, self.weights(rows), self.quotas.size + 1)[:-1] / rows.frame.size

    def stratum(self, position: int) -> str:
        if self.by is None:
            return "the population"
        name = self.quota_variable
        level = self.process.levels[name][position]
        return f"{name} = {level!r}" if isinstance(level, str) else f"{name} = {level:g}"


def _complaint(weights: Array, relative: bool) -> str:
    if np.isnan(weights).any():
        return "is missing in some rows. Leave them out with a filter, or write where(missing(x), 0, ...)."
    if relative:
        return f"must be 0 or more; it gave {show(weights.min())}."
    wrong = weights.min() if weights.min() < 0 else weights.max()
    return f"is a chance of taking part, from 0 to 1; it gave {show(wrong)}. Rescale it, or wrap it in logistic()."


def bind_scheme(process: Process, n: int, weight: str | None, by: str | None, shares: str | None) -> Scheme:
    problems, quotas, stratum = Problems(), np.array([n]), None
    rule = None if weight is None else process.define("(weight)", "weight", weight, problems, process.units.outermost)
    with problems.at("weight"):
        if rule is not None:
            rule = replace(rule, node=as_number(rule.node))
            numeric(rule.node)
    if by is not None and shares is not None:
        with problems.at("by"):
            stratum = _stratum(process, by)
        with problems.at("shares"):
            quotas = quotas if stratum is None else _quotas(process, n, by, shares)
    problems.raise_any()
    used = process.constants_of(filter(None, [rule])) | (parse(shares).names if shares else set())
    scheme = Scheme(process, quotas, rule, stratum, frozenset(used))
    if scheme.thins and (by is not None or process.finite):
        other = "quotas" if by is not None else "a finite population"
        problems.add(
            "weight",
            f"with {other}, whole units are selected, so it can read only the variables of [units.{process.unit}].",
        )
    if rule is not None and isinstance(rule.node, Operation) and (rule.node.ceiling or 0) > 1 and not process.finite:
        problems.add("weight", _complaint(np.array([rule.node.ceiling]), False))
    problems.raise_any()
    return scheme


def _stratum(process: Process, by: str) -> Variable:
    process.require(by)
    if (levels := process.levels.get(by)) is None:
        raise StudyError(f'{by} has no categories. Add a variable that has, such as _high = "{by} > 0", and use that.')
    if process.tiers[by] != process.units.outermost:
        raise StudyError(f"quotas count units, so {by} must be a variable of [units.{process.unit}].")
    column = Column(name=by, levels=levels)
    node = column if is_labelled(levels) else lookup(column, constant(np.arange(len(levels))))
    return Variable("(stratum)", "by", frozenset([by]), process.units.outermost, node=node)


def _quotas(process: Process, n: int, by: str, text: str) -> Index:
    """n × shares, rounded by largest remainder."""
    expression, count = parse(text), len(process.levels[by])
    if varying := sorted(expression.names.intersection([*process.names, *process.drawn])):
        raise expression.fault(f"must be fixed, so they cannot depend on {varying[0]}.")
    shares = np.asarray(evaluate(expression, process.parameters))
    if shares.shape != (count,):
        raise StudyError(f"needs {count} values, one for each category of {by}; it got {shares.size}.")
    if not are_shares(shares):
        raise StudyError(f"must be 0 or more and add up to 1; {show(shares)} add up to {show(shares.sum())}.")
    exact = np.round(n * shares / shares.sum(), 6)
    quotas = np.floor(exact).astype(np.int64)
    quotas[np.argsort(quotas - exact, kind="stable")[: n - quotas.sum()]] += 1
    return quotas
