"""Every family, link, engine, cure, selection and estimand, small and large, beside its peer. It takes a while."""

import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import expit

import study
from benchmarks import nutpie_peer, statsmodels_peer
from benchmarks.specs import FAMILIES, arrays, regression, thermal
from benchmarks.timing import best_seconds, header, milliseconds, replicate_seconds, row, times

PATIENCE = 8  # seconds after which nutpie is stopped, and its time given as a bound
SIZES, WIDTHS = (30, 1000, 100_000), (3, 30)
CUTS, RESPONSE = np.array([4.45, 5.65, 7.45, 9.85, 11.65, 12.85]), np.array([0.9, 0.8, 0.3, 0.2, 0.3, 0.8, 0.9])


def table(title, first, peer):
    print(f"\n### {title}\n")
    header(*first, "Replicate, ms", f"{peer}, ms", "Ratio", "`study.fit`, ms")


def line(labels, spec, peer_seconds, frame=None):
    ours, failed = replicate_seconds(spec, budget=0.7)
    options, fit = dict(next(iter(spec["methods"].values()))), ""
    if frame is not None and ours < 0.5:
        formula, draws = options.pop("formula"), {} if options.get("engine") == "mle" else {"draws": 1000}
        try:
            fit = milliseconds(best_seconds(lambda: study.fit(formula, frame, **options, **draws).summary()))
        except study.StudyError:
            fit = "no estimate"
    note = f" ({failed:.1%} fail)" if failed else ""
    bound, peer = ("", peer_seconds) if peer_seconds else ("> ", PATIENCE)
    row(*labels, milliseconds(ours) + note, bound + milliseconds(peer), bound + times(peer / ours), fit)


def nutpie_seconds(family, frame, link=None):
    model = nutpie_peer.compiled(family, *arrays(frame, family), link=link or "logit")
    return nutpie_peer.seconds(model, patience=PATIENCE)


def bayesian():
    table("`auto`", ("Family", "n", "Predictors"), "nutpie")
    models = [*((family, None) for family in FAMILIES), ("ordinal", "probit"), ("ordinal", "cloglog")]
    for (family, link), n, p in product(models, SIZES, WIDTHS):
        spec = regression(family, n, p, link)
        frame = study.simulate(spec)
        line((f"{family} {link or ''}".strip(), f"{n:,}", p), spec, nutpie_seconds(family, frame, link), frame)


def classical():
    table("`mle`", ("Family", "n", "Predictors"), "statsmodels")
    for family, (n, p) in product(FAMILIES, [(n, p) for n, p in product(SIZES, WIDTHS) if n > p]):
        spec = regression(family, n, p, engine="mle", categories=7 if n > 30 else 3)
        frame = study.simulate(spec)
        line((family, f"{n:,}", p), spec, statsmodels_peer.seconds(family, *arrays(frame, family)), frame)


def engines():
    table("Other engines: bernoulli, one predictor", ("Engine", "n"), "nutpie")
    for n in SIZES:
        frame = study.simulate(regression("bernoulli", n, 1))
        peer = nutpie_seconds("bernoulli", frame)
        for engine in ("laplace", "grid", "pymc")[: 3 if n <= 1000 else 2]:  # pymc would take minutes
            line((engine, f"{n:,}"), regression("bernoulli", n, 1, engine=engine), peer, frame)


def cures():
    table("Cures, under `extremes`", ("Cure", "n"), "nutpie's naive fit")
    margins = {"V": [0.02, 0.04, 0.17, 0.44, 0.23, 0.06, 0.04]}
    for n in SIZES:
        rows = study.simulate(thermal(n))
        peer = nutpie_seconds("ordinal", rows.assign(x0=rows.S == "female", x1=rows["T"], x2=rows.C, y=rows.V))
        for option, value in (("recorded", "response"), ("weights", "design"), ("margins", margins)):
            line((option, f"{n:,}"), thermal(n, **{option: value}), peer)


def numpy_rows(rng, size):
    female, temperature = rng.random(size) < 0.5, rng.normal(23, 2, size)
    clothing = rng.lognormal(0.25 + 0.03 * female - 0.04 * temperature, 0.15)
    vote = np.searchsorted(CUTS, 0.37 * temperature + 0.88 * clothing - 0.16 * female + rng.logistic(size=size))
    return np.array([female, temperature, clothing, vote])[:, (clothing > 0.3) & (clothing < 2)]


