"""Special functions without branches or library calls, so that the loops around them vectorise.

numba leaves `exp` and `log` scalar unless Intel's SVML is installed; these run about ten times faster.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from study.jit import inline

LOG_2 = math.log(2)
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
TINY = 1e-300
_ROUNDER = 1.5 * 2.0**52

# Chebyshev interpolant of exp(x²/2) Q(x) / t in s = 2t - 1, t = 5 / (5 + x); relative error 2e-14.
_MILLS = (
    0.15383860995001253, 0.1330765005780509, 0.09906112319408995, 0.06270663133187393, 0.03300407322884774,
    0.01382372778361661, 0.004159013450147149, 0.0005986750098979936, -0.00015957459913881606,
    -0.0001089782802372129, -1.1872005976287205e-05, 9.948477356440314e-06, 3.328125462518839e-06,
    -7.893741314403183e-07, -5.410406509709948e-07, 6.013650770335901e-08, 7.443984366928864e-08,
    -3.7030794804817754e-09, -6.702497270644496e-09,
)  # fmt: skip
_EXP = tuple(1 / math.factorial(k) for k in range(1, 13))
_ATANH = tuple(2 / (2 * k + 1) for k in range(9))

# Chebyshev interpolants of 2ˣ on [-½, ½] and of log₂(1 + x) on [√½ - 1, √2 - 1]; errors 1e-7 and 6e-8.
_EXP2 = tuple(map(np.float32, [1.00000008, 0.693147188, 0.240221075, 0.0555035711, 0.00967603192, 0.00133908634]))
_LOG2 = tuple(map(np.float32, [
    4.15020192e-08, 1.44269498, -0.721361318, 0.480919913, -0.359966494, 0.287122716, -0.251563972, 0.234394776,
    -0.138651189,
]))  # fmt: skip


def _bitcast(source: Any, target: Any) -> Any:
    def cast(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(cast)


as_float = _bitcast(types.int64, types.float64)
as_bits = _bitcast(types.float64, types.int64)
_as_single = _bitcast(types.int32, types.float32)
_single_bits = _bitcast(types.float32, types.int32)


@intrinsic
def polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Σ coefficients[k] xᵏ for a tuple of constants of x's type, by Estrin's scheme: its short chains beat Horner's."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        power, terms = args[0], [builder.extract_value(args[1], k) for k in range(coefficients.count)]
        fuse = ["contract"]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            fused = [builder.fadd(builder.fmul(high, power, flags=fuse), low, flags=fuse) for low, high in pairs]
            terms, power = fused + terms[2 * len(fused) :], builder.fmul(power, power)
        return terms[0]

    return coefficients.dtype(coefficients.dtype, coefficients), emit


@inline
def clamp(x: float, low: float, high: float) -> float:
    """NaN stays NaN."""
    x = low if x < low else x
    return high if x > high else x


@inline
def _split_exp(x: float) -> tuple[float, float]:
    """2ᵏ and m with exp(x) = 2ᵏ (1 + m). The sum with _ROUNDER leaves k in the low bits, which AVX2 can shift."""
    x = clamp(x, -700.0, 700.0)
    k = np.floor(x * (1 / LOG_2) + 0.5)
    r = x - k * LOG_2
    return as_float((as_bits(k + _ROUNDER) + 1023) << 52), r * polynomial(r, _EXP)


@inline
def exp(x: float) -> float:
    """The argument is clamped to ±700."""
    scale, rest = _split_exp(x)
    return scale + scale * rest


@inline
def expm1(x: float) -> float:
    """exp(x) - 1."""
    scale, rest = _split_exp(x)
    return rest if scale == 1 else scale + scale * rest - 1


@inline
def _log_ratio(s: float) -> float:
    """log((1 + s) / (1 - s)) for |s| < 0.172."""
    return s * polynomial(s * s, _ATANH)


@inline
def _split(x: float) -> tuple[int, float]:
    """k and m in [√½, √2) with x = 2ᵏ m."""
    k = (as_bits(x) - 0x3FE6A09E667F3BCD) >> 52
    return k, as_float(as_bits(x) - (k << 52))


@inline
def log(x: float) -> float:
    """The natural logarithm of a positive, finite x. It is finite at 0 and nonsense below, so guard the argument."""
    k, mantissa = _split(x)
    return np.int32(k) * LOG_2 + _log_ratio((mantissa - 1) / (mantissa + 1))


@inline
def log1p(x: float) -> float:
    """log(1 + x)."""
    k, mantissa = _split(1 + x)
    rest = mantissa - 1 if k else x
    return np.int32(k) * LOG_2 + _log_ratio(rest / (2 + rest))


@inline
def single_exp2(x: np.float32) -> np.float32:
    """In single precision, for |x| < 126 only."""
    k = np.rint(x)
    return polynomial(x - k, _EXP2) * _as_single(np.int32((_single_bits(k + np.float32(1.5 * 2**23)) + 127) << 23))


@inline
def single_log2(x: np.float32) -> np.float32:
    """In single precision, for positive normal numbers only."""
    k = np.int32(np.int32(_single_bits(x) - 0x3F3504F3) >> 23)
    return np.float32(k) + polynomial(_as_single(np.int32(_single_bits(x) - (k << 23))) - np.float32(1), _LOG2)


@inline
def _shifted_product(x: float) -> float:
    """Γ(x + 8) / Γ(x)."""
    return x * (x + 1) * (x + 2) * (x + 3) * (x + 4) * (x + 5) * (x + 6) * (x + 7)


@inline
def lgamma(x: float) -> float:
    """log Γ(x) for x > 0: Stirling's series, at x + 8 where x is small."""
    z = x + 8 if x < 8 else x
    r = 1 / z
    series = r * polynomial(r * r, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360))
    return (z - 0.5) * log(z) - z + LOG_ROOT_2PI + series - log(_shifted_product(x) if x < 8 else 1.0)


