"""Every family, link, engine, cure, selection and estimand, small and large, through each interface, beside its peer.

It takes a while. One table at a time: python -m benchmarks wide.links
"""

import tempfile
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

import study
from benchmarks import numpy_peer, nutpie_peer, statsmodels_peer
from benchmarks.specs import FAMILIES, LINKED_OUTCOMES, arrays, regression, thermal
from benchmarks.timing import best_seconds, command_seconds, header, milliseconds, row, run_count, run_seconds, times
from study.estimands.estimate.estimator import Estimator
from study.plan.plan import bind

PATIENCE = 8  # seconds after which nutpie is stopped, and its time given as a bound
SHAPES = list(product((30, 1000, 100_000), (3, 30)))
LINKS = [
    ("ordinal", "probit"),
    ("ordinal", "cloglog"),
    ("bernoulli", "probit"),
    ("binomial", "cloglog"),
    *LINKED_OUTCOMES,
]


def table(title, first, peer, *last):
    print(f"\n### {title}\n")
    header(first, "n", "p", "Replicate, ms", f"{peer}, ms", "Ratio", "Command, +s", *last)


def line(label, n, p, spec, peer_seconds, *last, peer_also=0.0):
    """Times `study.run`, and what the command `study run` takes beyond that for the same job."""
    count = run_count(spec, 0.6)
    seconds, failed = run_seconds(spec, count)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.toml").write_text(tomli_w.dumps(spec))
        extra = command_seconds(["run", "spec.toml", "-r", count, "-j", 1, "--keep-going"], folder) - seconds
    ours = milliseconds(seconds / count) + (f" ({failed / count:.1%} fail)" if failed else "")
    bound, peer = ("", peer_seconds + peer_also) if peer_seconds else ("> ", PATIENCE + peer_also)
    row(
        label,
        f"{n:,}",
        p,
        ours,
        bound + milliseconds(peer),
        bound + times(peer * count / seconds),
        f"{extra:.1f}",
        *last,
    )


def fit_time(spec, then=lambda fit: fit.summary(), **changes):
    """Of `study.fit` with the spec's method on its first sample."""
    frame, options = study.simulate(spec), next(iter(spec["methods"].values())) | changes
    options = options if options.get("engine") == "mle" else options | {"draws": 1000}
    try:
        if options.get("engine") == "pymc":  # compile the model
            study.fit(data=frame[:30], **options)
        return milliseconds(best_seconds(lambda: then(study.fit(data=frame, **options))))
    except study.StudyError:
        return "no estimate"


@cache
def nutpie_seconds(family, n, p, link=None, patience=PATIENCE):
    model = nutpie_peer.compiled(family, *arrays(study.simulate(regression(family, n, p, link)), family), link=link)
    return nutpie_peer.seconds(model, repeats=3 if n <= 1000 else 1, patience=patience)


@cache
def thermal_seconds(n, p):
    rows = study.simulate(thermal(n, p=p))
    rows = rows.assign(x0=rows.S == "female", x1=rows["T"], x2=rows.C, y=rows.V)
    return nutpie_peer.seconds(nutpie_peer.compiled("ordinal", *arrays(rows, "ordinal")), patience=PATIENCE)


def estimand_seconds(spec, count):
    """Of the estimands alone, given that many fits."""
    plan, numbers = bind(spec), np.arange(count)
    setting = plan.bound_cell(plan.cells[0])
    method = setting.method("ordinal")
    fitted = method.fit(setting.block(setting.sample(numbers), "ordinal", setting.estimands))
    estimator = Estimator(list(setting.estimands.values()), method.model)
    return best_seconds(lambda: estimator.estimate(replace(fitted))) / count


def _bayesian(title, models):
    table(title, "Family", "nutpie", "`study.fit`, ms")
    for (family, link), (n, p) in product(models, SHAPES):
        spec = regression(family, n, p, link)
        line(f"{family} {link or ''}".strip(), n, p, spec, nutpie_seconds(family, n, p, link), fit_time(spec))


def families():
    _bayesian("`auto`", [(family, None) for family in FAMILIES])


def links():
    _bayesian("`auto`, with other links", LINKS)


def classical():
    table("`mle`", "Family", "statsmodels", "`study.fit`, ms", "statsmodels from a formula, ms")
    for family, (n, p) in product(FAMILIES, [(n, p) for n, p in SHAPES if n > p]):
        spec = regression(family, n, p, engine="mle", categories=7 if n > 30 else 3)
        frame = study.simulate(spec)
        by_formula = milliseconds(statsmodels_peer.formula_seconds(family, spec["methods"]["model"]["formula"], frame))
        line(family, n, p, spec, statsmodels_peer.seconds(family, *arrays(frame, family)), fit_time(spec), by_formula)


