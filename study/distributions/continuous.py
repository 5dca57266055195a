"""The continuous distributions. SciPy loads its special functions only when one is first called."""

import math

import numpy as np
import scipy

from study.distributions.definition import POSITIVE, REAL, SPREAD, Continuous
from study.distributions.normal import normal, truncated_lognormal, truncated_normal
from study.distributions.rowwise import Array, Value
from study.distributions.shapes import beta, gamma, student_t
from study.jit import inline
from study.jit.special import LOG_2, LOG_ROOT_2PI, TINY, exp, log, log1p

Terms = tuple[float, float, float]  # log p less a constant, and its two derivatives by x


def _line(*_: Value) -> tuple[float, float]:
    return -math.inf, math.inf


def _half_line(*_: Value) -> tuple[float, float]:
    return 0.0, math.inf


def _sign(upper: bool) -> float:
    return -1.0 if upper else 1.0


def _log_rest(log_p: Value) -> Value:
    """log(1 − p)."""
    return np.where(log_p > -LOG_2, np.log(-np.expm1(log_p)), np.log1p(-np.exp(log_p)))


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@inline
def _normal_terms(x: float, mean: float, sd: float) -> Terms:
    """log p = -(x - mean)² / (2 sd²)."""
    z = (x - mean) / sd
    return -0.5 * z * z, -z / sd, -1 / (sd * sd)


NORMAL = Continuous(
    domains={"mean": REAL, "sd": SPREAD},
    quantile=normal,
    truncated=truncated_normal,
    mean=lambda mean, sd: mean,
    linear=("mean", "sd"),
    support=_line,
    log_tail=lambda x, upper, mean, sd: scipy.special.log_ndtr(_sign(upper) * (x - mean) / sd),
    inverse_tail=lambda log_p, upper, mean, sd: mean + _sign(upper) * sd * scipy.special.ndtri_exp(log_p),
    terms=_normal_terms,
    log_constant=lambda mean, sd: -math.log(sd) - LOG_ROOT_2PI,
)


@inline
def _half_normal_terms(x: float, sd: float) -> Terms:
    return _normal_terms(x, 0.0, sd)


def _half_normal_tail(x: Value, upper: bool, sd: Value) -> Value:
    return LOG_2 + NORMAL.log_tail(x, True, 0, sd) if upper else np.log(scipy.special.erf(x / sd / math.sqrt(2)))


def _half_normal_inverse(log_p: Value, upper: bool, sd: Value) -> Value:
    if upper:
        return NORMAL.inverse_tail(log_p - LOG_2, True, 0, sd)
    return sd * math.sqrt(2) * scipy.special.erfinv(np.exp(log_p))


HALF_NORMAL = Continuous(
    domains={"sd": SPREAD},
    quantile=lambda u, sd: np.abs(normal(0.5 - 0.5 * u, 0.0, sd)),
    mean=lambda sd: sd * math.sqrt(2 / math.pi),
    linear=("sd",),
    support=_half_line,
    log_tail=_half_normal_tail,
    inverse_tail=_half_normal_inverse,
    terms=_half_normal_terms,
    log_constant=lambda sd: LOG_2 - math.log(sd) - LOG_ROOT_2PI,
)


@inline
def _lognormal_terms(x: float, meanlog: float, sdlog: float) -> Terms:
    """log p = -(log x - meanlog)² / (2 sdlog²) - log x."""
    log_x = log(x)
    value, first, second = _normal_terms(log_x, meanlog, sdlog)
    return value - log_x if x > 0 else -np.inf, (first - 1) / x, (second - first + 1) / (x * x)


LOGNORMAL = Continuous(
    domains={"meanlog": REAL, "sdlog": SPREAD},
    quantile=lambda u, meanlog, sdlog: np.exp(normal(u, meanlog, sdlog)),
    truncated=truncated_lognormal,
    mean=lambda meanlog, sdlog: np.exp(meanlog + sdlog**2 / 2),
    support=_half_line,
    log_tail=lambda x, upper, *own: NORMAL.log_tail(np.log(x), upper, *own),
    inverse_tail=lambda log_p, upper, *own: np.exp(NORMAL.inverse_tail(log_p, upper, *own)),
    terms=_lognormal_terms,
    log_constant=NORMAL.log_constant,
)


