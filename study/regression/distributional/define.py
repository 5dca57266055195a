"""From a method's options to a regression: a plain one if its family's own kernels will do, and else a compiled one."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from study import limits
from study.errors import Problems, StudyError, suggest
from study.expressions.parse import parse
from study.regression.define import define_model, dotted_variables, recorded_matrix
from study.regression.design import Context, Design, level_name
from study.regression.distributional.density import SCALE
from study.regression.distributional.design import Predictor, StackedDesign, StackedParameters
from study.regression.distributional.formula import SPECIFIC, main_formula, parse_formulas
from study.regression.distributional.model import DistributionalModel
from study.regression.distributional.priors import define_priors
from study.regression.distributional.recording import define_recording, free_names
from study.regression.families import FAMILIES
from study.regression.formula import Formula, Terms
from study.regression.model import Model, variables_read
from study.regression.written.densities import TAILS
from study.regression.written.translate import require_known
from study.symbolic.program import program_of

_PLAIN_KEYS = ("b", "intercept", "cuts", "sd")  # of priors, so a parameter of such a name in `recorded` is no unknown


def _design(name: str, terms: Terms, plain: Model) -> Design:
    for factor in terms.factors:
        plain.context.check(factor)
    design = Design(terms, plain.context)
    if not plain.formula.outcome.names.isdisjoint(design.variables) and plain.formula.outcome.expression is None:
        raise StudyError(f"{plain.outcome} is the outcome, so it cannot predict {name}. Remove it there.")
    return design


def _predictors(formula: Formula, plain: Model) -> list[Predictor]:
    family, first = plain.family, plain.design
    categories = plain.categories or ()
    if family.is_nominal:
        if first.has_offset:
            raise StudyError("a categorical model takes no offset.")
        found = [Predictor(level_name(level), first, first.has_intercept) for level in categories[1:]]
    else:
        found = [Predictor("", first, first.has_intercept and not family.has_thresholds)]
    allowed = [each.name for each in family.auxiliaries] + [SCALE.name] * family.is_cumulative
    for name, terms in formula.others:
        if name == SPECIFIC and not family.has_thresholds:
            raise StudyError(f"cs() is for the ordinal, adjacent and sequential families, and this is {family.name}.")
        if name not in (*allowed, SPECIFIC):
            hint = suggest(name, allowed) if allowed else "Give one formula alone."
            raise StudyError(f"the {family.name} family has no parameter {name!r} for a formula to predict. {hint}")
        if name in (SPECIFIC, SCALE.name) and not (terms.intercept and terms.products):
            raise StudyError(f"{name} needs a predictor, and has no intercept to remove. Write it as in x + z.")
        design = _design(name, terms, plain)
        if name != SPECIFIC:
            found.append(Predictor(name, design, design.has_intercept and name != SCALE.name))
        elif both := [column for column in design.names if column in first.names]:
            raise StudyError(f"cs() gives {both[0]} its whole effect at each threshold, so take it out of the rest.")
        else:
            found += [Predictor(name, design, False, k) for k in range(len(categories) - 1)]
    return found


def _parameters(formula: Formula, plain: Model, unknowns: list[str]) -> StackedParameters:
    family, predictors = plain.family, _predictors(formula, plain)
    constants = [each.name for each in family.auxiliaries if each.name not in dict(formula.others)]
    auxiliary = constants.pop(0) if family.auxiliary and family.auxiliary.name in constants else None
    cut_count = len(plain.categories or ()) - 1 if family.has_thresholds else 0
    design = StackedDesign(predictors, list(plain.context.variables))
    others = constants + unknowns
    return StackedParameters(predictors, design, cut_count, family.is_cumulative, auxiliary, others, plain.groups)


def _check_support(plain: Model, is_recorded: bool, problems: Problems) -> None:
    family = plain.family
    obstacles = {
        "the categorical family, which has no one linear predictor": family.is_nominal,
        "recorded in this model": is_recorded,
        f"the {plain.link.name} link in this model": plain.predictor_bounds is not None,
    }
    for what in (what for what, holds in obstacles.items() if holds and plain.groups):
        advice = f"Drop it, and use engine = 'mle' with se = 'cluster({plain.groups[0].by[0]})'."
        problems.add("formula", f"a group term cannot be combined with {what}. {advice}")
    if plain.censored and family.distribution not in TAILS:
        able = ", ".join(name for name, each in FAMILIES.items() if each.distribution in TAILS)
        problems.add("censored", f"the {family.name} family cannot be censored. Choose from {able} and cox.")
    if len(plain.categories or ()) > limits.WRITTEN_CATEGORIES:
        problems.add("formula", f"this model takes at most {limits.WRITTEN_CATEGORIES} categories. Merge some.")


def define_regression(
    formula: str, *, priors: Mapping[str, str] | None = None, recorded: Any = None, **options: Any
) -> Model:
    """The `options` are those of `define_model`. Raises one InputError with the faults, each at its option's name."""
    problems, priors = Problems(), priors or {}
    family = FAMILIES.get(options.get("family", "gaussian"))
    context = Context(options["variables"], options["levels"], options.get("parameters") or {})
    own_keys = (*_PLAIN_KEYS, *(each.name for each in family.auxiliaries)) if family else ()
    unknowns, read = free_names(recorded, [key for key in priors if key not in own_keys], context)
    with problems.at("formula"):
        first = main_formula(formula)
    if isinstance(recorded, str):
        known = [*context.variables, *context.parameters, *priors]
        with problems.at("recorded"):
            require_known(parse(recorded), known, known)
    problems.raise_any()
    needs_more = first != formula or unknowns or read or options.get("censored")
    if family is None or family.distribution is None or (family.terms and not needs_more):
        model = define_model(first, priors=priors, recorded=recorded, **options)
        if first != formula:
            problems.add("formula", f"the {model.family.name} family takes one formula, without cs().")
        problems.raise_any()
        return model

    plain = define_model(first, **options)
    _check_support(plain, recorded is not None, problems)
    with problems.at("formula"):
        parsed = replace(parse_formulas(formula, dotted_variables(**options)), outcome=plain.formula.outcome)
        parameters = _parameters(parsed, plain, unknowns)
    problems.raise_any()
    recording = None
    with problems.at("recorded"):
        if recorded is not None:
            size = len(plain.categories or (0, 1))
            given = recorded_matrix(None if unknowns or read else recorded, family, size, context)
            names = [name if name in unknowns else "" for name in parameters.names]
            recording = define_recording(recorded if given is None else given, size, plain.context, names)
    with problems.at("priors"):
        chosen = define_priors(priors, plain, parameters)
    problems.raise_any()
    shared = {field.name: getattr(plain, field.name) for field in fields(Model)}
    shared |= {"formula": parsed, "design": parameters.design, "parameters": parameters, "priors": chosen}
    compiled = DistributionalModel(
        **shared, constants=recording.constants if recording else {}, plain=plain, recording=recording
    )
    with problems.at("formula"):
        program_of(compiled.density)  # which refuses one that is too large
    problems.raise_any()
    needed = {*variables_read(compiled), *read}
    return replace(compiled, variables=tuple(name for name in context.variables if name in needed))
