"""What a setting reaches in the process, as far as an estimate needs to know it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from study.jit.vectors import Floats
from study.process.graph import reach, reverse
from study.process.process import Process

_TRIAL_UNITS = 2**14
_NEAR_CENTRE = 0.05  # in SDs


@dataclass(frozen=True)
class Reach:
    """Of one side of an estimand. Each mapping has an entry for each variable that is set, but for the visit.

    `recodings` are the columns that follow from it by a formula of visible variables, and `inputs` what else those
    formulas read. `origins` are the variables that it recodes itself. `descendants` respond to it. `causes` are the set
    variables that act on the outcome, and `central` those of them that are hidden and set to their mean or median, as
    in a model's typical unit. `visit` is the units' index, if the setting picks rows by it.
    """

    recodings: Mapping[str, frozenset[str]] = field(default_factory=dict)
    inputs: frozenset[str] = frozenset()
    origins: Mapping[str, frozenset[str]] = field(default_factory=dict)
    descendants: Mapping[str, frozenset[str]] = field(default_factory=dict)
    causes: frozenset[str] = frozenset()
    central: frozenset[str] = frozenset()
    visit: str | None = None

    @property
    def recoded(self) -> frozenset[str]:
        return frozenset().union(*self.recodings.values())


def find_reach(process: Process, target: str, setting: Mapping[str, Floats], hold: Collection[str]) -> Reach:
    names = [name for name in setting if name != process.index]
    blocked = {*setting, *hold}
    children = reverse({name: parents for name, parents in process.parents.items() if name not in blocked})
    formulas = _formulas(process, blocked | {target})
    recoders = {name: [child for child in own if child in formulas] for name, own in children.items()}
    recodings = {name: frozenset(reach(recoders, [name]) - {name}) for name in names}
    recoded = frozenset().union(*recodings.values())
    inputs = {parent for name in recoded for parent in process.parents[name]} - recoded - {*setting, process.unit}
    origins = {name: frozenset(process.ancestors([name], process.sources([name])) - {*setting}) for name in names}
    descendants = {name: frozenset(reach(children, [name]) - {name}) for name in names}
    is_given = target in process.given  # then nothing is known of its causes
    causes = frozenset(name for name in names if is_given or target in descendants[name])
    central = frozenset(name for name in causes - set(process.visible) if _is_central(process, name, setting[name]))
    visit = process.index if process.index in setting else None
    return Reach(recodings, frozenset(inputs), origins, descendants, causes, central, visit)


def _formulas(process: Process, blocked: Collection[str]) -> set[str]:
    """The variables that have no noise of their own, and read only what a method sees, what is set, or each other."""
    found = {name for name, own in process.variables.items() if not (own.is_random or name in blocked)}
    while True:
        known = found.union(process.visible, blocked)
        if not (hidden := {name for name in found if not known.issuperset(process.parents[name])}):
            return found
        found -= hidden


def _is_central(process: Process, name: str, values: Floats) -> bool:
    own = process.generate(_TRIAL_UNITS // 64, 0, np.arange(64)).own(name)
    return any((abs(values - centre) <= _NEAR_CENTRE * own.std()).all() for centre in (own.mean(), np.median(own)))
