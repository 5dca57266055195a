"""Every family at n = 1,000: a whole replicate on `auto` beside nutpie's fit, and on `mle` beside statsmodels'."""

import study
from benchmarks import nutpie_peer, statsmodels_peer
from benchmarks.specs import FAMILIES, arrays, regression
from benchmarks.timing import header, limit_error, milliseconds, replicate_seconds, row, times


def main():
    header("Family", "auto, ms", "nutpie, ms", "Ratio", "Error of limits, SDs", "mle, ms", "statsmodels, ms", "Ratio")
    for family in FAMILIES:
        spec = regression(family, 1000)
        x, y = arrays(study.simulate(spec), family)
        auto, mle = (replicate_seconds(each)[0] for each in (spec, regression(family, 1000, engine="mle")))
        nuts, classical = (
            nutpie_peer.seconds(nutpie_peer.compiled(family, x, y)),
            statsmodels_peer.seconds(family, x, y),
        )
        bayesian = milliseconds(auto), milliseconds(nuts), times(nuts / auto), f"{limit_error(spec, 6)[0]:.3f}"
        row(family, *bayesian, milliseconds(mle), milliseconds(classical), times(classical / mle))
