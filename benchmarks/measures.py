"""All the measures of a million rows, beside a pandas groupby that computes only bias, coverage and width."""

from functools import partial

import numpy as np
import pandas as pd

import study
from benchmarks.timing import best_seconds

ROWS, TRUTH, Z = 1_000_000, 0.5, 1.959963984540054
BY = ["scenario", "method"]


def estimates(scenarios: int, shuffled: bool) -> pd.DataFrame:
    methods = ["naive", "weighted", "imputed", "full"]
    levels = [range(scenarios), methods, range(ROWS // scenarios // len(methods))]
    frame = pd.MultiIndex.from_product(levels, names=[*BY, "replicate"]).to_frame(index=False)
    rng = np.random.default_rng(1)
    frame = frame.assign(b=rng.normal(TRUTH, 0.2, ROWS), se=rng.uniform(0.15, 0.25, ROWS))
    return frame.sample(frac=1, random_state=1, ignore_index=True) if shuffled else frame


def with_pandas(frame: pd.DataFrame) -> pd.DataFrame:
    lower, upper = frame.b - Z * frame.se, frame.b + Z * frame.se
    columns = {"bias": frame.b - TRUTH, "coverage": (lower <= TRUTH) & (upper >= TRUTH), "width": upper - lower}
    return frame.assign(**columns).groupby(BY)[list(columns)].agg(["mean", "sem"])


def main() -> None:
    print(f"{'cells':>6} {'rows':>9} {'paired':>7} {'study, ms':>10} {'pandas, ms':>11} {'ratio':>6}")
    for scenarios, shuffled, paired in ((1, 0, 1), (25, 0, 1), (25, 1, 1), (25, 1, 0), (1000, 0, 1)):
        frame = estimates(scenarios, bool(shuffled))
        replicate = "replicate" if paired else None
        ours = partial(study.summarize, frame, estimate="b", se="se", truth=TRUTH, by=BY, replicate=replicate)
        np.testing.assert_allclose(ours().bias_mcse.values.ravel(), with_pandas(frame)["bias", "sem"])
        own, peer = best_seconds(ours), best_seconds(partial(with_pandas, frame))
        case = f"{4 * scenarios:>6,} {'shuffled' if shuffled else 'in order':>9} {'yes' if paired else 'no':>7}"
        print(f"{case} {1e3 * own:>10.0f} {1e3 * peer:>11.0f} {own / peer:>6.1f}")


if __name__ == "__main__":
    main()
