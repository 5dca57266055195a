"""Each cell's number of replicates for the Monte Carlo errors that `[precision]` asks for.

The number is fixed from a pilot. Stopping once the observed error is small would stop early on "100% ± 0".
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from study import limits
from study.errors import StudyError
from study.measures.definitions import MEASURES
from study.measures.influence import wilson
from study.results.gather import Gatherer
from study.results.store.index import Index
from study.results.store.record import Record

_PILOT = 200
_LARGEST_PILOT = 2000
_MARGIN = 2  # standard errors of the pilot's own estimate of a variance
_LEAST_ROOM = 0.25  # of a target's variance that the truth's error must leave, so that it at most quadruples the work
_log = logging.getLogger("study")


def pilot_size(targets: Mapping[str, float]) -> int:
    """A larger pilot pins a share down better, and so saves replicates where many are needed anyway."""
    for_shares = [0.02 / error**2 for name, error in targets.items() if MEASURES[name].is_share]
    return math.ceil(min(max([_PILOT, *for_shares]), _LARGEST_PILOT))


def counts_for(targets: Mapping[str, float], pilot: Record, index: Index) -> list[int]:
    """The counts that give every estimand, method and point of each cell those errors."""
    size, counts = pilot.counts[0], np.array(pilot.counts, float)
    for name, error in targets.items():
        needed = np.full(len(counts), np.nan)
        for estimand in pilot.estimands:
            needed = np.fmax(
                needed, _needed(Gatherer(pilot, index, estimand, [range(size)] * len(counts)), name, error)
            )
        if np.isnan(needed).all():
            raise StudyError(
                f"precision.{name}: no method and estimand gave a {name} in the pilot of {size} replicates. "
                "`study show` has the pilot's results."
            )
        counts = np.fmax(counts, np.ceil(needed))
        values = counts.max() * len(counts) * len(pilot.methods) * sum(map(pilot.size, pilot.estimands))
        if counts.max() > limits.REPLICATIONS or values > limits.STORED_VALUES:
            raise StudyError(
                f"precision.{name}: an error of {error:g} would take {counts.max():,.0f} replicates, which is more "
                "than a run can hold. Ask for a larger error: twice the error takes a quarter of the replicates."
            )
    return counts.astype(int).tolist()


def _needed(pilot: Gatherer, name: str, error: float) -> np.ndarray:
    """Each cell's replicates for one estimand and measure: v / (error² − e²), or NaN without that measure.

    v is the variance for one replicate, and e the part of the measure's error that is the truth's, which no replicate
    lessens. Where e leaves too little room, the replicates' own error is held to the target instead.
    """
    needed, floor = np.full(len(pilot.wanted), np.nan), 0.0
    for whole, own in zip(pilot, replace(pilot, exact_truth=True), strict=True):
        if name not in whole.measures:
            break
        of_truth = whole.measures[f"{name}_mcse"] ** 2 - own.measures[f"{name}_mcse"] ** 2
        too_rough = of_truth > (1 - _LEAST_ROOM) * error**2
        floor = max(floor, np.sqrt(of_truth[too_rough].max(initial=0.0)))
        room = error**2 - np.where(of_truth > 0, of_truth * ~too_rough, 0.0)
        each = _variance(own.measures, name, pilot.replicates) / room
        cells = slice(whole.cells.flat.start, whole.cells.flat.stop)
        needed[cells] = np.fmax(needed[cells], np.fmax.reduce(each, axis=(1, 2)))
    if floor:
        _log.warning(
            f"precision.{name}: the truth of {pilot.estimand} is itself uncertain, which adds an error of {floor:.2g} "
            f"however many replicates there are. Only the replicates' part is held to {error:g}. State the truth, if "
            "you know it."
        )
    return needed


def _variance(measures: Mapping[str, np.ndarray], name: str, size: int) -> np.ndarray:
    """A cautious variance of the measure for one replicate, failed ones included."""
    good = np.where(measures["n_ok"] > 0, measures["n_ok"], np.nan)
    if MEASURES[name].is_share:
        rate = np.clip(0.5, *wilson(measures[name], good))
        return rate * (1 - rate) * size / good
    return measures[f"{name}_mcse"] ** 2 * size * (1 + _MARGIN * np.sqrt(2 / good))