@inline
def _student_terms(x: float, df: float, location: float, scale: float) -> Terms:
    """log p = -(df + 1) / 2 × log(1 + (x - location)² / (df scale²))."""
    gap, width = x - location, df * scale * scale
    total = width + gap * gap
    value = -0.5 * (df + 1) * log1p(gap * gap / width)
    return value, -(df + 1) * gap / total, -(df + 1) * (width - gap * gap) / (total * total)


def _student_inverse(log_p: Value, upper: bool, df: Value, location: Value, scale: Value) -> Value:
    return location + _sign(upper) * scale * scipy.special.stdtrit(df, np.exp(log_p))


STUDENT_T = Continuous(
    domains={"df": POSITIVE, "location": REAL, "scale": SPREAD},
    defaults={"location": 0.0, "scale": 1.0},
    quantile=student_t,
    mean=lambda df, location, scale: np.where(df > 1, location, np.nan),
    linear=("location", "scale"),
    support=_line,
    log_tail=lambda x, upper, df, location, scale: np.log(
        scipy.special.stdtr(df, _sign(upper) * (x - location) / scale)
    ),
    inverse_tail=_student_inverse,
    terms=_student_terms,
    log_constant=lambda df, location, scale: -_log_beta(df / 2, 0.5) - math.log(scale * math.sqrt(df)),
)


@inline
def _cauchy_terms(x: float, location: float, scale: float) -> Terms:
    return _student_terms(x, 1.0, location, scale)


CAUCHY = Continuous(
    domains={"location": REAL, "scale": SPREAD},
    quantile=lambda u, location, scale: location - scale / np.tan(np.pi * u),
    mean=lambda location, scale: np.nan * location,
    support=_line,
    log_tail=lambda x, upper, location, scale: np.log(np.arctan2(scale, _sign(upper) * (location - x)) / np.pi),
    inverse_tail=lambda log_p, upper, location, scale: location - _sign(upper) * scale / np.tan(np.pi * np.exp(log_p)),
    terms=_cauchy_terms,
    log_constant=lambda location, scale: -math.log(math.pi * scale),
)


@inline
def _uniform_terms(x: float, lower: float, upper: float) -> Terms:
    return 0.0, 0.0, 0.0


def _uniform(u: Array, lower: Value, upper: Value) -> Array:
    return lower + u * np.where(upper >= lower, upper - lower, np.nan)


UNIFORM = Continuous(
    domains={"lower": REAL, "upper": REAL},
    quantile=_uniform,
    mean=lambda lower, upper: np.where(upper >= lower, (lower + upper) / 2, np.nan),
    linear=("lower", "upper"),
    support=lambda lower, upper: (lower, upper),
    log_tail=lambda x, upper, a, b: np.log((b - x if upper else x - a) / (b - a)),
    inverse_tail=lambda log_p, upper, a, b: (b if upper else a) + _sign(upper) * np.exp(log_p) * (b - a),
    terms=_uniform_terms,
    log_constant=lambda lower, upper: -math.log(upper - lower),
)


@inline
def _power_terms(x: float, power: float) -> Terms:
    """power × log x, which is 0 at x = 0 if the power is 0."""
    x = max(x, TINY)
    return power * log(x), power / x, -power / x / x if power != 0 else 0.0


@inline
def _weibull_terms(x: float, shape: float, scale: float) -> Terms:
    """log p = (shape - 1) log x - (x / scale)^shape."""
    value, first, second = _power_terms(x, shape - 1)
    hazard = exp(shape * log(max(x / scale, TINY)))
    return value - hazard, first - shape * hazard / x, second - shape * (shape - 1) * hazard / (x * x)


def _hazard_tail(hazard: Value, upper: bool) -> Value:
    return -hazard if upper else _log_rest(-hazard)


