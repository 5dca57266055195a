"""The one record of a method's options.

From its fields follow a spec's `[methods.NAME]`, the keywords of `study.fit`, the flags of `study fit`, what a saved
fit stores, and the keys of stored results. To add an option, add a field and use it. Nothing heavy is imported here,
since `study fit --help` reads it.
"""

# ruff: noqa: RUF012 (pydantic copies a mutable default)

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, Self, get_args, get_origin, get_type_hints

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from study import limits
from study.errors import Problems, StudyError, suggest
from study.spec.values import (
    Categories,
    Code,
    Expression,
    Level,
    Names,
    Numbers,
    Points,
    Section,
    Shares,
    Whole,
    as_text,
    explained,
    shown,
)

WRITTEN_KINDS = ("likelihood", "log_likelihood")
MODEL_KINDS = ("formula", *WRITTEN_KINDS)  # which our own engines fit
CODE_KINDS = ("function", "model")
KINDS = (*MODEL_KINDS, *CODE_KINDS)
_FORMULA = ("formula",)

# Stored keys hold these options even at their defaults. Never add to them: a later option enters a key only when it
# is set, so that results which were stored without it are still found.
_FIRST_OPTIONS = frozenset(
    """formula function model options family link trials categories priors center_priors recorded weights margins
    frequencies engine draws estimate interval se values parameters level seed""".split()  # noqa: SIM905
)


@dataclass(frozen=True, eq=False)
class Option:
    """What a field's type does not say of it."""

    help: str = ""
    metavar: str | None = None
    flag: str | None = None  # of `study fit`, where it is not the field's name
    kinds: tuple[str, ...] = MODEL_KINDS  # the kinds of method that take it
    in_fit: bool = True  # whether it makes sense for one data set
    in_key: bool = True  # whether it can change a number
    needs_draws: bool = False  # whether `mle` has no use for it
    is_expression: bool = False  # or a table of them; they may name parameters
    is_column: bool = False  # whether it may name a column, for which `study.fit` also takes an array
    keyword: Any = None  # its type in `study.fit`, where that takes values which a spec cannot hold


def cluster_of(se: str | None) -> str | None:
    """The variable in "cluster(name)" or "cr2(name)"."""
    match = re.fullmatch(r"\s*(?:cluster|cr2)\(\s*`?(.+?)`?\s*\)\s*", se or "")
    return match[1] if match else None


def joined_formulas(formula: Any) -> Any:
    """A list of formulas as one text, in which semicolons part them."""
    is_list = isinstance(formula, list | tuple) and formula and all(isinstance(each, str) for each in formula)
    return "; ".join(formula) if is_list else formula


def _conditions(censored: Any) -> Any:
    if not all(isinstance(each, str) for each in (censored.values() if isinstance(censored, dict) else [censored])):
        raise ValueError(
            f"must be a condition, as in 'not event', or a table of those for right and left; it got {shown(censored)}."
        )
    return censored


def _standard_errors(se: str) -> str:
    if se not in ("model", "robust") and not cluster_of(se):
        raise ValueError(f"must be 'model', 'robust', 'cluster(variable)' or 'cr2(variable)'; it got {shown(se)}.")
    return se


_Draws = Annotated[
    Whole,
    Field(ge=10, le=limits.RUN_DRAWS),
    Option("The accuracy wanted, in independent draws.", kinds=(*MODEL_KINDS, "model"), needs_draws=True),
]


