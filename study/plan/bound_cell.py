"""One cell, bound to its process, sampler, methods and estimands. Each is made when it is first needed."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import Problems, StudyError
from study.estimands.define import define_estimands
from study.estimands.estimand import Estimand
from study.estimands.truth.truths import Truth, Truths
from study.methods.block import Block
from study.methods.estimates import Estimates
from study.methods.formula import FormulaMethod
from study.methods.function_method import FunctionMethod, PymcMethod
from study.methods.method import Method, Scope
from study.plan import grid, names_used
from study.plan.inputs import Inputs
from study.plan.nonresponse import complete_rows_gain
from study.plan.parameters import Parameters, resolve
from study.plan.population_truth import population_truth
from study.process.calls import UserFunction
from study.process.process import Definition, Process, Units
from study.process.rows import Rows
from study.process.sampler import Drawn, Sampler
from study.streams import stream_key

_KINDS: dict[str, type[Method]] = {"formula": FormulaMethod, "function": FunctionMethod, "model": PymcMethod}
_BLOCK_ROWS = 2**17  # of the samples made together: a few columns of them stay in the processor's cache
_BLOCK_REPLICATES = 2048


class BoundCell:
    def __init__(self, inputs: Inputs, cell: grid.Cell) -> None:
        self.inputs = inputs
        self.cell = cell
        self.scheme = grid.schemes(inputs.spec)[cell.selection]
        self._methods: dict[str, Method] = {}

    def resolve(self, problems: Problems) -> Parameters:
        return resolve(self.inputs.spec.parameters | dict(self.cell.given), grid.places(self.inputs.spec), problems)

    @cached_property
    def parameters(self) -> Parameters:
        problems = Problems()
        parameters = self.resolve(problems)
        problems.raise_any()
        return parameters

    def definition(self) -> Definition:
        spec = self.inputs.spec
        functions = self.inputs.seeded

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
        return Truths(self.estimands, self.process, stream_key(self.inputs.spec.seed, "truth"), self._method_truth)

    def _method_truth(self, estimand: Estimand, number: int | None) -> Truth:
        assert estimand.truth_method is not None
        method = self.method(estimand.truth_method).uncorrected(self.process, self.sampling_causes)
        return population_truth(method, self.process, estimand, number)

    @cached_property
    def sampling_causes(self) -> set[str]:
        """The variables that decide, under any scheme of the spec, whether a row is sampled or a value observed."""
        spec = self.inputs.spec
        names = {name for scheme in grid.schemes(spec).values() for name in names_used.scheme_names(scheme)}
        return self.process.sources(names.union(*(each.names for each in names_used.parsed(spec.observed.values()))))

    def method(self, name: str) -> Method:
        if name not in self._methods:
            options = self.inputs.spec.methods[name]
            self._methods[name] = _KINDS[options.kind].bind(options, self._scope(name))
        return self._methods[name]

    def _scope(self, name: str) -> Scope:
        process = self.process
        return Scope(
            variables=process.visible,
            levels={each: levels for each, levels in process.levels.items() if each in process.visible},
            parameters=process.parameters,
            level=self.inputs.spec.level,
            key=stream_key(self.inputs.spec.seed, "fit"),
            name=name,
            drawn=process.drawn,
            first_draw=self._first_draw,
            estimands=self.estimands,
            functions=self.inputs.seeded,
            complete_rows_gain=lambda model: complete_rows_gain(model, process, self.sampler.rows, self.sample),
        )

    def _first_draw(self) -> dict[str, Any]:
        drawn = self.process.generate(1, 0).parameters if self.process.drawn else {}
        return {name: values[0].tolist() for name, values in drawn.items()}

    def obstacle(self, method: str, estimand: str) -> str | None:
        """Why a method cannot answer an estimand, if it cannot."""
        return self.method(method).obstacle(self.estimands[estimand])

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

        is_finite = any(self.estimands[name].finite_variables is not None for name in estimands)
        design = self.method(method).design(drawn, is_finite and self.process.finite)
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
