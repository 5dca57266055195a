"""Why a model cannot answer an estimand."""

import ast
import itertools

import numpy as np

from study.data.table import Table, is_coded, scores
from study.errors import suggest
from study.estimands.estimand import Estimand
from study.estimands.estimate.own_groups import own_terms
from study.regression.design import level_name
from study.regression.group_effects import why_no_effects
from study.regression.model import Model
from study.regression.written.model import WrittenModel


def obstacle(estimand: Estimand, model: Model) -> str | None:
    """Why the model cannot answer the estimand; None if it can."""
    if estimand.kind == "stated":
        return "only a function or a PyMC model can answer an estimand that has no more than a truth or a null."
    if estimand.kind in ("mean", "probabilities"):
        model = model.about(estimand.target)
        tests = (_lacks_mean, _other_outcome, _other_categories, _lacks_own_effects, _unseen_setting, _undefined_term)
        return next(filter(None, (test(estimand, model) for test in tests)), None)
    for name in _parameters_read(estimand, model):
        if name not in model.names:
            return f"it has no parameter {name!r}. {suggest(name, model.names)}"
    of_parts = (obstacle(part, model) for part in estimand.parts.values())
    return next(filter(None, of_parts), None) or _follows_basis(estimand, model)


def _parameters_read(estimand: Estimand, model: Model) -> list[str]:
    """The names that the model must have for a parameter or an expression, apart from those of its parts."""
    if estimand.expression is None:
        return estimand.parameter_names
    wanted = sorted(estimand.expression.names - set(estimand.parts))
    estimated = [name for name in wanted if name in model.names or name not in estimand.identity["constants"]]
    return estimated if estimated or estimand.parts else wanted


def _follows_basis(estimand: Estimand, model: Model) -> str | None:
    """The objection to a truth, other than 0, for a parameter whose meaning each sample's `ns` or `poly` fixes anew."""
    curves = [factor.label for factor in model.formula.factors if factor.curve]
    tree = estimand.truth.tree if estimand.truth else None
    if not curves or not estimand.has_truth or (isinstance(tree, ast.Constant) and tree.value == 0):
        return None
    at_knot = model.design.at_first_knot()
    if "Intercept" in at_knot:
        at_knot += model.names[model.parameters.cuts]
    for group in model.groups:
        if group.design.at_first_knot():
            at_knot += [*group.sd_names, *group.correlation_names]
    waiting = [estimand]
    while waiting:
        own = waiting.pop()
        waiting += own.parts.values()
        for name in () if own.sides else _parameters_read(own, model):
            if any(label in name for label in curves):
                cause = f"{name} is in a basis that each sample makes for itself"
            elif name in at_knot:
                cause = f"beside ns(), {name} is a value at each sample's own first knot"
            else:
                continue
            return (
                f"{cause}, so it has no one truth. Ask for a mean with at, or only test it: give a null and no truth."
            )
    return None


def _corrects_target(estimand: Estimand, model: Model) -> bool:
    """Whether the truth is that of the outcome as recorded, while the model corrects it for misclassification or
    censoring."""
    is_derived = estimand.truth is None and estimand.truth_method is None
    corrects = model.misclassifies or bool(model.censored)
    return bool(estimand.sides) and estimand.target == model.outcome and is_derived and corrects


def lacks_true_outcome(estimand: Estimand, model: Model) -> bool:
    """Whether the model estimates a true outcome that the process does not have."""
    return _corrects_target(estimand, model) and model.outcome not in estimand.true_outcomes


def _lacks_mean(estimand: Estimand, model: Model) -> str | None:
    if not isinstance(model, WrittenModel):
        return model.family.why_no_outcome
    if not model.outcomes:
        return "a log_likelihood has no outcome. Ask for an expression of its unknowns, or write it as a likelihood."
    if model.outcome == estimand.target and not model.predicted.has_mean:
        return f"the distribution of {model.outcome} has no mean in closed form. Ask for an expression of its unknowns."
    return None


def _other_outcome(estimand: Estimand, model: Model) -> str | None:
    target, source = estimand.target, estimand.true_outcomes.get(model.outcome)
    if target not in (model.outcome, source):
        advice = f" If {model.outcome} records {target}, call that _{model.outcome}."
        is_latent = target.startswith("_") and not source and (model.censored or model.misclassifies)
        return f"its outcome is {model.outcome}, not {target}.{advice if is_latent else ''}"
    if source and _corrects_target(estimand, model):
        advice = f'Write {estimand.kind} = "{source}".'
        option = "censored" if model.censored else "recorded"
        return f"under {option} it estimates {source}, and not {target} as recorded. {advice}"
    return None