class MethodOptions(Section):
    formula: Annotated[str | None, BeforeValidator(joined_formulas)] = None
    likelihood: Annotated[
        Annotated[dict[str, str], Field(min_length=1)] | None,
        Option(
            "In place of a formula, such as 'Y=normal(a*x**b, sigma)'.",
            "OUTCOME=DISTRIBUTION",
            is_expression=True,
            keyword=Mapping[str, str] | None,
        ),
    ] = None
    log_likelihood: Annotated[
        str | None, Option("In place of a formula: that of one row.", "EXPRESSION", is_expression=True)
    ] = None
    function: Annotated[Code, Option(kinds=CODE_KINDS, in_fit=False)] = None
    model: Annotated[Code, Option(kinds=CODE_KINDS, in_fit=False)] = None
    options: Annotated[dict[str, Any], Option(kinds=CODE_KINDS, in_fit=False)] = {}
    estimands: Annotated[Names | None, Option(kinds=KINDS, in_fit=False, in_key=False)] = None

    family: Annotated[
        str,
        Option(
            "Such as gaussian, ordinal, categorical, bernoulli, binomial, poisson, student, gamma or weibull.",
            "NAME",
            kinds=_FORMULA,
        ),
    ] = "gaussian"
    link: Annotated[str | None, Option("Such as logit, probit, cloglog, log or identity.", "NAME", kinds=_FORMULA)] = (
        None
    )
    trials: Annotated[
        Expression | None,
        Option(
            "For the binomial family.",
            "COLUMN|NUMBER",
            kinds=_FORMULA,
            is_expression=True,
            is_column=True,
            keyword=str | float | Sequence[Any] | None,
        ),
    ] = None
    categories: Annotated[
        Categories | None,
        Option(
            "The outcome's categories, from lowest to highest.",
            "A,B,C",
            kinds=_FORMULA,
            keyword=Sequence[Any] | Mapping[str, Sequence[Any]] | None,
        ),
    ] = None
    priors: Annotated[
        dict[str, str] | None,
        Option("Such as 'b=normal(0, 1)'.", "KEY=PRIOR", "prior", is_expression=True, keyword=Mapping[str, str] | None),
    ] = None
    center_priors: Annotated[bool, Option("Apply intercept and cuts at the predictors' means.", kinds=_FORMULA)] = True
    recorded: Annotated[
        Expression | None,
        Option(
            "Each category's chance of being recorded, or a matrix of them.",
            "LIST",
            kinds=_FORMULA,
            is_expression=True,
            keyword=Any,
        ),
    ] = None
    censored: Annotated[
        Annotated[str | dict[str, str], BeforeValidator(_conditions)] | None,
        Option(
            "True where the outcome is only a lower bound; or as in 'left = y <= 0; right = y >= 5'.",
            "CONDITION",
            kinds=_FORMULA,
            is_expression=True,
            keyword=str | Mapping[str, str] | None,
        ),
    ] = None
    weights: Annotated[
        Expression | None,
        Option(
            "Sampling weights.",
            "COLUMN|EXPRESSION",
            is_expression=True,
            is_column=True,
            keyword=str | Sequence[Any] | None,
        ),
    ] = None
    margins: Annotated[
        dict[str, Shares] | None,
        Option(
            "Known population shares, such as V=0.2,0.5,0.3 or S=male:0.49,female:0.51.",
            "COLUMN=SHARES",
            is_expression=True,
            keyword=Mapping[str, Any] | None,
        ),
    ] = None
    frequencies: Annotated[
        str | None,
        Option(
            "How many observations each row stands for.", "COLUMN", is_column=True, keyword=str | Sequence[Any] | None
        ),
    ] = None

    engine: Annotated[Literal["auto", "pymc", "laplace", "grid", "mle"], Option("How the model is fitted.")] = "auto"
    draws: _Draws = 1000
    estimate: Annotated[Literal["median", "mean"], Option(kinds=KINDS, in_fit=False, needs_draws=True)] = "median"
    interval: Annotated[
        Literal["equal_tailed", "hdi"], Option("The kind of interval.", kinds=KINDS, needs_draws=True)
    ] = "equal_tailed"
    se: Annotated[
        Annotated[str, AfterValidator(_standard_errors)] | None,
        Option("For mle: model, robust, 'cluster(COLUMN)' or 'cr2(COLUMN)'.", "KIND"),
    ] = None
    reml: Annotated[bool, Option("For mle of a linear model with group terms: REML, not ML.", kinds=_FORMULA)] = True
    values: Annotated[
        dict[str, Points] | None,
        Option(
            "For grid: the values that a parameter can take.",
            "PARAMETER=A,B",
            is_expression=True,
            keyword=Mapping[str, Sequence[float]] | None,
        ),
    ] = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = self.given(*KINDS)
        if len(kinds) != 1:
            found = f"it has {' and '.join(kinds)}" if kinds else "it has none"
            raise ValueError(f"needs exactly one of formula, likelihood, log_likelihood, function and model; {found}.")
        return self

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A stored spec lacks the options that were added after it."""
        super().__setstate__(state | {"__dict__": self.defaults() | state["__dict__"]})

    @classmethod
    @cache
    def declared(cls) -> dict[str, Option]:
        """Each field's Option."""
        return {
            name: next((each for each in field.metadata if isinstance(each, Option)), Option())
            for name, field in cls.model_fields.items()
        }

    @classmethod
    @cache
    def defaults(cls) -> dict[str, Any]:
        return {name: field.default for name, field in cls.model_fields.items()}

    @classmethod
    def choices(cls, name: str) -> tuple[str, ...]:
        """The values of an option that has only a few."""
        hint = cls.model_fields[name].annotation
        return get_args(hint) if get_origin(hint) is Literal else ()

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def has_code(self) -> bool:
        return self.kind in CODE_KINDS

    @property
    def is_written(self) -> bool:
        return self.kind in WRITTEN_KINDS

    @property
    def cluster(self) -> str | None:
        return cluster_of(self.se)

    def columns(self) -> list[str]:
        """The texts that may each be the name of a column, whatever characters they hold."""
        texts = [getattr(self, name) for name, option in self.declared().items() if option.is_column]
        return [text for text in (*texts, self.cluster) if isinstance(text, str)]

    def expressions(self, *names: str) -> dict[str, str]:
        """The expressions in these options, or in all, by place: "weights", "priors.b", "margins.S.male"."""

        def by_place(place: str, value: Any) -> dict[str, str]:
            if isinstance(value, dict):
                return {k: text for key, item in value.items() for k, text in by_place(f"{place}.{key}", item).items()}
            return {} if value is None else {place: as_text(value)}

        names = tuple(name for name in names or self.declared() if self.declared()[name].is_expression)
        return {place: text for name in names for place, text in by_place(name, getattr(self, name)).items()}

    def later_options(self) -> dict[str, Any]:
        """What a key must hold beside the first options: all others that can change a number and are not at their
        defaults."""
        names = [name for name, option in self.declared().items() if option.in_key and name not in _FIRST_OPTIONS]
        return {name: getattr(self, name) for name in names if getattr(self, name) != self.defaults()[name]}

    def idle(self) -> dict[str, str]:
        """The options that are given and would have no effect, each with the reason."""
        found = {}
        for name in self.given(*self.declared()):
            option = self.declared()[name]
            if self.kind not in option.kinds and self.has_code:
                found[name] = "only a formula takes this. A function's own settings go in options = { ... }."
            elif option.kinds == _FORMULA and self.is_written:
                found[name] = "only a formula takes this. A written model says all in its own expressions."
            elif self.kind not in option.kinds:
                found[name] = f"{name} are passed to a function, and this method is a {self.kind}."
            elif option.needs_draws and self.engine == "mle" and not self.has_code:
                found[name] = "engine = 'mle' makes no draws."
        return found

    def changed(self, **changes: Any) -> Self:
        """A copy with other values. Raises one InputError with the fault of each."""
        try:
            valid = self.model_validate({self.kind: getattr(self, self.kind), **changes})
        except ValidationError as error:
            problems = Problems()
            for fault in error.errors():
                problems.add(".".join(map(str, fault["loc"])), explained(fault))
            problems.raise_any()
        return self.model_copy(update={name: getattr(valid, name) for name in changes})


