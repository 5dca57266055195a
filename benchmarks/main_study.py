"""A whole replicate of the main study beside the baseline's fit alone, with our accuracy."""

import resource

import numpy as np

import study
from benchmarks.specs import regression, thermal
from benchmarks.timing import header, limit_error, milliseconds, replicate_seconds, row, times

SIZES = {100: 40, 1000: 20, 10000: 10}  # n, and the samples on which accuracy is measured


def baseline_seconds(n):
    from benchmarks import nutpie_peer

    rows = study.simulate(thermal(n), n=n)
    x = np.column_stack([rows.S == "female", rows["T"], rows.C])
    return nutpie_peer.seconds(nutpie_peer.compiled("ordinal", x, rows.V.to_numpy() - 1), repeats=5)


def main():
    ours = {n: replicate_seconds(thermal(n), budget=4)[0] for n in SIZES}
    print(f"Peak memory of the process so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB\n")
    header("n", "Replicate, ms", "Baseline, ms", "Ratio", "Error of parameters' limits, SDs", "Of estimands'")
    for n, samples in SIZES.items():
        baseline, errors = baseline_seconds(n), limit_error(thermal(n), samples)
        row(
            f"{n:,}",
            milliseconds(ours[n]),
            milliseconds(baseline),
            times(baseline / ours[n]),
            *(f"{e:.3f}" for e in errors),
        )
    print("\nOther ordinal models, with six predictors, as multiples of that replicate's cost:\n")
    header("Model", *(f"n = {n:,}" for n in SIZES))
    for label, options in {
        "logit, 5 categories": {"categories": 5},
        "logit, 11 categories, Student-t priors": {"categories": 11, "slopes": "student_t(3, 0, 2.5)"},
        "probit, 4 categories": {"link": "probit", "categories": 4},
        "cloglog, 9 categories": {"link": "cloglog", "categories": 9},
    }.items():
        row(label, *(times(replicate_seconds(regression("ordinal", n, 6, **options), 1)[0] / ours[n]) for n in SIZES))
