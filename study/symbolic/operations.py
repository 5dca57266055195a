"""What each operation of a term computes: in a kernel, and on NumPy's arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from study.jit import inline, special
from study.symbolic.terms import Term, ordered


@inline
def _exp(x: float) -> float:
    return 0.0 if x < -700 else np.inf if x > 700 else special.exp(x)


@inline
def _log(x: float) -> float:
    outside = x if x > 0 else -np.inf if x >= 0 else np.nan
    return special.log(x) if (x > 0) & (x < np.inf) else outside


@inline
def _log1p(x: float) -> float:
    return special.log1p(x) if (x > -1) & (x < np.inf) else x if x > 0 else -np.inf if x == -1 else np.nan


@inline
def _logistic(x: float) -> float:
    """1 / (1 + e⁻ˣ)."""
    odds = special.exp(-abs(x))
    return (1.0 if x > 0 else odds) / (1 + odds)


@inline
def _softplus(x: float) -> float:
    """log(1 + eˣ)."""
    return 0.5 * (x + abs(x)) + special.log(1 + special.exp(-abs(x)))


@inline
def _log_normal_cdf(x: float) -> float:
    """log Φ(x), by Mills' ratio."""
    ratio = special.mills(x)
    is_low = x < 0
    return _log(ratio if is_low else 1 - ratio * special.exp(-0.5 * x * x)) - (0.5 * x * x if is_low else 0.0)


@inline
def _inverse_mills(x: float) -> float:
    """φ(x) / Φ(x)."""
    ratio = special.mills(x)
    kernel = special.exp(-0.5 * x * x)
    return (1.0 if x < 0 else kernel) / (ratio if x < 0 else 1 - ratio * kernel) / math.sqrt(2 * math.pi)


@inline
def _lgamma(x: float) -> float:
    return special.lgamma(x) if x > 0 else np.nan


_FUNCTIONS = (_exp, _log, _log1p, _logistic, _softplus, _log_normal_cdf, _inverse_mills, _lgamma)
NAMESPACE = {"math": math, "np": np, "special": special} | {each.__name__: each for each in _FUNCTIONS}

# Each operation's source, in which the names are those of NAMESPACE, and its function of arrays.
OPERATIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": ("{} + {}", np.add),
    "multiply": ("{} * {}", np.multiply),
    "times": ("{0} * {1} if {0} != 0 else 0.0", lambda a, b: np.where(a != 0, a * b, 0.0)),
    "where": ("{1} if {0} != 0 else {2}", lambda condition, a, b: np.where(condition != 0, a, b)),
    "greater": ("1.0 if {} > {} else 0.0", lambda a, b: 1.0 * (a > b)),
    "at_least": ("1.0 if {} >= {} else 0.0", lambda a, b: 1.0 * (a >= b)),
    "constant_part": ("{}", np.positive),
    "negative": ("-{}", np.negative),
    "reciprocal": ("1 / {}", lambda x: np.divide(1.0, x)),
    "exp": ("_exp({})", np.exp),
    "expm1": ("special.expm1({})", np.expm1),
    "log": ("_log({})", np.log),
    "log1p": ("_log1p({})", np.log1p),
    "floor": ("np.floor({})", np.floor),
    "sqrt": ("math.sqrt({})", np.sqrt),
    "sin": ("math.sin({})", np.sin),
    "cos": ("math.cos({})", np.cos),
    "lgamma": ("_lgamma({})", lambda x: np.where(x > 0, scipy.special.gammaln(x), np.nan)),
    "digamma": ("special.polygammas({})[0]", lambda x: scipy.special.digamma(x)),
    "trigamma": ("special.polygammas({})[1]", lambda x: scipy.special.polygamma(1, x)),
    "logistic": ("_logistic({})", lambda x: scipy.special.expit(x)),
    "softplus": ("_softplus({})", lambda x: np.logaddexp(0, x)),
    "log_normal_cdf": ("_log_normal_cdf({})", lambda x: scipy.special.log_ndtr(x)),
    "inverse_mills": ("_inverse_mills({})", lambda x: math.sqrt(2 / math.pi) / scipy.special.erfcx(-x / math.sqrt(2))),
}


def evaluate(roots: Sequence[Term], leaves: Mapping[Term, Any]) -> list[Any]:
    """The roots' values, given those of their leaves as numbers or as arrays that broadcast."""
    if all(root in leaves for root in roots):
        return [leaves[root] for root in roots]
    found = dict(leaves)
    nodes = [node for node in ordered(roots, leaves) if node not in leaves]
    last_reader = {each: node for node in nodes for each in node.arguments} | dict.fromkeys(roots)
    with np.errstate(all="ignore"):
        for node in nodes:
            arguments = [found[each] for each in node.arguments]
            found[node] = OPERATIONS[node.operation][1](*arguments) if arguments else np.float64(node.value)
            for each in node.arguments:
                if last_reader[each] is node:  # so memory holds a few arrays, and not one for each operation
                    found.pop(each, None)
    return [found[root] for root in roots]
