"""The sparse factor and the conditional mode, against dense linear algebra and SciPy."""

import numpy as np
import pytest
from scipy import linalg, optimize, special

from study import limits
from study.data.table import Table
from study.errors import StudyError
from study.jit.lanes import LANES, in_lanes
from study.regression.define import define_model
from study.regression.mixed import factor as sparse
from study.regression.mixed.conditional import conditional_effects
from study.regression.mixed.covariance import roots_of, spreads_of
from study.regression.mixed.mode import find_mode
from study.regression.mixed.products import times_roots, to_effects, to_rows
from study.regression.mixed.rows import rows_of
from study.regression.mixed.structure import grouping_of, structure_of
from study.regression.sample import prepare
from tests.blocks import sample_of
from tests.reference.mixed import rows_of as rows_of_groups


def dense(structure, codes, widths, roots):
    """[ZΛ B] for one Λ (K, K)."""
    out, first = np.zeros((codes.shape[1], structure.firsts[-1])), 0
    for own, width, (start, _) in zip(codes, widths, structure.spans, strict=True):
        block = slice(first, first + width)
        for i, code in enumerate(own):
            out[i, start + code * width : start + (code + 1) * width] = (
                structure.columns[i, block] @ roots[block, block]
            )
        first += width
    out[:, structure.effects :] = structure.columns[:, first:]
    return out


@pytest.mark.parametrize("border", [0, 3])
@pytest.mark.parametrize("widths", [(1,), (2, 1, 3), (1, 2, 1, 1)])
def test_the_factor_equals_a_dense_one(widths, border):
    rng, n, size = np.random.default_rng(1), 40, sum(widths)
    codes = np.array(
        [np.unique(rng.integers(k, size=n), return_inverse=True)[1] for k in (9, 25, 4, 14)[: len(widths)]]
    )
    structure = structure_of(codes, widths, rng.normal(size=(n, size + border)))
    weights, roots, q = rng.uniform(0.5, 2, (n, LANES)), rng.normal(size=(size, size, LANES)), structure.effects
    products = sparse.cross_products(structure, weights)
    factor = sparse.factorise(structure, products, roots)
    inverse = sparse.invert(structure, factor, np.ones(border))
    gradient = sparse.root_gradient(structure, products, roots, inverse)
    vector, values = rng.normal(size=(q + border, LANES)), rng.normal(size=(n, LANES))
    pattern = structure.rows, np.arange(q + border).repeat(np.diff(structure.starts))
    for lane in (0, LANES - 1):

        def matrix(own, lane=lane):
            z = dense(structure, codes, widths, own)
            return z.T * weights[:, lane] @ z + np.diag(np.arange(q + border) < q)

        own = roots[..., lane]
        whole, z = matrix(own), dense(structure, codes, widths, own)
        assert np.allclose(factor[:, lane], np.linalg.cholesky(whole)[pattern])
        assert np.allclose(sparse.corner(structure, factor)[..., lane], np.linalg.cholesky(whole)[q:, q:])
        assert np.allclose(inverse[:, lane], np.linalg.inv(whole)[pattern])
        assert np.isclose(sparse.log_determinant(structure, factor)[lane], np.linalg.slogdet(whole[:q, :q])[1])
        assert np.allclose(whole @ sparse.solve(structure, factor, vector.copy())[:, lane], vector[:, lane])
        assert np.allclose(
            to_rows(structure, times_roots(structure, roots, vector, False))[:, lane], z @ vector[:, lane]
        )
        assert np.allclose(
            times_roots(structure, roots, to_effects(structure, values), True)[:, lane], values[:, lane] @ z
        )
        step = 1e-6 * rng.normal(size=own.shape)
        change = np.linalg.slogdet(matrix(own + step))[1] - np.linalg.slogdet(matrix(own - step))[1]
        assert np.isclose(2 * (gradient[..., lane] * step).sum(), change, rtol=1e-5, atol=0)