def _other_categories(estimand: Estimand, model: Model) -> str | None:
    target, levels = estimand.target, model.context.levels.get(model.outcome)
    is_binary = model.family.has_categories and not model.scores_categories
    if estimand.kind == "mean" and is_coded(levels):
        if is_binary and scores(model.categories or ()).tolist() != [0, 1]:
            return f'it gives a chance, and the codes of {target} are not 0 and 1. Ask for probabilities = "{target}".'
        if not model.scores_categories or is_coded(model.categories):
            return None
    if estimand.kind == "mean":
        reordered = model.categories is not None and isinstance(model.categories[0], str) and model.categories != levels
        recoded = is_binary and model.categories not in (None, levels, (0, 1))
        return f"its categories would give {target} other scores than the truth has." if reordered or recoded else None
    if not model.family.has_categories:
        return f"the {model.family.name} family gives no probabilities of categories; the ordinal and bernoulli do."
    own, wanted = (list(map(level_name, each)) for each in (model.categories or (0, 1), estimand.coords["category"]))
    return None if own == wanted else f"its categories are {', '.join(own)}, and {target} has {', '.join(wanted)}."


def _lacks_own_effects(estimand: Estimand, model: Model) -> str | None:
    """A group's own effects are added to the coefficients, so each needs one."""
    design = model.main.design
    known = {*design.names, *["Intercept"] * bool(design.has_intercept or design.cells)}
    for group in (model.groups[t] for reach in estimand.reaches for t in own_terms(reach, model)):
        if reason := why_no_effects(model):
            return f"at names one {group.label}, and {reason}"
        if lacking := [name for name in group.effects if name not in known]:
            return (
                f"at names one {group.label}, whose {lacking[0]} has no coefficient to add to. Add it to the formula."
            )
    return None


def _unseen_setting(estimand: Estimand, model: Model) -> str | None:
    """A model that leaves out a visible variable claims that it does not matter, and is judged on that. It has no
    answer if it holds that the setting matters but would not show it, or if a contrast would be 0 whatever the data."""
    designs = [model.design, *(group.design for group in model.groups)]
    read = {name for design in designs for name in design.variables}.union(model.trials.names if model.trials else ())
    at, versus, reach = estimand.sides[0], estimand.sides[-1], estimand.reaches[-1]
    groups = {name for t in own_terms(reach, model) for name in model.groups[t].by}
    read |= groups | {reach.enclosing[name] for name in groups & reach.enclosing.keys()}
    seen = {name for name, own in reach.recodings.items() if read & {name, *own}} | ({reach.visit} if read else set())
    for name, recodings in reach.recodings.items():
        if unset := ({name, *recodings} & set(model.formula.grouping)) - read:
            label = next(group.label for group in model.groups if unset.intersection(group.by))
            return f"at sets {name}, but not all that makes a group of {label}. Set the rest too, or take it out of at."
    for name in sorted(reach.causes - seen):
        if name.startswith("_") and name not in reach.central:
            return f"no method sees {name}, so a model answers only where that is at its mean or median."
        if through := sorted((reach.descendants[name] | reach.origins[name]) & read):
            return f"at sets {name}, which it reads only through {through[0]}. Add {name} to the formula."
    differing = {name for name in versus if not np.array_equal(at.get(name, ()), versus[name])}
    if seen.isdisjoint(differing) and (unseen := sorted(differing & {*reach.causes, reach.visit})):
        return (
            f"it does not read {unseen[0]}, so it has no contrast between its values. Add {unseen[0]} to the formula."
        )
    return None


def _undefined_term(estimand: Estimand, model: Model) -> str | None:
    """The objection to a term that has no value at a setting, such as log(X) at X = 0."""
    for side, factor in itertools.product(estimand.sides, (*model.formula.predictors, *model.formula.terms.offsets)):
        read = factor.names.intersection(model.variables)
        if factor.expression is not None and not factor.steps and read <= set(side):
            table = Table(side, model.context.levels, np.array([0, estimand.points]))
            if not np.isfinite(model.context.values(factor, table)).all():
                return f"its term {factor.label} has no finite value at some setting of {', '.join(sorted(read))}."
    return None
