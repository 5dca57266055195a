"""What a process's units and groups keep a formula from answering rightly."""

from collections.abc import Iterator

import numpy as np

from study.errors import Problems
from study.estimands.estimand import Estimand
from study.estimands.estimate.own_groups import own_terms
from study.estimands.truth.interventions import fixed_by
from study.methods.formula import FormulaMethod
from study.plan.bound_cell import BoundCell
from study.plan.validation.rules import Obstacles
from study.process.process import Process
from study.regression.model import Model


def check_units(bound: BoundCell, obstacles: Obstacles, problems: Problems) -> None:
    """The design variance takes outermost units as independent, and a method's design has one kind of unit's sizes."""
    process = bound.process
    for name, found in obstacles.items():
        if not isinstance(method := bound.method(name), FormulaMethod):
            continue
        answered = [each for each, why in found.items() if not why and each in (method.options.estimands or found)]
        if len(units := bound.uneven_units(answered)) > 1:
            problems.add(
                f"methods.{name}",
                f"it cannot answer means both per {units[0]} and per {units[1]}. List the estimands of one in "
                "`estimands`, and give the others to a copy of the method.",
            )
        if process.units.shared and method.model.weights == "design":
            problems.add(
                f"methods.{name}.weights",
                f"the design's errors would take each {process.unit} as independent, though they all share every "
                f"{process.units.shared[0]}. Give the weights as an expression and choose `se`, or use group terms.",
            )
        for mean in (mean for each in answered for mean in bound.estimands[each].means):
            for fault in _faults_of_mean(name, method.model.about(mean.target), mean, process):
                problems.add(f"estimands.{mean.name}", fault)


def _faults_of_mean(name: str, model: Model, mean: Estimand, process: Process) -> Iterator[str]:
    predictors = set(model.variables).difference(model.formula.outcome.names, model.formula.grouping, [mean.target])
    predictors -= {name for each in model.censored.values() for name in each.names}.difference(model.design.variables)
    if mean.truth is None and mean.over != "sample" and (drawn := _redrawn_effect(process, model, mean)):
        yield (
            f"{name} estimates a group's own mean, but the function behind {drawn} draws the groups' effects in each "
            'call, so only the sample has them. Write over = "sample", or draw them as a parameter.'
        )
    reach = mean.reaches[-1]
    named = {name for t in own_terms(reach, model) for name in model.groups[t].by}.union(process.units.tiers)
    groups = [each for each, recodings in reach.recodings.items() if named & {each, *recodings}]
    for unit in groups if mean.truth is None else ():
        if differing := sorted(predictors & reach.descendants[unit] - reach.recoded):
            x = differing[0]
            yield (
                f"{x} differs by {unit}, so the truth would have one {unit}'s values of it, and {name} would average "
                f'over all the rows\' values. Set {x} in at, or write hold = ["{x}"].'
            )
    if averaged := _shared_predictors(process, model, mean, predictors):
        yield (
            f"{name} would average over {averaged[0]}, which follows a crossed unit, and the sampling error of that "
            f'average is not known. Set {averaged[0]} in at, or write over = "sample".'
        )


def _redrawn_effect(process: Process, model: Model, mean: Estimand) -> str | None:
    """A cause of the outcome that a random function makes from a grouping variable that the mean sets."""
    grouping = set(model.formula.grouping).intersection(mean.sides[-1]) - process.units.tiers.keys()
    between = process.descendants(grouping) & process.ancestors([mean.target], mean.sides[0])
    made = (process.variables[name] for name in between.difference(process.given, mean.sides[0]))
    return min((each.name for each in made if each.call and each.is_random), default=None)


def _shared_predictors(process: Process, model: Model, mean: Estimand, read: set[str]) -> list[str]:
    """The predictors that a mean averages over and whose distribution in a sample depends on its crossed units."""
    if not process.units.shared or mean.over == "sample":
        return []
    at, versus = mean.sides[0], mean.sides[-1]
    is_difference = len(mean.sides) == 2 and mean.contrast == "difference"
    if is_difference and model.formula.written is None and not model.formula.others and model.link.is_identity:
        # Terms that the contrast leaves alone cancel.
        differing = [name for name in versus if not np.array_equal(at.get(name, ()), versus[name])]
        changed = process.descendants([*differing, *process.variables_of(differing)])
        terms = model.formula.terms
        products = [*terms.products, *((offset,) for offset in terms.offsets)]
        names = [{name for factor in product for name in factor.names} for product in products]
        read = read & {name for own in names if own & changed for name in own}

    def varies(name: str) -> bool:
        variable = process.variables.get(name)
        if variable is None or not process.units.is_shared(variable.tier) or not variable.is_random:
            return False
        shares, count = variable.fixed_shares, process.fixed_count(variable.tier)
        return shares is None or count is None or not np.allclose(shares * count, np.rint(shares * count))

    fixed = fixed_by(process, at)
    return [name for name in sorted(read) if any(map(varies, process.ancestors([name], fixed) - fixed))]