@inline
def polygammas(x: float) -> tuple[float, float]:
    """The first and second derivatives of log Γ(x), for x > 0."""
    first = second = 0.0
    for k in range(8):
        term = 1 / (x + k)
        first, second = first - term, second + term * term
    r = 1 / (x + 8)
    r2 = r * r
    first += log(x + 8) - r / 2 - r2 * polynomial(r2, (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760))
    second += r + r2 / 2 + r * r2 * polynomial(r2, (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730))
    return first, second


@inline
def mills(x: float) -> float:
    """exp(x² / 2) P(Z > |x|) for a standard normal Z."""
    t = 5 / (5 + abs(x))
    return t * polynomial(2 * t - 1, _MILLS)


@inline
def normal_tail(x: float) -> tuple[float, float]:
    """P(Z > |x|) and the density at x, for a standard normal Z."""
    kernel = exp(-0.5 * x * x)
    return kernel * mills(x), kernel * (1 / math.sqrt(2 * math.pi))


@inline
def normal_quantile(u: float) -> float:
    """Acklam's rational approximation for 0 < u < 1; relative error 1.2e-9."""
    q, edge = u - 0.5, min(u, 1 - u)
    r, t = q * q, math.sqrt(-2 * log(edge))
    centre = q * polynomial(
        r, (2.506628277459239, -30.66479806614716, 138.357751867269, -275.9285104469687, 220.9460984245205,
            -39.69683028665376))  # fmt: skip
    centre_divisor = polynomial(
        r, (1.0, -13.28068155288572, 66.80131188771972, -155.6989798598866, 161.5858368580409, -54.47609879822406)
    )
    tail = polynomial(
        t, (2.938163982698783, 4.374664141464968, -2.549732539343734, -2.400758277161838, -0.3223964580411365,
            -7.784894002430293e-3))  # fmt: skip
    tail_divisor = polynomial(t, (1.0, 3.754408661907416, 2.445134137142996, 0.3224671290700398, 7.784695709041462e-3))
    tail = tail if q < 0 else -tail
    return (centre if edge > 0.02425 else tail) / (centre_divisor if edge > 0.02425 else tail_divisor)
