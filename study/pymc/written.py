"""A written log-likelihood in PyTensor. PyMC differentiates and samples it, but the density itself is ours."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from study.pymc.data import Arrays, leaf_name
from study.symbolic.terms import Term, fold

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(pt, name) for name in ("add", "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "softplus")},
    "multiply": pt.mul,
    "times": lambda a, b: pt.switch(pt.neq(a, 0), a * b, 0.0),
    "where": lambda condition, a, b: pt.switch(pt.neq(condition, 0), a, b),
    "greater": lambda a, b: pt.gt(a, b).astype("float64"),
    "at_least": lambda a, b: pt.ge(a, b).astype("float64"),
    "constant_part": disconnected_grad,
    "negative": pt.neg,
    "reciprocal": pt.reciprocal,
    "lgamma": lambda x: pt.switch(x > 0, pt.gammaln(x), np.nan),
    "logistic": pt.sigmoid,
    "log_normal_cdf": lambda x: pm.logcdf(pm.Normal.dist(), x),
}


def written_likelihood(density: Term, parameters: Any, data: Arrays) -> Any:
    """Each row's log-likelihood (rows,)."""

    def tensor(node: Term, *arguments: Any) -> Any:
        if arguments:
            return _OPERATIONS[node.operation](*arguments)
        if node.operation == "number":
            return pt.constant(node.value, dtype="float64")
        return parameters[int(node.value)] if node.operation == "unknown" else data[leaf_name(node)]

    return fold([density], {}, tensor)[density]