def test_nested_terms_fill_nothing_in():
    rows = np.arange(6000)
    structure = structure_of(np.array([rows // 200, rows // 2, rows // 20]), (1, 1, 1), np.ones((6000, 4)))
    assert structure.rows.size == 3000 * 4 + 300 * 3 + 30 * 2 + 1


def test_a_factor_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "FACTOR_ENTRIES", 1000)
    with pytest.raises(StudyError, match="drop a crossed term"):
        structure_of(np.indices((40, 40)).reshape(2, -1), (1, 1), np.ones((1600, 2)))


def test_the_mode_of_an_ordinal_model_equals_scipys():
    rng, n = np.random.default_rng(2), 120
    columns = {"y": rng.integers(3, size=n), "x": rng.normal(size=n), "g": np.arange(n) % 5, "h": np.arange(n) % 6}
    table = Table({name: each.astype(float) for name, each in columns.items()}, {}, np.array([0, 50, n]))
    formula = "y ~ x + (x | g) + (1 | h)"
    model = define_model(formula, levels={}, variables=list(columns), family="ordinal", categories=[0, 1, 2])
    sample = prepare(model, table)
    grouping, rows = grouping_of(sample), rows_of(sample, 1)
    sds, correlations = np.array([[3.0, 0.0], [0.5, 1.0], [1.0, 2.0]]), np.array([[-0.4, 0.0]])
    roots = in_lanes(roots_of(model.groups, sds, correlations))
    assert np.allclose(np.vstack(spreads_of(model.groups, roots))[:, :2], np.vstack([sds, correlations]))
    mode = find_mode(grouping.structure(1), rows, in_lanes(np.array([[0.7], [-1.0], [0.5]])), roots)
    y, x, g, h = (each[50:] for each in columns.values())
    for lane in range(2):

        def loss(u, own=roots[..., lane]):
            by_g = u[6:].reshape(5, 2) @ own[:2, :2].T
            eta = 0.7 * (x - x.mean()) + by_g[g, 0] + by_g[g, 1] * x + own[2, 2] * u[h]
            cuts = np.array([-np.inf, -1, 0.5, np.inf])
            return u @ u / 2 - np.log(special.expit(cuts[y + 1] - eta) - special.expit(cuts[y] - eta)).sum()

        found = optimize.minimize(loss, np.zeros(16))
        assert np.allclose(mode.u[:, lane], found.x, atol=1e-4)
        assert np.isclose(mode.value[lane], -found.fun)


def test_conditional_effects_equal_the_normal_models_closed_form():
    rows = rows_of_groups(1, n=60, g=4, h=6, balanced=True)
    sample = sample_of("y ~ x + (x | g) + (1 | h)", rows)
    points = np.array([0.2, 0.5, 1.3, 0.8, 0.4, 0.6, -0.5])[:, None] * np.linspace(0.5, 1, 10)
    slopes, intercepts = conditional_effects(sample, grouping_of(sample), 0, points)
    z = np.hstack(
        [(np.eye(4)[rows.g, :, None] * np.c_[np.ones(60), rows.x][:, None]).reshape(60, 8), np.eye(6)[rows.h]]
    )
    prior = linalg.block_diag(*[[[0.64, -0.16], [-0.16, 0.16]]] * 4, 0.36 * np.eye(6))
    covariance = np.linalg.inv(z.T @ z / 1.3**2 + np.linalg.inv(prior))
    means = covariance @ z.T @ (rows.y - 0.2 - 0.5 * rows.x) / 1.3**2
    assert np.allclose(np.r_[slopes.modes[..., -1].ravel(), intercepts.modes[..., -1].ravel()], means)
    assert np.allclose(slopes.covariances[1, ..., -1], covariance[2:4, 2:4])
    assert np.allclose(intercepts.covariances[..., -1].ravel(), covariance.diagonal()[8:])