def selections():
    """The method is the sample mean, so that nearly all the time is the selection's; NumPy only selects."""
    table("Selection, in the main study", ("Scheme", "n"), "NumPy")
    rng = np.random.default_rng(1)
    population = numpy_rows(rng, 1_000_000)
    chances = RESPONSE[population[3].astype(int)] / RESPONSE[population[3].astype(int)].sum()

    def weighted(n):
        rows = numpy_rows(rng, int(2.9 * n) + 30)
        return rows[:, 0.9 * rng.random(rows.shape[1]) < RESPONSE[rows[3].astype(int)]][:, :n]

    def quota(n):
        rows = numpy_rows(rng, int(1.1 * n) + 30)
        return np.hstack([rows[:, rows[0] == sex][:, : n // 2] for sex in (0, 1)])

    weight = {"weight": "lookup(V, response)"}
    kinds = {
        "random": ({}, {}, lambda n: numpy_rows(rng, n + 1)),
        "weighted": (weight, {}, weighted),
        "quota": ({"by": "S", "shares": [0.5, 0.5]}, {}, quota),
        "weighted, from a million": (
            weight,
            {"size": 1_000_000},
            lambda n: population[:, rng.choice(chances.size, n, replace=False, p=chances)],
        ),
    }
    for (label, (scheme, size, peer)), n in product(kinds.items(), SIZES):
        spec = thermal(n) | {"selection": {"own": scheme}, "population": size}
        spec["methods"] = {"mean": {"formula": "V ~ 1", "engine": "mle"}}
        spec["estimands"] = {"level": {"coefficient": "Intercept", "truth": 4}}
        line((label, f"{n:,}"), spec, best_seconds(lambda n=n, peer=peer: peer(n)))


def estimands():
    """NumPy makes n rows and summarises 1,000 given draws; ours is still a whole replicate, fit and all."""
    table("Estimands, in the main study", ("Estimand", "n"), "NumPy")
    rng, curve = np.random.default_rng(1), {"S": "male", "C": 0.5, "T": {"from": 16, "to": 30, "points": 281}}
    slopes, cuts = rng.normal(0.37, 0.01, 1000), CUTS[:, None] + rng.normal(0, 0.1, 1000)

    def above(temperatures):
        return expit(temperatures[:, None, None] * slopes - cuts)

    def limits(values):
        return np.quantile(values, [0.025, 0.5, 0.975], axis=-1)

    def averaged(n):
        return limits(sum(above(part).sum(axis=(0, 1)) for part in np.array_split(rng.normal(23, 2, n), n // 30)) / n)

    points = np.linspace(16, 30, 281)
    kinds = {
        "mean, 281 points": ({"mean": "V", "at": curve}, lambda n: limits(above(points).sum(axis=1))),
        "probabilities, 281 points": (
            {"probabilities": "V", "at": curve},
            lambda n: limits(np.diff(above(points), axis=1, prepend=1, append=0)),
        ),
        "mean over the rows": ({"mean": "V", "at": {"S": "male"}}, averaged),
    }
    for (label, (estimand, peer)), n in product(kinds.items(), SIZES):
        spec = thermal(n) | {"estimands": {"own": estimand}}
        line((label, f"{n:,}"), spec, best_seconds(lambda n=n, peer=peer: (numpy_rows(rng, n), peer(n))))


def commands():
    print("\n### Commands, with the kernels compiled\n")
    header("Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        main_study = Path(__file__).parents[1] / "experiments/selection_bias.toml"
        for n in SIZES:
            study.simulate(thermal(n)).to_csv(Path(folder) / f"{n}.csv", index=False)
        subprocess.run(
            [sys.executable, "-m", "study", "new", "first.toml"], cwd=folder, check=True, capture_output=True
        )
        lines = [
            ["--help"],
            ["run", "first.toml", "--out", "a{}"],
            ["run", "first.toml", "--out", "a0"],
            ["run", str(main_study), "--out", "b{}"],
            ["check", str(main_study)],
            ["report", "b0"],
            *(["fit", "V ~ S + T + C", f"{n}.csv", "--family", "ordinal"] for n in SIZES),
        ]
        for words in lines:
            for turn in range(2):
                start = time.perf_counter()
                command = [sys.executable, "-m", "study", *(word.format(turn) for word in words)]
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
            shown = " ".join(Path(word).name for word in words[:3] if word not in ("--out", "b0"))
            row(f"`study {shown}`" + ", finished" * (words[-1] == "a0"), f"{time.perf_counter() - start:.2f}")


def main():
    for part in (bayesian, classical, engines, cures, selections, estimands, commands):
        part()
