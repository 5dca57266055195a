"""The features that the crossing test crosses, and which choices of them make a model that is right.

To join a new feature: add its levels to FEATURES, say in `is_right` what it needs, and write it in `specs.py`.
"""

import itertools
import random
from types import SimpleNamespace

COMPILED = "adjacent sequential categorical student gamma lognormal weibull zero_inflated_poisson".split()  # noqa: SIM905
COMPILED += ["zero_inflated_negative_binomial", "cox"]
SECOND = {
    **dict.fromkeys(("gaussian", "student", "lognormal"), "sigma"),
    **dict.fromkeys(("negative_binomial", "gamma", "weibull"), "shape"),
    **dict.fromkeys(("zero_inflated_poisson", "zero_inflated_negative_binomial"), "zero"),
    "beta": "phi",
    "ordinal": "scale",
}
ORDERED = ("ordinal", "adjacent", "sequential")
FEATURES = {
    "family": ["gaussian", "bernoulli", "binomial", "poisson", "negative_binomial", "beta", "ordinal", *COMPILED],
    # "second": a formula for the family's second parameter. "curve": a spline of X.
    "model": ["formula", "written", "second", "cs", "curve", "censored", "vector"],
    "link": ["default", "other"],
    "engine": ["mle", "auto", "laplace", "grid"],
    # "shared": only predictors are alike within a unit. "cluster": outcomes too, under cluster-robust errors.
    "units": ["none", "shared", "cluster", "group_term"],
    # "nested", "crossed": a second kind of unit. "slope": a unit's own slope.
    "sizes": ["fixed", "varied", "informative", "visits", "nested", "crossed", "slope"],
    "selection": ["random", "predictor", "class", "outcome", "strata", "strata_and_weight", "pairs", "case_control"],
    "observed": ["all", "outcome", "class", "predictor", "not_at_random"],
    "population": ["infinite", "finite", "file", "file_outcome"],
    "weights": ["none", "design", "expression", "response", "margins", "recorded"],
    "treatment": ["bernoulli", "assign", "recoded"],
    "extra": ["none", "robust", "drawn", "misclassified", "cr2", "ml"],
}
# The levels that each set of specs brings in, to meet those of the sets before it. The first has all the others.
SETS = {
    "plain": [],
    "compiled": [*COMPILED, "written", "second", "cs", "curve", "censored"],
    "multilevel": ["nested", "crossed", "slope", "vector", "cr2", "ml"],
}
_POOL = 1500
CATEGORICAL = ("bernoulli", "categorical", *ORDERED)


def has_log_link(c):
    return c.family in ("poisson", "negative_binomial") or (c.family, c.link) == ("gaussian", "other")