def engines():
    table("Other engines", "Engine and family", "nutpie", "`study.fit`, ms")
    cases = [
        *(("laplace", "bernoulli", n, p) for n, p in SHAPES),
        *(("grid", "bernoulli", n, 1) for n, p in SHAPES if p == 3),
        *(("pymc", family, 1000, 3) for family in ("bernoulli", "ordinal", "gaussian")),
    ]
    for engine, family, n, p in cases:
        spec = regression(family, n, p, engine=engine)
        peer = nutpie_seconds(family, n, p, patience=None if engine == "pymc" else PATIENCE)
        line(f"{engine}, {family}", n, p, spec, peer, fit_time(spec))


def cures():
    table("Cures, under `extremes`", "Cure", "nutpie's naive fit", "`study.fit`, ms")
    margins, response = {"V": [0.02, 0.04, 0.17, 0.44, 0.23, 0.06, 0.04]}, numpy_peer.RESPONSE.tolist()
    for n, p in SHAPES:
        for option, value, alone in (
            ("recorded", "response", response),
            ("weights", "design", f"1 / lookup(V, {response})"),
            ("margins", margins, margins),
        ):
            spec = thermal(n, p=p, **{option: value})
            line(
                option,
                n,
                p,
                spec,
                thermal_seconds(n, p),
                fit_time(spec, categories=list(range(1, 8)), **{option: alone}),
            )


def selections():
    """The method is a sample mean, so that nearly all the time is the selection's; NumPy only selects."""
    table("Selection, in the main study", "Scheme", "NumPy", "`study.simulate`, ms")
    weight = {"weight": "lookup(V, response)"}
    kinds = {
        "random": ({}, {}, numpy_peer.random),
        "weighted": (weight, {}, numpy_peer.weighted),
        "quota": ({"by": "S", "shares": [0.5, 0.5]}, {}, numpy_peer.quota),
        "weighted, from a million": (weight, {"size": 1_000_000}, numpy_peer.finite),
    }
    for (label, (scheme, size, peer)), (n, p) in product(kinds.items(), SHAPES):
        spec = thermal(n, p=p) | {"selection": {"own": scheme}, "population": size}
        spec["methods"] = {"mean": {"formula": "V ~ 1", "engine": "mle"}}
        spec["estimands"] = {"level": {"coefficient": "Intercept", "truth": 4}}
        # A population is redrawn once its samples add up to a twentieth of it, so NumPy pays that share of making one.
        redraws = min(20 * n / 1_000_000, 1) * best_seconds(partial(peer, n, p)) if size else 0.0
        alone = milliseconds(best_seconds(partial(study.simulate, spec)))
        line(label, n, p, spec, best_seconds(peer(n, p)), alone, peer_also=redraws)


def estimands():
    """A whole replicate beside nutpie's fit and NumPy's summary of 1,000 draws; then that summary beside ours."""
    last = ("`study.fit` and `predict`, ms", "Estimand alone, ms", "NumPy alone, ms")
    table("Estimands, in the main study", "Estimand", "nutpie and NumPy", *last)
    for (label, kind, peer), (n, p) in product(
        [
            ("mean, 281 points", "mean", numpy_peer.mean_curve),
            ("probabilities, 281 points", "probabilities", numpy_peer.probability_curves),
            ("mean over the rows", "mean", numpy_peer.mean_over_rows),
        ],
        SHAPES,
    ):
        spec = thermal(n, p=p)
        at, fitted = {"S": "male"}, ""
        if "281" in label:
            at = spec["estimands"]["mean_vote"]["at"] | {"T": np.linspace(16, 30, 281).tolist()}
            fitted = fit_time(spec, lambda fit, at=at: fit.predict(pd.DataFrame(at)), categories=list(range(1, 8)))
        spec["estimands"], theirs = {"own": {kind: "V", "at": at}}, best_seconds(peer(n, p))
        alone = map(milliseconds, (estimand_seconds(spec, 8 if n <= 1000 else 1), theirs))
        line(label, n, p, spec, thermal_seconds(n, p), fitted, *alone, peer_also=theirs)


def main():
    for part in (families, links, classical, engines, cures, selections, estimands):
        part()
