"""The limit of a one-sided test, from the two-sided interval of the same level."""

import numpy as np


def one_sided_limit(
    near: np.ndarray, far: np.ndarray, estimate: np.ndarray, sd: np.ndarray, df: np.ndarray, level: float
) -> np.ndarray:
    """The limit `near` moved inwards, so that it leaves out 1 − level where it left out half of that.

    With e the estimate, f = t(level) / t((1 + level) / 2) and r = (far − e) / (e − near), it is

        e − (e − near) (1 − r^−f) / (1 − 1/r),   or e − (e − near) f where r = 1.

    That is exact for limits that are symmetric about e, or are so on a scale log(x + c), as a ratio's are.
    Without an estimate between the limits, e is their midpoint. Where `far` is infinite the interval is one-sided
    already, and `near` stands. All arrays have one shape.
    """
    from scipy.special import stdtrit

    centre = np.where((estimate - near) * (far - estimate) >= 0, estimate, (near + far) / 2)
    skew = np.nan_to_num(np.log((far - centre) / (centre - near)), posinf=0.0, neginf=0.0)  # log r
    is_symmetric = abs(skew) < 1e-6
    df = np.where(np.isnan(df), _implied_df(np.where(is_symmetric, abs(centre - near) / sd, np.nan), level), df)
    distinct, which = np.unique(df, return_inverse=True)
    share = (stdtrit(distinct, level) / stdtrit(distinct, (1 + level) / 2))[which].reshape(df.shape)
    share = np.where(is_symmetric, share, np.expm1(-share * skew) / np.expm1(-skew))
    return np.where(np.isfinite(far - near), centre - (centre - near) * share, near)


def _implied_df(reach: np.ndarray, level: float) -> np.ndarray:
    """The degrees of freedom at which a t interval is `reach` standard errors either side; infinite if there are none.

    It interpolates in 1 / df, in which the quantile is nearly linear.
    """
    from scipy.special import stdtrit

    inverses = np.linspace(0, 1, 401)
    quantiles = stdtrit(1 / inverses, (1 + level) / 2)
    return 1 / np.nan_to_num(np.interp(reach, quantiles, inverses, right=0.0))