def is_right(c):
    """Whether the method that these choices make is consistent for the process that they make."""
    on_outcome = c.selection in ("outcome", "case_control")
    by_weight = c.selection in ("predictor", "class", "outcome", "strata_and_weight")
    weighted = c.weights in ("design", "expression", "response", "margins")
    needs = [
        (c.model == "written", c.units != "group_term" and c.weights != "recorded" and c.extra != "misclassified"),
        (c.model == "written", c.family not in COMPILED),
        (c.model == "second", c.family in SECOND),
        (c.model == "cs", c.family in ORDERED),
        (c.model == "censored", c.family in ("gaussian", "lognormal", "weibull", "cox")),
        # Its limit is a variable of the process, and the whole outcome is hidden.
        (c.model == "censored", c.population != "file_outcome"),
        (c.model in ("second", "cs", "curve"), c.engine != "grid" and c.treatment != "recoded"),
        (c.family in ("categorical", "cox"), c.units != "group_term"),
        (c.family == "cox", c.engine == "mle" and c.model in ("formula", "censored", "vector")),
        (c.units == "none", c.sizes == "fixed"),
        (c.sizes in ("crossed", "slope"), c.units == "group_term"),
        (c.sizes == "slope" and c.family == "beta", c.link == "default"),  # or some rows' means round to 1
        (c.model == "vector", c.engine != "grid" and not c.population.startswith("file")),
        (c.extra in ("cr2", "ml"), (c.family, c.link, c.engine) == ("gaussian", "default", "mle")),
        (c.extra == "cr2", c.units == "cluster" and c.weights == "none" and c.model in ("formula", "curve", "vector")),
        (c.extra == "ml", c.units == "group_term"),
        (c.population.startswith("file"), c.units == "none"),  # a file has no units
        (c.population == "file_outcome", c.extra in ("none", "robust") and c.treatment != "assign"),
        (c.engine == "grid", c.family in ("bernoulli", "binomial", "poisson") and c.sizes != "visits"),
        (c.extra == "robust", c.engine == "mle" and c.units != "cluster"),
        (c.extra == "misclassified", c.family in CATEGORICAL and c.weights != "recorded"),
        (on_outcome, c.weights in ("design", "expression", "response", "recorded") and c.treatment != "assign"),
        (c.selection == "case_control", c.weights == "design" and c.units == "none"),
        (c.selection == "pairs", c.weights in ("none", "design")),
        (c.weights == "expression", c.selection != "random"),
        # Without replacement, the chance of inclusion is not in proportion to the scheme's weight.
        (c.weights in ("expression", "response") and by_weight, c.population == "infinite"),
        (c.weights == "recorded" and on_outcome, c.population == "infinite"),
        # A row whose outcome is missing has no weight that is an expression of the outcome.
        (c.weights == "expression" and on_outcome, c.observed in ("all", "predictor")),
        (c.weights == "response", c.observed in ("outcome", "class")),
        (c.weights == "margins", c.selection in ("random", "class", "strata")),
        (c.weights == "recorded", c.family in CATEGORICAL and c.units in ("none", "shared")),
        (c.weights == "recorded", (c.selection == "outcome") != (c.observed == "not_at_random")),
        (c.observed == "not_at_random", c.weights == "recorded"),
        (c.units == "cluster", c.engine == "mle" or weighted),
        # With a normal approximation to log(sd), the mean exp(η + sd² / 2) has no posterior moments.
        (c.units == "group_term" and c.engine == "laplace", not has_log_link(c)),
        (c.units == "group_term", c.selection not in ("outcome",) and c.extra != "misclassified"),
    ]
    return all(holds for applies, holds in needs if applies)


def _pairs(choice, new):
    pairs = itertools.combinations(vars(choice).items(), 2)
    return {pair for pair in pairs if not new or any(level in new for _, level in pair)}


def _draw(rng, kind):
    later = {level for levels in list(SETS.values())[list(SETS).index(kind) + 1 :] for level in levels}
    features = {name: [level for level in levels if level not in later] for name, levels in FEATURES.items()}
    while True:
        choice = SimpleNamespace(**{name: rng.choice(levels) for name, levels in features.items()})
        if _pairs(choice, SETS[kind]) and is_right(choice):
            return choice


def crossing(seed, count, accepts, kind):
    """Choices for one of the SETS, for which `accepts` is true: at least `count`, and enough for every pair of levels
    to meet that some accepted choice among the many drawn has.

    Each is the one that brings most pairs together that have met least so far.
    """
    rng, chosen = random.Random(seed), []
    pool = [(choice, _pairs(choice, SETS[kind])) for choice in (_draw(rng, kind) for _ in range(_POOL))]
    met = dict.fromkeys(set().union(*(pairs for _, pairs in pool)), 0)
    while pool:
        best = max(range(len(pool)), key=lambda i: sum(8.0 ** -met[pair] for pair in pool[i][1]))
        choice, pairs = pool.pop(best)
        if accepts(choice):
            chosen.append(choice)
            met |= {pair: met[pair] + 1 for pair in pairs}
        if len(chosen) >= count:
            pool = [(choice, pairs) for choice, pairs in pool if not all(map(met.get, pairs))]
    return chosen
