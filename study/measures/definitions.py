"""The performance measures of Morris, White and Crowther (2019) and a few more. A new one is one function here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from study.measures.influence import Statistic, mean, median, share, standard_deviation

NOT_RUN, OK, FAILED = 0, 1, 2
ANSWERS = ("estimate", "sd", "lower", "p")  # a fit that gives none of them for a quantity has failed on that one
COLUMNS = ("estimate", "sd", "lower", "upper", "p", "df", "truth", "truth_error", "status")
_TRUTH_ERRORS = 5  # within which an exact estimate equals a truth that was found by integration
_REUSED = {"mean_estimate", "bias", "empirical_se", "mse", "model_se"}  # each is as large as the replicates
ROUNDING = 1e-14  # some fifty units in the last place
_UNFINISHED = 1e-7  # Newton's method and raking stop within about 1e-8
_CANCELLED = 5e-13  # what is left where long weighted sums cancel: 1.4e-13 has been seen


def exactness(centre: np.ndarray, width: np.ndarray, value: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """For each exact estimate, the distance within which it equals `value`; 0 for every other estimate.

    Known margins or strata can make an estimate exact. Its interval is then a point, which misses the truth by rounding
    and by what an iterative fit left undone. An interval with a real width is judged strictly, in however tiny units.

    The distance is 1e-7 |value| or, for a value of 0, 5e-13 `unit`. An estimate is exact if its interval is no wider
    than that, and some replicate of its method shows that this is no mere precision: its interval is a point, or it
    hits 0 to the last digit. All arrays broadcast to (methods, quantities, replicates).
    """
    distance = np.where(value == 0, _CANCELLED * unit, _UNFINISHED * abs(value))
    narrow = width <= distance
    if not narrow.any():
        return np.zeros((1, 1, 1))
    shows = narrow & ((width <= ROUNDING * abs(centre)) | (centre == 0))
    return np.where(narrow & shows.any(-1, keepdims=True), distance, 0.0)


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
        blank = reduce(np.logical_and, (np.isnan(columns[name]) for name in ANSWERS if name in columns), True)
        self.ok, self.tried = (status == OK) & ~np.asarray(blank), status != NOT_RUN
        everywhere = self.ok.all()

        def answers(name: str) -> np.ndarray:
            values = np.ascontiguousarray(np.broadcast_to(columns.get(name, np.nan), shape), dtype=float)
            return values if everywhere or name not in columns else np.where(self.ok, values, np.nan)

        self.estimate, self.sd, self.lower, self.upper = map(answers, ("estimate", "sd", "lower", "upper"))
        self.p = answers("p") if "p" in columns else None
        self.truth = np.asarray(columns.get("truth", np.full((1, 1, 1), np.nan)), dtype=float)
        self.df = columns.get("df", np.full((1, 1, 1), np.nan))
        self._truth_error = np.nan_to_num(columns.get("truth_error", np.zeros((1, 1, 1))))
        self._known: dict[str, Statistic] = {}

    def __getitem__(self, name: str) -> Statistic:
        statistic = self._known.get(name) or MEASURES[name].compute(self)
        if name in _REUSED:
            self._known[name] = statistic
        return statistic

    @cached_property
    def error(self) -> np.ndarray:
        """The estimate minus the truth, which is 0 where an exact estimate equals it."""
        error = self.estimate - self.truth
        return np.where(abs(error) <= self._exact, 0.0, error) if self._exact.any() else error

    @cached_property
    def shared_error(self) -> np.ndarray:
        """The error (1 or methods, quantities) of a truth that all replicates share, which their spread cannot show.

        Where each has a truth of its own, those truths' errors are independent, and so are a part of that spread.
        """
        is_shared = np.fmin.reduce(self.truth, -1) == np.fmax.reduce(self.truth, -1)
        return np.where(is_shared, self._truth_error.max(-1), 0.0)

    @cached_property
    def width(self) -> np.ndarray:
        return self.upper - self.lower

    def exactness(self, value: np.ndarray) -> np.ndarray:
        """The distance within which each exact estimate equals `value`, and 0 for the others."""
        width, centre = self.width, self.estimate
        if not self.has_interval.all():  # without limits, estimates are exact if their errors do not vary
            errors = centre - np.nan_to_num(self.truth)
            reach = np.fmax.reduce(errors, -1) - np.fmin.reduce(errors, -1)
            width = np.where(self.has_interval.any(-1, keepdims=True), width, reach[..., None])
        if np.isnan(centre).any():
            centre = np.where(np.isnan(centre), self.lower, centre)
        return exactness(centre, width, value, np.where(abs(self.truth) > 0, abs(self.truth), 1.0))

    @cached_property
    def _exact(self) -> np.ndarray:
        return self.exactness(self.truth)

    @cached_property
    def slack(self) -> np.ndarray:
        """By how much an interval may miss the truth and still hold it."""
        doubt = _TRUTH_ERRORS * np.sqrt(np.square(self._truth_error).mean(-1, keepdims=True))
        return ROUNDING * abs(self.truth) + np.where(self._exact > 0, self._exact + doubt, 0.0)

    @cached_property
    def lies_below(self) -> np.ndarray:
        return self.upper < self.truth - self.slack

    @cached_property
    def lies_above(self) -> np.ndarray:
        return self.lower > self.truth + self.slack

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
        return self.judged & ~(self.lies_below | self.lies_above)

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
    """mean(t − θ). Its error is √(var(t − θ) / R + e²), with e the error of a truth that the replicates share."""
    return replace(mean(block.error), shared=-block.shared_error)


@_measure("Relative bias", _zero)
def relative_bias(block: Block) -> Statistic:
    """mean((t − θ) / θ), and NaN if θ is ever 0. A shared truth's error e moves it by −e mean(t) / θ²."""
    truth = np.where((block.truth == 0).any(-1, keepdims=True), np.nan, block.truth)
    found = mean(block.error / truth)
    return replace(found, shared=-block.shared_error * (1 + found.value) / np.fmax.reduce(truth, -1))


