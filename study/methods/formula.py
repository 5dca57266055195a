"""Methods given by a formula: our own models, fitted by our own engines."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import Problems, StudyError
from study.estimands.estimand import Estimand
from study.estimands.estimate.estimator import Estimator
from study.estimands.estimate.fitted import FittedBlock
from study.expressions.evaluate import evaluate
from study.expressions.parse import parse
from study.inference.fits import blank_records
from study.inference.options import EngineOptions
from study.methods.block import Block
from study.methods.engine_limits import check_settings, cluster_of
from study.methods.engines import solve
from study.methods.estimates import Estimates
from study.plan.names_used import method_names
from study.process.process import Process
from study.regression.model import Model, define_model
from study.regression.sample import prepare
from study.spec.schema import Method
from study.spec.values import as_text

_POSTERIOR_DRAWS = 32_000  # of the fits solved together: their draws then stay in the processor's cache
_PASSED_ON = ("family", "link", "trials", "categories", "priors", "center_priors", "recorded", "weights", "frequencies")


class FormulaMethod:
    """A method in one cell. If it names a drawn parameter each replicate has a model of its own, and `model` is the
    first one's. `complete_rows_gain` is that of `study.plan.nonresponse`."""

    def __init__(
        self,
        method: Method,
        process: Process,
        example: Mapping[str, Any],
        level: float,
        key: int,
        complete_rows_gain: Callable[[Model], Mapping[str, float]],
    ) -> None:
        self.method, self.key, self._process, self._find_gains = method, key, process, complete_rows_gain
        self.follows_draws = bool(method_names(method) & set(process.drawn))
        problems, parameters = Problems(), {**process.parameters, **example}
        values = None if method.values is None else _evaluated("values", method.values, process.parameters, problems)
        self.settings = EngineOptions(method.engine, method.draws, level, method.se, values)
        with problems.at(""):
            self.model = self._define(parameters)
            check_settings(self.model, self.settings)
        problems.raise_any()
        self._estimators: dict[tuple[str, ...], Estimator] = {}

    @property
    def variables(self) -> tuple[str, ...]:
        return self.model.variables

    def _define(self, parameters: Mapping[str, Any]) -> Model:
        method, process, problems = self.method, self._process, Problems()
        assert method.formula is not None
        margins = _evaluated("margins", method.margins or {}, parameters, problems)
        with problems.at(""):
            model = define_model(
                method.formula,
                levels={name: levels for name, levels in process.levels.items() if name in process.visible},
                variables=process.visible,
                parameters=parameters,
                margins=margins,
                cluster=cluster_of(method.se),
                **{key: getattr(method, key) for key in _PASSED_ON},
            )
        problems.raise_any()
        return model

    @cached_property
    def _gains(self) -> Mapping[str, float]:
        return self._find_gains(self.model)

    def fit(self, block: Block, **settings: Any) -> FittedBlock:
        model = self.model
        if self.follows_draws:
            model = self._define({**self._process.parameters, **block.parameters_of(0)})
        sample = prepare(model, block.table, block.design)
        fits = solve(sample, replace(self.settings, **settings), self.key, block.replicates)
        has_sandwich = model.is_weighted or self.settings.se not in (None, "model")
        gains = {} if sample.used is None else self._gains
        return FittedBlock(
            sample, fits, self.key, block.replicates, partial(block.source, block.replicates), has_sandwich, gains
        )

    def answer(
        self, block: Block, estimands: Mapping[str, Estimand], strict: bool = False, **settings: Any
    ) -> Estimates:
        size = len(block) if self.settings.engine == "mle" else max(_POSTERIOR_DRAWS // self.settings.draws, 1)
        answers = Estimates.join(
            [self._answer(part, estimands, settings) for part in block.split(1 if self.follows_draws else size)]
        )
        if strict and (failed := np.flatnonzero(answers.fits["status"] != "ok")).size:
            raise StudyError(f"The fit failed: {answers.fits['reason'][failed[0]]}.")
        return answers

    def _answer(self, block: Block, estimands: Mapping[str, Estimand], settings: Mapping[str, Any]) -> Estimates:
        try:
            fitted = self.fit(block, **settings)
        except StudyError as error:
            if not self.follows_draws:
                raise
            return _failure(self.settings.engine, str(error).splitlines()[0].rstrip("."), estimands)
        names = tuple(estimands)
        if self.follows_draws or names not in self._estimators:
            options = self.settings.level, self.method.estimate, self.method.interval
            self._estimators[names] = Estimator(list(estimands.values()), fitted.sample.model, *options)
        return Estimates(fitted.fits.records, self._estimators[names].estimate(fitted))


def _evaluated(key: str, table: Mapping[str, Any], parameters: Mapping[str, Any], problems: Problems) -> dict[str, Any]:
    found = {}
    for name, value in table.items():
        with problems.at(f"{key}.{name}"):
            if isinstance(value, Mapping):
                found[name] = {level: evaluate(parse(as_text(each)), parameters) for level, each in value.items()}
            else:
                found[name] = np.atleast_1d(evaluate(parse(as_text(value)), parameters)).tolist()
    return found


def _failure(engine: str, reason: str, estimands: Mapping[str, Estimand]) -> Estimates:
    def blank(size: int) -> dict[str, NDArray[np.float64]]:
        return {field: np.full((1, size), np.nan) for field in ("estimate", "sd", "lower", "upper")}

    records = blank_records(1, engine)
    records["status"][0], records["reason"][0] = "failed", reason
    return Estimates(records, {name: blank(each.size) for name, each in estimands.items()})
