"""Simulated survival times, and what R's `coxph` and `svycoxph` make of them.

`python -m tests.reference.cox RSCRIPT` writes data/survival_240.csv and cox.json again.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).with_suffix(".json")
DATA = Path(__file__).parent / "data" / "survival_240.csv"

# By name: our formula and options, and R's call. `month` is `time` rounded up, so is heavily tied.
_TIED = "Surv(month, event) ~ x + z + g"
_REPEATED = "d[rep(seq_len(nrow(d)), d$count), ]"
CASES = {
    "no ties": ("time ~ x + z + g", {}, "coxph(Surv(time, event) ~ x + z + g, d)"),
    "ties": ("month ~ x + z + g", {}, f"coxph({_TIED}, d)"),
    "no censoring": ("month ~ x*z", {"censored": None}, "coxph(Surv(month) ~ x*z, d)"),
    "offset": ("month ~ x + offset(z/2)", {}, "coxph(Surv(month, event) ~ x + offset(z/2), d)"),
    "missing values": ("month ~ x + patchy", {}, "coxph(Surv(month, event) ~ x + patchy, d)"),
    "robust, no ties": ("time ~ x + z", {"se": "robust"}, "coxph(Surv(time, event) ~ x + z, d, robust = TRUE)"),
    "robust": ("month ~ x + z + g", {"se": "robust"}, f"coxph({_TIED}, d, robust = TRUE)"),
    "clusters": ("month ~ x + z + g", {"se": "cluster(site)"}, f"coxph({_TIED}, d, cluster = site)"),
    "frequencies": ("month ~ x + z + g", {"frequencies": "count"}, f"coxph({_TIED}, {_REPEATED})"),
    "frequencies, robust": (
        "time ~ x + z",
        {"frequencies": "count", "se": "robust"},
        f"coxph(Surv(time, event) ~ x + z, {_REPEATED}, robust = TRUE)",
    ),
    "weights": ("month ~ x + z + g", {"weights": "w"}, f"svycoxph({_TIED}, svydesign(~1, weights = ~w, data = d))"),
    "weights, clusters": (
        "month ~ x + z + g",
        {"weights": "w", "se": "cluster(site)"},
        f"svycoxph({_TIED}, svydesign(~site, weights = ~w, data = d))",
    ),
    "weights, frequencies": (
        "month ~ x + z + g",
        {"weights": "w", "frequencies": "count"},
        f"svycoxph({_TIED}, svydesign(~1, weights = ~w, data = {_REPEATED}))",
    ),
}
_SCRIPT = """
suppressMessages({{library(survival); library(survey)}})
d <- read.csv("{data}")
answer <- function(fit) list(
  estimate = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), log_likelihood = fit$loglik[2], df = fit$degf.resid
)
versions <- lapply(c(survival = "survival", survey = "survey"), function(name) format(packageVersion(name)))
cat(jsonlite::toJSON(list(versions = versions, {cases}), digits = 10, auto_unbox = TRUE, null = "null"))
"""


def simulate(n=240):
    rng = np.random.default_rng(1972)
    site = np.arange(n) // 4
    x = rng.binomial(1, 0.4, n)
    z = rng.normal(size=n).round(3)
    g = rng.choice(3, n)
    event_time = 8 * rng.weibull(1.3, n) * np.exp(0.5 * x - 0.4 * z - 0.3 * g + rng.normal(0, 0.5, n // 4)[site])
    time = np.minimum(event_time, rng.uniform(0, 20, n))
    columns = {
        "time": time.round(6),
        "month": np.ceil(time),
        "event": (time == event_time).astype(int),
        "x": x,
        "z": z,
        "g": np.array(["a", "b", "c"])[g],
        "patchy": np.where(rng.random(n) < 0.1, np.nan, z),
        "site": site,
        "w": rng.lognormal(0.5 * x, 0.5).round(3),
        "count": rng.poisson(2, n),
    }
    return pd.DataFrame(columns)


if __name__ == "__main__":
    simulate().to_csv(DATA, index=False)
    calls = ",\n".join(f"`{name}` = answer({call})" for name, (_, _, call) in CASES.items())
    script = _SCRIPT.format(data=DATA.as_posix(), cases=calls)
    found = json.loads(
        subprocess.run([sys.argv[1], "-"], input=script, text=True, capture_output=True, check=True).stdout
    )
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in found.items()]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
