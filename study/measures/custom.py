"""A user's own measure, with its Monte Carlo error from the bootstrap or the jackknife."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from study.errors import StudyError, suggest
from study.measures.definitions import Block
from study.measures.influence import Statistic

_ARGUMENTS = ("estimate", "sd", "lower", "upper", "p", "truth", "error")
_RESAMPLES = 400  # leaves the error itself uncertain by 3.5%


@dataclass(frozen=True)
class OwnMeasure:
    """`function` takes, by name, any of the arrays in _ARGUMENTS for one cell's good fits, and returns a number.

    Every method is resampled alike, so that comparisons stay paired: the resamples stand in for the replicates as the
    last axis of the statistic's influence.
    """

    name: str
    function: Callable[..., float]
    resampling: str = "bootstrap"

    def __call__(self, block: Block) -> Statistic:
        if self.resampling not in ("bootstrap", "jackknife"):
            raise StudyError(f"resampling is {self.resampling!r}: it must be 'bootstrap' or 'jackknife'.")
        shape = block.ok.shape
        held = {name: getattr(block, name) for name in self._arguments()}
        columns = {name: np.broadcast_to(np.nan if x is None else x, shape) for name, x in held.items()}
        value, resampled = np.full(shape[:2], np.nan), np.zeros((*shape[:2], _RESAMPLES))
        for quantity in range(shape[1]):
            used = np.flatnonzero(block.ok[:, quantity].any(0))
            for method in np.flatnonzero(block.ok[:, quantity].any(-1)):
                ok = block.ok[method, quantity]
                own = {name: column[method, quantity] for name, column in columns.items()}
                value[method, quantity] = self._apply(own, np.flatnonzero(ok))
                values = np.array([self._apply(own, rows[ok[rows]]) for rows in self._resamples(used)])
                factor = 1 / (values.size - 1) if self.resampling == "bootstrap" else 1 - 1 / values.size
                resampled[method, quantity, : values.size] = (values - values.mean()) * np.sqrt(factor)
        return Statistic(value, resampled, block.ok.sum(-1))

    def summarise(self, block: Block) -> dict[str, np.ndarray]:
        statistic = self(block)
        return {self.name: statistic.value, f"{self.name}_mcse": statistic.error}

    def _arguments(self) -> list[str]:
        names = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if name in _ARGUMENTS:
                names.append(name)
            elif parameter.default is parameter.empty:
                raise StudyError(f"The measure {self.name!r} asks for {name!r}. {suggest(name, _ARGUMENTS)}")
        return names

    def _resamples(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        if self.resampling == "bootstrap":
            generator = np.random.default_rng(rows.size)
            return (rows[generator.integers(rows.size, size=rows.size)] for _ in range(_RESAMPLES))
        groups = min(rows.size, _RESAMPLES)  # leaving out groups keeps the time linear in the replicates
        group = np.arange(rows.size) % groups
        return (rows[group != left_out] for left_out in range(groups))

    def _apply(self, columns: dict[str, np.ndarray], rows: np.ndarray) -> float:
        if not rows.size:
            return np.nan
        answer = self.function(**{name: column[rows] for name, column in columns.items()})
        if np.ndim(answer) or np.asarray(answer).dtype.kind not in "biuf":
            raise StudyError(f"The measure {self.name!r} must return one number; it gave {type(answer).__name__}.")
        return float(answer)
