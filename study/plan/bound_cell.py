"""One cell, bound to its process, sampler, methods and estimands. Each is made when it is first needed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from study.errors import Problems, StudyError
from study.estimands.define import define_estimands
from study.estimands.estimand import Estimand
from study.estimands.truth.truths import Truth, Truths
from study.jit.vectors import Floats, Integers
from study.methods.corrections import complete_rows_gain
from study.methods.formula import FormulaMethod
from study.methods.function_method import FunctionMethod, PymcMethod
from study.methods.method import Block, Estimates, Method, Scope
from study.plan import grid, names_used
from study.plan.inputs import Inputs
from study.plan.parameters import Parameters, resolve
from study.process.calls import UserFunction
from study.process.process import Definition, Process
from study.process.rows import Rows
from study.process.sampler import Drawn, Sampler
from study.process.units import Units
from study.spec.options import MODEL_KINDS
from study.streams import stream_key
from study.survey.design import SurveyDesign

_KINDS: dict[str, type[Method]] = dict.fromkeys(MODEL_KINDS, FormulaMethod) | {
    "function": FunctionMethod,
    "model": PymcMethod,
}
_BLOCK_ROWS = 2**17  # of the samples made together: a few columns of them stay in the processor's cache
_BLOCK_COLUMNS = 32  # of vectors, past which a block has fewer rows
_BLOCK_REPLICATES = 2048

# For a method's value in the whole population.
_PARTS = 16  # independent populations, whose spread gives the error of their mean
_ROWS = 500_000  # of each, for our own models without group terms
_FEWER_ROWS = 25_000  # for the others, which may be far slower
_FILE_DRAWS = 100_000  # so that the Monte Carlo error of a fit to a whole file is a 300th of its posterior SD
_POPULATION_DRAWS = 4000  # a simulated population's errors are independent, and average out


class BoundCell:
    def __init__(self, inputs: Inputs, cell: grid.Cell) -> None:
        self.inputs = inputs
        self.cell = cell
        self.scheme = grid.schemes(inputs.spec)[cell.selection]
        self._methods: dict[str, Method] = {}

    def resolve(self, problems: Problems) -> Parameters:
        spec = self.inputs.spec
        return resolve(spec.parameters | dict(self.cell.given), grid.places(spec), problems, names_used.elements(spec))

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
                name: Units(**{**dict(units), "variables": variables(f"units.{name}.variables", units.variables)})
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
        return Truths(self.estimands, self.process, stream_key(self.inputs.spec.seed, "truth"), self._population_truth)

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

    def estimands_of(self, method: str) -> list[str]:
        listed = self.inputs.spec.methods[method].estimands
        obstacle = self.method(method).obstacle
        return [name for name, each in self.estimands.items() if name in (listed or [name]) and not obstacle(each)]

    def has_bound(self, method: str) -> bool:
        return method in self._methods

    def block_size(self) -> int:
        breadth = max(len(self.process.vector_columns) // _BLOCK_COLUMNS, 1)
        return int(np.clip(_BLOCK_ROWS // max(self.sampler.rows * breadth, 1), 1, _BLOCK_REPLICATES))

    def sample(self, replicates: Integers) -> Drawn:
        try:
            return self.sampler.sample(replicates)
        except StudyError as error:
            raise StudyError(f"The samples at {self.cell.label} cannot be made: {error}") from error

    def block(self, drawn: Drawn, method: str, estimands: Iterable[str] = ()) -> Block:
        """These samples as one method is given them, to answer those estimands."""

        def source(replicates: Integers) -> Rows:
            return drawn.rows if len(replicates) == len(drawn.replicates) else self.sample(replicates).rows

        is_finite = any(self.estimands[name].finite_variables is not None for name in estimands)
        design = self.method(method).design(drawn, is_finite and self.process.finite)
        if design is not None and (units := self.uneven_units(self.estimands_of(method))):
            design = replace(design, unit_sizes=drawn.rows.unit_sizes(units[0]))
        return Block(drawn.table, drawn.replicates, drawn.parameters, source, design, self.sampler.key)

    def uneven_units(self, estimands: Iterable[str]) -> list[str]:
        """The units of unequal size that count once in some of these estimands' means."""
        units = {mean.per_unit for name in estimands for mean in self.estimands[name].means}
        return sorted(unit for unit in units if unit and not self.process.fixed_rows(unit))

    def compute(
        self, wanted: Mapping[str, Sequence[str]], replicates: Integers, strict: bool, with_truths: bool = True
    ) -> dict[str, Estimates]:
        """One block: each method's answers to the estimands that are wanted of it."""
        drawn = self.sample(replicates)
        asked = {name for names in wanted.values() for name in names if with_truths}
        truths = {name: self.truths.varying(name, drawn) for name in asked if self.truths.varies(name)}
        found = {}
        for method, names in wanted.items():
            block = self.block(drawn, method, names)
            found[method] = self.method(method).answer(block, {name: self.estimands[name] for name in names}, strict)
            for name in truths.keys() & names:
                found[method].estimates[name].update(truths[name])
        return found

    def _population_truth(self, estimand: Estimand, number: int | None) -> Truth:
        """A method's value in the whole population, for `truth = { method = ... }`.

        A file, or the finite population `number`, is fitted once, and the process in several large parts.
        """
        assert estimand.truth_method is not None
        process = self.process
        method = self.method(estimand.truth_method).uncorrected(process, self.sampling_causes)
        is_file = process.file is not None and process.sources(method.variables) <= process.given
        method, draws = method.with_draws(_FILE_DRAWS if is_file else 1000 if number is None else _POPULATION_DRAWS)

        def fitted(rows: Rows, part: int) -> tuple[Floats, Floats]:
            table = rows.select(method.variables)
            sizes = next(map(rows.unit_sizes, self.uneven_units([estimand.name])), None)
            design = SurveyDesign(table.starts, unit_sizes=sizes)
            block = Block(table, np.array([part]), {}, lambda _: rows, design)
            estimates = method.answer(block, {estimand.name: estimand})
            found = estimates.estimates[estimand.name]
            if np.isnan(found["estimate"]).any():
                reason = estimates.fits["reason"][0] or "it gave no estimate"
                raise StudyError(
                    f"The truth of {estimand.name} needs {estimand.truth_method} fitted to the whole population, "
                    f"which failed: {reason}."
                )
            return found["estimate"][0], found["sd"][0]

        if is_file or number is not None:
            value, sd = fitted(process.population(number or 0), number or 0)
            return Truth(value, sd / np.sqrt(draws) if draws else np.zeros_like(sd))
        key = stream_key(process.seed, "whole")
        size = _ROWS if method.is_quick else _FEWER_ROWS
        size //= max(len(process.vector_columns) // _BLOCK_COLUMNS, 1)
        if process.unit is not None:  # as many units as have about that many rows
            size = max(size * 64 // int(process.generate(64, 0).starts[-1]), 100)
        values = [
            fitted(process.generate(size, key, [part]) if process.file is None else process.population(part), part)[0]
            for part in range(_PARTS)
        ]
        return Truth(np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / np.sqrt(_PARTS))
