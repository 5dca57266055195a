"""The sections and keys of a spec. What they mean together is checked in `study.plan`."""

# ruff: noqa: RUF012 (pydantic copies a mutable default)

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from study import limits
from study.spec.options import MethodOptions
from study.spec.values import (
    Categories,
    Code,
    Expression,
    Factor,
    GroupName,
    Label,
    Level,
    MissingMarks,
    Name,
    Names,
    Parameter,
    Points,
    Positive,
    Section,
    Truth,
    Whole,
    as_expression,
    is_code,
)


class VariableFunction(Section):
    """A user's function in place of an expression. Its parents are the variables that its signature names."""

    function: Code
    categories: Categories | None = None


class ProcessFunction(Section):
    """A user's function that returns all the rows of a sample."""

    function: Code
    categories: dict[str, Categories] = {}


def _at_most(limit: int) -> BeforeValidator:
    def count(table: Any) -> Any:
        if isinstance(table, dict) and len(table) > limit:
            raise ValueError(f"there are {len(table):,} entries; the limit is {limit:,}. Split the study.")
        return table

    return BeforeValidator(count)


def _as_table(value: Any) -> Any:
    return {"function": value} if is_code(value) else value


def _variable(value: Any) -> "str | VariableFunction":
    value = _as_table(value)
    return VariableFunction.model_validate(value) if isinstance(value, dict) else as_expression(value)


def _as_written(variable: str | VariableFunction) -> Any:
    return variable if isinstance(variable, str) else variable.model_dump(exclude_unset=True)


Variable = Annotated[str | VariableFunction, PlainValidator(_variable), PlainSerializer(_as_written)]


class Units(Section):
    within: str | None = None
    crossed: str | None = None
    count: Expression | None = None
    rows: Expression | None = None
    index: str | None = None
    variables: Annotated[dict[str, Variable], _at_most(limits.VARIABLES)] = {}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A stored spec lacks the keys that were added after it."""
        super().__setstate__(state | {"__dict__": dict.fromkeys(type(self).model_fields) | state["__dict__"]})


READING_KEYS = ("separator", "decimal", "encoding", "sheet", "header", "missing")


class Population(Section):
    size: Annotated[Whole, Field(ge=1, le=limits.POPULATION_ROWS)] | None = None
    file: str | None = None
    source: str | None = None  # where to get the file, for the message when it is absent
    filter: Expression | None = None
    categories: dict[str, Categories] = {}
    replace: bool = False

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: Whole | None = None
    missing: MissingMarks = []
    columns: Names | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.size is not None and self.file is not None:
            raise ValueError("give size (simulated rows) or file (real rows), not both.")
        if self.file is None and (
            stray := self.given("source", "filter", "categories", "replace", "columns", *READING_KEYS)
        ):
            raise ValueError(f"{' and '.join(stray)} can only be used with a file.")
        return self


class Selection(Section):
    weight: Expression | None = None
    by: str | None = None
    shares: Expression | None = None

    @model_validator(mode="after")
    def _quotas(self) -> Self:
        if (self.by is None) != (self.shares is None):
            raise ValueError('quotas need both by and shares, as in by = "Y" and shares = [0.5, 0.5].')
        return self


Method = MethodOptions  # its name in the pickled specs of stored results


class Estimand(Section):
    mean: str | None = None
    probabilities: str | None = None
    coefficient: str | None = None
    parameter: str | None = None
    expression: str | None = None

    at: dict[str, Points] = {}
    versus: dict[str, Points] | None = None
    contrast: Literal["difference", "ratio"] = "difference"
    hold: Names = []
    over: Literal["process", "population", "sample"] = "process"
    unit: Literal["average", "typical"] = "average"
    per: str | None = None

    truth: Truth = None
    null: float | None = None
    alternative: Literal["two_sided", "greater", "less"] = "two_sided"


class Precision(Section):
    """The Monte Carlo error wanted of each measure."""

    bias: Positive | None = None
    relative_bias: Positive | None = None
    empirical_se: Positive | None = None
    model_se: Positive | None = None
    mse: Positive | None = None
    rmse: Positive | None = None
    coverage: Positive | None = None
    power: Positive | None = None
    width: Positive | None = None

    @property
    def targets(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)


class Spec(Section):
    title: str = ""
    aims: str = ""
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    replications: Annotated[Whole, Field(ge=1, le=limits.REPLICATIONS)] = 1000
    level: Level = 0.95
    timeout: Positive | None = None  # seconds for one fit

    parameters: Annotated[dict[str, Parameter], _at_most(limits.PARAMETERS)] = {}
    variables: Annotated[dict[str, Variable], _at_most(limits.VARIABLES)] = {}
    process: Annotated[ProcessFunction, BeforeValidator(_as_table)] | None = None
    observed: dict[str, Expression] = {}
    units: dict[str, Units] = {}
    population: Population = Field(default_factory=Population)
    grid: Annotated[dict[str, Factor], _at_most(limits.SPEC_ENTRIES)] = {}
    selection: Annotated[dict[Name, Selection], _at_most(limits.SPEC_ENTRIES)] = {}
    methods: Annotated[dict[Name, MethodOptions], _at_most(limits.SPEC_ENTRIES)] = {}
    estimands: Annotated[dict[GroupName, Estimand], _at_most(limits.SPEC_ENTRIES)] = {}
    precision: Precision = Field(default_factory=Precision)
    labels: dict[str, Label] = {}
