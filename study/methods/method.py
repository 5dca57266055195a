"""The contract of a method, whatever its kind, and of what it gives when it is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from study.data.table import Levels, Table
from study.errors import StudyError
from study.estimands.estimand import Estimand
from study.expressions.parse import Expression
from study.methods.block import Block
from study.methods.estimates import Estimates
from study.process.process import Process
from study.process.sampler import Drawn
from study.regression.model import Model
from study.regression.prediction import Prediction
from study.seeding import Seeded
from study.spec.options import MethodOptions
from study.survey.design import SurveyDesign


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
    complete_rows_gain: Callable[[Model], Mapping[str, float]] = lambda model: {}  # see `study.plan.nonresponse`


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
            if texts := self.options.expressions(name):
                later[name] = {place: meanings.expression(text) for place, text in texts.items()}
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

    # What it cannot do.

    def obstacle(self, estimand: Estimand) -> str | None:
        """Why it cannot answer an estimand, if it cannot."""
        return None

    def calibration_obstacle(self, engine: str | None) -> str | None:
        """Why simulation-based calibration cannot test it with that engine, or its own, if it cannot."""
        return "it has no formula to simulate from. Draw the spec's parameters from its priors, and read its coverage"

    def truth_faults(self, estimand: Estimand, process: Process, causes: Collection[str]) -> dict[str, str]:
        """Why a derived truth is not what it rightly estimates, by place in the spec.

        Here and below, `causes` are the variables that decide whether a row is sampled or a value observed.
        """
        return {}

    @property
    def uses_design_weights(self) -> bool:
        return False

    def as_regression(self) -> Any:
        """The FormulaMethod behind it, for the checks that need a likelihood and priors. Most kinds have none."""
        raise StudyError(f"{self.scope.name} is a method of your own, and this needs one that is given by a formula.")

    # Its value in a whole population.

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
