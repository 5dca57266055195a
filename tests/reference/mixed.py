"""Data sets with groups, and what R makes of them. `python -m tests.reference.mixed` writes mixed.json; it needs R with
lmerTest, ordinal, estimatr and jsonlite, as the `Rscript` on the path or RSCRIPT."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

HERE = Path(__file__).parent


def rows_of(seed, family="gaussian", n=400, g=20, h=8, nested=False, sds=(0.8, 0.5, 0.6), cor=0.3, balanced=False):
    """The groups g have an intercept and a slope of x, and the groups h an intercept, with those `sds`. z is g's."""
    rng = np.random.default_rng(seed)
    own = np.arange(n) % g if balanced else rng.choice(g, n, p=rng.dirichlet(np.full(g, 2.0)))
    other = own % h if nested else np.arange(n) // g % h if balanced else rng.integers(h, size=n)
    x, w, u = rng.normal(size=n), rng.integers(2, size=n), rng.normal(size=(2, g))
    slopes = sds[1] * (cor * u[0] + np.sqrt(1 - cor**2) * u[1])
    eta = (0.5 + slopes[own]) * x + 0.4 * (own % 2) - 0.3 * w + sds[0] * u[0, own] + sds[2] * rng.normal(size=h)[other]
    trials = rng.integers(1, 9, size=n)
    y = {
        "gaussian": lambda: eta + rng.normal(size=n),
        "bernoulli": lambda: rng.binomial(1, special.expit(eta)),
        "binomial": lambda: rng.binomial(trials, special.expit(eta)),
        "poisson": lambda: rng.poisson(trials * np.exp(eta / 2)),
        "ordinal": lambda: 1 + np.searchsorted([-1.5, -0.3, 0.7, 2], eta + rng.logistic(size=n)),
    }[family]()
    return pd.DataFrame({"y": y, "x": x, "w": w, "z": own % 2, "g": own, "h": other, "m": trials})


def awkward(seed):
    """A formula and gaussian rows with few or tiny groups, SDs near 0, correlations near ±1, or slopes in odd units."""
    rng = np.random.default_rng([1, seed])
    g = int(rng.choice([4, 6, 10, 30]))
    sds, cor = rng.choice([0, 0.05, 0.3, 1, 10], 3), rng.choice([-0.999, -0.9, 0, 0.9, 0.999])
    n = g * int(rng.choice([4, 6, 12]))
    rows = rows_of(seed, n=n, g=g, h=int(rng.choice([3, 5])), nested=rng.random() < 0.3, sds=sds, cor=cor)
    rows["x"] = (rows.x + rng.choice([0, 0, 3, 50])) * rng.choice([1e-3, 1, 1, 1e3])
    terms = [
        "(1 | g)",
        "(1 | g) + (1 | h)",
        "(x | g)",
        "(x || g)",
        "(x | g) + (1 | h)",
        "(x + w | g)",
        "(x | g) + (w | h)",
    ]
    return f"y ~ x + z + {terms[seed % len(terms)]}", rows


class Case(NamedTuple):
    formula: str
    data: Any  # the arguments of `rows_of`, or the name of a public file
    options: dict = {}  # noqa: RUF012

    def rows(self):
        if isinstance(self.data, str):
            return pd.read_csv(Path(os.environ["STUDY_REFERENCE_DATA"], self.data))
        return rows_of(family=self.options.get("family", "gaussian"), **self.data)


