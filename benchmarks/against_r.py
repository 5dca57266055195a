"""Maximum likelihood: a whole replicate, beside the R function's fit alone."""

import study
from benchmarks import r_peer
from benchmarks.timing import header, replicate_seconds, row

_ETA = "0.7*X - 0.3*Z + 0.2*W"
_VOTE = {"Y": f"ordinal({_ETA}, [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])"}
_TIME = {"_t": f"weibull(1.5, 4*exp({_ETA}))", "Y": "minimum(_t, 5)", "event": "_t < 5"}
_TIED = _TIME | {"Y": "floor(10*minimum(_t, 5))"}
_COUNT = {"Y": f"negative_binomial(exp(1 + {_ETA}), 3) * bernoulli(0.7)"}
_CENSORED = {"censored": "not event"}
_SURVIVAL = "Surv(Y, event) ~ X + Z + W, d"

# By name: the outcome, our family with its options, and the peer's package and call.
MODELS = {
    "scale": (
        _VOTE,
        {"family": "ordinal", "formula": "Y ~ X + Z + W; scale ~ Z"},
        ("ordinal", "clm(ordered(Y) ~ X + Z + W, scale = ~Z, data = d)"),
    ),
    "cs": (
        _VOTE,
        {"family": "ordinal", "formula": "Y ~ X + cs(Z) + W"},
        ("ordinal", "clm(ordered(Y) ~ X + W, nominal = ~Z, data = d)"),
    ),
    "adjacent": (_VOTE, {"family": "adjacent"}, ("VGAM", "vglm(ordered(Y) ~ X + Z + W, acat(parallel = TRUE), d)")),
    "sequential": (
        _VOTE,
        {"family": "sequential"},
        ("VGAM", "vglm(ordered(Y) ~ X + Z + W, sratio(parallel = TRUE), d)"),
    ),
    "categorical": (
        _VOTE,
        {"family": "categorical"},
        ("nnet", "multinom(factor(Y) ~ X + Z + W, d, Hess = TRUE, trace = FALSE)"),
    ),
    "zero_inflated_poisson": (_COUNT, {"family": "zero_inflated_poisson"}, ("pscl", "zeroinfl(Y ~ X + Z + W | 1, d)")),
    "zero_inflated_negative_binomial": (
        _COUNT,
        {"family": "zero_inflated_negative_binomial"},
        ("pscl", "zeroinfl(Y ~ X + Z + W | 1, d, dist = 'negbin')"),
    ),
    "weibull": (_TIME, {"family": "weibull"} | _CENSORED, ("survival", f"survreg({_SURVIVAL})")),
    "lognormal": (
        _TIME,
        {"family": "lognormal"} | _CENSORED,
        ("survival", f"survreg({_SURVIVAL}, dist = 'lognormal')"),
    ),
    "cox": (_TIME, {"family": "cox"} | _CENSORED, ("survival", f"coxph({_SURVIVAL})")),
    "cox, tied and robust": (
        _TIED,
        {"family": "cox", "se": "robust"} | _CENSORED,
        ("survival", f"coxph({_SURVIVAL}, robust = TRUE)"),
    ),
}


def spec_of(n, outcome, method):
    return {
        "grid": {"n": [n]},
        "variables": {"X": "normal(0, 1)", "Z": "bernoulli(0.5)", "W": "normal(0, 1)"} | outcome,
        "methods": {"m": {"formula": "Y ~ X + Z + W", "engine": "mle"} | method},
        "estimands": {"b": {"parameter": "2_X" if method["family"] == "categorical" else "X", "null": 0}},
    }


def main():
    header("Model", "n", "Peer", "Replicate, ms", "Peer, ms", "Ratio", "Failed")
    for name, (outcome, method, (package, call)) in MODELS.items():
        for n in (300, 10_000):
            spec = spec_of(n, outcome, method)
            ours, failed = replicate_seconds(spec, budget=1.0)
            cells = r_peer.beside(ours, package, call, study.simulate(spec))
            row(name, f"{n:,}", f"`{call.partition('(')[0]}`", *cells, f"{failed:.1%}")
