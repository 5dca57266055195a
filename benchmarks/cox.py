"""A whole replicate of Cox's model, beside the fit alone of `coxph`. R is the `Rscript` on the path, or RSCRIPT."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import study
from benchmarks.timing import header, milliseconds, replicate_seconds, row, times

# Rows, predictors, whether times are rounded so that they tie, and the errors.
CASES = [(300, 1, False, "model"), (1000, 5, False, "model"), (1000, 5, True, "robust"), (10_000, 5, False, "model")]
_PEER = """
library(survival)
d <- read.csv("{file}")
fit <- function() coxph(Surv(time, event) ~ {terms}, d, robust = {robust})
cat(min(replicate(5, system.time(for (i in 1:{calls}) fit())[["elapsed"]])) / {calls})
"""


def _spec(n, names, is_tied, se):
    variables = dict.fromkeys(names, "normal(0, 1)") | {
        "_t": f"weibull(1.5, 4*exp(0.2*({' + '.join(names)})))",
        "time": "floor(10*minimum(_t, 5))" if is_tied else "minimum(_t, 5)",
        "event": "_t < 5",
    }
    method = {"formula": f"time ~ {' + '.join(names)}", "family": "cox", "censored": "not event", "engine": "mle"}
    return {
        "seed": 1,
        "grid": {"n": n},
        "variables": variables,
        "methods": {"cox": method | {"se": se}},
        "estimands": {"b": {"coefficient": names[0], "truth": -0.3}},
    }


def _peer_seconds(rscript, rows, names, se):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.csv")
        rows.astype(float).to_csv(file, index=False)
        robust = str(se == "robust").upper()
        script = _PEER.format(file=file.as_posix(), terms=" + ".join(names), robust=robust, calls=50_000 // len(rows))
        return float(subprocess.run([rscript, "-"], input=script, text=True, capture_output=True, check=True).stdout)


def main():
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    header("n", "Predictors", "Ties", "Errors", "Replicate, ms", "`coxph`, ms", "Ratio")
    for n, p, is_tied, se in CASES:
        names = [f"x{j}" for j in range(p)]
        spec = _spec(n, names, is_tied, se)
        ours = replicate_seconds(spec)[0]
        peer = _peer_seconds(rscript, study.simulate(spec), names, se) if rscript else None
        beside = (milliseconds(peer), times(peer / ours)) if peer else ("no R", "")
        row(f"{n:,}", p, "yes" if is_tied else "no", se, milliseconds(ours), *beside)
