"""The contract of a method, whatever its kind: what it is given, what it must do, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from study.data.table import Levels, Table
from study.estimands.estimand import Estimand
from study.expressions.parse import Expression
from study.inference.fits import blank_records
from study.jit.vectors import Floats, Integers
from study.process.process import Process
from study.process.rows import Rows
from study.process.sampler import Drawn
from study.regression.model import Model
from study.regression.prediction import Prediction
from study.seeding import Seeded
from study.spec.options import MethodOptions
from study.survey.design import SurveyDesign

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Block:
    """`parameters` are the drawn ones, (R, ...). `source` gives the process's rows behind any of the replicates.

    `design` is set for a method that uses it. `key` is that of the samples' random stream.
    """

    table: Table
    replicates: Integers
    parameters: Mapping[str, Floats]
    source: Callable[[Integers], Rows]
    design: SurveyDesign | None = None
    key: int = 0

    def __len__(self) -> int:
        return len(self.replicates)

    def parameters_of(self, position: int) -> dict[str, Any]:
        return {name: values[position].tolist() for name, values in self.parameters.items()}

    def split(self, size: int) -> Iterator["Block"]:
        if size >= len(self):
            yield self
            return
        for first in range(0, len(self), size):
            last = min(first + size, len(self))
            parameters = {name: values[first:last] for name, values in self.parameters.items()}
            design = self.design and self.design.part(first, last)
            table = self.table.part(first, last)
            yield Block(table, self.replicates[first:last], parameters, self.source, design, self.key)


@dataclass(frozen=True)
class Estimates:
    """`fits` holds (R,) arrays: status ("ok" or "failed"), reason, engine and, where there are any, warning,
    traceback and diagnostics. Each estimand's `estimates` are (R, Q) arrays, NaN for a failed fit: estimate, sd,
    lower, upper and, where they apply, p, df, truth and truth_error."""

    fits: Columns
    estimates: dict[str, Columns]

    @classmethod
    def blank(cls, count: int, engine: str, estimands: Mapping[str, Estimand], fields: Sequence[str]) -> "Estimates":
        """For `count` fits whose records and numbers are still to be filled in."""
        values = {name: {f: np.full((count, each.size), np.nan) for f in fields} for name, each in estimands.items()}
        return cls(blank_records(count, engine), values)

    @classmethod
    def join(cls, blocks: Sequence["Estimates"]) -> "Estimates":
        if len(blocks) == 1:
            return blocks[0]
        counts = [len(block.fits["status"]) for block in blocks]
        estimates = {name: _join([block.estimates[name] for block in blocks], counts) for name in blocks[0].estimates}
        return cls(_join([block.fits for block in blocks], counts), estimates)


def texts(count: int, text: str = "") -> NDArray[Any]:
    return np.array([text], dtype=object).repeat(count)


def _join(blocks: Sequence[Columns], counts: Sequence[int]) -> Columns:
    """A column that a block lacks is blank there."""

    def blank(like: NDArray[Any], count: int) -> NDArray[Any]:
        return texts(count) if like.dtype == object else np.full((count, *like.shape[1:]), np.nan)

    examples = {name: column for block in blocks for name, column in block.items()}
    return {
        name: np.concatenate([b[name] if name in b else blank(like, n) for b, n in zip(blocks, counts, strict=True)])
        for name, like in examples.items()
    }


def no_gain(model: Model) -> Mapping[str, float]:
    return {}


@dataclass(frozen=True)
class Scope:
    """What a method's options are bound to: one cell of a study or, with the defaults, one data set."""

    variables: tuple[str, ...]  # those that a method can see
    levels: Mapping[str, Levels]
    parameters: Mapping[str, Any]  # the fixed ones
    level: float
    key: int = 0  # of the fits' random stream
    name: str = ""
    drawn: tuple[str, ...] = ()  # the parameters that each replicate draws
    first_draw: Callable[[], Mapping[str, Any]] = dict  # their values in replicate 0
    estimands: Mapping[str, Estimand] = field(default_factory=dict)
    functions: Mapping[str, Seeded] = field(default_factory=dict)  # the user's, by place in the spec
    complete_rows_gain: Callable[[Model], Mapping[str, float]] = no_gain  # see `study.methods.corrections`


