"""Thirty data sets for models with group terms, with 3 to 1,000 groups and SDs from 0 to 3.

`python -m tests.reference.multilevel` stores the limits of long NUTS runs of the PyMC model, for each case that has
none yet. Cases of one design share a compiled model.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import study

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


def _by_pymc(case):
    import nutpie
    import pymc

    from study.fitted.bound_data import bind_keywords
    from study.inference.chains.nutpie import NutsSettings
    from study.inference.gate import LIMIT_ERROR, limit_error
    from study.posterior.draws import convergence
    from study.pymc.compiling import quietly
    from study.pymc.engine import chains_of

    frame, is_small = case.frame(), case.rows < 1000
    sample = bind_keywords(case.formula, frame, case.options).sample
    with quietly():
        for acceptance, length in ((0.95, 6400) if is_small else (0.8, 3200), (0.997, 4800)):
            settings = NutsSettings(600, acceptance, 1, 1, is_low_rank=is_small)
            chains, divergences = chains_of(sample)(settings, length, 1)
            if divergences <= 15:
                break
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
