"""The faults in which method answers which estimand."""

from collections.abc import Iterable, Mapping

from study.errors import Problems
from study.plan.bound_cell import BoundCell
from study.process.process import Process

# For each sound method and each sound estimand, why the one cannot answer the other, if it cannot.
Obstacles = Mapping[str, Mapping[str, str | None]]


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
        if bound.method(name).uses_design_weights and bound.sampler.leaves_out:
            problems.add(
                f"methods.{name}.weights",
                f"under {bound.cell.selection} a part of the population has no chance of being sampled, so no "
                "weights can stand for it. Keep every weight and share above 0, or give the weights as an expression.",
            )


def check_derived_truths(bound: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    """A method must not be judged against a truth of other rows or of another outcome than it rightly estimates."""
    for name, found in obstacles.items():
        method = bound.method(name)
        listed = method.options.estimands or found
        answered = [bound.estimands[each] for each, why in found.items() if not why and each in listed]
        for root in (root for estimand in answered for root in estimand.roots()):
            for place, fault in method.truth_faults(root, bound.process, bound.sampling_causes).items():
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
