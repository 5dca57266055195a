"""A process's units, and how they are nested in each other or crossed.

Every variable has one value for each member of a *tier*: a tuple of units, outermost first, that holds all the units
that any of them is within. With people within buildings, and items crossed with them, the tiers include

    ()                                     the whole sample, as for a drawn parameter
    ("building", "person")                 each person
    ("item",)                              each item
    ("building", "person", "item")         each pair of a person and an item
    ("building", "person", "item", ROW)    each row

Rows are thus the innermost unit. Without [units] they are the outermost as well.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from study import limits
from study.errors import Problems, suggest
from study.process.calls import UserFunction

Tier = tuple[str, ...]
ROW = "(row)"


@dataclass(frozen=True)
class Units:
    """One [units.NAME] of a spec."""

    rows: str | None = None
    index: str | None = None
    variables: Mapping[str, str | UserFunction] = field(default_factory=dict)
    within: str | None = None
    crossed: str | None = None
    count: str | None = None


@dataclass(frozen=True)
class Hierarchy:
    """`tiers` has each unit's own tier, in the order by which rows are sorted."""

    tiers: Mapping[str, Tier]

    @classmethod
    def of(cls, units: Mapping[str, Units], problems: Problems) -> "Hierarchy":
        """Raises one InputError with the faults in how the units are arranged, and any that `problems` has already."""
        _check_links(units, problems)
        problems.raise_any()

        def below(outer: Tier) -> Iterator[Tier]:
            inner = [name for name, own in units.items() if own.within == (outer[-1] if outer else None)]
            for name in sorted(inner, key=lambda name: (units[name].crossed is not None, name)):
                yield (*outer, name)
                yield from below((*outer, name))

        hierarchy = cls({tier[-1]: tier for tier in below(())})
        _check_crossings(units, hierarchy, problems)
        _check_sizes(units, problems)
        problems.raise_any()
        return hierarchy

    @cached_property
    def rows(self) -> Tier:
        return (*self.tiers, ROW)

    @cached_property
    def outermost(self) -> Tier:
        """The tier whose members n counts."""
        return self.rows[:1]

    @cached_property
    def shared(self) -> list[str]:
        """The units that are crossed with the outermost, and those within them: all outermost units share them."""
        return [name for name, tier in self.tiers.items() if self.is_shared(tier)]

    @cached_property
    def nested(self) -> list[str]:
        """The outermost unit and those within it."""
        return [name for name in self.tiers if name not in self.shared]

    def is_shared(self, tier: Tier) -> bool:
        return bool(tier) and tier[:1] != self.outermost

    def join(self, *tiers: Tier) -> Tier:
        """The coarsest tier whose members each lie in one member of each of these."""
        return tuple(name for name in self.rows if any(name in tier for tier in tiers))

    def describe(self, tier: Tier) -> str:
        """What has a value of its own in a tier, as in "for each person"."""
        if not tier or tier[-1] == ROW:
            return "for each row" if tier else "for the whole sample"
        outer = {name for unit in tier for name in self.tiers[unit][:-1]}
        return "for each " + " and ".join(name for name in tier if name not in outer)


def _check_links(units: Mapping[str, Units], problems: Problems) -> None:
    """`within` and `crossed` must lead from every unit to the one that has neither."""
    if len(units) > limits.UNITS:
        problems.add("units", f"there are {len(units):,} kinds of unit; the limit is {limits.UNITS}.")
        return
    outermost = [name for name, own in units.items() if own.within is None and own.crossed is None]
    for name in outermost[1:]:
        problems.add(
            f"units.{name}",
            f'n counts only one kind of unit, so say how this one lies to {outermost[0]}: within = "{outermost[0]}", '
            f'or crossed = "{outermost[0]}" if every {name} meets every {outermost[0]}. Then give its count.',
        )
    for name, own in units.items():
        for key, other in (("within", own.within), ("crossed", own.crossed)):
            if other is not None and other not in units:
                problems.add(f"units.{name}.{key}", f"unknown unit {other!r}. {suggest(other, units.keys() - {name})}")
            elif other is not None and _leads_to(units, other, name):
                problems.add(
                    f"units.{name}.{key}",
                    f"leads back to {name}. Leave within and crossed out of the unit that n counts, and let the "
                    "others name it.",
                )
                return


def _leads_to(units: Mapping[str, Units], start: str, end: str) -> bool:
    found: set[str | None] = {start}
    for _ in units:
        found |= {other for name, own in units.items() if name in found for other in (own.within, own.crossed)}
    return end in found


def _check_crossings(units: Mapping[str, Units], hierarchy: Hierarchy, problems: Problems) -> None:
    """Units within the same one meet each other there, and the spec must say so."""
    first: dict[str, str] = {}
    for name, own in units.items():
        if own.within is None:
            continue
        if own.crossed is None and (other := first.setdefault(own.within, name)) != name:
            problems.add(
                f"units.{name}.within",
                f'{other} is within {own.within} too. Write within = "{other}", or add crossed = "{other}" if every '
                f"{name} meets every {other} of its {own.within}.",
            )
        elif own.crossed is not None and own.within not in hierarchy.tiers[own.crossed][:-1]:
            problems.add(
                f"units.{name}.crossed",
                f"beside within, it must name another unit within {own.within}, and {own.crossed} is not. "
                "Remove within or crossed.",
            )


def _check_sizes(units: Mapping[str, Units], problems: Problems) -> None:
    with_rows = None
    for name, own in units.items():
        place, is_outermost = f"units.{name}", own.within is None and own.crossed is None
        if is_outermost and own.count is not None:
            problems.add(f"{place}.count", f"n counts the outermost unit, {name}. Remove count, and set n in [grid].")
        elif not is_outermost and own.count is None:
            where = f"in each {own.within}" if own.within else "in all"
            problems.add(f"{place}.count", f"is needed, to say how many there are {where}, as in count = 10.")
        inner = next((other for other, each in units.items() if each.within == name), None)
        if own.rows is not None and inner is not None:
            problems.add(f"{place}.rows", f"belongs to the innermost unit. Move it to [units.{inner}].")
        elif own.rows is not None and (with_rows := with_rows or name) != name:
            problems.add(f"{place}.rows", f"counts the rows of each pair, and [units.{with_rows}] has it. Keep one.")
        if own.index is not None and own.rows is None:
            problems.add(f"{place}.index", "numbers the rows that `rows` counts, so it belongs beside that key.")