class FitOptions(MethodOptions):
    """The options of `study.fit`: a formula method's, and what the rest of a spec would give it."""

    draws: _Draws = 4000
    parameters: Annotated[
        dict[str, Numbers] | None,
        Option(
            "A number or a list for expressions to name.", "NAME=VALUE", "parameter", keyword=Mapping[str, Any] | None
        ),
    ] = None
    level: Annotated[Level, Option("The intervals' level.")] = 0.95
    seed: Annotated[int, Option("Fixes all that is random.", keyword=int | None)] = 1

    def __hash__(self) -> int:
        """By its text, so that a cache tells 1 from 1.0 and from True."""
        return hash(repr(vars(self)))

    @classmethod
    @cache
    def keywords(cls) -> dict[str, Any]:
        """The type of each keyword of `study.fit` that is an option."""
        hints = get_type_hints(cls)
        return {
            name: option.keyword or (str if cls.choices(name) else hints[name])
            for name, option in cls.declared().items()
            if option.in_fit and name != "formula"
        }

    @classmethod
    def of(cls, formula: str | None, **keywords: Any) -> Self:
        """From plain values that have the keywords' types. A method's option with a `keyword` type of its own is kept
        as it is given, and is checked when the model is defined."""
        for name in keywords.keys() - cls.keywords().keys():
            raise StudyError(f"{name}: a fit has no such option. {suggest(name, cls.keywords())}")
        wider = {name for name, option in MethodOptions.declared().items() if option.keyword}
        kept = {name: keywords.pop(name) for name in wider & keywords.keys()}
        written = {kind: (kept if kind in wider else keywords).pop(kind, None) for kind in WRITTEN_KINDS}
        models = {"formula": formula, **written}
        if len(given := [kind for kind, model in models.items() if model is not None]) != 1 or models[given[0]] == {}:
            raise StudyError("Give exactly one of a formula, a likelihood and a log_likelihood.")
        first = cls.model_construct(formula="")
        options = first.changed(**keywords).model_copy(update=models | kept)
        for name, option in cls.declared().items() if options.is_written else ():
            if option.kinds == _FORMULA and name != "categories" and getattr(options, name) != cls.defaults()[name]:
                raise StudyError(f"{name}: only a formula takes this. A written model says all in its own expressions.")
        return options

    def stored(self) -> dict[str, Any]:
        """What a saved fit holds and is keyed by, as plain values from which `of` makes these options again."""
        first = {name: getattr(self, name) for name in ("formula", *self.keywords()) if name in _FIRST_OPTIONS}
        return first | self.later_options()
