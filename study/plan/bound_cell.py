"""One cell, bound to its process, sampler, methods and estimands. Each is made when it is first needed."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import Problems, StudyError
from study.estimands.define import define_estimands
from study.estimands.estimand import Estimand
from study.estimands.estimate.obstacles import obstacle
from study.estimands.truth.truths import Truths
from study.methods.block import Block
from study.methods.estimates import Estimates
from study.methods.formula import FormulaMethod
from study.methods.function_method import OwnMethod, inspect_call
from study.plan import grid
from study.plan.inputs import Inputs
from study.plan.nonresponse import complete_rows_gain
from study.plan.parameters import Parameters, resolve
from study.plan.population_truth import whole_population
from study.process.definition import Definition, Units, UserFunction
from study.process.process import Process
from study.process.rows import Rows
from study.process.sampler import Drawn, Sampler
from study.streams import stream_key

_BLOCK_ROWS = 2**17  # of the samples made together: a few columns of them stay in the processor's cache
_BLOCK_REPLICATES = 2048


class BoundCell:
    def __init__(self, inputs: Inputs, cell: grid.Cell) -> None:
        self.inputs, self.cell, self.scheme = inputs, cell, grid.schemes(inputs.spec)[cell.selection]
        self._methods: dict[str, FormulaMethod | OwnMethod] = {}

    def resolve(self, problems: Problems) -> Parameters:
        return resolve(self.inputs.spec.parameters | dict(self.cell.given), grid.places(self.inputs.spec), problems)

    @cached_property
    def parameters(self) -> Parameters:
        problems = Problems()
        parameters = self.resolve(problems)
        problems.raise_any()
        return parameters

    def definition(self) -> Definition:
        spec, functions = self.inputs.spec, self.inputs.seeded

        def variables(place: str, table: Mapping[str, Any]) -> dict[str, Any]:
            return {
                name: given if isinstance(given, str) else UserFunction(functions[f"{place}.{name}"], given.categories)
                for name, given in table.items()
            }

        return Definition(
            seed=spec.seed,
            parameters=self.parameters.fixed,
            drawn=self.parameters.drawn,
            variables=variables("variables", spec.variables),
            observed=spec.observed,
            units={
                name: Units(units.rows, units.index, variables(f"units.{name}.variables", units.variables))
                for name, units in spec.units.items()
            },
            size=spec.population.size,
            file=self.inputs.file,
            replace=spec.population.replace,
            function=UserFunction(functions["process.function"], spec.process.categories) if spec.process else None,
        )

    @cached_property
    def process(self) -> Process:
        return Process(self.definition())

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.process, self.cell.n, self.scheme.weight, self.scheme.by, self.scheme.shares)

    @cached_property
    def estimands(self) -> dict[str, Estimand]:
        return self.define_estimands(self.inputs.spec.estimands)

    def define_estimands(self, names: Iterable[str]) -> dict[str, Estimand]:
        tables = {name: self.inputs.spec.estimands[name].model_dump(exclude_unset=True) for name in names}
        return define_estimands(tables, self.process)

    @cached_property
    def truths(self) -> Truths:
        key = stream_key(self.inputs.spec.seed, "truth")
        return Truths(self.estimands, self.process, key, partial(whole_population, self))

    def method(self, name: str) -> FormulaMethod | OwnMethod:
        if name not in self._methods:
            self._methods[name] = self._bind_method(name)
        return self._methods[name]

    def _bind_method(self, name: str) -> FormulaMethod | OwnMethod:
        spec, method, process = self.inputs.spec, self.inputs.spec.methods[name], self.process
        key = stream_key(spec.seed, "fit")
        if method.formula is not None:
            drawn = process.generate(1, 0).parameters if process.drawn else {}
            example = {name: values[0].tolist() for name, values in drawn.items()}
            return FormulaMethod(method, process, example, spec.level, key, partial(complete_rows_gain, self))
        kind, problems = "model" if method.model else "function", Problems()
        with problems.at(kind):
            call = inspect_call(self.inputs.seeded[f"methods.{name}.{kind}"], method.options, list(self.parameters))
        problems.raise_any()
        asked = {each: self.estimands[each] for each in method.estimands or self.estimands if each in self.estimands}
        return OwnMethod(name, method, call, self.parameters.fixed, asked, process.visible, spec.level, key)

    def obstacle(self, method: str, estimand: str) -> str | None:
        """Why a method cannot answer an estimand, if it cannot."""
        bound = self.method(method)
        return obstacle(self.estimands[estimand], bound.model) if isinstance(bound, FormulaMethod) else None

    def estimands_of(self, method: str) -> list[str]:
        listed = self.inputs.spec.methods[method].estimands
        return [name for name in self.estimands if name in (listed or [name]) and not self.obstacle(method, name)]

    def has_bound(self, method: str) -> bool:
        return method in self._methods

    def block_size(self) -> int:
        return int(np.clip(_BLOCK_ROWS // max(self.sampler.rows, 1), 1, _BLOCK_REPLICATES))

    def sample(self, replicates: NDArray[np.int64]) -> Drawn:
        try:
            return self.sampler.sample(replicates)
        except StudyError as error:
            raise StudyError(f"The samples at {self.cell.label} cannot be made: {error}") from error

    def block(self, drawn: Drawn, method: str, estimands: Iterable[str] = ()) -> Block:
        """These samples as one method is given them, to answer those estimands."""

        def source(replicates: NDArray[np.int64]) -> Rows:
            return drawn.rows if len(replicates) == len(drawn.replicates) else self.sample(replicates).rows

        design = None
        if isinstance(bound := self.method(method), FormulaMethod):
            is_finite = any(self.estimands[name].finite_variables is not None for name in estimands)
            design = drawn.design(
                bound.variables, bound.model.weights == "design" or (is_finite and self.process.finite)
            )
        return Block(drawn.table, drawn.replicates, drawn.parameters, source, design, self.sampler.key)

    def compute(
        self, wanted: Mapping[str, Sequence[str]], replicates: NDArray[np.int64], strict: bool
    ) -> dict[str, Estimates]:
        """One block: each method's answers to the estimands that are wanted of it."""
        drawn = self.sample(replicates)
        asked = {name for names in wanted.values() for name in names}
        truths = {name: self.truths.varying(name, drawn) for name in asked if self.truths.varies(name)}
        found = {}
        for method, names in wanted.items():
            block = self.block(drawn, method, names)
            found[method] = self.method(method).answer(block, {name: self.estimands[name] for name in names}, strict)
            for name in truths.keys() & names:
                found[method].estimates[name].update(truths[name])
        return found
