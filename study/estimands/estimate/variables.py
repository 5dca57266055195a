"""An estimand's draws from those of the named variables of a user's PyMC model."""

import re
from collections.abc import Mapping

import numpy as np

from study.errors import StudyError, suggest
from study.estimands.estimand import Estimand
from study.jit.vectors import Floats, Integers


def _variable(name: str, draws: Mapping[str, Floats]) -> Floats | None:
    """A variable's draws (values, N), if there is one. As in a formula's `cut[1]`, `b[1]` is the first element of b."""
    if name in draws:
        return draws[name].reshape(len(draws[name]), -1).T
    match = re.fullmatch(r"(.+)\[(\d{1,9})\]", name)
    whole = _variable(match[1], draws) if match else None
    return whole[int(match[2]) - 1, None] if match and whole is not None and 0 < int(match[2]) <= len(whole) else None


def _values(estimand: Estimand, quantities: Integers, draws: Mapping[str, Floats]) -> Floats:
    names = [estimand.name, *[estimand.target] * (estimand.kind == "parameter")]
    for name in names:
        if (values := _variable(name, draws)) is not None:
            if len(values) != estimand.size:
                raise StudyError(
                    f"the model's {name} has {len(values)} values, and {estimand.name} needs {estimand.size}."
                )
            return values[quantities]
    if estimand.expression is None:
        raise StudyError(
            f"the model has no variable {names[-1]!r} to answer {estimand.name}; add one with pm.Deterministic. "
            + suggest(names[-1], draws)
        )
    constants, own = estimand.identity["constants"], {}
    for name in sorted(estimand.expression.names - set(estimand.parts)):
        if (values := _variable(name, draws)) is not None and len(values) == 1:
            own[name] = values[0]
        elif values is not None or name not in constants:
            raise StudyError(
                f"{estimand.name} reads {name!r}, which is no single number of the model. {suggest(name, draws)}"
            )
    if not own and not estimand.parts:
        raise StudyError(f"{estimand.name} reads none of the model's variables, which are {', '.join(draws)}.")
    return estimand.combine(quantities, lambda part, its: _values(part, its, draws), own, constants)


def from_variables(estimand: Estimand, draws: Mapping[str, Floats]) -> Floats:
    """An estimand's draws (N, *shape): of the variable named like it or its parameter, or else of its expression."""
    return _values(estimand, np.arange(estimand.size), draws).T.reshape(-1, *estimand.shape)
