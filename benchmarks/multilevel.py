"""Several group terms under `auto`: a whole replicate beside nutpie's fit, and how the cost grows with the groups.

The peer is non-centred, has the same priors, and merges equal rows. Its time is that of the better of two metrics.
"""

import tracemalloc
import warnings

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

import study
from benchmarks import nutpie_peer
from benchmarks.timing import header, milliseconds, replicate_seconds, row, times
from study.plan.plan import bind

CUTS = [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]
OUTCOMES = {
    "bernoulli": ("bernoulli(logistic({}))", {"intercept": "normal(0, 2.5)"}),
    "ordinal": (f"ordinal({{}}, {CUTS})", {"cuts": "normal(0, 4)"}),
    "gaussian": ("normal({}, 1)", {"intercept": "normal(0, 2.5)", "sigma": "exponential(1)"}),
}


def _spec(family, n, eta, terms, variables, **sections):
    outcome, priors = OUTCOMES[family]
    priors = priors | {"b": "normal(0, 1)", "sd": "exponential(1)"}
    return sections | {
        "variables": variables | {"Y": outcome.format(f"0.5*X + {eta}")},
        "grid": {"n": [n]},
        "methods": {"m": {"formula": f"Y ~ X + {terms}", "family": family, "priors": priors}},
        "estimands": {"slope": {"coefficient": "X", "truth": 0.5}},
    }


def crossed(family):
    counts, rng = {"a": 50, "b": 6, "c": 4}, np.random.default_rng(0)
    variables = {name: f"choice({list(range(count))})" for name, count in counts.items()} | {"X": "bernoulli(0.5)"}
    eta = " + ".join(f"lookup({name}, {rng.normal(0, 0.4, count).round(2).tolist()})" for name, count in counts.items())
    return _spec(family, 3000, eta, "(1 | a) + (1 | b) + (1 | c)", variables)


def nested(family, buildings=30):
    units = {
        "a": {"variables": {"_a": "normal(0, 0.5)"}},
        "b": {"within": "a", "count": "23 + poisson(10.33)", "rows": 4, "variables": {"_b": "normal(0, 1)"}},
    }
    return _spec(family, buildings, "_a + _b", "(1 | a) + (1 | b)", {"X": "normal(0, 1)"}, units=units)


def slopes(family):
    units = {"a": {"rows": 10, "variables": {"_a": "normal(0, 1)", "_s": "0.15*_a + normal(0, 0.48)"}}}
    return _spec(family, 100, "_a + _s*X", "(X | a)", {"X": "normal(0, 1)"}, units=units)


def _peer(spec):
    method, rows = spec["methods"]["m"], study.simulate(spec)
    names = [name for name in "abc" if name in rows]
    rows = rows.astype(float).groupby(["Y", "X", *names]).size().reset_index(name="counts")
    x, y, codes = (
        rows.X.to_numpy(),
        rows.Y.to_numpy(),
        [np.unique(rows[name], return_inverse=True)[1] for name in names],
    )
    has_slope = "(X |" in method["formula"]
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        sds = pm.Exponential("sd", 1, shape=len(names) + has_slope)
        scores = [pm.Normal(f"z{k}", shape=int(own.max()) + 1) for k, own in enumerate(codes)]
        eta = pm.Normal("b") * (x - x.mean()) + sum((sds[k] * z)[codes[k]] for k, z in enumerate(scores))
        if has_slope:
            cor, other = pm.Uniform("cor", -1, 1), pm.Normal("other", shape=int(codes[0].max()) + 1)
            eta += (sds[1] * (cor * scores[0] + pt.sqrt(1 - cor**2) * other))[codes[0]] * x
        if method["family"] == "ordinal":
            nutpie_peer.ordinal(eta, y.astype(int) - 1, None, len(CUTS) + 1, rows.counts.to_numpy())
        else:
            eta += pm.Normal("intercept", 0, 2.5)
            is_normal = method["family"] == "gaussian"
            outcome = pm.Normal.dist(eta, pm.Exponential("sigma", 1)) if is_normal else pm.Bernoulli.dist(logit_p=eta)
            pm.Potential("y", (rows.counts.to_numpy() * pm.logp(outcome, y)).sum())
        return nutpie.compile_pymc_model(model)


def beside_nutpie():
    header("Model", "Family", "Replicate, ms", "nutpie, ms", "Ratio", "Failed")
    models = {"50 + 6 + 4 crossed": crossed, "1,000 people in 30 buildings": nested, "Slopes of 100 people": slopes}
    for name, make in models.items():
        for family in OUTCOMES if make is crossed else ("ordinal", "gaussian"):
            ours, failed = replicate_seconds(make(family))
            model = _peer(make(family))
            peer = min(nutpie_peer.seconds(model, 1, is_low_rank=each) for each in (False, True))
            row(name, family, milliseconds(ours), milliseconds(peer), times(peer / ours), f"{failed:.1%}")


def _peak_bytes(spec):
    plan = bind(spec)
    tracemalloc.start()
    plan.compute(plan.cells[0], plan.methods, np.arange(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth():
    header("Family", "30 buildings, ms", "300, ms", "Ratio", "30 buildings, MB", "300, MB", "Ratio")
    for family in ("ordinal", "gaussian"):
        specs = nested(family), nested(family, 300)
        few, many = (replicate_seconds(spec, budget)[0] for spec, budget in zip(specs, (1, 4), strict=True))
        small, large = (_peak_bytes(spec) / 1e6 for spec in specs)
        row(
            family, *map(milliseconds, (few, many)), times(many / few), round(small), round(large), times(large / small)
        )


def main():
    beside_nutpie()
    print()
    growth()
