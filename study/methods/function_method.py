"""Users' own methods: a function of a DataFrame that returns answers, or one that builds a PyMC model."""

import copy
import inspect
import itertools
import traceback
import warnings
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np

from study.data.labelled import arranged
from study.data.table import Table
from study.errors import Problems, StudyError, suggest
from study.estimands.estimand import Estimand
from study.estimands.estimate.variables import from_variables
from study.inference.options import EngineOptions
from study.methods.method import Block, Estimates, Meanings, Method, Scope, texts
from study.methods.user_result import FIELDS, complete, read_result
from study.process.calls import constant_argument
from study.seeding import Seeded, SharedSeed
from study.spec.options import MethodOptions

if TYPE_CHECKING:
    import pandas as pd

_MESSAGE = 500  # characters kept of an exception or a warning
_NO_DATA = "the function must take the sample as its first argument, as in f(data)."


def _named_arguments(function: Seeded, options: Collection[str], parameters: Collection[str]) -> tuple[str, ...]:
    """Those that a function is to be given after the sample."""
    try:
        data, *rest = inspect.signature(function).parameters.values()
    except (ValueError, TypeError):
        raise StudyError(_NO_DATA) from None
    problems = Problems()
    if data.kind in (data.KEYWORD_ONLY, data.VAR_KEYWORD):
        problems.add("", _NO_DATA)
    keywords = [each.name for each in rest if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    offered = [*options, *parameters, "rng", "level", "options", "parameters"]
    named = tuple(name for name in keywords if name in offered)
    for each in rest:
        is_needed = each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if is_needed and each.name not in named:
            advice = suggest(each.name, offered)
            problems.add("", f"the function needs {each.name!r}, which is no option or parameter. {advice}")
    if any(each.kind == each.VAR_KEYWORD for each in rest):
        named = tuple(dict.fromkeys([*named, *options]))
    for name in () if "options" in named else sorted(set(options).difference(named)):
        problems.add("", f"the function takes no option {name!r}. {suggest(name, keywords)}")
    problems.raise_any()
    return named


@dataclass(frozen=True)
class FittedFunction:
    """What a function returned for each sample of a block."""

    found: Estimates
    level: float

    def answer(self, estimands: Mapping[str, Estimand]) -> Estimates:
        return Estimates(
            self.found.fits, {name: complete(self.found.estimates[name], self.level) for name in estimands}
        )

    def predict(self, rows: Table, position: int = 0) -> NoReturn:
        raise StudyError("A method of your own gives estimates and cannot predict. Use one that is given by a formula.")


@dataclass(frozen=True, eq=False)
class FunctionMethod(Method):
    """A function of the user's that returns estimates or draws for `estimands`.

    `named` are the arguments that it asks for. `parameters` are all that it gets, singly or as one dict. They and its
    options are sorted by name, so that the spec's order does not reach the function.
    """

    options: MethodOptions
    scope: Scope
    function: Seeded
    named: tuple[str, ...]
    parameters: tuple[str, ...]
    estimands: Mapping[str, Estimand]

    engine: ClassVar[str] = "function"

    @classmethod
    def bind(cls, options: MethodOptions, scope: Scope) -> Self:
        problems = Problems()
        function = scope.functions[f"methods.{scope.name}.{options.kind}"]
        offered = [*scope.parameters, *scope.drawn]
        with problems.at(options.kind):
            named = _named_arguments(function, sorted(options.options), offered)
        problems.raise_any()
        wanted = set(offered) if "parameters" in named else set(named).intersection(offered) - options.options.keys()
        names = [name for name in options.estimands or scope.estimands if name in scope.estimands]
        estimands = {name: scope.estimands[name] for name in names}
        return cls(options, scope, function, named, tuple(sorted(wanted)), estimands)

    @property
    def follows_draws(self) -> bool:
        return any(name in self.scope.drawn for name in self.parameters)

    def _first_identity(self, meanings: Meanings) -> list[Any]:
        """The variables count in their order, since a function may take its columns by position."""
        options = self.options
        code = [meanings.code(options.kind), meanings.code("options")]
        values = {name: meanings.parameter(name) for name in self.parameters}
        summary = [self.scope.level, options.draws, options.estimate, options.interval]
        return [options.kind, code, values, self.variables, summary]

    def answer(self, block: Block, estimands: Mapping[str, Estimand], strict: bool = False) -> Estimates:
        """All of its own estimands are read too, so that whether a fit fails does not depend on which are wanted."""
        return replace(self, estimands={**self.estimands, **estimands}).fit(block, strict).answer(estimands)

    def fit(self, block: Block, strict: bool = False) -> FittedFunction:
        estimates = Estimates.blank(len(block), self.engine, self.estimands, FIELDS)
        fits = estimates.fits
        fits.update(warning=texts(len(block)), traceback=texts(len(block)))
        with self.function.isolated(), warnings.catch_warnings(record=True, action="always") as caught:
            for i, (replicate, frame) in enumerate(zip(block.replicates.tolist(), _frames(block.table), strict=True)):
                try:
                    # With the key of the rows' stream, cells that have different rows get different random numbers.
                    result, record = self._result(frame, block.parameters_of(i), self.scope.key ^ block.key, replicate)
                    found = read_result(result, self.estimands, self.options, self.scope.level)
                except SharedSeed as error:
                    raise SharedSeed(f"methods.{self.scope.name}: {error}") from None
                except (Exception, SystemExit) as error:
                    if strict:
                        raise
                    fits["status"][i] = "failed"
                    fits["reason"][i], fits["traceback"][i] = _blame(error)
                else:
                    for name, entry in record.items():
                        fits[name][i] = entry
                    for name, fields in found.items():
                        for field, value in fields.items():
                            estimates.estimates[name][field][i] = value
                if caught:
                    notes = (f"{each.category.__name__}: {each.message}"[:_MESSAGE] for each in caught)
                    fits["warning"][i] = "; ".join(list(dict.fromkeys(notes))[:3])
                    caught.clear()
        return FittedFunction(estimates, self.scope.level)

    def _result(
        self, frame: "pd.DataFrame", drawn: Mapping[str, Any], key: int, replicate: int
    ) -> tuple[Any, Mapping[str, Any]]:
        """What the function returns for one sample, and the diagnostics to record."""

        def call(rng: Any) -> Any:
            arguments = {name: self._argument(name, drawn, rng) for name in self.named}
            return self.function(frame if key in self.function.vetted else frame.copy(), **arguments)

        return self.function.run(call, key, replicate, cell=key), {}

    def _argument(self, name: str, drawn: Mapping[str, Any], rng: Any) -> Any:
        """A fresh copy each time, since a function may change what it is given."""
        values = {**self.scope.parameters, **drawn}
        if name in self.options.options:
            return copy.deepcopy(self.options.options[name])
        if name in self.parameters:
            return constant_argument(values[name])
        if name == "level":
            return self.scope.level
        if name == "rng":
            return rng
        if name == "options":
            return copy.deepcopy(dict(sorted(self.options.options.items())))
        return {each: constant_argument(values[each]) for each in self.parameters}


class PymcMethod(FunctionMethod):
    """A function of the user's that builds a PyMC model, whose draws answer the estimands that its variables name."""

    engine = "pymc"

    def _result(
        self, frame: "pd.DataFrame", drawn: Mapping[str, Any], key: int, replicate: int
    ) -> tuple[Any, Mapping[str, Any]]:
        model, _ = super()._result(frame, drawn, key, replicate)
        from study.pymc.user_model import sample_model
        from study.pymc.user_target import climb_model

        def answers(draws: Mapping[str, Any]) -> dict[str, Any]:
            return _match_draws(_in_order(draws, model, self.estimands), self.estimands)

        options = EngineOptions(draws=self.options.draws, level=self.scope.level)
        found, record = climb_model(model, answers, options, key, replicate)
        if not found:
            draws, record = sample_model(model, options.draws, (key + 0x9E3779B1 * replicate) % 2**32)
            found = answers(draws)
        return {name: {"draws": each} for name, each in found.items()}, record


def _in_order(draws: Mapping[str, Any], model: Any, estimands: Mapping[str, Estimand]) -> Mapping[str, Any]:
    """The draws, with each variable whose `dims` hold an estimand's labels put in that estimand's order."""
    import xarray as xr

    found: dict[str, Any] = {}
    for name in estimands.keys() & draws.keys():
        dims = model.named_vars_to_dims.get(name, ())
        if dims and all(model.coords.get(dim) is not None for dim in dims):
            labelled = xr.DataArray(draws[name], {dim: list(model.coords[dim]) for dim in dims}, ("(draw)", *dims))
            with suppress(StudyError):  # labels of the model's own leave its order standing
                found[name] = np.asarray(arranged(labelled, estimands[name].coords, leading=True))
    return ChainMap(found, draws)  # type: ignore[arg-type]


def _match_draws(draws: Mapping[str, Any], estimands: Mapping[str, Estimand]) -> dict[str, Any]:
    """The estimands' draws that a PyMC model's variables give. It is a fault only if they give none."""
    found, faults = {}, []
    for name, estimand in estimands.items():
        try:
            found[name] = from_variables(estimand, draws)
        except StudyError as error:
            faults.append(error)
    if not found:
        raise faults[0]
    return found


def _frames(table: Table) -> Iterator["pd.DataFrame"]:
    """A DataFrame of its own for each replicate. Copying a slice of the block's takes less time than building one."""
    import pandas as pd

    from study.data.scales import to_frame

    if any(np.isnan(table.columns[name]).any() for name in {*table.levels, *table.integers} & table.columns.keys()):
        # A missing value turns a column of integers into floats, which must not spread to other replicates.
        yield from (to_frame(table.part(i, i + 1)) for i in range(table.replicates))
        return
    block, starts = to_frame(table), table.starts.tolist()
    for first, last in itertools.pairwise(starts):
        frame = block.iloc[first:last].copy()
        frame.index = pd.RangeIndex(last - first)
        yield frame


def _blame(error: BaseException) -> tuple[str, str]:
    """The reason for a failure, and the traceback from the user's code on."""
    if isinstance(error, StudyError):
        return str(error).rstrip(".")[:_MESSAGE], ""
    trace = error.__traceback__
    while trace and trace.tb_next and trace.tb_frame.f_globals.get("__name__", "").startswith("study."):
        trace = trace.tb_next
    reason = f"{type(error).__name__}: {error}".strip().partition("\n")[0].removesuffix(":")
    return reason[:_MESSAGE], "".join(traceback.format_exception(type(error), error, trace, limit=-30))
