"""The specs that the benchmarks time."""

import tomllib
from pathlib import Path

import numpy as np

OUTCOMES = {
    "gaussian": "normal({eta}, 1)",
    "bernoulli": "bernoulli(logistic({eta}))",
    "binomial": "binomial(10, logistic({eta}))",
    "poisson": "poisson(exp({eta}))",
    "negative_binomial": "negative_binomial(exp(1 + {eta}), 2)",
    "beta": "beta(8*logistic({eta}), 8*logistic(-({eta})))",
}
# Where the link can take a mean out of its range, effects are weak and the mean lies well inside it.
LINKED_OUTCOMES = {
    ("gaussian", "log"): "normal(exp(1 + ({eta})/2), 1)",
    ("bernoulli", "log"): "bernoulli(logistic(({eta})/4 - 1))",
    ("binomial", "identity"): "binomial(10, logistic(({eta})/4))",
    ("poisson", "identity"): "poisson(exp(1.5 + ({eta})/4))",
}
FAMILIES = ("ordinal", *OUTCOMES)
PRIORS = {
    "gaussian": {"sigma": "exponential(1)"},
    "negative_binomial": {"shape": "exponential(0.5)"},
    "beta": {"phi": "gamma(2, 0.1)"},
}


def thermal(n, selection="extremes", p=3, **method):
    """One cell of the main study, asking for the mean vote at three temperatures and the slope.

    Predictors beyond its own three are standard normal, with a slope of 0.1.
    """
    spec = tomllib.loads((Path(__file__).parents[1] / "experiments/selection_bias.toml").read_text())
    spec["grid"], spec["selection"] = {"n": [n]}, {selection: spec["selection"][selection]}
    spec["methods"]["ordinal"] |= method
    spec["estimands"]["mean_vote"]["at"]["T"] = [16, 23, 30]
    del spec["estimands"]["vote_shares"]
    for name in (f"x{j}" for j in range(3, p)):
        spec["variables"] |= {
            name: "normal(0, 1)",
            "V": spec["variables"]["V"].replace(", cuts", f" + 0.1*{name}, cuts"),
        }
        spec["methods"]["ordinal"]["formula"] += f" + {name}"
        spec["estimands"]["mean_vote"]["at"][name] = 0
    return spec


def regression(family, n, p=3, link=None, categories=7, engine="auto", slopes="normal(0, 1)"):
    """One binary and p - 1 normal predictors, with the priors of `nutpie_peer`; it asks for a slope and a mean."""
    names = [f"x{j}" for j in range(p)]
    eta = " + ".join(f"{(-1) ** j * 0.8 / p**0.5:.3f}*{name}" for j, name in enumerate(names))
    cuts = np.linspace(-2, 2.4, categories - 1) * (1 if link in (None, "logit") else 0.55)
    outcome = OUTCOMES.get(family, f"ordinal({{eta}}, {cuts.round(2).tolist()}, link='{link or 'logit'}')")
    outcome = LINKED_OUTCOMES.get((family, link), outcome)
    method = {"formula": "y ~ " + " + ".join(names), "family": family, "engine": engine}
    method |= ({"link": link} if link else {}) | ({"trials": 10} if family == "binomial" else {})
    if engine != "mle":
        level = {"cuts": "normal(0, 4)"} if family == "ordinal" else {"intercept": "normal(0, 2.5)"}
        method["priors"] = {"b": slopes, **level, **PRIORS.get(family, {})}
    return {
        "seed": 1,
        "grid": {"n": [n]},
        "variables": dict.fromkeys(names, "normal(0, 1)") | {"x0": "bernoulli(0.4)", "y": outcome.format(eta=eta)},
        "methods": {"model": method},
        "estimands": {
            "slope": {"coefficient": "x0", "truth": round(0.8 / p**0.5, 3)},
            "level": {"mean": "y", "at": dict.fromkeys(names, 1)},
        },
    }


def arrays(frame, family):
    """The predictors (rows, p) and the outcome, as the peers take them."""
    return frame.filter(regex=r"^x\d").to_numpy(float), frame.y.to_numpy() - (family == "ordinal")
