"""The likelihood of an ordinal outcome that passes through a matrix before it is recorded.

With M[j, y] the chance that true category j is recorded as y, and r its row sums, a row has the likelihood
Σⱼ M[j, y] Pⱼ / Σⱼ rⱼ Pⱼ. Both sums involve every threshold, so they do not fit the two-number terms of the
families. The kernels have the signatures of `study.regression.likelihood.sums.Sums`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from study.jit import kernel, named
from study.jit.special import TINY, log
from study.jit.vectors import TILE, Floats, Integers, add_multiple, copy, dot, fill
from study.regression.families.links import Link, between
from study.regression.families.ordinal import WIDEST_SPAN, cut_splitter, spans_far
from study.regression.likelihood.rows import WEIGHT
from study.regression.likelihood.sums import (
    Layout,
    Sums,
    add_other_terms,
    add_slope_terms,
    predictor_over_draws,
    predictor_over_rows,
)


def _mixer(link: Link) -> Callable[..., None]:
    assert link.latent is not None
    split, tails = link.latent.split, link.latent.tails

    @kernel
    @named(link.name)
    def mix(eta: Floats, cuts: Floats, recorded: Floats, totals: Floats, y: int, work: Floats) -> None:
        """Leave the two sums in work[0] and work[1], and the log-likelihood in work[2].

        `cuts` (K - 1, TILE) holds the thresholds after `split`; they and η are measured from one origin.
        """
        flat = work.reshape(-1)
        for i in range(eta.size):
            flat[i], flat[TILE + i], flat[2 * TILE + i] = 0.0, 0.0, split(-eta[i])
            flat[3 * TILE + i], flat[4 * TILE + i] = 0.0, 1.0
        for k in range(cuts.shape[0]):
            seen, kept, cut = recorded[k, y], totals[k], cuts[k]
            for i in range(eta.size):
                below, above = tails(cut[i], flat[2 * TILE + i])
                share = between(below, above, flat[3 * TILE + i], flat[4 * TILE + i])
                flat[i] += seen * share
                flat[TILE + i] += kept * share
                flat[3 * TILE + i], flat[4 * TILE + i] = below, above
        seen, kept = recorded[-1, y], totals[-1]
        for i in range(eta.size):
            top, bottom = max(flat[i] + seen * flat[4 * TILE + i], TINY), flat[TILE + i] + kept * flat[4 * TILE + i]
            flat[i], flat[TILE + i], flat[2 * TILE + i] = top, bottom, log(top / max(bottom, TINY))

    return mix


def _row_mixer(link: Link, mix: Any) -> Callable[..., None]:
    split = link.latent.split  # type: ignore[union-attr]

    @kernel
    @named(link.name)
    def mix_rows(
        eta: Floats, thresholds: Floats, cuts: Floats, recorded: Floats, totals: Floats, y: int, work: Floats
    ) -> None:
        """`mix` for a tile of rows under one draw's thresholds (K - 1,). `cuts` (K, TILE) is overwritten."""
        shifted, lowest = cuts[-1, : eta.size], thresholds[0]
        if thresholds[-1] - lowest > WIDEST_SPAN:
            fill(shifted, 0.0)
            for k in range(thresholds.size):
                for i in range(eta.size):
                    cuts[k, i] = split(thresholds[k] - eta[i])
        else:
            for k in range(thresholds.size):
                fill(cuts[k, : eta.size], split(thresholds[k] - lowest))
            for i in range(eta.size):
                shifted[i] = eta[i] - lowest
        mix(shifted, cuts[:-1], recorded, totals, y, work)

    return mix_rows


