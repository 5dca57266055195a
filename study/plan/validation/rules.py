"""The rules that a spec must keep: those that need no cell, and then those of which method answers which estimand."""

import inspect
from collections.abc import Collection, Iterable, Mapping

from study import limits
from study.data.vectors import stem
from study.errors import Problems, suggest
from study.estimands.estimand import Estimand
from study.methods.corrections import truth_faults
from study.methods.formula import FormulaMethod
from study.plan import grid, names_used
from study.plan.bound_cell import BoundCell
from study.plan.inputs import Inputs
from study.plan.parameters import names_read
from study.process.graph import reach
from study.process.process import Process
from study.spec.schema import Spec

# A dimension cannot share its name with another, or with a variable of the summary. A test holds these to the measures.
RESULT_NAMES = frozenset(
    """selection method replicate estimand truth truth_error n_ok n_failed bias relative_bias median_bias empirical_se
    model_se model_se_error precision_gain mse rmse mean_estimate mean_lower mean_upper coverage coverage_worst
    coverage_best bias_eliminated_coverage miss_left miss_right width interval_score power
    error_skewness coverage_lower coverage_upper power_lower power_upper""".split()  # noqa: SIM905
)
# For each sound method and each sound estimand, why the one cannot answer the other, if it cannot.
Obstacles = Mapping[str, Mapping[str, str | None]]


def check_methods(spec: Spec, dropped: Collection[tuple[str, ...]], problems: Problems) -> None:
    for name, method in spec.methods.items():
        for key, why in method.idle().items():
            problems.add(f"methods.{name}.{key}", f"{why} Remove it.")
        for estimand in method.estimands or ():
            if estimand not in spec.estimands and not {("estimands", estimand), ("estimands",)} & set(dropped):
                problems.add(
                    f"methods.{name}.estimands", f"unknown estimand {estimand!r}. {suggest(estimand, spec.estimands)}"
                )
        if method.estimands == []:
            problems.add(f"methods.{name}.estimands", "it is empty. List at least one, or leave it out for all.")
    for name, asked in spec.estimands.items():
        source = asked.truth["method"] if isinstance(asked.truth, Mapping) else None
        if source is not None and source not in spec.methods and not {("methods", source), ("methods",)} & set(dropped):
            problems.add(f"estimands.{name}.truth", f"unknown method {source!r}. {suggest(source, spec.methods)}")
    if spec.precision.power and not dropped and all(each.null is None for each in spec.estimands.values()):
        problems.add("precision.power", "no estimand has a null, so there is no power. Give one, as in null = 0.")


def check_grid_is_used(inputs: Inputs, problems: Problems) -> None:
    """A misspelt name in the grid would give cells that are all alike."""
    spec = inputs.spec
    used = names_used.variables(spec) | {"n"}
    for function in inputs.functions.values():
        used |= set(inspect.signature(function).parameters)
    if "parameters" in used:
        return
    given = [*spec.parameters.items()]
    for dim, factor in spec.grid.items():
        given += [pair for _, settings in grid.levels(dim, factor) for pair in settings.items()]
    reads: dict[str, set[str]] = {}
    for name, value in given:
        reads.setdefault(name, set()).update(each for read in names_read(value) for each in (read, stem(read)))
    used = reach(reads, {*used, *map(stem, used)})
    for name, place in grid.places(spec).items():
        if name not in used and place.startswith("grid."):
            others = [other for other in ("n", *spec.parameters) if other != name]
            hint = suggest(name, others)
            hint = hint if hint.startswith("Did") else "Name it in an expression or in a function's arguments."
            problems.add(
                place, f"nothing in the spec uses {name!r}, so its levels would all give the same results. {hint}"
            )


def check_dimensions(spec: Spec, estimands: Mapping[str, Estimand], problems: Problems) -> None:
    dims = {f"grid.{dim}": dim for dim in spec.grid if dim not in ("n", "selection")}
    for name, estimand in estimands.items():
        for dim in estimand.dims:
            if dim in spec.grid:
                problems.add(f"grid.{dim}", f"{dim!r} is a dimension of the estimand {name} too. Give it another name.")
            elif estimand.sides:
                dims[f"estimands.{name}.at.{dim}"] = dim
    for place, dim in dims.items():
        if dim == "n" or dim.removesuffix("_mcse") in RESULT_NAMES:
            cause = f"the results have a {dim!r} of their own"
        elif "/" in dim or not (dim[:1].isalnum() or dim[:1] == "_") or not dim.isprintable():
            cause = "the name of one must start with a letter and hold no /"
        else:
            continue
        problems.add(place, f"this becomes a dimension, and {cause}. Give it another name.")


def check_size(spec: Spec, cells: int, quantities: int, problems: Problems) -> None:
    """`quantities` are those of one replicate, over all methods."""
    if (total := cells * quantities * spec.replications) > limits.STORED_VALUES:
        problems.add(
            "replications",
            f"{spec.replications:,} replicates of {quantities:,} quantities in {cells:,} cells make {total:,} "
            f"estimates; the limit is {limits.STORED_VALUES:,}. Ask for fewer replicates, cells or points in `at`.",
        )


