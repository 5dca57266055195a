"""The performance measures of Morris, White and Crowther (2019) and a few more. A new one is one function here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from study.measures.influence import Statistic, mean, median, share, standard_deviation

NOT_RUN, OK, FAILED = 0, 1, 2
COLUMNS = ("estimate", "sd", "lower", "upper", "p", "truth", "status")
_REUSED = {"mean_estimate", "bias", "empirical_se", "mse", "model_se"}  # each is as large as the replicates


@dataclass(frozen=True)
class Question:
    """What the measures need to know beside the replicates. `reference` is a position among the methods."""

    level: float = 0.95
    null: float | None = None
    alternative: str = "two_sided"
    reference: int | None = None
    paired: bool = True


class Block:
    """Replicates as arrays of shape (methods, quantities, replicates), NaN wherever a fit gave no answer.

    `columns` holds any of COLUMNS, each broadcastable to that shape.
    """

    def __init__(self, columns: Mapping[str, np.ndarray], question: Question) -> None:
        self.question = question
        shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
        status = np.broadcast_to(columns["status"], shape)
        self.ok, self.tried = status == OK, status != NOT_RUN
        everywhere = self.ok.all()

        def answers(name: str) -> np.ndarray:
            values = np.ascontiguousarray(np.broadcast_to(columns.get(name, np.nan), shape), dtype=float)
            return values if everywhere or name not in columns else np.where(self.ok, values, np.nan)

        self.estimate, self.sd, self.lower, self.upper = map(answers, ("estimate", "sd", "lower", "upper"))
        self.p = answers("p") if "p" in columns else None
        self.truth = np.asarray(columns.get("truth", np.full((1, 1, 1), np.nan)), dtype=float)
        self._known: dict[str, Statistic] = {}

    def __getitem__(self, name: str) -> Statistic:
        statistic = self._known.get(name) or MEASURES[name].compute(self)
        if name in _REUSED:
            self._known[name] = statistic
        return statistic

    @cached_property
    def error(self) -> np.ndarray:
        return self.estimate - self.truth

    @cached_property
    def spread(self) -> np.ndarray:
        """What varies from replicate to replicate: the error where the truth does, else the estimate."""
        if self.truth.shape[-1] == 1:
            return self.estimate
        return np.where(np.isnan(self.truth).all(-1, keepdims=True), self.estimate, self.error)

    @cached_property
    def has_interval(self) -> np.ndarray:
        return self.lower <= self.upper

    @cached_property
    def judged(self) -> np.ndarray:
        """Where there is both an interval and a truth to hold it against."""
        return self.has_interval & ~np.isnan(self.truth)

    @cached_property
    def covers(self) -> np.ndarray:
        return (self.lower <= self.truth) & (self.truth <= self.upper)

    @cached_property
    def could_be_judged(self) -> np.ndarray:
        """Every replicate that was tried, for the methods that give intervals or never got as far as an answer."""
        gives_intervals = self.judged.any(-1, keepdims=True) | ~self.ok.any(-1, keepdims=True)
        return self.tried & gives_intervals & ~np.isnan(self.truth).all(-1, keepdims=True)


@dataclass(frozen=True)
class Measure:
    """`ideal` gives, from the intervals' level, the value that a sound method has, where there is such a value."""

    label: str
    compute: Callable[[Block], Statistic]
    ideal: Callable[[float], float] | None = None
    is_share: bool = False
    needs: str | None = None  # the field of Question without which it has no meaning


MEASURES: dict[str, Measure] = {}


def _measure(
    label: str, ideal: Callable[[float], float] | None = None, is_share: bool = False, needs: str | None = None
) -> Callable[[Callable[[Block], Statistic]], None]:
    def register(compute: Callable[[Block], Statistic]) -> None:
        MEASURES[compute.__name__] = Measure(label, compute, ideal, is_share, needs)

    return register


def _zero(level: float) -> float:
    return 0.0


def _nominal(level: float) -> float:
    return level


def _one_tail(level: float) -> float:
    return (1 - level) / 2


@_measure("Mean estimate")
def mean_estimate(block: Block) -> Statistic:
    return mean(block.estimate)


@_measure("Mean lower limit")
def mean_lower(block: Block) -> Statistic:
    return mean(block.lower)


@_measure("Mean upper limit")
def mean_upper(block: Block) -> Statistic:
    return mean(block.upper)


@_measure("Bias", _zero)
def bias(block: Block) -> Statistic:
    return mean(block.error)


@_measure("Relative bias", _zero)
def relative_bias(block: Block) -> Statistic:
    """mean((t − θ) / θ), and NaN if θ is ever 0."""
    return mean(block.error / np.where((block.truth == 0).any(-1, keepdims=True), np.nan, block.truth))


