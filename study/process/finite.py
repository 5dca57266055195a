"""Selection from a finite population: successive draws with chances in proportion to the weights of those left.

Drawing from an alias table and skipping repeats does that at O(n) a sample. Where repeats become too many, the rest
are those with the smallest exponential keys, −log(u) / weight, which continues the same process.

A large simulated population need not be generated. By rejection, a member is picked at random, generated from its
address, and taken with chance weight / bound unless it has been taken already. That is successive sampling too, and
costs O(n) even where each population serves few replicates.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from study.distributions.rowwise import Array, Value, at
from study.errors import InputError, Problem
from study.jit import kernel
from study.process.frame import Frame, Index, random_orders
from study.process.rows import Rows
from study.process.scheme import Scheme
from study.streams import fill_uniform, stream_key

_SERVED_SHARE = 20  # a population is redrawn once its samples add up to one part in so many of what they draw on
_DRAWS = 128
_MEMBER, _WILLING = stream_key("member"), stream_key("willing")


@kernel
def _take_new(
    out: Index, members: Index, willing: NDArray[np.bool_], strata: Value, quotas: Index, size: int
) -> NDArray[np.bool_]:
    """Fill each row of `out`, stratum after stratum, from its equal share of the candidates. Say which are full."""
    seen, full, tries = np.zeros(size, np.bool_), np.empty(len(out), np.bool_), members.size // len(out)
    ends, rows = np.cumsum(quotas), np.empty(tries + 1, np.int64)
    for run in range(len(out)):
        places, count, taken = ends - quotas, 0, 0
        for i in range(run * tries, (run + 1) * tries):
            rows[count] = i
            count += willing[i]
        for i in rows[:count]:
            stratum = int(at(strata, i))
            if places[stratum] < ends[stratum] and not seen[members[i]]:
                seen[members[i]], out[run, places[stratum]] = True, members[i]
                places[stratum] += 1
                taken += 1
        for i in rows[:count]:
            seen[members[i]] = False
        full[run] = taken == out.shape[1]
    return full


def _tries_needed(scheme: Scheme) -> int | None:
    """About how many candidates fill a sample. None if the weights have no known bound, or there is nothing to save."""
    process, bound = scheme.process, scheme.bound
    if not bound or process.replace or scheme.follows_drawn or process.calls_user(scheme.causes):
        return None
    rates = scheme.mean_chances(scheme.trial(scheme.trial_size, 0)) / bound
    quotas, rates, size = scheme.quotas[scheme.quotas > 0], rates[scheme.quotas > 0], process.size or 0
    if (size * rates < 2 * quotas + 100).any():
        return None
    return int((-size * np.log1p(-(quotas + 3 * np.sqrt(quotas)) / (size * rates))).max())


def _by_rejection(
    scheme: Scheme, key: int, replicates: Index, populations: Index, parameters: Mapping[str, Array], tries: int
) -> tuple[Index, Index]:
    """Each replicate's members, (R, n), and the replicates that even 4 N candidates did not fill."""
    process, size = scheme.process, scheme.process.size or 0
    chosen, waiting = np.empty((replicates.size, scheme.n), np.int64), np.arange(replicates.size)
    while waiting.size and tries < 4 * size:
        short = []
        for runs in np.array_split(waiting, min(waiting.size, 1 + waiting.size * tries // scheme.chunk)):
            picks = Frame.leading(key, replicates[runs], tries, parameters={k: v[runs] for k, v in parameters.items()})
            members = (picks.uniforms(_MEMBER) * size).astype(np.int64)
            rows = Rows(process, replace(picks, key=process.key, streams=populations[runs], chosen=members))
            weights, strata = scheme.weights(rows), scheme.strata(rows)
            willing = picks.uniforms(_WILLING, coarse=True) * scheme.bound < (1.0 if weights is None else weights)
            if strata is not None:
                willing &= ~np.isnan(strata)
            out = np.empty((runs.size, scheme.n), np.int64)
            full = _take_new(out, members, willing, 0.0 if strata is None else strata, scheme.quotas, size)
            chosen[runs] = out
            short.append(runs[~full])
        waiting, tries = np.concatenate(short), 2 * tries
    return chosen, waiting


@kernel
def _alias_table(weights: Array) -> tuple[Array, NDArray[np.int32]]:
    """Vose's method: slot i gives i with chance cut[i], and else alias[i]."""
    size = weights.size
    cut, alias, waiting = weights * (size / weights.sum()), np.empty(size, np.int32), np.empty(size + 1, np.int32)
    small, large = 0, size
    for i in range(size):
        alias[i] = i
        waiting[small], waiting[large - 1] = i, i
        small, large = (small + 1, large) if cut[i] < 1 else (small, large - 1)
    while small > 0 and large < size:
        poor, rich = waiting[small - 1], waiting[large]
        alias[poor] = rich
        cut[rich] -= 1 - cut[poor]
        if cut[rich] < 1:
            waiting[small - 1] = rich
            large += 1
        else:
            small -= 1
    return cut, alias


@kernel
def _draw(
    out: Index, key: int, replicates: Index, size: int, cut: Array, alias: NDArray[np.int32], with_replacement: bool
) -> Index:
    """Fill each row of `out` as far as 2 × size tries allow, and say how far. With no table, chances are equal."""
    seen, u, counts = np.zeros(size, np.bool_), np.empty(2 * _DRAWS), np.empty(replicates.size, np.int64)
    for r in range(replicates.size):
        count = tries = 0
        while count < out.shape[1] and (with_replacement or tries < 2 * size):
            fill_uniform(u, key, replicates[r], 0, 2 * tries)
            tries += _DRAWS
            for j in range(_DRAWS):
                member = int(u[2 * j] * size)
                if cut.size and u[2 * j + 1] >= cut[member]:
                    member = alias[member]
                if not seen[member]:
                    seen[member], out[r, count] = not with_replacement, member
                    count += 1
                    if count == out.shape[1]:
                        break
        for j in range(count):
            seen[out[r, j]] = False
        counts[r] = count
    return counts


@dataclass(frozen=True)
class _Stratum:
    """The members that can be drawn (None for everyone) and their weights (None for equal ones), which are above 0."""

    size: int
    quota: int
    members: Index | None
    weights: Array | None

    @cached_property
    def _table(self) -> tuple[Array, NDArray[np.int32]]:
        return (np.empty(0), np.empty(0, np.int32)) if self.weights is None else _alias_table(self.weights)

    def draw(self, key: int, replicates: Index, with_replacement: bool) -> Index:
        out = np.empty((replicates.size, self.quota), np.int64)
        counts = _draw(out, key, replicates, self.size, *self._table, with_replacement)
        for r in np.flatnonzero(counts < self.quota):
            fill_uniform(keys := np.empty(self.size), key, replicates[r], 1, 0)
            keys = np.log(-np.log(keys)) - (0 if self.weights is None else np.log(self.weights))
            keys[out[r, : counts[r]]] = np.inf
            rest = np.argpartition(keys, self.quota - counts[r] - 1)[: self.quota - counts[r]]
            out[r, counts[r] :] = rest[np.argsort(keys[rest])]
        return out if self.members is None else self.members[out]

    @cached_property
    def _time(self) -> float:
        """Rosén's t, for which Σ (1 − exp(−t w)) is the quota. Newton's steps rise to it, since the sum is concave."""
        assert self.weights is not None
        time = self.quota / self.weights.sum()
        for _ in range(2000):
            taken = -np.expm1(-time * self.weights)
            if (short := self.quota - taken.sum()) < 1e-10 * self.quota:
                break
            time += short / (self.weights * (1 - taken)).sum()
        return float(time)

    def inclusion(self, members: Index, with_replacement: bool) -> Array | float:
        """These members' chances of being drawn, 1 − exp(−t w); with replacement, the expected number of times."""
        if self.weights is None:
            return self.quota / self.size
        weights = self.weights[members if self.members is None else np.searchsorted(self.members, members)]
        if with_replacement:
            return weights * (self.quota / self.weights.sum())
        return 1.0 if self.quota == self.size else -np.expm1(-self._time * weights)


def _strata(scheme: Scheme, number: int, parameters: Mapping[str, Array]) -> list[_Stratum]:
    process, size = scheme.process, scheme.process.size or 0
    weights, strata = _survey(scheme, number, parameters) if scheme.rules else (None, None)
    found = []
    for position, quota in enumerate(scheme.quotas.tolist()):
        can = (True if strata is None else strata == position) & (True if weights is None else weights > 0)
        members = None if np.all(can) else np.flatnonzero(can)
        count = size if members is None else members.size
        if count < (min(quota, 1) if process.replace else quota):
            raise _too_few(scheme, position, count)
        own = weights if weights is None or members is None else weights[members]
        found.append(_Stratum(count, quota, members, None if own is None or not count else own / own.max()))
    return found


def _in_chunks(whole: Rows, chunk: int) -> Iterator[Rows]:
    """A population's rows, a chunk at a time. A user's function makes it in one call, so then it stays whole."""
    process, size = whole.process, whole.frame.size
    if process.calls_user(process.names):
        yield whole
        return
    for first in range(0, size, chunk):
        starts = np.array([0, min(chunk, size - first)])
        yield Rows(process, replace(whole.frame, starts=starts, firsts=np.array([first])))


def _survey(scheme: Scheme, number: int, parameters: Mapping[str, Array]) -> tuple[Array | None, Array | None]:
    """Every member's weight and stratum."""
    parts = _in_chunks(scheme.process.population(number, parameters), scheme.chunk)
    weights, strata = zip(*((scheme.weights(rows), scheme.strata(rows)) for rows in parts), strict=True)
    return np.concatenate(weights) if scheme.weight else None, np.concatenate(strata) if scheme.by else None


def _effective_shares(scheme: Scheme) -> Array:
    """The share of the population that each stratum in effect draws on: (Σ w)² / Σ w² (Kish) over all trial units."""
    if not scheme.rules:
        return np.ones(1)
    rows = scheme.trial(scheme.trial_size, 0)
    size, weights, strata = rows.frame.size, scheme.weights(rows), scheme.strata(rows)
    weights = np.ones(size) if weights is None else weights / (weights.max() or 1.0)
    positions = np.zeros(size, np.int64) if strata is None else strata.astype(np.int64)
    total, squares = (np.bincount(positions, weights**power, scheme.quotas.size) for power in (1, 2))
    return total**2 / np.where(squares > 0, squares, 1.0) / size


def _too_few(scheme: Scheme, position: int, count: int) -> InputError:
    process, quota = scheme.process, scheme.quotas[position]
    kind = ("units" if process.unit else "rows") + (" with a weight above 0" if scheme.weight else "")
    remedy = "a larger size" if process.file is None else "replace = true" if count else "another scheme"
    message = (
        f"can never fill n = {scheme.n:,}: it needs {quota:,} from {scheme.stratum(position)}, which has {count:,}"
    )
    place = "by" if scheme.by else "weight" if scheme.weight else ""
    return InputError([Problem(f"{message} {kind}. Use a smaller n, or {remedy} in [population].", place)])


@lru_cache(maxsize=2)
def _kept_strata(scheme: Scheme, number: int) -> list[_Stratum]:
    """The last populations' strata. One serves many blocks, and is too large to keep for every cell."""
    return _strata(scheme, number, {})


class FiniteSelection:
    def __init__(self, scheme: Scheme, key: int) -> None:
        process = scheme.process
        assert process.size is not None
        self._scheme, self._process, self._size = scheme, process, process.size
        self._key, self._keys = key, [stream_key(key, "stratum", k) for k in range(scheme.quotas.size)]
        simulated = scheme.causes & process.variables.keys() or any(rule.noises for rule in scheme.rules)
        self._steady = not scheme.rules or (process.file is not None and not simulated and not scheme.follows_drawn)
        calls = {name for name, variable in process.variables.items() if variable.call}
        self._batched = calls - process.descendants(scheme.balanced)

    def populations(self, replicates: Index) -> Index:
        return replicates // self._served

    @cached_property
    def _served(self) -> int:
        """The replicates to a population. Those that share many rows err alike, which their spread does not show."""
        scheme, process = self._scheme, self._process
        if process.file is not None or process.follows_drawn(process.names):
            return 1
        filled = scheme.quotas > 0
        samples = self._size * _effective_shares(scheme)[filled] / scheme.quotas[filled]
        return max(1, int(samples.min() / _SERVED_SHARE))

    @cached_property
    def _steady_strata(self) -> list[_Stratum]:
        return _strata(self._scheme, 0, {})

    @cached_property
    def _tries(self) -> int | None:
        return None if self._steady else _tries_needed(self._scheme)

    def _each_population(
        self, replicates: Index, parameters: Mapping[str, Array]
    ) -> Iterator[tuple[Index, list[_Stratum]]]:
        """The runs that share their strata, and those strata."""
        numbers = self.populations(replicates)
        if self._steady:
            yield np.arange(replicates.size), self._steady_strata
        elif self._scheme.follows_drawn:
            for run, number in enumerate(numbers.tolist()):
                yield np.array([run]), _strata(self._scheme, number, {k: v[[run]] for k, v in parameters.items()})
        else:
            for number in np.unique(numbers).tolist():
                yield np.flatnonzero(numbers == number), _kept_strata(self._scheme, number)

    def select(self, replicates: Index, parameters: Mapping[str, Array]) -> Rows:
        scheme, process = self._scheme, self._process
        chosen, left = np.empty((replicates.size, scheme.n), np.int64), np.arange(replicates.size)
        if self._tries is not None:
            chosen, left = _by_rejection(
                scheme, self._key, replicates, self.populations(replicates), parameters, self._tries
            )
        for runs, strata in self._each_population(replicates[left], {k: v[left] for k, v in parameters.items()}):
            own, draws = replicates[left[runs]], zip(strata, self._keys, strict=True)
            chosen[left[runs]] = np.hstack([stratum.draw(key, own, process.replace) for stratum, key in draws])
        if scheme.rules:  # they were drawn stratum by stratum, and the heavier first
            chosen = chosen.ravel()[random_orders(stream_key(self._key, "order"), replicates, scheme.n)]
        frame = Frame.leading(self._key, replicates, scheme.n, parameters=parameters, balanced=scheme.balanced)
        if process.replace and self._steady:  # a row drawn twice gets two outcomes
            return Rows(process, replace(frame, members=chosen.ravel()))
        numbers = self.populations(replicates)
        frame = replace(frame, key=process.key, streams=numbers, chosen=chosen.ravel())
        return Rows(process, replace(frame, batch=self._size, batched=self._batched))

    def check(self) -> None:
        if not self._process.replace and self._scheme.n > self._size:
            everyone = Scheme(self._process, np.array([self._scheme.n]))
            raise _too_few(everyone, 0, self._size)
        if self._tries is None:
            replicates = np.zeros(1, np.int64)
            next(self._each_population(replicates, self._process.draw_parameters(self._key, replicates)))

    def inclusion(self, rows: Rows, replicates: Index) -> Array:
        """Each unit's chance of being sampled, by Rosén's approximation, which is exact for equal weights."""
        frame, scheme, again = rows.frame, self._scheme, self._process.replace
        members = (frame.positions if frame.members is None else frame.members).reshape(-1, scheme.n)
        out, positions = np.empty(members.shape), scheme.strata(rows)
        positions = np.zeros(members.shape) if positions is None else positions.reshape(members.shape)
        for runs, strata in self._each_population(replicates, frame.parameters):
            order = runs[:, None], np.argsort(positions[runs], axis=1, kind="stable")
            for stratum, end in zip(strata, np.cumsum(scheme.quotas), strict=True):
                if stratum.quota:
                    part = order[0], order[1][:, end - stratum.quota : end]
                    out[part] = stratum.inclusion(members[part], again)
        return out.ravel() / (scheme.n if again else 1)
