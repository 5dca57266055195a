"""Selection from an infinite population: candidates come in order, each takes part by chance, and the first n count.

Candidates are generated in chunks that fit the cache and span many replicates. Which ones are taken depends on their
positions alone, so the size of a chunk is only a matter of speed.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from study import limits
from study.distributions.rowwise import LANES, Array, Value, at
from study.errors import InputError, Problem
from study.jit import kernel
from study.process.frame import Frame, Index, random_orders
from study.process.integration import Integral, Totals
from study.process.rows import Rows
from study.process.scheme import Scheme
from study.streams import stream_key

_BATCH = 1024  # the least that a user's function is asked for
_TRIALS = (1, 32, 1024)  # of the pilot that finds the strata's rates
_OWN_LATTICE = 2**14  # points at least, for a replicate's own shares of the strata
_TAKING_PART = stream_key("taking part")


@kernel
def _next_runs(wanted: Index, rates: Array, batch: int, chunk: int) -> tuple[Index, Index]:
    """The replicates that get candidates next, and where their runs start.

    Each gets what it is expected to need and a margin. The margin is wide if that lets this chunk be the last, and
    else narrow, since those that fall short can join the next chunk.
    """
    runs, starts = np.empty(len(wanted), np.int64), np.zeros(len(wanted) + 1, np.int64)
    for margin in (3.5, 1.0):
        count, is_last = 0, True
        for replicate in range(len(wanted)):
            size = 0.0
            for stratum in range(rates.size):
                need, rate = wanted[replicate, stratum], rates[stratum]
                size = max(size, (need + margin * math.sqrt(need * (1 - rate))) / rate)
            if size > 0:
                grain = LANES if size > 16 * LANES else 8  # whole vectors spare the kernels a second call
                length = batch if batch else (int(min(size, chunk)) + grain - 1) // grain * grain
                if count and starts[count] + length > chunk:
                    is_last = False
                    break
                runs[count], starts[count + 1] = replicate, starts[count] + length
                count += 1
        if is_last:
            break
    return runs[:count], starts[: count + 1]


@kernel
def _accept(
    u: Value, weights: Value, ceiling: float, strata: Value, runs: Index, starts: Index, wanted: Index
) -> tuple[Index, Index]:
    """The candidates that take part while their stratum has room, and where each run's start among them."""
    taken, ends, count = np.empty(starts[-1] + 1, np.int64), np.zeros(runs.size + 1, np.int64), 0
    for run in range(runs.size):
        room, first = wanted[runs[run]], count
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            taken[np.uint64(count)] = i
            count += at(u, i) * ceiling < at(weights, i)
        if room.size == 1:
            count = min(count, first + room[0])
            room[0] -= count - first
        else:
            willing, count = count, first
            for j in range(first, willing):
                value = at(strata, taken[j])
                if value == value and room[int(value)] > 0:
                    room[int(value)] -= 1
                    taken[count] = taken[j]
                    count += 1
        ends[run + 1] = count
    return taken[:count], ends


@kernel
def _place(out: Array, column: Array, taken: Index, ends: Index, places: Index) -> None:
    for run in range(places.size):
        part, rows = out[places[run] :], taken[ends[run] : ends[run + 1]]
        for j in range(rows.size):
            part[j] = column[np.uint64(rows[j])]


@kernel
def _place_positions(out: Index, shifts: Index, taken: Index, ends: Index, places: Index) -> None:
    for run in range(places.size):
        part, rows, shift = out[places[run] :], taken[ends[run] : ends[run + 1]], shifts[run]
        for j in range(rows.size):
            part[j] = rows[j] + shift


