"""`mle` with group terms: a whole replicate beside R's fit, and the growth of a nested model's time and memory."""

import tracemalloc

import numpy as np

import study
from benchmarks import r_peer
from benchmarks.timing import best_seconds, header, milliseconds, replicate_seconds, row, times
from study.plan.plan import bind

_EFFECTS = {"_a": "normal(0, 0.7)", "_s": "normal(0, 0.4)", "Z": "assign(0.5)"}
_OTHERS = {"_b": "normal(0, 0.5)", "_t": "normal(0, 0.3)"}
_OUTCOMES = {
    "gaussian": "{} + normal(0, 1)",
    "bernoulli": "bernoulli(logistic({}))",
    "ordinal": "ordinal({}, [-1.5, -0.5, 0.5, 1.5])",
}
_PEERS = {
    "gaussian": ("lmerTest", "lmer(Y ~ {}, d)"),
    "bernoulli": ("lme4", "glmer(Y ~ {}, d, binomial)"),
    "ordinal": ("ordinal", "clmm(ordered(Y) ~ {}, data = transform(d, g = factor(g), h = factor(h)))"),
}
_ONE = {"g": {"rows": 10, "variables": _EFFECTS}}
_NESTED = {"g": {"variables": _EFFECTS}, "h": {"within": "g", "count": 5, "rows": 4, "variables": _OTHERS}}
_CROSSED = {"g": {"variables": _EFFECTS}, "h": {"crossed": "g", "count": 24, "variables": _OTHERS}}
# By name: the units, their number, their part of the predictor, the group terms, and the families.
DESIGNS = {
    "12 clusters": (_ONE, 12, "_a", "(1 | g)", ["gaussian"]),
    "100 clusters": (_ONE, 100, "_a", "(1 | g)", ["gaussian"]),
    "30 slopes": (_ONE, 30, "_a + _s*X", "(1 + X | g)", list(_OUTCOMES)),
    "150 within 30": (_NESTED, 30, "_a + _b", "(1 | g) + (1 | h)", list(_OUTCOMES)),
    "24 by 24": (_CROSSED, 24, "_a + _b", "(1 | g) + (1 | h)", list(_OUTCOMES)),
    "24 by 24 slopes": (_CROSSED, 24, "_a + _b + (_s + _t)*X", "(1 + X | g) + (1 + X | h)", ["gaussian", "bernoulli"]),
}


def spec_of(units, n, effects, terms, family):
    return {
        "grid": {"n": [n]},
        "units": units,
        "variables": {"X": "normal(0, 1)", "Y": _OUTCOMES[family].format(f"0.5*X + 0.3*Z + {effects}")},
        "methods": {"m": {"formula": f"Y ~ X + Z + {terms}", "family": family, "engine": "mle"}},
        "estimands": {"b": {"coefficient": "Z", "null": 0}},
    }


def peers():
    header("Groups", "Family", "Peer", "Replicate, ms", "Peer, ms", "Ratio", "Failed")
    for name, (units, n, effects, terms, families) in DESIGNS.items():
        for family in families:
            spec, (package, call) = spec_of(units, n, effects, terms, family), _PEERS[family]
            ours, failed = replicate_seconds(spec, budget=1.0)
            rows = study.simulate(spec)
            cells = r_peer.beside(ours, package, call.format(f"X + Z + {terms}"), rows.assign(h=rows.get("h", 0)))
            row(name, family, f"`{call.partition('(')[0]}`", *cells, f"{failed:.1%}")


def _cost(spec):
    """The seconds and the peak bytes of a replicate."""
    plan = bind(spec)

    def job():
        plan.compute(plan.cells[0], plan.methods, np.arange(1))

    seconds = best_seconds(job, budget=1.0)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def growth():
    header("Family", "Inner groups", "Replicate, ms", "Ten times the groups, ms", "Time", "Memory")
    for family in ("gaussian", "ordinal"):
        costs = {n: _cost(spec_of(_NESTED, n, "_a + _b", "(1 | g) + (1 | h)", family)) for n in (30, 300, 3000)}
        for n in (30, 300):
            (before, small), (after, large) = costs[n], costs[10 * n]
            row(
                family,
                f"{5 * n:,}",
                milliseconds(before),
                milliseconds(after),
                times(after / before),
                times(large / small),
            )


def main():
    peers()
    print()
    growth()
