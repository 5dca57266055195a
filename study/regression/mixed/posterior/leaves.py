"""The exact likelihood, with the effects of the term that has most groups, the *leaves*, integrated out.

Given all else the leaves are independent, so each is a small integral, for a `Lattice` with a shift of its own. The
product is an unbiased estimate, which importance weights may use in place of the truth (Tran and others 2013).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import scipy

from study.jit import inline, kernel, named
from study.jit.special import LOG_2, exp, log, single_exp2, single_log2
from study.jit.vectors import Floats, Integers, add_multiple, copy, fill
from study.regression.families.family import Family
from study.regression.families.links import Link
from study.regression.likelihood.rows import OFFSET, TRIALS, WEIGHT, X, Y
from study.regression.mixed.posterior.joint import Joint
from study.regression.mixed.posterior.lattice import POINTS, Lattice, lattice
from study.regression.mixed.rows import CompiledRows, FamilyRows, Rows, rows_of
from study.regression.mixed.structure import Structure

# Single precision serves up to so many trials in one leaf and in all, and up to this size of a term of η.
_SINGLE_LEAF, _SINGLE_TOTAL, _SINGLE_TERM = 2e3, 2e5, 100.0
_ZERO, _ONE = np.float32(0), np.float32(1)


@inline
def _single_exp(x: np.float32) -> np.float32:
    """For x ≤ 0."""
    return single_exp2(max(x * np.float32(1 / LOG_2), np.float32(-60)))


@inline
def _single_log(x: np.float32) -> np.float32:
    return single_log2(x) * np.float32(LOG_2)


@inline
def _cumulative_logit(y: Any, trials: Any, a: Any, b: Any, shrink: Any, log_rest: Any, recorded: Any) -> Any:
    """log F(a) + log(1 - F(b)) + log(1 - exp(b - a)), in single precision."""
    both = (_ONE + _single_exp(-abs(a))) * (_ONE + _single_exp(-abs(b)))
    return min(a, _ZERO) - max(b, _ZERO) + log_rest - _single_log(both)


@inline
def _binomial_logit(y: Any, trials: Any, a: Any, b: Any, s: Any, t: Any, recorded: Any) -> Any:
    """y a - trials log(1 + exp(a)), in single precision."""
    return y * min(a, _ZERO) - (trials - y) * max(a, _ZERO) - trials * _single_log(_ONE + _single_exp(-abs(a)))


@cache
def _leaf_kernel(family: Family, link: Link, is_single: bool) -> Callable[..., Floats]:
    assert family.terms is not None
    terms = family.terms(link, f"{family.name}_{link.name}")
    shared, (along_a, along_b) = terms.shared, np.array(terms.direction, np.float32)
    quick = _cumulative_logit if family.has_thresholds else _binomial_logit
    value, power, logarithm = (quick, _single_exp, _single_log) if is_single else (terms.value, exp, log)

    @kernel
    @named(terms.tag + "_single" * is_single)
    def integrate_leaves(
        rows: Any, pairs: Floats, coefficients: Any, roots: Any, means: Floats, blocks: Floats, rule: Any, shifts: Any
    ) -> Floats:
        """Σ over leaves of log Σₘ weightₘ exp(ℓ(Λ uₘ) - |uₘ|² / 2) at `POINTS` points, for uₘ = mean + block nodeₘ.

        A leaf's points take the rule's shifts in turn, from its own on.
        """
        (edges, data, strata, columns, places, factors), (nodes, log_weights) = rows, rule
        size, width, out, real = nodes.shape[0], nodes.shape[1], np.zeros(POINTS), nodes.dtype.type
        known, totals = np.empty((pairs.shape[0], 4, POINTS), real), np.empty((size, POINTS), real)
        effects, placed = np.empty((size, width, POINTS), real), np.empty((width + 1, width, POINTS), real)
        u, base, eta = np.empty(POINTS, real), np.empty(POINTS, real), np.empty(POINTS, real)
        for k in range(pairs.shape[0]):
            for n in range(POINTS):
                known[k, 0, n], known[k, 1, n] = pairs[k, 0, n], pairs[k, 1, n]
                known[k, 2, n], known[k, 3, n] = shared(pairs[k, 0, n], pairs[k, 1, n])
        for g in range(shifts.size):
            for a in range(width):
                copy(placed[width, a], means[g * width + a])
                for b in range(a, width):
                    copy(placed[a, b], blocks[g, a, b])
            for m in range(size):
                total = totals[m]
                copy(total, log_weights[m, shifts[g] :])
                for a in range(width - 1, -1, -1):
                    node, effect, mean = nodes[m, a, shifts[g] :], effects[m, a], placed[width, a]
                    for b in range(a + 1, width):
                        block, other = placed[a, b], nodes[m, b, shifts[g] :]
                        for n in range(POINTS):
                            u[n] = mean[n] + block[n] * other[n]
                        mean = u
                    block, root = placed[a, a], roots[a, a]
                    for n in range(POINTS):
                        eta[n] = own = mean[n] + block[n] * node[n]
                        total[n] -= real(0.5) * own * own
                        effect[n] = root[n] * own
                    for b in range(a + 1, width):
                        effect, root = effects[m, b], roots[b, a]
                        for n in range(POINTS):
                            effect[n] += root[n] * eta[n]
            for i in range(edges[g], edges[g + 1]):
                fill(base, data[i, OFFSET])
                for j in range(places.shape[1]):
                    add_multiple(base, factors[i, j], coefficients[places[i, j]])
                y, trials, weight, first, pair = (
                    data[i, Y],
                    data[i, TRIALS],
                    data[i, WEIGHT],
                    columns[i, 0],
                    known[strata[i]],
                )
                for m in range(size):
                    total, rest = totals[m], base
                    for a in range(1, width):
                        effect, column = effects[m, a], columns[i, a]
                        if a == 1:
                            for n in range(POINTS):
                                eta[n] = base[n] + column * effect[n]
                        else:
                            add_multiple(eta, column, effect)
                        rest = eta
                    effect = effects[m, 0]
                    for n in range(POINTS):
                        x = rest[n] + first * effect[n]
                        upper, lower = pair[0, n] + along_a * x, pair[1, n] + along_b * x if along_b else pair[1, n]
                        total[n] += weight * value(y, trials, upper, lower, pair[2, n], pair[3, n], 0.0)
            fill(base, real(-1e30))
            fill(eta, real(0))
            for m in range(size):
                for n in range(POINTS):
                    base[n] = max(base[n], totals[m, n])
            for m in range(size):
                for n in range(POINTS):
                    eta[n] += power(totals[m, n] - base[n])
            for n in range(POINTS):
                eta[n] = base[n] + logarithm(eta[n]) if eta[n] > 0 else real(np.nan)
            add_multiple(out, 1.0, eta)
        return out

    return integrate_leaves


def _integrate_compiled(
    rows: CompiledRows, arrays: Any, theta: Floats, coefficients: Floats, roots: Floats, means: Floats, blocks: Floats,
    rule: Any, shifts: Integers,
) -> Floats:  # fmt: skip
    """The same sum for a compiled model, whose `rows` are in the order of their leaves."""
    edges, data, _, columns, places, factors = arrays
    density, sizes, turns = rows.loop(theta, 0), np.diff(edges), shifts[:, None] + np.arange(POINTS)
    starts = np.arange(len(places) + 1) * places.shape[1]
    design = scipy.sparse.csr_array((factors.ravel(), places.ravel(), starts), (len(places), len(coefficients)))
    base, means = design @ coefficients + data[:, OFFSET, None], means[: blocks[:, 0].size // POINTS]
    totals = np.full(turns.shape, -np.inf)
    for nodes, log_weights in zip(*rule, strict=True):
        u = means.reshape(sizes.size, -1, POINTS) + np.einsum("gabn,bgn->gan", blocks, nodes[:, turns])
        effects = np.einsum("abn,gbn->gan", roots, u).repeat(sizes, axis=0)
        values = np.add.reduceat(density(base + np.einsum("ia,ian->in", columns, effects))[0], edges[:-1])
        values[~np.isfinite(values)] = -np.inf  # a far node's mean overflows
        totals = np.logaddexp(totals, values + log_weights[turns] - (u * u).sum(axis=1) / 2)
    return totals.sum(axis=0)


@dataclass(frozen=True)
class Leaves:
    """`arrays` has the rows in the order of their leaves: where each leaf's begin, their outcomes, strata and columns
    for the leaves, and their places and factors among the slopes and the other effects."""

    structure: Structure
    rows: Rows
    arrays: tuple[Any, ...]
    blocks: list[slice]  # each term's in Λ
    kernel: Callable[..., Floats]
    real: type
    count: int
    width: int

    def rule(self, size: int) -> Lattice:
        return lattice(size, self.width, self.real)

    def log_likelihood(
        self, theta: Floats, roots: Floats, u: Floats, blocks: Floats, rule: Lattice, rng: np.random.Generator
    ) -> Floats:
        """At `POINTS` parameters with their Λ and effects u (q, N). The leaves' u are where their nodes are centred,
        and `blocks` how they are spread. The determinants of those are left out."""
        rows, first, effects = self.rows, self.count * self.width, np.empty_like(u)
        terms = zip(self.blocks, self.structure.spans[:, 0], *map(self.structure.by_term, (u, effects)), strict=True)
        for own, start, standard, out in terms:
            if start:
                np.einsum("abn,gbn->gan", roots[own, own], standard, out=out)
            else:
                leaf_roots: Any = roots[own, own].astype(self.real)
        coefficients: Any = np.concatenate([theta[rows.slopes], effects[first:]], dtype=self.real)
        others = rows.pairs(theta) if isinstance(rows, FamilyRows) else theta
        shifts = rng.integers(rule.shifts, size=self.count)
        return self.kernel(self.arrays, others, coefficients, leaf_roots, u, blocks, tuple(rule), shifts)


def leaves_of(joint: Joint, structure: Structure, theta: Floats) -> Leaves:
    """For parameters that are near theta (d,)."""
    model, rows, nodes = joint.model, rows_of(joint.target.sample, joint.r), structure.nodes
    order, p = np.argsort(nodes[:, 0], kind="stable"), len(rows.rows) - X
    count, width = int(nodes[:, 0].max()) + 1, int(structure.firsts[1])
    places: list[Integers] = [np.broadcast_to(np.arange(p), (order.size, p))]
    factors = [rows.rows[X:].T]
    for node in nodes[:, :-1].T:
        own = np.arange(structure.firsts[node[0] + 1] - structure.firsts[node[0]])
        places.append(structure.firsts[node, None] + own + p - count * width)
        factors.append(structure.columns[:, structure.offsets[node[0]] + own])
    columns, _ = factors.pop(1), places.pop(1)
    trials = np.bincount(nodes[:, 0], rows.rows[WEIGHT] * rows.rows[TRIALS])
    largest = (abs(theta[rows.slopes]) @ abs(rows.rows[X:]) + abs(rows.rows[OFFSET])).max()
    is_single = model.link.is_logistic and (model.family.has_categories or model.family.has_trials)
    is_single &= isinstance(rows, FamilyRows)
    is_single &= bool(trials.max() <= _SINGLE_LEAF and trials.sum() <= _SINGLE_TOTAL and largest <= _SINGLE_TERM)
    real = np.float32 if is_single else np.float64
    edges = np.searchsorted(nodes[order, 0], np.arange(count + 1))
    kinds = (real, np.int64, real, np.int64, real)
    strata = rows.strata if isinstance(rows, FamilyRows) else order
    parts = zip((rows.rows[:X].T, strata, columns, np.hstack(places), np.hstack(factors)), kinds, strict=True)
    arrays = (edges, *(np.ascontiguousarray(each[order], kind) for each, kind in parts))
    own_kernel: Callable[..., Floats]
    if isinstance(rows, CompiledRows):
        own_kernel = partial(_integrate_compiled, rows.only(order))
    else:
        own_kernel = _leaf_kernel(model.family, model.link, is_single)
    return Leaves(structure, rows, arrays, list(joint.grouping.blocks), own_kernel, real, count, width)
