"""Ten stratified cluster samples, and what R's `survey` makes of them.

`python -m tests.reference.survey RSCRIPT` writes survey.json again, which is needed when the random streams change.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from study.plan.plan import bind

STORED = Path(__file__).with_name("survey.json")
# Strata, units, rows of a unit, whether units are taken with unequal chances, nonresponse, and the population's size.
DESIGNS = [
    (4, 60, "5", False, False, None),
    (3, 45, "1 + poisson(6)", True, False, None),
    (12, 24, "12", False, False, None),
    (5, 80, "2 + poisson(3)", False, True, None),
    (8, 32, "4 + poisson(8)", True, True, None),
    (6, 400, "1", True, False, None),
    (25, 300, "1", False, True, None),
    (4, 50, "6", False, False, 150),
    (3, 90, "1 + poisson(3)", False, False, 400),
    (5, 350, "1", False, False, 900),
]
MODELS = {
    "mean": ("Y ~ 1", "gaussian", "Y"),
    "share": ("B ~ 1", "bernoulli", "B"),
    "linear": ("Y ~ X + Z", "gaussian", "Y"),
    "logistic": ("B ~ X + Z", "bernoulli", "B"),
    "poisson": ("K ~ X + Z", "poisson", "K"),
    "ordinal": ("V ~ X + Z", "ordinal", "V"),
}
_SCRIPT = """
suppressMessages(library(survey))
rows <- read.csv(commandArgs(TRUE)[1])
design <- svydesign(~psu, strata = ~H, weights = ~w, data = rows)
finite <- if (is.null(rows$N)) design else svydesign(~psu, strata = ~H, weights = ~w, fpc = ~N, data = rows)
fitted <- function(fit) list(estimate = as.list(coef(fit)), se = as.list(sqrt(diag(vcov(fit)))), df = fit$df.residual)
average <- function(y) { m <- svymean(y, finite, na.rm = TRUE); list(estimate = coef(m)[[1]], se = SE(m)[[1]]) }
models <- function(d) list(
  linear = fitted(svyglm(Y ~ X + Z, d)),
  logistic = fitted(svyglm(B ~ X + Z, d, family = quasibinomial(), epsilon = 1e-12)),
  poisson = fitted(svyglm(K ~ X + Z, d, family = quasipoisson(), epsilon = 1e-12)),
  ordinal = fitted(svyolr(factor(V) ~ X + Z, d, control = list(reltol = 1e-14))))
cat(jsonlite::toJSON(c(models(finite), list(Y = average(~Y), B = average(~B), K = average(~K),
  version = paste(R.version.string, "survey", packageVersion("survey")))), auto_unbox = TRUE, digits = 10))
"""


def spec_of(number, **method):
    strata, units, rows, is_unequal, has_gaps, size = DESIGNS[number]
    shares = 1 + np.arange(strata) % 3 * (units > 2 * strata)
    own = {"H": f"choice({list(range(1, strata + 1))})", "_u": "normal(0, 0.6)", "W": "uniform(0.3, 1)"}
    variables = {
        "X": "normal(_u, 1)",
        "Z": "bernoulli(0.4)",
        "_eta": f"0.5*X - 0.4*Z + _u + H/{strata}",
        "Y": "normal(2*_eta, 1)",
        "B": "bernoulli(logistic(_eta - 0.5))",
        "K": "poisson(exp(0.5*_eta))",
        "V": "ordinal(_eta, [-0.7, 0.4, 1.5])",
    }
    over = {"over": "population"} if size else {}
    methods = {
        name: {"formula": formula, "family": family, "weights": "design", **method}
        for name, (formula, family, _) in MODELS.items()
    }
    estimands = {y: {"mean": y, "per": "row", **over} for y in "YBK"}
    for name in list(MODELS)[2:]:
        truth = {"truth": {"method": name}, **over}
        estimands |= {f"{name}_{x}": {"coefficient": x, **truth} for x in "XZ"}
    for name, (*_, y) in MODELS.items():
        methods[name]["estimands"] = [each for each in estimands if each == y or each.startswith(f"{name}_")]
    return {
        "seed": number,
        "units": {"psu": {"rows": rows, "variables": own}},
        "variables": variables,
        "observed": dict.fromkeys("YBKV" * has_gaps, "bernoulli(logistic(1 + X))"),
        "population": {"size": size} if size else {},
        "selection": {
            "s": {"by": "H", "shares": (shares / shares.sum()).tolist()} | ({"weight": "W"} if is_unequal else {})
        },
        "grid": {"n": [units]},
        "methods": methods,
        "estimands": estimands,
    }


def _by_r(number, rscript):
    plan = bind(spec_of(number))
    rows, process = plan.simulate(plan.cells[0], 0), plan.process(plan.cells[0])
    rows["w"] = 1 / rows.groupby("H").psu.transform("nunique") / (rows.W if DESIGNS[number][3] else 1)
    if process.finite:
        rows["N"] = np.bincount(process.population(0).own("H").astype(int))[rows.H]
        rows["w"] *= rows.N
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(f"{folder}/rows.csv", index=False)
        Path(folder, "fit.R").write_text(_SCRIPT)
        return json.loads(subprocess.check_output([rscript, f"{folder}/fit.R", f"{folder}/rows.csv"]))


if __name__ == "__main__":
    STORED.write_text("[\n" + ",\n".join(json.dumps(_by_r(k, sys.argv[1])) for k in range(len(DESIGNS))) + "\n]\n")