@_measure("Median bias", _zero)
def median_bias(block: Block) -> Statistic:
    return replace(median(block.error), shared=-block.shared_error)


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
    slack = ROUNDING * abs(centre) + np.maximum(block.exactness(centre), block.exactness(block.truth))
    holds = (block.lower <= centre + slack) & (centre - slack <= block.upper)
    return share(holds, block.has_interval & ~np.isnan(centre))


@_measure("Misses to the left", _one_tail, is_share=True)
def miss_left(block: Block) -> Statistic:
    """The share of intervals that lie wholly below the truth."""
    return share(block.lies_below, block.judged)


@_measure("Misses to the right", _one_tail, is_share=True)
def miss_right(block: Block) -> Statistic:
    """The share of intervals that lie wholly above the truth."""
    return share(block.lies_above, block.judged)


@_measure("Interval width")
def width(block: Block) -> Statistic:
    return mean(block.width)


@_measure("Interval score")
def interval_score(block: Block) -> Statistic:
    """The width plus 2 / α times the distance by which the truth is missed (Gneiting and Raftery 2007)."""
    missed = np.maximum(np.maximum(block.lower - block.truth, block.truth - block.upper), 0.0)
    return mean(block.width + 2 / (1 - block.question.level) * missed)


@_measure("Power", is_share=True, needs="null")
def power(block: Block) -> Statistic:
    """The share that reject the null at the size α = 1 − level: by p < α where there is a p, else by the limits.

    An exact estimate that equals the null does not reject it, whatever p its rounding gave.
    """
    question = block.question
    null = np.full((1, 1, 1), question.null or 0.0)
    has_p = np.zeros(block.ok.shape, bool) if block.p is None else ~np.isnan(block.p)
    rejects = has_p.copy()
    if block.p is not None:
        rejects &= block.p < round(1 - question.level, 12)  # 1 - 0.95 is a little over 0.05
    if (by_limits := block.has_interval & ~has_p).any():
        rejects |= by_limits & _excludes(block, null)
    if (exact := block.exactness(null)).any():
        rejects &= ~((exact > 0) & (block.lower <= null + exact) & (null - exact <= block.upper))
    return share(rejects, has_p | block.has_interval)


def _excludes(block: Block, null: np.ndarray) -> np.ndarray:
    """Whether the limits lie beyond the null, on a side that the alternative allows."""
    question, slack = block.question, ROUNDING * abs(null)
    if question.alternative == "two_sided":
        return (block.lower > null + slack) | (block.upper < null - slack)
    beside = (block.estimate, block.sd, block.df, question.level)
    if question.alternative == "greater":
        return one_sided_limit(block.lower, block.upper, *beside) > null + slack
    return one_sided_limit(block.upper, block.lower, *beside) < null - slack


def one_sided_limit(
    near: np.ndarray, far: np.ndarray, estimate: np.ndarray, sd: np.ndarray, df: np.ndarray, level: float
) -> np.ndarray:
    """The limit of a one-sided test: the two-sided limit `near`, moved inwards until it leaves out 1 − level.

    With e the estimate, f = t(level) / t((1 + level) / 2) and r = (far − e) / (e − near), it is

        e − (e − near) (1 − r^−f) / (1 − 1/r),   or e − (e − near) f where r = 1.

    That is exact for limits that are symmetric about e, or are so on a scale log(x + c), as a ratio's are.
    Without an estimate between the limits, e is their midpoint. Where `far` is infinite the interval is one-sided
    already, and `near` stands. All arrays have one shape.
    """
    from scipy.special import stdtrit

    centre = np.where((estimate - near) * (far - estimate) >= 0, estimate, (near + far) / 2)
    skew = np.nan_to_num(np.log((far - centre) / (centre - near)), posinf=0.0, neginf=0.0)  # log r
    is_symmetric = abs(skew) < 1e-6
    df = np.where(np.isnan(df), _implied_df(np.where(is_symmetric, abs(centre - near) / sd, np.nan), level), df)
    distinct, which = np.unique(df, return_inverse=True)
    share = (stdtrit(distinct, level) / stdtrit(distinct, (1 + level) / 2))[which].reshape(df.shape)
    share = np.where(is_symmetric, share, np.expm1(-share * skew) / np.expm1(-skew))
    return np.where(np.isfinite(far - near), centre - (centre - near) * share, near)


def _implied_df(reach: np.ndarray, level: float) -> np.ndarray:
    """The degrees of freedom at which a t interval is `reach` standard errors either side; infinite if there are none.

    It interpolates in 1 / df, in which the quantile is nearly linear.
    """
    from scipy.special import stdtrit

    inverses = np.linspace(0, 1, 401)
    quantiles = stdtrit(1 / inverses, (1 + level) / 2)
    return 1 / np.nan_to_num(np.interp(reach, quantiles, inverses, right=0.0))
