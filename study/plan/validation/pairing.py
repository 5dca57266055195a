"""The faults in which method answers which estimand."""

from collections.abc import Iterable, Mapping

from study.errors import Problems
from study.estimands.estimand import Estimand
from study.estimands.estimate.obstacles import lacks_true_outcome
from study.methods.formula import FormulaMethod
from study.plan.bound_cell import BoundCell
from study.plan.population_truth import corrections, sampling_causes
from study.process.process import Process
from study.regression.formula import Factor
from study.regression.model import Model

# For each sound method and each sound estimand, why the one cannot answer the other, if it cannot.
Obstacles = Mapping[str, Mapping[str, str | None]]


def check_estimands(setting: BoundCell, first: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    for name, estimand in setting.estimands.items():
        if name in first.estimands and estimand.coords != first.estimands[name].coords:
            problems.add(
                f"estimands.{name}",
                "its dimensions differ between cells, and results need the same in all. Keep its categories and "
                "the lists in `at` out of the grid, or write a spec for each.",
            )
        if (source := estimand.truth_method) is None or source not in obstacles:
            continue
        method = setting.method(source)
        if why := obstacles[source][name]:
            problems.add(f"estimands.{name}.truth", f"the method {source} cannot give it: {why}")
        elif estimand.over == "sample" or method.follows_draws or setting.process.follows_drawn(method.variables):
            problems.add(
                f"estimands.{name}.truth",
                "a method's value is that in one whole population, so it cannot follow a drawn parameter or "
                "each sample. State the truth, or vary the parameter in the grid.",
            )
        elif estimand.over == "population" and (assigned := _assigned(setting.process, method.variables)):
            problems.add(
                f"estimands.{name}.over",
                f"each sample assigns {assigned} anew, so its rows are not the population's, and a method's value "
                f"there is not what they estimate. Remove over, or draw {assigned} with bernoulli.",
            )
        else:
            with problems.at(f"estimands.{name}.truth"):
                corrections(setting, source)


def _assigned(process: Process, names: Iterable[str]) -> str | None:
    """A cause of these variables that a finite simulated population and its samples each assign for themselves."""
    causes = process.ancestors(names) - process.given if process.finite and process.file is None else ()
    return min((name for name in causes if process.variables[name].assigns), default=None)


def check_listed(setting: BoundCell, first: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    """A method must answer what it lists or, if it lists nothing, what it does in the first cell."""
    for method, found in obstacles.items():
        listed = setting.inputs.spec.methods[method].estimands
        for name in listed or (first.estimands_of(method) if first.has_bound(method) else ()):
            if why := found.get(name):
                problems.add(f"methods.{method}" + ".estimands" * bool(listed), f"it cannot answer {name}: {why}")


def check_design_weights(setting: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    for name in obstacles:
        method = setting.method(name)
        if isinstance(method, FormulaMethod) and method.model.weights == "design" and setting.sampler.leaves_out:
            problems.add(
                f"methods.{name}.weights",
                f"under {setting.cell.selection} a part of the population has no chance of being sampled, so no "
                "weights can stand for it. Keep every weight and share above 0, or give the weights as an expression.",
            )


def check_derived_truths(setting: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    """A method must not be judged against a truth of other rows or of another outcome than it rightly estimates."""
    for name, found in obstacles.items():
        method, listed = setting.method(name), setting.inputs.spec.methods[name].estimands
        answered = [setting.estimands[each] for each, why in found.items() if not why and each in (listed or found)]
        for root in (root for estimand in answered for root in estimand.roots() if isinstance(method, FormulaMethod)):
            assert isinstance(method, FormulaMethod)
            if lacks_true_outcome(root, method.model):
                y = root.target
                problems.add(
                    f"estimands.{root.name}",
                    f"under recorded, {name} estimates the true {y}, and the process has {y} only as it is recorded. "
                    f'Make {y} from a hidden variable _{y} with the same categories and write {root.kind} = "_{y}", '
                    "or state the truth.",
                )
            if column := _own_weights(setting, root, method.model):
                problems.add(
                    f"estimands.{root.name}.truth",
                    f"{name} weights the rows by {column}, which comes with them, so they stand for a population of "
                    f"which nothing else is known. State the truth, or write truth = {{ method = {name!r} }}.",
                )


def _own_weights(setting: BoundCell, estimand: Estimand, model: Model) -> str | None:
    """A column by which the model weights rows that a derived truth counts alike, though no scheme selects by it."""
    process = setting.process
    is_derived = estimand.sides and estimand.truth is None and estimand.truth_method is None
    if not is_derived or not (process.opaque or process.file is not None):
        return None
    counts = model.context.frequencies
    if counts in process.given:
        return counts
    if not isinstance(model.weights, Factor) or (process.file is not None and model.weights.label not in process.names):
        return None
    own = process.sources(model.weights.names) & process.given
    return min(own.difference(sampling_causes(setting), model.formula.names), default=None)


def check_unpaired(setting: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    spec = setting.inputs.spec
    unlisted = {method: found for method, found in obstacles.items() if not spec.methods[method].estimands}
    listed = {name for method in spec.methods.values() for name in method.estimands or ()}
    for name in setting.estimands:
        if unlisted and name not in listed and all(found[name] for found in unlisted.values()):
            whys = [f"Not {method}: {found[name]}" for method, found in unlisted.items()]
            problems.add(f"estimands.{name}", f"no method can answer it. {' '.join(whys[:3])}")
    if not problems and len(setting.estimands) == len(spec.estimands):
        for method, found in unlisted.items():
            if found and all(found.values()):
                name, why = next(iter(found.items()))
                problems.add(f"methods.{method}", f"it can answer no estimand. Not {name}: {why}")
