"""Selection from a large simulated population without generating it.

A member is picked at random, generated from its address, and taken with chance weight / bound unless it has been
taken already. That is successive sampling too, and costs O(n) even where each population serves few replicates.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from study.distributions.rowwise import Array, Value, at
from study.jit import kernel
from study.process.frame import Frame, Index
from study.process.rows import Rows
from study.process.scheme import Scheme
from study.streams import stream_key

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


def tries_needed(scheme: Scheme) -> int | None:
    """About how many candidates fill a sample. None if the weights have no known bound, or there is nothing to save."""
    process, bound = scheme.process, scheme.bound
    if not bound or process.replace or scheme.follows_drawn or process.calls_user(scheme.causes):
        return None
    rates = scheme.mean_chances(scheme.trial(scheme.trial_size, 0)) / bound
    quotas, rates, size = scheme.quotas[scheme.quotas > 0], rates[scheme.quotas > 0], process.size or 0
    if (size * rates < 2 * quotas + 100).any():
        return None
    return int((-size * np.log1p(-(quotas + 3 * np.sqrt(quotas)) / (size * rates))).max())


def choose(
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