@dataclass(frozen=True)
class Meanings:
    """What stands in a key for each thing that an option can refer to."""

    expression: Callable[[str | Expression], Any]
    parameter: Callable[[str], Any]
    code: Callable[[str], Any]  # by the option's name


class Fitted(Protocol):
    """A method fitted to each sample of a block."""

    def answer(self, estimands: Mapping[str, Estimand]) -> Estimates:
        """The estimates of these estimands, with each fit's status. The method has no `obstacle` to any of them."""

    def predict(self, rows: Table, position: int = 0) -> Prediction:
        """What the fit at this position in the block says of these rows. Raises a StudyError if it cannot predict."""


class Method(ABC):
    """Options bound to a scope.

    A new kind gives the abstract members. The defaults of the others suit a method of which nothing is known but its
    answers, such as a user's function.
    """

    options: MethodOptions
    scope: Scope

    @classmethod
    @abstractmethod
    def bind(cls, options: MethodOptions, scope: Scope) -> Self:
        """Raises one InputError with every fault of the options, each at its option's name."""

    @property
    @abstractmethod
    def follows_draws(self) -> bool:
        """Whether it reads a parameter that each replicate draws."""

    @abstractmethod
    def fit(self, block: Block) -> Fitted:
        """A fit that fails is only recorded."""

    @abstractmethod
    def answer(self, block: Block, estimands: Mapping[str, Estimand], strict: bool = False) -> Estimates:
        """Fit a block of any size and answer. If `strict`, a fit that fails raises its exception."""

    @abstractmethod
    def _first_identity(self, meanings: Meanings) -> list[Any]:
        """The part of `identity` that stored keys fix: the options that are not among `later_options`."""

    def identity(self, meanings: Meanings) -> list[Any]:
        """All that its numbers depend on, whatever rows it is given, as plain values for a hash."""
        later = self.options.later_options()
        for name in later:
            if written := self.options.expressions(name):
                later[name] = {place: meanings.expression(text) for place, text in written.items()}
        return self._first_identity(meanings) + ([later] if later else [])

    def question(self, estimand: Estimand) -> list[Any]:
        """All that its answer depends on of an estimand, for a hash. By default it answers by name."""
        return [estimand.identity, [estimand.name, estimand.shape]]

    @property
    def variables(self) -> tuple[str, ...]:
        """Those that it reads."""
        return self.scope.variables

    def design(self, drawn: Drawn, with_inclusion: bool) -> SurveyDesign | None:
        """The samples' design, if it uses one. `with_inclusion` says that an estimand needs the rows' chances."""
        return None

    def obstacle(self, estimand: Estimand) -> str | None:
        """Why it cannot answer an estimand, if it cannot."""
        return None

    # Its value in a whole population. `causes` are the variables that decide whether a row is sampled or a value seen.

    @property
    def is_quick(self) -> bool:
        """Whether it is known to fit half a million rows in seconds."""
        return False

    def corrections(self, process: Process, causes: Collection[str]) -> dict[str, Any]:
        """The changes to its options after which it corrects for no selection, since a population has had none."""
        return {}

    def uncorrected(self, process: Process, causes: Collection[str]) -> "Method":
        """The method with those changes."""
        return self

    def with_draws(self, draws: int) -> tuple["Method", int | None]:
        """The method with that accuracy if it can afford it, and the draws behind its estimates if they are known."""
        return self, None

    def describe(self, parameters_vary: bool) -> dict[str, dict[str, str]]:
        """Its "settings" and "priors" as they are run, where those say more than its options as written."""
        return {}