def _hazard(log_p: Value, upper: bool) -> Value:
    return -log_p if upper else -_log_rest(log_p)


WEIBULL = Continuous(
    domains={"shape": POSITIVE, "scale": POSITIVE},
    quantile=lambda u, shape, scale: scale * (-np.log1p(-u)) ** (1 / shape),
    mean=lambda shape, scale: scale * scipy.special.gamma(1 + 1 / shape),
    linear=("scale",),
    support=_half_line,
    log_tail=lambda x, upper, shape, scale: _hazard_tail((x / scale) ** shape, upper),
    inverse_tail=lambda log_p, upper, shape, scale: scale * _hazard(log_p, upper) ** (1 / shape),
    terms=_weibull_terms,
    log_constant=lambda shape, scale: math.log(shape) - shape * math.log(scale),
)


@inline
def _exponential_terms(x: float, rate: float) -> Terms:
    """log p = -rate x."""
    return -rate * x, -rate, 0.0


EXPONENTIAL = Continuous(
    domains={"rate": POSITIVE},
    quantile=lambda u, rate: np.log1p(-u) / -rate,
    mean=lambda rate: 1 / rate,
    support=_half_line,
    log_tail=lambda x, upper, rate: _hazard_tail(rate * x, upper),
    inverse_tail=lambda log_p, upper, rate: _hazard(log_p, upper) / rate,
    terms=_exponential_terms,
    log_constant=math.log,
)


@inline
def _gamma_terms(x: float, shape: float, rate: float) -> Terms:
    """log p = (shape - 1) log x - rate x."""
    value, first, second = _power_terms(x, shape - 1)
    return value - rate * x, first - rate, second


def _gamma_tail(x: Value, upper: bool, shape: Value, rate: Value) -> Value:
    return np.log((scipy.special.gammaincc if upper else scipy.special.gammainc)(shape, rate * x))


def _gamma_inverse(log_p: Value, upper: bool, shape: Value, rate: Value) -> Value:
    return (scipy.special.gammainccinv if upper else scipy.special.gammaincinv)(shape, np.exp(log_p)) / rate


GAMMA = Continuous(
    domains={"shape": POSITIVE, "rate": POSITIVE},
    quantile=gamma,
    mean=lambda shape, rate: shape / rate,
    linear=("shape",),
    support=_half_line,
    log_tail=_gamma_tail,
    inverse_tail=_gamma_inverse,
    terms=_gamma_terms,
    log_constant=lambda shape, rate: shape * math.log(rate) - math.lgamma(shape),
)


@inline
def _beta_terms(x: float, a: float, b: float) -> Terms:
    """log p = (a - 1) log x + (b - 1) log(1 - x)."""
    left, right = _power_terms(x, a - 1), _power_terms(1 - x, b - 1)
    return left[0] + right[0], left[1] - right[1], left[2] + right[2]


def _beta_tail(x: Value, upper: bool, a: Value, b: Value) -> Value:
    return np.log(scipy.special.betainc(b, a, 1 - x) if upper else scipy.special.betainc(a, b, x))


def _beta_inverse(log_p: Value, upper: bool, a: Value, b: Value) -> Value:
    return (scipy.special.betainccinv if upper else scipy.special.betaincinv)(a, b, np.exp(log_p))


BETA = Continuous(
    domains={"a": POSITIVE, "b": POSITIVE},
    quantile=beta,
    mean=lambda a, b: a / (a + b),
    support=lambda a, b: (0.0, 1.0),
    log_tail=_beta_tail,
    inverse_tail=_beta_inverse,
    terms=_beta_terms,
    log_constant=lambda a, b: -_log_beta(a, b),
)

CONTINUOUS = {
    "normal": NORMAL,
    "lognormal": LOGNORMAL,
    "student_t": STUDENT_T,
    "cauchy": CAUCHY,
    "uniform": UNIFORM,
    "half_normal": HALF_NORMAL,
    "exponential": EXPONENTIAL,
    "gamma": GAMMA,
    "beta": BETA,
    "weibull": WEIBULL,
}