def check_labels(
    spec: Spec, variables: Collection[str], levels: Mapping[str, Collection[object]], problems: Problems
) -> None:
    counted = {**levels, "selection": grid.schemes(spec), "method": spec.methods, **spec.grid}
    known = [*variables, *grid.places(spec), *counted, *spec.estimands, *spec.methods, *grid.schemes(spec), "category"]
    known += [label for factor in spec.grid.values() if isinstance(factor, dict) for label in factor]
    known += [level for each in levels.values() for level in each if isinstance(level, str)]
    for name, label in spec.labels.items():
        if name not in known and name not in RESULT_NAMES and spec.population.file is None:
            problems.add(f"labels.{name}", f"nothing in the spec has this name. {suggest(name, known)}")
        elif isinstance(label, list) and name in counted and len(label) != len(counted[name]):
            problems.add(
                f"labels.{name}", f"needs {len(counted[name])} labels, one for each level; it got {len(label)}."
            )


def check_estimands(bound: BoundCell, first: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    for name, estimand in bound.estimands.items():
        if name in first.estimands and estimand.coords != first.estimands[name].coords:
            problems.add(
                f"estimands.{name}",
                "its dimensions differ between cells, and results need the same in all. Keep its categories and "
                "the lists in `at` out of the grid, or write a spec for each.",
            )
        if (source := estimand.truth_method) is None or source not in obstacles:
            continue
        method = bound.method(source)
        if why := obstacles[source][name]:
            problems.add(f"estimands.{name}.truth", f"the method {source} cannot give it: {why}")
        elif estimand.over == "sample" or method.follows_draws or bound.process.follows_drawn(method.variables):
            problems.add(
                f"estimands.{name}.truth",
                "a method's value is that in one whole population, so it cannot follow a drawn parameter or "
                "each sample. State the truth, or vary the parameter in the grid.",
            )
        elif shared := sorted(set(bound.process.units.shared).intersection(method.variables)):
            problems.add(
                f"estimands.{name}.truth",
                f"{source} reads {shared[0]}, whose count does not grow with n, so it has no one value in the whole "
                "population. State the truth.",
            )
        elif estimand.over == "population" and (assigned := _assigned(bound.process, method.variables)):
            problems.add(
                f"estimands.{name}.over",
                f"each sample assigns {assigned} anew, so its rows are not the population's, and a method's value "
                f"there is not what they estimate. Remove over, or draw {assigned} with bernoulli.",
            )
        else:
            with problems.at(f"estimands.{name}.truth"):
                method.corrections(bound.process, bound.sampling_causes)


def _assigned(process: Process, names: Iterable[str]) -> str | None:
    """A cause of these variables that a finite simulated population and its samples each assign for themselves."""
    causes = process.ancestors(names) - process.given if process.finite and process.file is None else ()
    return min((name for name in causes if process.variables[name].assigns), default=None)


def check_listed(bound: BoundCell, first: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    """A method must answer what it lists or, if it lists nothing, what it does in the first cell."""
    for method, found in obstacles.items():
        listed = bound.inputs.spec.methods[method].estimands
        for name in listed or (first.estimands_of(method) if first.has_bound(method) else ()):
            if why := found.get(name):
                problems.add(f"methods.{method}" + ".estimands" * bool(listed), f"it cannot answer {name}: {why}")


def check_design_weights(bound: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    for name in obstacles:
        method = bound.method(name)
        if isinstance(method, FormulaMethod) and method.model.weights == "design" and bound.sampler.leaves_out:
            problems.add(
                f"methods.{name}.weights",
                f"under {bound.cell.selection} a part of the population has no chance of being sampled, so no "
                "weights can stand for it. Keep every weight and share above 0, or give the weights as an expression.",
            )


def check_derived_truths(bound: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    """A method must not be judged against a truth of other rows or of another outcome than it rightly estimates."""
    for name, found in obstacles.items():
        if not isinstance(method := bound.method(name), FormulaMethod):
            continue
        listed = method.options.estimands or found
        answered = [bound.estimands[each] for each, why in found.items() if not why and each in listed]
        for root in (root for estimand in answered for root in estimand.roots()):
            for place, fault in truth_faults(name, method.model, root, bound.process, bound.sampling_causes).items():
                problems.add(place, fault)


def check_unpaired(bound: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    spec = bound.inputs.spec
    unlisted = {method: found for method, found in obstacles.items() if not spec.methods[method].estimands}
    listed = {name for method in spec.methods.values() for name in method.estimands or ()}
    for name in bound.estimands:
        if unlisted and name not in listed and all(found[name] for found in unlisted.values()):
            whys = [f"Not {method}: {found[name]}" for method, found in unlisted.items()]
            problems.add(f"estimands.{name}", f"no method can answer it. {' '.join(whys[:3])}")
    if not problems and len(bound.estimands) == len(spec.estimands):
        for method, found in unlisted.items():
            if found and all(found.values()):
                name, why = next(iter(found.items()))
                problems.add(f"methods.{method}", f"it can answer no estimand. Not {name}: {why}")