def _over_draws(link: Link, mix: Any) -> Callable[..., Floats]:
    split_cuts = cut_splitter(link)

    @kernel
    @named(link.name)
    def over_draws(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
        """Σᵢ wᵢ log(Σⱼ M[j, yᵢ] Pⱼ / Σⱼ rⱼ Pⱼ) at draws (d, N), with the inner loop over draws."""
        slope, slots, _, recorded = layout
        out, totals, cut = np.zeros(draws.shape[1]), recorded.sum(1), slots[0, 0]
        eta, cuts, work = np.empty(TILE), np.empty((totals.size - 1, TILE)), np.empty((5, TILE))
        for first in range(0, out.size, TILE):
            size = min(TILE, out.size - first)
            thresholds = draws[cut : cut + cuts.shape[0]]
            origin, is_wide = draws[cut, first : first + size].copy(), spans_far(thresholds, first)
            split_cuts(cuts, thresholds, first, origin)
            for y in range(totals.size):
                for i in range(bounds[y], bounds[y + 1]):
                    predictor_over_draws(eta[:size], rows, i, draws, first, slope)
                    if is_wide:
                        copy(origin, eta)
                        split_cuts(cuts, thresholds, first, origin)
                    add_multiple(eta[:size], -1.0, origin)
                    mix(eta[:size], cuts, recorded, totals, y, work)
                    add_multiple(out[first : first + size], rows[WEIGHT, i], work[2])
        return out

    return over_draws


def _derivatives(link: Link, mix_rows: Any) -> Callable[..., Any]:
    mean = link.mean

    @kernel
    @named(link.name)
    def derivatives(
        rows: Floats, bounds: Integers, layout: Layout, segments: Integers, theta: Floats, scores: Floats
    ) -> Any:
        """Threshold k moves the numerator's logarithm by tops[k] and the denominator's by bottoms[k]."""
        slope, slots, _, recorded = layout
        (count, d), totals, cut, cut_count = theta.shape, recorded.sum(1), slots[0, 0], recorded.shape[0] - 1
        values, gradients, hessians = np.zeros(count), np.zeros((count, d)), np.zeros((count, d, d))
        eta, work, sums = np.empty(TILE), np.empty((5, TILE)), np.empty((4, TILE))
        cuts, moves = np.empty((cut_count + 1, TILE)), np.empty((cut_count, 3 * TILE))
        for m in range(count):
            edges, gradient, hessian = bounds[segments[m]], gradients[m], hessians[m]
            for y in range(cut_count + 1):
                for first in range(edges[y], edges[y + 1], TILE):
                    size = min(TILE, edges[y + 1] - first)
                    weight = rows[WEIGHT, first : first + size]
                    predictor_over_rows(eta[:size], rows, first, theta[m], slope)
                    mix_rows(eta[:size], theta[m, cut : cut + cut_count], cuts, recorded, totals, y, work)
                    values[m] += dot(weight, work[2])
                    top, bottom = work[0], work[1]
                    for k in range(cut_count):
                        seen, kept = recorded[k, y] - recorded[k + 1, y], totals[k] - totals[k + 1]
                        move, place = moves[k], theta[m, cut + k]
                        for i in range(size):
                            _, _, _, _, density, _, _, bend = mean(place - eta[i], 0.0)
                            up, down = seen * density / top[i], kept * density / bottom[i]
                            move[i], move[TILE + i], move[2 * TILE + i] = up, down, (up - down) * bend
                    _add_tile(rows, first, size, slope, cut, moves, sums, work, gradient, hessian, scores)
        return values, gradients, hessians

    return derivatives


@kernel
def _add_tile(
    rows: Floats, first: int, size: int, slope: int, cut: int, moves: Floats, sums: Floats, work: Floats,
    gradient: Floats, hessian: Floats, scores: Floats,
) -> None:  # fmt: skip
    """A row's Hessian among the thresholds is diag(bends) - tops topsᵀ + bottoms bottomsᵀ; η moves them all down."""
    weight, tops, bottoms = rows[WEIGHT, first : first + size], sums[0, :size], sums[1, :size]
    by, cross, by_eta, curvature = sums[2, :size], sums[3, :size], work[0, :size], work[1, :size]
    weighted_top, weighted_bottom = work[3, :size], work[4, :size]
    for target in (tops, bottoms, by_eta, curvature):
        fill(target, 0.0)
    for k in range(moves.shape[0]):
        add_multiple(tops, 1.0, moves[k])
        add_multiple(bottoms, 1.0, moves[k, TILE:])
    for k in range(moves.shape[0]):
        top, bottom, bend = moves[k], moves[k, TILE:], moves[k, 2 * TILE :]
        for i in range(size):
            weighted_top[i], weighted_bottom[i] = weight[i] * top[i], weight[i] * bottom[i]
        for i in range(size):
            cross[i] = weighted_top[i] * tops[i] - weighted_bottom[i] * bottoms[i] - weight[i] * bend[i]
        copy(by, weighted_top)
        add_multiple(by, -1.0, weighted_bottom)
        add_multiple(by_eta, -1.0, by)
        add_multiple(curvature, -1.0, cross)
        add_other_terms(rows, first, slope, cut + k, by, cross, gradient, hessian, scores)
        hessian[cut + k, cut + k] += dot(weight, bend)
        for j in range(k + 1):
            hessian[cut + k, cut + j] += dot(weighted_bottom, moves[j, TILE:]) - dot(weighted_top, moves[j])
            hessian[cut + j, cut + k] = hessian[cut + k, cut + j]
    add_slope_terms(rows, first, size, slope, work, gradient, hessian, scores)


def _over_rows(link: Link, mix_rows: Any) -> Callable[..., Floats]:
    @kernel
    @named(link.name)
    def over_rows(rows: Floats, bounds: Integers, layout: Layout, draws: Floats) -> Floats:
        """The same sum at draws (d, N), with the inner loop over rows."""
        slope, slots, _, recorded = layout
        out, totals, cut = np.zeros(draws.shape[1]), recorded.sum(1), slots[0, 0]
        eta, cuts, work = np.empty(TILE), np.empty((totals.size, TILE)), np.empty((5, TILE))
        for r in range(out.size):
            thresholds = draws[cut : cut + totals.size - 1, r].copy()
            for y in range(totals.size):
                for first in range(bounds[y], bounds[y + 1], TILE):
                    size = min(TILE, bounds[y + 1] - first)
                    predictor_over_rows(eta[:size], rows, first, draws[:, r], slope)
                    mix_rows(eta[:size], thresholds, cuts, recorded, totals, y, work)
                    out[r] += dot(rows[WEIGHT, first : first + size], work[2])
        return out

    return over_rows


def sum_recorded(link: Link) -> Sums:
    mix = _mixer(link)
    mix_rows = _row_mixer(link, mix)
    return Sums(_over_draws(link, mix), _over_rows(link, mix_rows), _derivatives(link, mix_rows))
