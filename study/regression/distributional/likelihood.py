"""The likelihood of a compiled model of categories, with a shortcut: its second-order expansion and a few rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from study.inference.likelihood import Density, Derivatives
from study.jit.vectors import Floats, Integers
from study.regression.distributional.design import StackedParameters
from study.regression.likelihood.rows import WEIGHT, sort_into_strata
from study.regression.likelihood.subsample import LOOSE, thin
from study.regression.written.likelihood import WrittenLikelihood

_FIRST = np.zeros(1, np.int64)
_HULL_COLUMNS = 4  # beyond so many, most rows lie on the hull


@dataclass(frozen=True, kw_only=True)
class CategoryLikelihood(WrittenLikelihood):
    """`x` (slopes, rows) is the design. Thresholds that depend on its columns `walled` must be in order in each row."""

    parameters: StackedParameters
    x: Floats
    walled: slice | None

    def shortcuts(
        self, r: int, centre: Floats, known: Derivatives, draws: int, key: int, number: int
    ) -> Iterator[Density]:
        """As in `likelihood.subsample`, where a row has the variance of its loosest predictor."""
        edges = self.bounds[r]
        x = self.x[:, edges[0] : edges[-1]]
        size = max(6 * edges.size, int(centre.size**1.5 * draws / x.shape[1]))
        if size >= 0.6 * x.shape[1] or (variances := self._variances(x, known[2][0])) is None:
            return
        if (guards := self._guards(x)) is None:
            return
        weightless = self.rows[:, edges[0] + guards]
        weightless[WEIGHT] = 0
        order, strata = self._strata(edges, x)
        every, variances = self.rows.take(edges[0] + order, axis=1), variances[order]
        while size < 0.6 * variances.size:
            rows, _ = thin(every, strata, variances, len(self.x), size, key, number)
            rows = np.concatenate([rows, weightless], axis=1)
            few = replace(self, rows=rows, bounds=np.array([[0, rows.shape[1]]]))
            yield partial(few._corrected, centre, known, few.derivatives(_FIRST, centre[None]))
            size *= 2

    def _strata(self, edges: Integers, x: Floats) -> tuple[Integers, Integers]:
        """An order of the rows, and the bounds of its strata: the categories, sorted and halved by the second
        predictor's first column. The expansion misses most in a category's width, which `cs()` or a scale moves."""
        strata = 2 * np.repeat(np.arange(edges.size - 1), np.diff(edges))
        rising = np.arange(strata.size)
        for place in self.parameters.places[1:2]:
            for column in x[place.columns][:1]:
                strata += column > column.mean()
                rising = column.argsort(kind="stable")
        order, bounds = sort_into_strata(strata[rising], np.array([0, strata.size]), 2 * edges.size - 2)
        return rising[order], bounds[0]

    def _variances(self, x: Floats, hessian: Floats) -> Floats | None:
        """The greatest xᵀΣx among each row's predictors; None if an intercept or a threshold is loose."""
        try:
            root = np.linalg.inv(np.linalg.cholesky(-hessian))  # Σ = rootᵀ root
        except np.linalg.LinAlgError:
            return None
        if not (np.delete((root**2).sum(axis=0), self.parameters.slopes) < LOOSE).all():
            return None
        each = [(root[:, place.slopes].T @ root[:, place.slopes], x[place.columns]) for place in self.parameters.places]
        return np.max([(covariance @ own * own).sum(axis=0) for covariance, own in each], axis=0)

    def _guards(self, x: Floats) -> Integers | None:
        """Rows whose thresholds are in order only if all rows' are: those on the convex hull. None if it is unknown."""
        if self.walled is None:
            return np.empty(0, np.int64)
        points = x[self.walled]
        if len(points) == 1:
            return np.array([points.argmin(), points.argmax()])
        try:
            return (
                scipy.spatial.ConvexHull(points.T).vertices.astype(np.int64) if len(points) <= _HULL_COLUMNS else None
            )
        except scipy.spatial.QhullError:
            return None
