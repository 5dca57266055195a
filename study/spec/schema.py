"""The sections and keys of a spec. What they mean together is checked in `study.plan`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from study import limits
from study.spec.values import (
    Categories,
    Code,
    Expression,
    Factor,
    GroupName,
    Label,
    MissingMarks,
    Name,
    Names,
    Parameter,
    Positive,
    Setting,
    Shares,
    Truth,
    Whole,
    as_expression,
    is_code,
)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    def given(self, *keys: str) -> list[str]:
        """Those of `keys` that the spec sets."""
        return [key for key in keys if key in self.model_fields_set and getattr(self, key) is not None]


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
    rows: Expression
    index: str | None = None
    variables: Annotated[dict[str, Variable], _at_most(limits.VARIABLES)] = {}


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


MODEL_KEYS = ("family", "link", "trials", "categories", "priors", "center_priors", "recorded", "weights", "margins")


class Method(Section):
    formula: str | None = None
    function: Code = None
    model: Code = None
    options: dict[str, Any] = {}
    estimands: Names | None = None

    family: str = "gaussian"
    link: str | None = None
    trials: Expression | None = None
    categories: Categories | None = None
    priors: dict[str, str] = {}
    center_priors: bool = True
    recorded: Expression | None = None
    weights: Expression | None = None
    margins: dict[str, Shares] | None = None
    frequencies: str | None = None

    engine: Literal["auto", "pymc", "laplace", "grid", "mle"] = "auto"
    draws: Annotated[Whole, Field(ge=10, le=limits.RUN_DRAWS)] = 1000
    estimate: Literal["median", "mean"] = "median"
    interval: Literal["equal_tailed", "hdi"] = "equal_tailed"
    se: str | None = None
    values: dict[str, Setting] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = self.given("formula", "function", "model")
        if len(kinds) != 1:
            found = f"it has {' and '.join(kinds)}" if kinds else "it has none"
            raise ValueError(f"needs exactly one of formula, function and model; {found}.")
        return self


class Estimand(Section):
    mean: str | None = None
    probabilities: str | None = None
    coefficient: str | None = None
    parameter: str | None = None
    expression: str | None = None

    at: dict[str, Setting] = {}
    versus: dict[str, Setting] | None = None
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
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    timeout: Positive | None = None  # seconds for one fit

    parameters: Annotated[dict[str, Parameter], _at_most(limits.PARAMETERS)] = {}
    variables: Annotated[dict[str, Variable], _at_most(limits.VARIABLES)] = {}
    process: Annotated[ProcessFunction, BeforeValidator(_as_table)] | None = None
    observed: dict[str, Expression] = {}
    units: dict[str, Units] = {}
    population: Population = Field(default_factory=Population)
    grid: Annotated[dict[str, Factor], _at_most(limits.SPEC_ENTRIES)] = {}
    selection: Annotated[dict[Name, Selection], _at_most(limits.SPEC_ENTRIES)] = {}
    methods: Annotated[dict[Name, Method], _at_most(limits.SPEC_ENTRIES)] = {}
    estimands: Annotated[dict[GroupName, Estimand], _at_most(limits.SPEC_ENTRIES)] = {}
    precision: Precision = Field(default_factory=Precision)
    labels: dict[str, Label] = {}
