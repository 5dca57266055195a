"""From a formula and its options to a model, with every fault that shows without data."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from study.data.table import Levels, is_coded, is_labelled, own_level
from study.errors import Problems, StudyError, suggest
from study.expressions.evaluate import evaluate
from study.expressions.parse import parse
from study.jit.vectors import Floats
from study.regression.design import Context, Design, level_name
from study.regression.families import FAMILIES
from study.regression.families.family import Family
from study.regression.foreign import FAMILY_ADVICE
from study.regression.formula import Factor, Formula, parse_formula
from study.regression.model import Model, variables_read
from study.regression.parameters import Group, Parameters
from study.regression.priors import define_priors
from study.regression.weights import define_margin


def _categories(family: Family, outcome: Factor, given: Sequence[Any] | None, context: Context) -> Levels | None:
    declared = context.levels.get(outcome.label) if outcome.expression is None else None
    if not family.has_categories:
        if given is not None:
            raise StudyError(f"the {family.name} family has no categories. Leave them out, or use the ordinal family.")
        if is_labelled(declared):
            raise StudyError(
                f"{outcome.label} holds names, which the {family.name} family cannot fit; use ordinal, categorical or "
                "bernoulli."
            )
        return None
    if given is not None and not is_labelled(declared) and any(isinstance(level, str) for level in given):
        raise StudyError(f"{outcome.label} holds numbers, so its categories must be numbers too.")
    given = given and [own_level(level, declared) for level in given]
    levels: Any = declared if given is None else tuple(map(level_name if is_labelled(declared) else float, given))
    if not family.is_polytomous:
        if levels is not None and len(levels) != 2 and (given is not None or is_labelled(levels)):
            raise StudyError(f"a bernoulli outcome has two categories; {outcome.label} has {len(levels)}.")
        return levels if given is not None or is_labelled(levels) else None
    if levels is None:
        raise StudyError(
            f"{outcome.label} has no fixed set of categories. Give them in order, as in categories = [1, 2, 3]."
        )
    if not 2 <= len(set(levels)) == len(levels):
        raise StudyError(f"an ordinal outcome needs at least two categories, each once; got {list(levels)}.")
    return levels


def recorded_matrix(given: Any, family: Family, size: int, context: Context) -> Floats | None:
    """The checked matrix, if one is given. Either way the family must be able to have one."""
    if not (family.has_categories or family.has_trials):
        raise StudyError(f"only ordinal, bernoulli and binomial outcomes can be misrecorded, not {family.name} ones.")
    if given is None:
        return None
    value = evaluate(parse(given), context.parameters) if isinstance(given, str) else given
    try:
        matrix = np.array(value, np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape not in ((size,), (size, size)):
        raise StudyError(f"needs {size} numbers, one for each category, or {size} lists of {size} (true by recorded).")
    matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
    if not (np.isfinite(matrix).all() and (matrix >= 0).all()):
        raise StudyError("holds chances, so each must be a finite number from 0 up.")
    if not matrix.sum(axis=1).all():
        raise StudyError("gives a category no chance of being recorded, so the data can say nothing of it.")
    return matrix / matrix.max()


def _by_codes(factor: Factor, context: Context) -> Factor:
    """Where numbers are needed, a column of value labels is read as an expression, which gives their codes."""
    if factor.expression is None and is_coded(context.levels.get(factor.label)):
        return Factor(factor.label, parse(f"`{factor.label}`"))
    return factor


def _option(given: Any, context: Context) -> Factor:
    """A column's name, an expression or a number."""
    text = str(given)
    factor = _by_codes(Factor(text), context) if text in context.variables else Factor(text, parse(text))
    context.check(factor)
    if factor.expression is not None and factor.expression.is_random:
        raise StudyError("cannot draw random numbers; make this a variable of its own.")
    if factor.expression is None and is_labelled(context.levels.get(text)):
        raise StudyError(f"{text} holds names, and numbers are needed.")
    return factor


def _check_partial(formula: Formula) -> None:
    if formula.groups:
        advice = f"Drop it, and use se = 'cluster({formula.groups[0].by[0]})'."
        raise StudyError(f"a partial likelihood takes no group term. {advice}")
    if not formula.terms.intercept:
        raise StudyError("the baseline hazard is this model's intercept, so it cannot do without; remove the 0 or -1.")
    if not formula.terms.products:
        raise StudyError("a partial likelihood estimates only slopes, so it needs a predictor.")


def _designs(formula: Formula, family: Family, context: Context) -> tuple[Design, tuple[Group, ...]]:
    problems = Problems()
    for factor in formula.factors:
        with problems.at(""):
            context.check(factor)
    for name in formula.grouping:
        with problems.at(""):
            context.require(name)
    problems.raise_any()
    if family.has_thresholds and not formula.terms.intercept:
        raise StudyError(
            "an ordinal model's thresholds are its intercepts, so it cannot do without; remove the 0 or -1."
        )
    if family.is_partial:
        _check_partial(formula)
    groups = tuple(Group(term.label, term.by, Design(term.terms, context), term.correlated) for term in formula.groups)
    design = Design(formula.terms, context)
    if (formula.outcome.label,) in {tuple(factor.label for factor in product) for product in formula.terms.products}:
        raise StudyError(f"{formula.outcome.label} is both the outcome and a predictor; remove it from the right.")
    return design, groups