@_measure("Median bias", _zero)
def median_bias(block: Block) -> Statistic:
    return median(block.error)


@_measure("Empirical SE")
def empirical_se(block: Block) -> Statistic:
    return standard_deviation(block.spread)


@_measure("MSE")
def mse(block: Block) -> Statistic:
    return mean(np.square(block.error))


@_measure("RMSE")
def rmse(block: Block) -> Statistic:
    return block["mse"].sqrt()


@_measure("Model SE")
def model_se(block: Block) -> Statistic:
    """M = √mean(s²)."""
    return mean(np.square(block.sd)).sqrt()


@_measure("Error of model SE (%)", _zero)
def model_se_error(block: Block) -> Statistic:
    """100 (M / S − 1). In normal theory its error is 100 (M / S) √(var(s²) / (4 R M⁴) + 1 / (2 (R − 1)))."""
    model, empirical = block["model_se"], block["empirical_se"]
    ratio = model / empirical
    normal = 100 * ratio.value * np.sqrt((model.error / model.value) ** 2 + 0.5 / (empirical.count - 1))
    return replace(ratio.through(100 * (ratio.value - 1), 100.0), normal_error=normal)


@_measure("Precision gain (%)", _zero, needs="reference")
def precision_gain(block: Block) -> Statistic:
    """100 ((S_ref / S)² − 1). In normal theory its error is 200 (S_ref / S)² √((1 − ρ²) / (R − 1))."""
    reference, empirical = block.question.reference or 0, block["empirical_se"]
    ratio = empirical[reference] / empirical
    gain = ratio.through(100 * (ratio.value**2 - 1), 200 * ratio.value if block.question.paired else np.nan)
    centred = mean(block.spread).influence
    squares = np.vecdot(centred, centred)
    unexplained = 1 - np.vecdot(centred, centred[reference]) ** 2 / (squares * squares[reference])
    return replace(gain, normal_error=200 * ratio.value**2 * np.sqrt(unexplained / (ratio.count - 1)))


@_measure("Coverage", _nominal, is_share=True)
def coverage(block: Block) -> Statistic:
    return share(block.covers, block.judged)


@_measure("Coverage if failures miss", _nominal, is_share=True)
def coverage_worst(block: Block) -> Statistic:
    return share(block.covers, block.could_be_judged)


@_measure("Coverage if failures cover", _nominal, is_share=True)
def coverage_best(block: Block) -> Statistic:
    return share(block.covers | ~block.judged, block.could_be_judged)


@_measure("Bias-eliminated coverage", _nominal, is_share=True)
def bias_eliminated_coverage(block: Block) -> Statistic:
    """The share of intervals that hold the mean estimate or, where the truth varies, the truth plus the bias."""
    centre = block["mean_estimate"].value[..., None]
    if block.truth.shape[-1] > 1:
        shifted = block.truth + block["bias"].value[..., None]
        centre = np.where(np.isnan(shifted).all(-1, keepdims=True), centre, shifted)
    return share((block.lower <= centre) & (centre <= block.upper), block.has_interval & ~np.isnan(centre))


@_measure("Misses to the left", _one_tail, is_share=True)
def miss_left(block: Block) -> Statistic:
    """The share of intervals that lie wholly below the truth."""
    return share(block.upper < block.truth, block.judged)


@_measure("Misses to the right", _one_tail, is_share=True)
def miss_right(block: Block) -> Statistic:
    """The share of intervals that lie wholly above the truth."""
    return share(block.lower > block.truth, block.judged)


@_measure("Interval width")
def width(block: Block) -> Statistic:
    return mean(block.upper - block.lower)


@_measure("Interval score")
def interval_score(block: Block) -> Statistic:
    """The width plus 2 / α times the distance by which the truth is missed (Gneiting and Raftery 2007)."""
    missed = np.maximum(np.maximum(block.lower - block.truth, block.truth - block.upper), 0.0)
    return mean(block.upper - block.lower + 2 / (1 - block.question.level) * missed)


@_measure("Power", is_share=True, needs="null")
def power(block: Block) -> Statistic:
    """The share that reject the null: by p < α where there is a p, else by an interval that lies beyond it."""
    question = block.question
    above, below = np.greater(block.lower, question.null or 0), np.less(block.upper, question.null or 0)
    rejects = {"greater": above, "less": below}.get(question.alternative, above | below)
    if block.p is None:
        return share(rejects, block.has_interval)
    has_p = ~np.isnan(block.p)
    alpha = round(1 - question.level, 12)  # 1 - 0.95 is a little over 0.05
    return share((block.p < alpha) | (rejects & ~has_p), has_p | block.has_interval)
