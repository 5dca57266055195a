"""Where `at` may name a unit by its number, which asks for that unit's own mean in each replicate."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from study.errors import Problems
from study.estimands.estimand import Estimand
from study.process.process import Process


def check_named_units(estimand: Estimand, table: Mapping[str, Any], process: Process, problems: Problems) -> None:
    tiers = process.units.tiers
    named = [unit for unit in tiers if unit in estimand.sides[-1]]
    for key, side in zip(("at", "versus"), estimand.sides, strict=False):
        for unit in (unit for unit in named if unit in table.get(key, {})):
            most = _in_every_sample(process, unit)
            if ((side[unit] < 1) | (side[unit] > most) | (side[unit] % 1 > 0)).any():
                problems.add(
                    f"{key}.{unit}",
                    f"names one {unit} by its number, which must be whole and from 1 to {most:,}, so that every "
                    "sample has it.",
                )
    for one, other in itertools.combinations(named, 2):
        if tiers[one][0] == tiers[other][0]:
            problems.add("at", f"names both a {one} and a {other}, which may lie in different units. Name only one.")
    if not named or ("truth" in table and not isinstance(table["truth"], Mapping)):
        return
    causes = process.ancestors([estimand.target]) - process.given
    functions = [name for name in causes if process.variables[name].call]
    readers = [name for name in functions if not tiers.keys().isdisjoint(process.parents[name])]
    if "truth" in table or estimand.over == "population":
        problems.add(
            "truth" if "truth" in table else "over",
            f"a {named[0]}'s number is its place in one sample, and means nothing in a population. Remove this key.",
        )
    elif readers:
        problems.add(
            "truth",
            f"the function behind {min(readers)} reads a unit's number, so the effect of one {named[0]} is not known. "
            f"Make that effect a variable of [units.{named[0]}], or state the truth.",
        )


def _in_every_sample(process: Process, unit: str) -> int:
    """How many of these units a sample is sure to have: a count that varies is at least 1."""
    tier = process.units.tiers[unit]
    outermost = 1 if process.units.is_shared(tier) else int(process.parameters.get("n", 1))
    return outermost * math.prod(process.fixed_count([name]) or 1 for name in tier)
