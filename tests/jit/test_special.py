import numpy as np
import pytest
from numba import njit
from scipy import special as reference

from study.jit import special

POSITIVE = np.geomspace(1e-12, 1e12, 4001)
SIGNED = np.concatenate([-np.geomspace(1e-12, 690, 2001), np.geomspace(1e-12, 690, 2001)])
NORMAL = np.linspace(-37, 37, 4001)
UNIT = np.concatenate([np.geomspace(1e-300, 0.49, 2001), 1 - np.geomspace(1e-15, 0.49, 2001)])


@pytest.mark.parametrize(
    ("function", "points", "expected", "rtol", "atol"),
    [
        (special.exp, SIGNED, np.exp, 1e-13, 0),
        (special.expm1, SIGNED, np.expm1, 1e-13, 0),
        (special.log, POSITIVE, np.log, 1e-14, 0),
        (special.log1p, np.concatenate([POSITIVE, -UNIT]), np.log1p, 1e-14, 0),
        (special.lgamma, POSITIVE, reference.gammaln, 1e-13, 1e-13),
        (special.polygammas, POSITIVE, lambda x: np.c_[reference.psi(x), reference.polygamma(1, x)], 1e-11, 1e-12),
        (
            special.normal_tail,
            NORMAL,
            lambda x: np.c_[reference.ndtr(-abs(x)), np.exp(-x * x / 2) / np.sqrt(2 * np.pi)],
            1e-12,
            0,
        ),
        (special.normal_quantile, UNIT, reference.ndtri, 1.2e-9, 0),
    ],
)
def test_matches_scipy(function, points, expected, rtol, atol):
    compiled = njit(lambda x: function(x))
    np.testing.assert_allclose([compiled(x) for x in points], expected(points), rtol=rtol, atol=atol)


def test_exp_keeps_nan():
    assert np.isnan(njit(lambda x: special.exp(x))(np.nan))
