"""One replicate's groups: its matrix Z, and the pattern of the Cholesky factor of [Z B]ᵀ W [Z B].

The border B is any m dense columns, such as the fixed effects'. It counts as a last term with one group. A *node* is
one group of one term. Terms with more groups are eliminated first, so nested terms fill nothing in.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study import limits
from study.errors import StudyError
from study.jit import kernel
from study.jit.vectors import Floats, Integers
from study.regression.sample import Sample, cluster_codes


class Structure(NamedTuple):
    """For n rows, T terms with K effects between them, and q effects of all groups. Kernels take it whole.

    A vector of effects has the nodes in order, and then the border. A matrix on the pattern is its lower triangle by
    columns: column c has the entries from starts[c] to starts[c + 1], of which the first is the diagonal and the last
    m are the border's.
    """

    columns: Floats  # (n, K + m): the terms' columns in the formula's order, then the border's
    nodes: Integers  # (n, T + 1): each row's node in each term, in the order of elimination
    places: Integers  # (n, (T + 1) T / 2): for terms s < t, at t (t - 1) / 2 + s, how far below s's node t's begins
    firsts: Integers  # (nodes + 1,): each node's first effect
    offsets: Integers  # (nodes,): each node's first place in `columns`, and in Λ
    owners: Integers  # (q + m,): each effect's node
    starts: Integers  # (q + m + 1,)
    rows: Integers  # (entries,)
    spans: Integers  # (T, 2): each term's first effect and the one past its last, in the formula's order

    @property
    def effects(self) -> int:
        """q."""
        return int(self.firsts[-2])

    @property
    def border(self) -> int:
        """m."""
        return int(self.firsts[-1] - self.firsts[-2])

    @property
    def counts(self) -> Integers:
        """Each term's number of groups (T,), in the formula's order."""
        return self.owners[self.spans[:, 1] - 1] - self.owners[self.spans[:, 0]] + 1

    def by_term(self, vector: NDArray) -> list[NDArray]:
        """Views (groups, effects, ...) of a vector (q + m, ...), with the groups in the order of their codes."""
        spans = zip(self.spans.tolist(), self.counts.tolist(), strict=True)
        return [vector[first:last].reshape(count, -1, *vector.shape[1:]) for (first, last), count in spans]


@kernel
def _members(nodes: Integers, count: int) -> tuple[Integers, Integers]:
    """The rows of every node, by a counting sort, and where each node's begin."""
    edges, members = np.zeros(count + 2, np.int64), np.empty(nodes.size, np.int64)
    for i in range(nodes.shape[0]):
        for t in range(nodes.shape[1]):
            edges[nodes[i, t] + 2] += 1
    for node in range(count):
        edges[node + 2] += edges[node + 1]
    for i in range(nodes.shape[0]):
        for t in range(nodes.shape[1]):
            members[edges[nodes[i, t] + 1]] = i
            edges[nodes[i, t] + 1] += 1
    return members, edges


