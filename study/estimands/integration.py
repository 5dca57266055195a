"""The mean of an outcome over a process's population, on randomly shifted lattices of noise.

A rank-1 lattice folded by the tent map (Hickernell 2002) holds each point's mirror image, so whatever is linear in
symmetric noise comes out exactly, and a smooth mean converges far faster than by random rows. Independent shifts
give the error. On a small lattice they may all miss a rare event, or count a step alike, and so show no error where
there is one: hence the first lattice is already a large one.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from study.estimands.interventions import Outcome, Totals
from study.jit import kernel
from study.jit.vectors import Floats, Integers
from study.process.rows import Rows
from study.streams import stream_key, uniform_pair

SHIFTS = 8

_KOROBOV = 17797  # good at every power of two (Hickernell, Hong, L'Ecuyer and Lemieux 2000)
_FEWEST, _MOST = 2**10, 2**17  # points of one lattice
_AIM, _ENOUGH = 2e-5, 1e-4  # errors, in SDs of a row's value; bias_mcse is about 3e-4 at n × replications = 10⁷
_USUAL_WORK, _MOST_WORK = 2**22, 2**25  # rows × settings after which the first, and then the second, is given up
_REPLICATE_AIM = 0.05  # of a replicate's own truth, in standard errors of a mean of n rows


@kernel
def _lattice(size: int, rows: int, first: int, key: int, replicates: Integers) -> Floats:
    """Uniforms (R, size, rows): dimensions `first` to `first + rows` of `size` points, shifted for each replicate."""
    out, step = np.empty((replicates.size, size, rows)), 1
    for _ in range(first):
        step = step * _KOROBOV % size
    for j in range(rows):
        for r in range(replicates.size):
            shift = uniform_pair(key, replicates[r], first + j, 0)[0]
            for i in range(size):
                x = (i * step & (size - 1)) / size + shift
                out[r, i, j] = min(max(1 - abs(2 * (x - np.floor(x)) - 1), 2.0**-53), 1 - 2.0**-53)
        step = step * _KOROBOV % size
    return out


class Integral:
    """`typical` names the variables whose noise is held at its median."""

    def __init__(self, outcome: Outcome, key: int, typical: set[str]) -> None:
        self._outcome, self._process, self._typical = outcome, outcome.process, typical
        self._key, estimand = stream_key(key, "truth"), outcome.estimand
        self._settings = len(estimand.sides) * estimand.points

    @cached_property
    def _pilot(self) -> Rows:
        return self._process.generate(16, self._key)

    @cached_property
    def _conditional(self) -> bool:
        return not self._process.opaque and self._outcome.has_closed_form(self._pilot)

    @cached_property
    def _sites(self) -> list[Any]:
        estimand, process = self._outcome.estimand, self._process
        wanted = self._outcome.parents if self._conditional else [estimand.target]
        sites = [*process.sites(wanted, {*estimand.sides[0], *estimand.hold}), *process.sites(estimand.hold)]
        return list(dict.fromkeys(sites))

    @property
    def _is_whole_file(self) -> bool:
        """Whether nothing is random but which of a file's rows one takes."""
        return self._process.file is not None and not self._sites and not self._calls_user

    @cached_property
    def _calls_user(self) -> bool:
        return self._process.calls_user([self._outcome.estimand.target])

    def _totals(self, size: int, replicates: Integers, parameters: Mapping[str, Any] | None) -> Totals:
        each = self._process.rows_per_unit or 0  # where units differ in size, their rows get plain random noise
        widths = [1 if site.of_unit else each for site in self._sites]
        places = dict(zip(self._sites, zip(np.cumsum([0, *widths]).tolist(), widths, strict=False), strict=True))

        def noise(site: Any, count: int) -> Floats | None:
            if site.variable in self._typical:
                return np.full(count, 0.5)
            first, width = places.get(site, (0, 0))
            return _lattice(size, width, first, self._key, replicates).ravel() if width else None

        rows = self._process.generate(size, self._key, replicates, parameters, noise)
        return self._outcome.totals(rows, self._conditional)

    @cached_property
    def _largest(self) -> int:
        rows = self._pilot.table.rows / 16
        return max(_MOST >> int(np.log2(max(rows, 1))), 2)

    @property
    def _first(self) -> int:
        """Half the largest lattice, or the largest that the usual work allows at so many settings."""
        halvings = max(int(np.ceil(np.log2(_MOST * SHIFTS * self._settings / _USUAL_WORK))), 1)
        return max(self._largest >> halvings, min(_FEWEST, self._largest))

    def _shifted(self, size: int, rounds: int, parameters: Mapping[str, Any] | None) -> tuple[Floats, float, float]:
        """The means, then those with each group of shifts left out (sides, Q, 1 + SHIFTS); the largest error in SDs
        of a row's value; and the work done."""
        count, step = SHIFTS * rounds, min(self._largest // size, SHIFTS * rounds)
        own = None if parameters is None else {name: each.repeat(step, axis=0) for name, each in parameters.items()}
        parts = [self._totals(size, np.arange(first, first + step), own) for first in range(0, count, step)]
        sums, squares, counts = (
            np.concatenate(each, axis=2).reshape(*each[0].shape[:2], rounds, SHIFTS).sum(axis=2)
            for each in zip(*((part.sums, part.squares, part.counts) for part in parts), strict=True)
        )
        total, rows = sums.sum(axis=2, keepdims=True), counts.sum(axis=2, keepdims=True)
        means = np.concatenate([total / rows, (total - sums) / (rows - counts)], axis=2)
        spread = np.sqrt(np.maximum(squares.sum(axis=2) / rows[..., 0] - means[..., 0] ** 2, 0))
        error = jackknife(means) / np.maximum(spread, 1e-7 * abs(means[..., 0]) + 1e-300)
        return means, float(error.max()), float(rows.max()) * self._settings

    def fixed(self) -> Floats:
        """The means (sides, Q, 1 + SHIFTS), as `jackknife` reads them; or (sides, Q, 1) if they are exact."""
        if self._is_whole_file:
            return self._outcome.totals(self._process.population(), self._conditional).means
        size, rounds, most = self._first, 1, _USUAL_WORK if self._calls_user else _MOST_WORK
        while True:
            means, error, work = self._shifted(size, rounds, None)
            if not error > (_AIM if 4 * work <= _USUAL_WORK else _ENOUGH) or (work >= most and size == self._largest):
                return means
            growth = 4 if 4 * work <= most else 2
            size, rounds = (min(growth * size, self._largest), 1) if size < self._largest else (size, growth * rounds)

    @cached_property
    def _replicate_size(self) -> int:
        """The points in each lattice of a replicate's own truth, judged at the drawn parameters of a few pilots.

        A small lattice is shifted many times, so that a rare event shows in its error.
        """
        pilots = self._process.generate(1, self._key, np.arange(4)).parameters
        size = min(32, self._largest)
        aim = _REPLICATE_AIM * np.sqrt(2 / self._process.parameters.get("n", 1000))
        for k in range(4):
            own = {name: each[k : k + 1] for name, each in pilots.items()}
            while size < self._largest:
                rounds = max(self._first // size, 1)
                if not self._shifted(size, rounds, own)[1] * np.sqrt(SHIFTS * rounds) > aim:
                    break
                size *= 2
        return size

    def varying(self, parameters: Mapping[str, Any], replicates: Integers) -> Floats:
        """The means (2, sides, Q, R) at each replicate's drawn parameters: from two shifts, and from the first alone.

        Their difference is as large as the error. Where they are exact, only the first is given.
        """
        if self._is_whole_file:
            own = ({name: each[[r]] for name, each in parameters.items()} for r in range(replicates.size))
            totals = (self._outcome.totals(self._process.population(0, each), self._conditional) for each in own)
            return np.concatenate([each.means for each in totals], axis=2)[None]
        streams, parts = np.column_stack([2 * replicates, 2 * replicates + 1]).ravel(), []
        step = max(self._largest // self._replicate_size, 1)
        for first in range(0, streams.size, step):
            runs = np.arange(first, min(first + step, streams.size))
            drawn = {name: each[runs // 2] for name, each in parameters.items()}
            parts.append(self._totals(self._replicate_size, streams[runs], drawn).means)
        means = np.concatenate(parts, axis=2)
        return np.array([(means[..., ::2] + means[..., 1::2]) / 2, means[..., ::2]])


def jackknife(values: Floats) -> Floats:
    """The error of values[..., 0], from the same value with each of SHIFTS parts left out in turn."""
    if values.shape[-1] == 1:
        return np.zeros(values.shape[:-1])
    return (values[..., 1:] - values[..., :1]).std(axis=-1) * np.sqrt(SHIFTS - 1)
