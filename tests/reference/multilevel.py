"""Thirty data sets for models with group terms, with 3 to 1,000 groups and SDs from 0 to 3.

`python -m tests.reference.multilevel` stores the limits of long NUTS runs of a PyMC model, for each case that has
none yet. Cases of one design share a compiled model.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import study
from study.fitted.bound_data import bind_keywords
from study.inference.chains.nutpie import CAREFUL, NutsSettings, run_nutpie
from study.inference.gate import LIMIT_ERROR, limit_error
from study.posterior.draws import convergence

FILE = Path(__file__).with_suffix(".json")
CUTS = np.array([-2.0, -0.6, 0.6, 2.0])


class Case(NamedTuple):
    """`counts` has the numbers of groups of a, b and c, and `sds` those of the effects in the formula's order."""

    family: str
    formula: str
    counts: tuple[int, ...]
    rows: int
    sds: tuple[float, ...]

    @property
    def name(self):
        return f"{self.family}, {self.formula}, groups {self.counts}, {self.rows} rows, SDs {self.sds}"

    @property
    def options(self):
        return {"family": self.family} | ({"categories": [0, 1, 2, 3, 4]} if self.family == "ordinal" else {})

    def frame(self):
        rng, n = np.random.default_rng([self.rows, *self.counts, *(round(100 * sd) for sd in self.sds)]), self.rows
        data = {"x": rng.normal(size=n), "z": rng.integers(2, size=n) - 0.5}
        for name, count in zip("abc", self.counts, strict=False):
            data[name] = rng.permutation(np.r_[np.arange(count), rng.integers(count, size=n - count)])
        if "a/b" in self.formula:
            data["a"] = data["b"] % self.counts[0]
        slopes = [name for name in "xz" if name in self.formula.partition("(")[2]]
        effects = [("a", 1.0), *(("a", data[name]) for name in slopes), *((g, 1.0) for g in "bc" if g in data)]
        eta, shared = 0.3 + 0.6 * data["x"], rng.normal(size=self.counts[0])
        for (group, column), sd in zip(effects, self.sds, strict=True):
            own = rng.normal(size=data[group].max() + 1)
            eta += sd * column * (0.7 * own + 0.71 * shared if group == "a" else own)[data[group]]
        outcomes = {
            "gaussian": lambda: eta + rng.normal(size=n),
            "ordinal": lambda: np.searchsorted(CUTS, eta + rng.logistic(size=n)),
            "bernoulli": lambda: 1 * (rng.random(n) < special.expit(eta)),
            "negative_binomial": lambda: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
        }
        return pd.DataFrame(data | {"y": outcomes[self.family]()})


_THREE, _TWO, _NESTED = "y ~ x + (1 | a) + (1 | b) + (1 | c)", "y ~ x + (1 | a) + (1 | b)", "y ~ x + (1 | a/b)"
_DESIGNS = {
    ("ordinal", _THREE, (20, 6, 3)): [(300, 0.5, 0.3, 0.3), (200, 0, 0, 0), (150, 3, 1, 0), (400, 1, 0, 3)],
    ("bernoulli", _TWO, (24, 12)): [(288, 1, 0.5), (200, 0, 1), (288, 3, 0), (150, 2, 2)],
    ("gaussian", _THREE, (20, 6, 3)): [(200, 0.5, 0.3, 0.3), (60, 0, 0, 0), (100, 3, 0, 1)],
    ("ordinal", _NESTED, (5, 40)): [(200, 0.5, 1), (120, 0, 3), (160, 2, 0)],
    ("ordinal", "y ~ x + (x | a)", (40,)): [(400, 1, 0.5), (240, 1, 0), (240, 3, 1.5), (160, 0, 0)],
    ("gaussian", "y ~ x + z + (x + z | a) + (1 | b)", (12, 4)): [
        (200, 1, 0.5, 1, 0.5),
        (100, 0, 0, 0, 0),
        (120, 3, 0.2, 0, 1),
    ],
    ("negative_binomial", "y ~ x + (x || a)", (8,)): [(160, 0.5, 0.3), (80, 0, 0), (120, 1.5, 0.1)],
    ("bernoulli", _NESTED, (3, 12)): [(120, 0.5, 1), (60, 3, 1)],
    ("gaussian", _NESTED, (30, 1000)): [(2000, 0.5, 1), (2000, 0.2, 0)],
    ("ordinal", _NESTED, (30, 1000)): [(2500, 0.5, 1), (2500, 0, 3)],
}
CASES = [Case(*design, rows, tuple(sds)) for design, each in _DESIGNS.items() for rows, *sds in each]


def gaps_of(case):
    """How far the limits (2, d) of a fit with 1,000 draws lie from the stored ones, in posterior SDs."""
    stored, frame = json.loads(FILE.read_text())[case.name], case.frame()
    assert np.isclose(frame.y.sum(), stored["total"])
    found = study.fit(case.formula, frame, draws=1000, seed=0, **case.options).summary()
    return np.array([(found[side] - stored[side]) / stored["sd"] for side in ("lower", "upper")])


