"""The groups that a setting names, and their own effects at each draw of a block's fits.

In such a group the model is the same but for its parameters: the effects add to the coefficients, and the term's SDs
are 0. A group that a sample lacks has the effects of a new one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from study.data.table import Table
from study.estimands.estimand import Estimand, Reach
from study.estimands.estimate.fitted import FittedBlock
from study.inference.fits import STEP, Fits
from study.jit.vectors import Floats, Integers
from study.regression.group_effects import codes_among, effects_at
from study.regression.mixed.conditional import off_bounds
from study.regression.mixed.covariance import roots_of
from study.regression.mixed.posterior.effects import error_roots
from study.regression.mixed.structure import Grouping, grouping_of
from study.regression.model import Model
from study.streams import generator, stream_key

Place = tuple[Estimand, int, int, int]  # a mean, its side, a point of its grid, and a group term


def own_terms(reach: Reach, model: Model) -> list[int]:
    """The group terms in which a setting leaves only one group."""
    return [t for t, group in enumerate(model.groups) if reach.fixed.issuperset(group.by)]


def names_groups(estimand: Estimand, model: Model) -> bool:
    return any(own_terms(reach, model) for root in estimand.means for reach in root.reaches)


def _grouping_values(place: Place, block: FittedBlock) -> Floats:
    """Those of the term's variables (variables, R) under the setting."""
    root, side, point, t = place
    reach, by = root.reaches[side], block.sample.model.groups[t].by
    setting = {name: float(values[point]) for name, values in root.sides[side].items()}
    found = np.empty((len(by), block.sample.replicates))
    for name, values in zip(by, found, strict=True):
        if name in setting:
            values[:] = setting[name]
        elif inner := reach.enclosing.get(name):
            table = block.process_rows.select([name, inner])
            is_named = table.columns[inner] == setting[inner]
            values[table.owners()[is_named]] = table.columns[name][is_named]
        else:
            table = block.process_rows.under({k: v for k, v in setting.items() if k != reach.visit}, [name])
            values[:] = table.columns[name][table.starts[:-1]]
    return found


@dataclass(frozen=True)
class OwnGroups:
    """`effects` has those (k, total) of each place."""

    block: FittedBlock
    effects: dict[Place, Floats]

    def within(self, root: Estimand, side: int, point: int) -> FittedBlock:
        """The block with the parameters that hold in the groups which that setting names."""
        block, model = self.block, self.block.sample.model
        draws, main = block.draws.copy(), model.main
        levels = main.names[main.parameters.locations] or [main.names[j] for j in main.design.cells]
        for t in own_terms(root.reaches[side], model):
            group = model.groups[t]
            draws[[model.names.index(name) for name in group.sd_names]] = 0
            for name, effect in zip(group.effects, self.effects[root, side, point, t], strict=True):
                if name != "Intercept":
                    draws[model.names.index(name)] += effect
                else:
                    draws[list(map(model.names.index, levels))] += -effect if model.family.has_thresholds else effect
        return replace(block, fits=replace(block.fits, draws=draws))