class InfiniteSelection:
    def __init__(self, scheme: Scheme, key: int) -> None:
        self._scheme, self._process, self._key = scheme, scheme.process, key
        process = scheme.process
        self._batched = {name for name in scheme.causes & process.variables.keys() if process.variables[name].call}
        self._batch = scheme.n if process.opaque else max(_BATCH, scheme.n) if self._batched else 0

    def populations(self, replicates: Index) -> None:
        return None

    def select(self, replicates: Index, parameters: Mapping[str, Array]) -> Rows:
        scheme = self._scheme
        frame = Frame.leading(self._key, replicates, scheme.n, parameters=parameters, balanced=scheme.balanced)
        if not scheme.rules:
            return Rows(self._process, frame)
        chosen, known = self._fill(replicates, parameters)
        if scheme.by is not None:  # the last to come are all of the stratum that is slowest to fill
            order = random_orders(stream_key(self._key, "order"), replicates, scheme.n)
            chosen, known = chosen[order], {name: column[order] for name, column in known.items()}
        rows = Rows(self._process, replace(frame, chosen=chosen, batch=self._batch, batched=self._batched), known)
        if scheme.thins and (weights := scheme.weights(rows)) is not None:
            rows.kept = np.flatnonzero(rows.in_rows(self._are_kept(rows, weights), scheme.tier))
        return rows

    def _are_kept(self, rows: Rows, weights: Array) -> Value:
        return rows.members(self._scheme.tier).uniforms(_TAKING_PART, coarse=True) < weights

    def _fill(self, replicates: Index, parameters: Mapping[str, Array]) -> tuple[Index, dict[str, Array]]:
        """The positions of the units taken, and the columns that were generated on the way."""
        scheme, process, n = self._scheme, self._process, self._scheme.n
        wanted, firsts = np.tile(scheme.quotas, (replicates.size, 1)), np.zeros(replicates.size, np.int64)
        places, chosen = np.arange(replicates.size) * n, np.empty(replicates.size * n, np.int64)
        names = (scheme.causes | process.given if process.opaque else scheme.causes) if process.unit is None else ()
        known = {name: np.empty(chosen.size) for name in names if name not in process.vectors}
        rates = np.clip(self._rates / scheme.ceiling, 1e-9, 1.0)
        while True:
            runs, starts = _next_runs(wanted, rates, self._batch, scheme.chunk)
            if not runs.size:
                return chosen, known
            own = {name: values[runs] for name, values in parameters.items()}
            frame = Frame(
                key=self._key,
                streams=replicates[runs],
                starts=starts,
                firsts=firsts[runs],
                parameters=own,
                batch=self._batch,
            )
            rows = Rows(process, frame)
            strata = scheme.strata(rows)
            taken, ends = _accept(*self._chances(rows), 0.0 if strata is None else strata, runs, starts, wanted)
            here = places[runs]
            _place_positions(chosen, frame.firsts - starts[:-1], taken, ends, here)
            for name, column in known.items():
                _place(column, rows.own(name), taken, ends, here)
            places[runs] += ends[1:] - ends[:-1]
            firsts[runs] += starts[1:] - starts[:-1]
            if (seen := int(firsts[runs[0]])) * rates.min() > 4 * n + 20:  # this replicate's rate is its own
                self._check_progress(seen, wanted[runs[0]])
                rates = rates / 2

    def _chances(self, rows: Rows) -> tuple[Value, Value, float]:
        """A unit takes part if the first of these, times the last, is below the second."""
        weights = self._scheme.weights(rows)
        if weights is None:
            return 0.0, 1.0, 1.0
        if not self._scheme.thins:
            return rows.frame.uniforms(_TAKING_PART, coarse=True), weights, self._scheme.ceiling
        firsts = rows.bounds(self._scheme.tier)[:-1]
        return 0.0, np.logical_or.reduceat(self._are_kept(rows, weights), firsts).astype(np.float64), 1.0

    def _check_progress(self, seen: int, wanted: Index) -> None:
        """Stop a replicate whose rate of taking part is surely too low, even with a margin."""
        self._require((self._scheme.quotas - wanted + 5) * 2 * self._scheme.ceiling / seen, wanted)

    def _require(self, rates: Array, quotas: Index) -> None:
        for stratum in np.flatnonzero(self._too_rare(rates, quotas)).tolist():
            scheme, rate = self._scheme, rates[stratum]
            who = "take part" if scheme.by is None else f"take part with {scheme.stratum(stratum)}"
            found = f"about {rate:.1g} of the candidates {who}" if rate else f"no candidates {who}"
            limit = (
                f"the limits are a rate of {limits.SELECTION_RATE:g} and {limits.CANDIDATE_ROWS:,} candidates a sample"
            )
            remedy = "Raise the weights: only their ratios matter" if scheme.by is None else "Make that group less rare"
            message = f"can never fill n = {scheme.n:,}: {found}, and {limit}. {remedy}."
            raise InputError([Problem(message, "weight" if scheme.by is None else "by")])

    def _too_rare(self, rates: Array, quotas: Index) -> Value:
        return (quotas > 0) & (rates < np.maximum(limits.SELECTION_RATE, self._scheme.quotas / limits.CANDIDATE_ROWS))

    def _estimate(self, trials: int) -> Array:
        """Each stratum's rate of taking part, from so many times the units of a trial."""
        size = self._scheme.trial_size * min(trials, 8)
        keys = (stream_key(self._key, "trial", part) for part in range(max(1, trials // 8)))
        return np.mean([self._scheme.mean_chances(self._scheme.trial(size, key)) for key in keys], axis=0)

    @cached_property
    def _rates(self) -> Array:
        """Each stratum's rate of taking part, from a pilot that grows for as long as a stratum seems too rare."""
        for trials in _TRIALS:
            rates = self._estimate(trials)
            if not self._too_rare(rates, self._scheme.quotas).any():
                break
        self._require(rates, self._scheme.quotas)
        return rates

    def check(self) -> None:
        if self._scheme.rules:
            _ = self._rates

    @cached_property
    def _integral(self) -> Integral:
        """The integral that gives each stratum's rate of taking part."""
        scheme, process = self._scheme, self._process

        def totals(rows: Rows) -> Totals:
            return Totals.of(scheme.chances(rows), np.ones(rows.frame.size), rows.frame.starts)

        skipped = scheme.quota_variable if scheme.has_smooth_strata else None
        sites = [site for site in process.sites(scheme.causes) if site.variable != skipped]
        sites += [site for rule in scheme.rules for site in rule.sites]
        is_dear, passes = process.calls_user(scheme.causes), max(scheme.quotas.size // 4, 1)
        return Integral(process, sites, totals, stream_key(self._key, "strata"), passes, is_dear)

    @cached_property
    def _shares(self) -> Array:
        return self._integral.fixed()[0, :, 0]

    def inclusion(self, rows: Rows, replicates: Index) -> Array:
        """Chances relative to each other: the weight, times the stratum's quota over its share of all who take part."""
        scheme = self._scheme
        weights, strata = scheme.weights(rows), scheme.strata(rows)
        chances = np.ones(rows.frame.size) if weights is None else weights
        if strata is not None:
            if scheme.follows_drawn:
                shares = self._integral.varying(rows.parameters, replicates, _OWN_LATTICE)[0, 0].T
            else:
                shares = np.tile(self._shares, (replicates.size, 1))
            odds = scheme.quotas / np.maximum(shares, limits.SELECTION_RATE)
            chances = chances * (odds / odds.max(axis=1, keepdims=True))[rows.frame.runs, strata.astype(np.int64)]
        return chances
