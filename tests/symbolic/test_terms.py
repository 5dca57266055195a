import math
import pickle

import numpy as np
import pytest

from study.regression.written.likelihood import WrittenLikelihood
from study.symbolic import terms
from study.symbolic.operations import OPERATIONS, evaluate
from study.symbolic.program import program_of
from study.symbolic.terms import BY_DRAW, BY_ROW, apply, derivatives, leaf, log, ordered, where

A, B, C, D = UNKNOWNS = [leaf("unknown", j, BY_DRAW) for j in range(4)]
X, Z = (leaf("column", j, BY_ROW) for j in range(2))
OF_ONE = [name for name, (source, _) in OPERATIONS.items() if source.count("{}") == 1]
DERIVED = ("floor", "digamma", "trigamma", "inverse_mills", "constant_part")  # these are never differentiated


def assert_kernels_agree(density, rows=300):
    """The compiled sums against NumPy's, and their derivatives against differences. Z is 0 in whole strata."""
    rng = np.random.default_rng(1)
    data = {X: rng.uniform(0.2, 1, rows), Z: np.r_[np.zeros(100), rng.integers(0, 2, rows - 100)]}
    weights = rng.uniform(0.5, 2, (4, rows))
    likelihood = WrittenLikelihood.of(density, data, weights, np.array([[0, 3, 40, 100, 100, rows]]))
    draws = rng.uniform(0.3, 1.2, (4, 270))
    each = evaluate([density], {**{k: v[:, None] for k, v in data.items()}, **dict(zip(UNKNOWNS, draws, strict=True))})
    np.testing.assert_allclose(likelihood.at(0, draws), weights[3] @ each[0], rtol=1e-10)
    np.testing.assert_allclose(likelihood.at(0, draws[:, :3].copy()), weights[3] @ each[0][:, :3], rtol=1e-10)
    theta, which, steps = draws[:, 0], np.zeros(4, np.int64), 1e-5 * np.eye(4)
    value, gradient, hessian = likelihood.derivatives(which[:1], theta[None].copy())
    up, down = likelihood.derivatives(which, theta + steps), likelihood.derivatives(which, theta - steps)
    assert value[0] == pytest.approx(weights[3] @ each[0][:, 0], rel=1e-10)
    np.testing.assert_allclose(gradient[0], (up[0] - down[0]) / 2e-5, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(hessian[0], (up[1] - down[1]) / 2e-5, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(likelihood.scores(which[:1], theta[None].copy()).sum(axis=1), gradient[0], atol=1e-9)


def test_every_operation_is_compiled_and_differentiated():
    eta = A + B * X - where(Z, C, 0.1 * D)  # a predictor, of either sign
    positive = ("log", "log1p", "sqrt", "lgamma", "reciprocal")
    parts = [apply(name, D * X if name in positive else eta) for name in OF_ONE if name not in DERIVED]
    assert_kernels_agree(sum((k + 1) * part for k, part in enumerate(parts)) + terms.times(Z, log(D * Z)) * C)


def test_a_predictor_may_vanish_in_some_rows_and_have_many_unknowns_in_others():
    assert_kernels_agree(terms.exp(Z * (A + B * X + C * X * X - D + X)) * terms.logistic(terms.exp(log(1 + A * A * X))))


def test_two_predictors_may_share_unknowns():
    assert_kernels_agree(terms.exp(A + B * X + C * Z - X) * (D - A * Z + B * X * X) / (1 + C))


def test_a_power_of_zero_is_flat():
    assert_kernels_agree(A * terms.power(Z * X / B, C) + terms.sqrt(D * Z))


@pytest.mark.parametrize("chance", [terms.logistic, terms.normal_cdf])
def test_the_logarithm_of_a_chance_keeps_its_tails(chance):
    found = evaluate([log(where(Z, chance(A), 1 - chance(A)))], {A: np.array([-900.0, 900.0]), Z: np.array([1.0, 0.0])})
    far = -900 if chance is terms.logistic else -(900**2) / 2 - math.log(900 * math.sqrt(2 * math.pi))
    np.testing.assert_allclose(found[0], far, rtol=1e-9)


def test_a_derivative_grows_only_as_the_function_does():
    nested = A
    for _ in range(100):
        nested = terms.logistic(nested) * nested
    assert len(ordered(derivatives(derivatives([nested], A), A))) < 30 * len(ordered([nested]))


def test_the_loops_do_not_depend_on_the_number_of_coefficients():
    def sources(count):
        eta = sum(leaf("unknown", j, BY_DRAW) * leaf("column", j, BY_ROW) for j in range(count))
        return program_of(eta * Z - terms.exp(eta)).sources

    assert sources(3) == sources(60)


def test_a_term_is_the_same_node_after_pickling():
    assert pickle.loads(pickle.dumps(log(A + X))) is log(A + X)
