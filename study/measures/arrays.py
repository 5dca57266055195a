"""Every measure, and a user's own, of replicates held as plain arrays. It needs no xarray."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from study.errors import StudyError, suggest
from study.measures.definitions import MEASURES, NOT_RUN, Block, Question
from study.measures.influence import Statistic, mean, skewness, wilson

_BLOCK_VALUES = 1 << 15  # a block's arrays then stay in the processor's cache
_ARGUMENTS = ("estimate", "sd", "lower", "upper", "p", "truth", "error")
_RESAMPLES = 400  # leaves the error itself uncertain by 3.5%


def measure_arrays(columns: Mapping[str, np.ndarray], question: Question) -> dict[str, np.ndarray]:
    """Each variable of a summary, of shape (methods, quantities).

    `columns` holds `status` and any others of COLUMNS, each with three axes and broadcastable to (methods,
    quantities, replicates). A truth that is the same in every replicate has a last axis of length 1.
    """
    return blockwise(_summarise, columns, question)


def blockwise(
    summarise: Callable[[Block], dict[str, np.ndarray]],
    columns: Mapping[str, np.ndarray],
    question: Question,
) -> dict[str, np.ndarray]:
    """Apply `summarise` to a few quantities at a time, and join its arrays along that axis."""
    with np.errstate(all="ignore"):
        parts = [summarise(Block(part, question)) for part in _split(columns)]
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}


def _split(columns: Mapping[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    methods, quantities, replicates = np.broadcast_shapes(*(column.shape for column in columns.values()))
    if not replicates:
        columns = {name: column for name, column in columns.items() if column.shape[-1]}
        columns["status"] = np.full((methods, quantities, 1), NOT_RUN)
    step = max(1, _BLOCK_VALUES // max(1, methods * replicates))
    for start in range(0, quantities, step):
        yield {
            name: column[:, start : start + step] if column.shape[1] > 1 else column for name, column in columns.items()
        }


def _summarise(block: Block) -> dict[str, np.ndarray]:
    n_ok = block.ok.sum(-1)
    truth = block.truth[..., 0] if block.truth.shape[-1] == 1 else mean(block.truth).value
    found = {"truth": np.broadcast_to(truth, n_ok.shape)}
    for name, definition in MEASURES.items():
        if definition.needs and getattr(block.question, definition.needs) is None:
            continue
        statistic = block[name]
        found[name], found[f"{name}_mcse"] = statistic.value, statistic.error
        if name in ("coverage", "power"):
            found[f"{name}_lower"], found[f"{name}_upper"] = wilson(statistic.value, statistic.count)
    return found | {"error_skewness": skewness(block["bias"]), "n_ok": n_ok, "n_failed": block.tried.sum(-1) - n_ok}


@dataclass(frozen=True)
class OwnMeasure:
    """A user's own measure, with its Monte Carlo error from the bootstrap or the jackknife.

    `function` takes, by name, any of the arrays in _ARGUMENTS for one cell's good fits, and returns a number.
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