@cache
def _marginal_model(widths, counts, p):
    """A gaussian model with the effects integrated out, since chains cannot follow the funnel of three or four groups
    far enough. Only the first term has slopes. The coefficients are drawn given the rest."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    size, k = int(np.dot(widths, counts)) + p, widths[0]
    shapes = {"products": (size + 1, size + 1), "n": (), "rates": (1 + sum(widths),), "scales": (p,)}
    with pm.Model() as model:
        products, n, rates, scales = (pm.Data(name, np.ones(shape), shape=shape) for name, shape in shapes.items())
        sds, factor = pm.Exponential("sds", rates, shape=1 + sum(widths)), pt.eye(1)
        if k > 1:
            packed = pm.LKJCholeskyCov("L", eta=1, n=k, sd_dist=pm.LogNormal.dist(0, 0.2, shape=k), compute_corr=False)
            factor = pm.expand_packed_triangular(k, packed)
            factor /= pt.sqrt((factor**2).sum(axis=1, keepdims=True))
        rest = pt.concatenate([*(sds[k + t] * pt.ones(count) for t, count in enumerate(counts) if t), scales])
        root = pt.linalg.block_diag(pt.linalg.kron(pt.eye(counts[0]), sds[1 : k + 1, None] * factor), pt.diag(rest))
        root /= sds[0]
        lower = pt.linalg.cholesky(root.T @ products[:-1, :-1] @ root + pt.eye(size))
        fitted = pt.linalg.solve_triangular(lower, root.T @ products[:-1, -1] / sds[0], lower=True)
        squares = products[-1, -1] / sds[0] ** 2 - fitted @ fitted
        pm.Potential("y", -n * pt.log(sds[0]) - pt.log(pt.diag(lower)).sum() - squares / 2)
        beta = scales * pt.linalg.solve_triangular(
            lower[-p:, -p:].T, fitted[-p:] + pm.Normal("e", shape=p), lower=False
        )
        pm.Deterministic("theta", pt.concatenate([beta, sds, (factor @ factor.T)[np.triu_indices(k, 1)]]))
    return nutpie.compile_pymc_model(model, var_names=["theta"])


def _marginal_chains(sample, frame):
    groups, priors, p = sample.model.groups, [each.arguments for each in sample.resolved_priors], sample.means.size + 1
    columns = frame.assign(Intercept=1.0)
    z = [
        np.eye(frame[g.label].max() + 1)[frame[g.label], :, None] * columns[g.effects].to_numpy()[:, None]
        for g in groups
    ]
    x = columns[sample.model.names[:p]].to_numpy() - np.r_[0, sample.means[0]]
    design = np.column_stack([*(each.reshape(len(x), -1) for each in z), x, frame.y - priors[0]["mean"]])
    model = _marginal_model(tuple(each.shape[2] for each in z), tuple(each.shape[1] for each in z), p).with_data(
        products=design.T @ design,
        n=np.array(float(len(x))),
        rates=np.array([each["rate"] for each in priors if "rate" in each]),
        scales=np.array([each["sd"] for each in priors[:p]]),
    )
    chains, divergences = run_nutpie(model, NutsSettings(400, 0.85, 1, 1), 4000, 1)
    chains[0] += priors[0]["mean"] - np.tensordot(sample.means[0], chains[1:p], 1)
    return chains, divergences


def _chains(case, sample, frame):
    """Those of the engine `pymc` are run again if they diverge: with shorter steps, and then centred otherwise."""
    from study.pymc.engine import chains_of

    is_small = case.rows < 1000
    if is_small and case.family == "gaussian":
        return _marginal_chains(sample, frame)
    first = (NutsSettings(600, 0.95, 1, 1, True), 6400) if is_small else (NutsSettings(600, 0.8, 1, 1), 3200)
    for settings, length in (first, (NutsSettings(600, 0.997, 1, 1, True), 4800), (CAREFUL[2], 4800)):
        trace = chains_of(sample)(settings, length, 1)
        if trace.divergences <= 15:
            break
    return trace


def _by_pymc(case):
    import nutpie
    import pymc

    from study.pymc.compiling import quietly

    frame = case.frame()
    with quietly():
        chains, divergences = _chains(case, bind_keywords(case.formula, frame, case.options).sample, frame)
    draws = chains.reshape(len(chains), -1)
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=1)
    rhat, ess = convergence(chains)
    error = LIMIT_ERROR * limit_error(draws, np.full(draws.shape[1], 1 / draws.shape[1]), 1, 0.95)
    numbers = {"lower": lower, "upper": upper, "sd": draws.std(axis=1), "rhat": rhat, "ess": ess, "error": error}
    about = {"total": float(frame.y.sum()), "draws": draws.shape[1], "divergences": divergences}
    versions = {"pymc": pymc.__version__, "nutpie": nutpie.__version__}
    return {name: np.round(values, 5).tolist() for name, values in numbers.items()} | about | versions


if __name__ == "__main__":
    stored = json.loads(FILE.read_text()) if FILE.exists() else {}
    for case in CASES:
        if case.name not in stored:
            stored[case.name] = _by_pymc(case)
            lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in stored.items())
            FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