def _sides(censored: str | Mapping[str, str] | None) -> dict[str, str]:
    return {"right": censored} if isinstance(censored, str) else dict(sorted((censored or {}).items()))


def dotted_variables(
    variables: Collection[str],
    frequencies: str | None = None,
    cluster: str | None = None,
    weights: str | None = None,
    trials: str | float | None = None,
    censored: str | Mapping[str, str] | None = None,
    **_: Any,
) -> list[str]:
    """What a dot in a formula may stand for: the variables that have no other part."""
    taken = {frequencies, cluster, weights, trials, *_sides(censored).values()}
    for text in _sides(censored).values():
        with suppress(StudyError):  # It is the name of a column, or a fault that is reported elsewhere.
            taken |= parse(text).names
    return [name for name in variables if name not in taken]


def define_model(
    formula: str,
    *,
    levels: Mapping[str, Levels],
    variables: Collection[str],
    parameters: Mapping[str, Any] | None = None,
    family: str = "gaussian",
    link: str | None = None,
    trials: str | float | None = None,
    categories: Sequence[Any] | None = None,
    priors: Mapping[str, str] | None = None,
    center_priors: bool = True,
    recorded: Any = None,
    weights: str | None = None,
    margins: Mapping[str, Any] | None = None,
    frequencies: str | None = None,
    cluster: str | None = None,
    censored: str | Mapping[str, str] | None = None,
) -> Model:
    """Raises one InputError with every fault that can be found, each at its option's name."""
    context, problems = Context(variables, levels, parameters or {}, frequencies), Problems()
    found: dict[str, Any] = dict.fromkeys(("design", "trials", "recorded", "weights"))
    declared, chosen_link = FAMILIES.get(family, FAMILIES["gaussian"]), None  # a stand-in, to check the rest with
    if family not in FAMILIES:
        advice = FAMILY_ADVICE.get(str(family).lower()) or suggest(str(family), FAMILIES)
        problems.add("family", f"unknown family {family!r}. {advice}")
    else:
        with problems.at("link"):
            chosen_link = declared.link(link)
    with problems.at("formula"):
        parsed = parse_formula(formula, dotted_variables(variables, frequencies, cluster, weights, trials, censored))
        if not declared.has_categories:
            parsed = replace(parsed, outcome=_by_codes(parsed.outcome, context))
        found["design"], groups = _designs(parsed, declared, context)
    if found["design"] is not None and chosen_link is not None:
        with problems.at("formula" if categories is None else "categories"):
            outcomes = found["categories"] = _categories(declared, parsed.outcome, categories, context)
            cut_count = len(outcomes or ()) - 1 if declared.has_thresholds else 0
            auxiliary = declared.auxiliary.name if declared.auxiliary else None
            intercepts = () if declared.is_partial else None
            found["parameters"] = Parameters(found["design"], cut_count, auxiliary, groups, intercepts=intercepts)
    if (named := found.get("parameters")) and chosen_link:
        with problems.at("priors"):
            found["priors"] = define_priors(
                priors or {}, named, context.parameters, declared, chosen_link, center_priors
            )
        with problems.at("recorded"):
            found["recorded"] = (
                None if recorded is None else recorded_matrix(recorded, declared, max(cut_count + 1, 2), context)
            )
        if groups and (weights is not None or margins):
            problems.add(
                "weights", "cannot be combined with group terms. Drop the group term and use se = 'cluster(...)'."
            )
    if (trials is None) == declared.has_trials:
        problems.add(
            "trials", "the binomial family needs trials (a column or a number), and no other family takes them."
        )
    found |= row_options(problems, context, trials, weights, margins or {}, cluster)
    for side, text in _sides(censored).items():
        with problems.at("censored" if isinstance(censored, str) else f"censored.{side}"):
            if side not in ("right", "left"):
                raise StudyError("the sides are right, where the outcome is a lower bound, and left.")
            if side == "left" and declared.is_partial:
                raise StudyError(f"the {family} family takes only right censoring. Use weibull or lognormal.")
            found["censored"][side] = _option(text, context)
    problems.raise_any()
    model = Model(
        parsed,
        context,
        family,
        link,
        groups=groups,
        center_priors=center_priors,
        cluster=cluster,
        variables=(),
        **found,
    )
    return replace(model, variables=variables_read(model))


def row_options(
    problems: Problems,
    context: Context,
    trials: Any,
    weights: str | None,
    margins: Mapping[str, Any],
    cluster: str | None,
) -> dict[str, Any]:
    found: dict[str, Any] = {"weights": weights, "margins": (), "censored": {}}
    with problems.at("trials"):
        found["trials"] = None if trials is None else _option(trials, context)
    with problems.at("weights"):
        if weights is not None and (weights != "design" or "design" in context.variables):
            found["weights"] = _option(weights, context)
    for name, shares in margins.items():
        with problems.at(f"margins.{name}"):
            found["margins"] += (define_margin(name, shares, context),)
    for place, column in (("frequencies", context.frequencies), ("se", cluster)):
        with problems.at(place):
            if column is not None:
                context.require(column)
    if is_labelled(counts := context.levels.get(context.frequencies or "")) and not is_coded(counts):
        problems.add("frequencies", f"{context.frequencies} holds names, and counts are needed.")
    return found