_CROSSED, _NESTED = "y ~ x + z + (1 | g) + (1 | h)", "y ~ x + z + (1 | h/g)"
_ORDINAL, _BERNOULLI = {"family": "ordinal"}, {"family": "bernoulli"}
CASES = {
    "balanced": Case("y ~ z + (1 | g)", {"seed": 1, "n": 60, "g": 6, "balanced": True}),
    "unbalanced": Case("y ~ x + z + (1 | g)", {"seed": 2}),
    "slopes": Case("y ~ x*z + (x | g)", {"seed": 3}),
    "slopes by ML": Case("y ~ x*z + (x | g)", {"seed": 3}, {"reml": False}),
    "uncorrelated": Case("y ~ x + z + (x || g)", {"seed": 4}),
    "crossed": Case(_CROSSED, {"seed": 5}),
    "nested": Case(_NESTED, {"seed": 6, "g": 40, "nested": True}),
    "crossed slopes": Case("y ~ x + w + (x | g) + (w | h)", {"seed": 7, "n": 576, "g": 24, "h": 24, "balanced": True}),
    "three effects": Case("y ~ x + w + offset(m) + (x + w | g)", {"seed": 8}),
    "no intercept": Case("y ~ 0 + x + (0 + x | g)", {"seed": 9}),
    **{f"small SDs {k}": Case(_CROSSED, {"seed": k, "n": 100, "sds": (0.5, 0, 0)}) for k in (10, 11, 12)},
    **{f"high correlation {k}": Case("y ~ x + z + (x | g)", {"seed": k, "n": 150, "cor": 1}) for k in (13, 14, 15)},
    "bernoulli crossed": Case(_CROSSED, {"seed": 16, "n": 800}, _BERNOULLI),
    "bernoulli slopes": Case("y ~ x + z + (x | g)", {"seed": 17, "n": 800}, _BERNOULLI),
    "bernoulli small SDs": Case(_CROSSED, {"seed": 18, "sds": (0.8, 0, 0)}, _BERNOULLI),
    "binomial nested": Case(_NESTED, {"seed": 19, "g": 40, "nested": True}, {"family": "binomial", "trials": "m"}),
    "poisson slopes": Case("y ~ x + offset(log(m)) + (x | g) + (1 | h)", {"seed": 20}, {"family": "poisson"}),
    "ordinal crossed": Case(_CROSSED, {"seed": 21}, _ORDINAL),
    "ordinal nested": Case(_NESTED, {"seed": 22, "g": 40, "nested": True}, _ORDINAL | {"link": "probit"}),
    "ordinal slopes": Case("y ~ x + z + (1 + x | g)", {"seed": 23, "n": 600}, _ORDINAL),
    "wine": Case("rating ~ temp + contact + (1 | judge) + (1 | judge:temp)", "wine.csv", _ORDINAL),
    "soup": Case("SURENESS ~ PROD + (1 | RESP) + (1 | RESP:PROD)", "soup.csv", _ORDINAL | {"link": "probit"}),
    "cr2 unbalanced": Case("y ~ x + z", {"seed": 24, "g": 8}, {"se": "cr2(g)"}),
    "cr2 small clusters": Case("y ~ x*z + w", {"seed": 25, "n": 60, "g": 30}, {"se": "cr2(g)"}),
    "cr2 without an intercept": Case("y ~ 0 + x + w", {"seed": 26, "n": 50, "g": 5}, {"se": "cr2(g)"}),
}
AWKWARD = 140


def ask_r(cases):
    """R's answer to each (formula, rows, options)."""
    with tempfile.TemporaryDirectory() as folder:
        for k, (_, rows, _) in enumerate(cases):
            rows.to_csv(Path(folder, f"{k + 1}.csv"), index=False)
        Path(folder, "cases.json").write_text(json.dumps([{"formula": each[0], **each[2]} for each in cases]))
        subprocess.run([os.environ.get("RSCRIPT", "Rscript"), HERE / "mixed.R", folder], check=True)
        return json.loads(Path(folder, "answers.json").read_text())


if __name__ == "__main__":
    named = [(case.formula, case.rows(), case.options) for case in CASES.values()]
    found = ask_r(named + [(*awkward(seed), {"criterion": True}) for seed in range(AWKWARD)])
    answers = found.pop("answers")
    parts = {"versions": found["versions"], "awkward": answers[len(named) :], **dict(zip(CASES, answers, strict=False))}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(part)}" for name, part in parts.items())
    (HERE / "mixed.json").write_text(f"{{\n{lines}\n}}\n")