@dataclass(frozen=True)
class NamedGroups:
    """All that some estimands name, in a block with at least one fit."""

    block: FittedBlock
    estimands: Sequence[Estimand]

    @cached_property
    def _grouping(self) -> Grouping:
        return grouping_of(self.block.sample)

    @cached_property
    def _values(self) -> dict[Place, Floats]:
        model, roots = self.block.sample.model, dict.fromkeys(root for each in self.estimands for root in each.means)
        terms = [
            (root, k, t) for root in roots for k, reach in enumerate(root.reaches) for t in own_terms(reach, model)
        ]
        places = [(root, k, point, t) for root, k, t in terms for point in range(root.points)]
        return {place: _grouping_values(place, self.block) for place in places}

    @cached_property
    def _codes(self) -> dict[int, dict[Place, int]]:
        """In each replicate that has a fit, each place's group, or -1 if no row is in it."""
        sample, found = self.block.sample, dict[int, dict[Place, int]]()
        for r in np.flatnonzero(self.block.fits.ok).tolist():
            fitted, found[r] = sample.table.part(r, r + 1), {}
            for t, group in enumerate(sample.model.groups):
                if places := [place for place in self._values if place[3] == t]:
                    columns = dict(
                        zip(group.by, np.array([self._values[each][:, r] for each in places]).T, strict=True)
                    )
                    named = Table(columns, fitted.levels, np.array([0, len(places)]))
                    found[r] |= zip(places, codes_among(named, fitted, group.by).tolist(), strict=True)
        return found

    def _root(self, t: int, points: Floats) -> Floats:
        """Term t's Λ (k, k, N)."""
        model, own = self.block.sample.model, list(self._grouping.blocks)[t]
        return roots_of(model.groups, points[model.parameters.sds], points[model.parameters.correlations])[own, own]

    def _name(self, place: Place, r: int) -> tuple[float, ...]:
        return (place[3], *self._values[place][:, r].tolist())

    @cached_property
    def at_draws(self) -> OwnGroups:
        """Drawn for a posterior, and conditional modes for maximum likelihood."""
        block, widths = self.block, self._grouping.widths
        effects = {place: np.zeros((widths[place[3]], block.starts[-1])) for place in self._values}
        for r, codes in self._codes.items():
            own, number = slice(*block.starts[r : r + 2]), int(block.replicates[r])
            seen = [[place for place, code in codes.items() if place[3] == t and code >= 0] for t in range(len(widths))]
            rng = generator(stream_key(block.key, "own groups"), number) if block.is_bayesian else None
            kept = [np.array([codes[place] for place in places], np.int64) for places in seen]
            found = effects_at(block.sample, self._grouping, r, block.draws[:, own], kept, rng)
            for places, values in zip(seen, found, strict=True):
                for place, value in zip(places, values, strict=True):
                    effects[place][:, own] = value
            for place in (place for place, code in codes.items() if code < 0 and block.is_bayesian):
                root = self._root(place[3], block.draws[:, own])
                rng = generator(stream_key(block.key, "new group", self._name(place, r)), number)
                effects[place][:, own] = (root * rng.standard_normal(root.shape[1:])).sum(axis=1)
        return OwnGroups(block, effects)

    def _error_root(self, r: int) -> Floats:
        """A root (effects, directions) of the covariance of all places' effects, given replicate r's estimates."""
        theta = off_bounds(self.block.sample.model, self.block.draws[:, slice(*self.block.starts[r : r + 2])])
        blocks, codes = list(self._grouping.blocks), self._codes[r]
        effects = [(place, a) for place in self._values for a in range(self._grouping.widths[place[3]])]
        groups: Integers = np.full((len(blocks), len(effects)), -1)
        columns, new = np.zeros((blocks[-1].stop, len(effects))), dict[tuple[float, ...], Floats]()
        for j, (place, a) in enumerate(effects):
            groups[place[3], j], columns[blocks[place[3]].start + a, j] = codes[place], 1
            if codes[place] < 0:
                row = self._root(place[3], theta[:, None])[a, :, 0]
                new.setdefault(self._name(place, r), np.zeros((row.size, len(effects))))[:, j] = row
        seen = np.hstack(list(error_roots(self.block.sample, self._grouping, r, theta, groups, columns)))
        return np.transpose(np.linalg.qr(np.vstack([seen, *new.values()]), mode="r"))

    @cached_property
    def at_errors(self) -> OwnGroups:
        """For maximum likelihood: each fit's estimates, first with the modes and then with a `STEP` along each of the
        directions in which those err independently."""
        block, sizes = self.block, np.zeros(self.block.sample.replicates, np.int64)
        modes, parts = block.middle(np.vstack(list(self.at_draws.effects.values()))), []
        for r in self._codes:
            parts.append(modes[:, r, None] + STEP * np.pad(self._error_root(r), ((0, 0), (1, 0))))
            sizes[r] = parts[-1].shape[1]
        draws, starts = np.repeat(block.centre, sizes, axis=1), np.r_[0, sizes.cumsum()]
        fits = Fits(draws, np.ones(starts[-1]), starts, block.fits.records, block.fits.correlation, block.fits.df)
        edges = np.cumsum([self._grouping.widths[place[3]] for place in self._values])[:-1]
        return OwnGroups(
            replace(block, fits=fits), dict(zip(self._values, np.split(np.hstack(parts), edges), strict=True))
        )
