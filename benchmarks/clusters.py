"""An ordinal model with a random intercept, for people with ten votes each, beside nutpie's fit."""

import numpy as np

import study
from benchmarks import nutpie_peer
from benchmarks.specs import arrays, regression
from benchmarks.timing import header, limit_error, milliseconds, replicate_seconds, row, times


def clustered(people):
    spec = regression("ordinal", people)
    spec["units"] = {"person": {"rows": 10, "variables": {"_u": "normal(0, 1)"}}}
    spec["variables"]["y"] = spec["variables"]["y"].replace("ordinal(", "ordinal(_u + ")
    spec["methods"]["model"]["formula"] += " + (1 | person)"
    spec["methods"]["model"]["priors"]["sd"] = "exponential(1)"
    return spec


def main():
    header("People", "Replicate, ms", "nutpie, ms", "Ratio", "Error of limits, SDs")
    for people in (100, 1000):
        spec, groups = clustered(people), np.arange(people).repeat(10)
        ours = replicate_seconds(spec, budget=4)[0]
        peer = nutpie_peer.seconds(
            nutpie_peer.compiled("ordinal", *arrays(study.simulate(spec), "ordinal"), groups=groups),
            repeats=1 + 200 // people,
        )
        error = f"{limit_error(spec, 3)[0]:.3f}" if people == 100 else ""
        row(f"{people:,}", milliseconds(ours), milliseconds(peer), times(peer / ours), error)