@kernel
def _pattern(nodes: Integers, firsts: Integers, terms: Integers, most: int) -> tuple[Integers, Integers, Integers]:
    """`places`, `starts` and `rows`, which are empty if there would be more than `most` entries.

    A node's row of the factor holds the paths up the elimination tree from the nodes with which it shares a row of the
    data (Liu 1990). The first pass counts them, and the second writes them.
    """
    count, size, last = terms.size, firsts[-1], nodes.shape[1] - 1
    members, edges = _members(nodes, count)
    places, starts = np.empty((nodes.shape[0], last * (last + 1) // 2), np.int64), np.zeros(size + 1, np.int64)
    parents, seen, heights = np.zeros(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    rows, total = np.empty(0, np.int64), 0
    for writes in range(2):
        for node in range(count):
            first, width, t = firsts[node], firsts[node + 1] - firsts[node], terms[node]
            seen[node], heights[node] = node, width
            for a in range(width * writes):
                rows[starts[first] + a] = first + a
            for member in range(edges[node], edges[node + 1]):
                i = members[member]
                for s in range(t):
                    other = nodes[i, s]
                    while seen[other] != node:
                        for a in range(width * writes):
                            rows[starts[firsts[other]] + heights[other] + a] = first + a
                        seen[other], heights[other] = node, heights[other] + width
                        total += width * (1 - writes)
                        parents[other] = parents[other] if parents[other] else node
                        other = parents[other]
                    places[i, t * (t - 1) // 2 + s] = heights[nodes[i, s]] - width
            if total > most:
                return places, starts, rows
        for node in range(count):
            for c in range(firsts[node], firsts[node + 1]):
                starts[c + 1] = starts[c] + heights[node] - (c - firsts[node])
                for k in range(starts[c + 1] - starts[c] if writes and c > firsts[node] else 0):
                    rows[starts[c] + k] = rows[starts[c - 1] + k + 1]
        if starts[size] > most:
            return places, starts, rows
        rows = rows if writes else np.empty(starts[size], np.int64)
    return places, starts, rows


def structure_of(codes: Integers, widths: Sequence[int], columns: Floats) -> Structure:
    """From each term's codes (T, n), which use every number from 0 to their greatest, its number of effects, and the
    columns (n, K + m). Raises a StudyError if the factor would be too large."""
    counts = [*(codes.max(axis=1) + 1).tolist(), 1]
    sizes = [*widths, columns.shape[1] - sum(widths)]
    order = [*sorted(range(len(widths)), key=lambda t: -counts[t]), len(widths)]
    nodes, spans = np.empty((codes.shape[1], len(order)), np.int64), np.empty((len(order), 2), np.int64)
    node = effect = 0
    for place, t in enumerate(order):
        nodes[:, place] = codes[t] + node if t < len(widths) else node
        spans[t] = effect, effect + counts[t] * sizes[t]
        node += counts[t]
        effect += counts[t] * sizes[t]
    traits = np.array([range(len(order)), [sizes[t] for t in order], [sum(sizes[:t]) for t in order]], np.int64)
    terms, own, offsets = traits.repeat([counts[t] for t in order], axis=1)
    firsts = np.zeros(node + 1, np.int64)
    own.cumsum(out=firsts[1:])
    places, starts, rows = _pattern(nodes, firsts, terms, limits.FACTOR_ENTRIES)
    if not rows.size:
        raise StudyError(
            f"the group terms need a matrix of more than {limits.FACTOR_ENTRIES:,} entries; drop a crossed term or a "
            "slope, or merge groups"
        )
    columns = np.ascontiguousarray(columns, np.float64)
    return Structure(columns, nodes, places, firsts, offsets, np.arange(node).repeat(own), starts, rows, spans[:-1])


class Grouping(NamedTuple):
    """A block's group terms, over its sorted rows. Replicate r has those from starts[r] to starts[r + 1]."""

    codes: Integers  # (T, rows), from 0 in each replicate, in the order of the grouping variables' values
    widths: tuple[int, ...]
    columns: Floats  # (rows, K)
    starts: Integers

    def structure(self, r: int, border: Floats | None = None) -> Structure:
        """Of a replicate that has rows, with a border (n, m) if one is given."""
        own = slice(self.starts[r], self.starts[r + 1])
        columns = self.columns[own] if border is None else np.concatenate([self.columns[own], border], axis=1)
        return structure_of(self.codes[:, own], self.widths, columns)

    @property
    def counts(self) -> Integers:
        """Each term's number of groups in each replicate (T, R)."""
        counts, has_rows = np.zeros((len(self.widths), self.starts.size - 1), np.int64), np.diff(self.starts) > 0
        if has_rows.any():
            counts[:, has_rows] = np.maximum.reduceat(self.codes, self.starts[:-1][has_rows], axis=1) + 1
        return counts

    @property
    def blocks(self) -> Iterator[slice]:
        """Each term's places among the K effects."""
        return (slice(sum(self.widths[:t]), sum(self.widths[: t + 1])) for t in range(len(self.widths)))


def grouping_of(sample: Sample) -> Grouping:
    groups, table = sample.model.groups, sample.table
    assert sample.clusters is not None
    found = {groups[0].by: sample.clusters}
    found |= {by: cluster_codes(table, by) for by in {group.by for group in groups} - found.keys()}
    codes = np.array([sample.sorted(found[group.by]) for group in groups])
    sizes = np.diff(table.starts)
    if table.rows:
        codes -= np.minimum.reduceat(codes, table.starts[:-1][sizes > 0], axis=1).repeat(sizes[sizes > 0], axis=1)
    ones = [np.ones(table.rows)]
    columns = [each for group in groups for each in ones * group.design.has_intercept + group.design.columns(table)]
    widths = tuple(len(group.effects) for group in groups)
    return Grouping(codes, widths, np.stack([sample.sorted(each) for each in columns], axis=1), table.starts)
