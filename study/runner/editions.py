"""Find which stored results a user's functions would still give.

A function's results are stored under the tag of an edition: one way in which it has behaved. Before any are reused, a
few are computed again. If no stored edition repeats, the run starts a new one, whose keys no earlier result has.
"""

import itertools
import logging
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from study.plan.keys import Key
from study.plan.traces import traces
from study.results.store.record import AGAIN, CHECK, TRACE, tagged, untagged
from study.results.store.shard import Piece
from study.results.store.upkeep import copy_pieces
from study.runner.describe import stored_key
from study.runner.fill import Runner
from study.runner.outcomes import Outcome, are_same_traces, difference, read_outcome, stored_outcome
from study.runner.probes import Evidence, Probe, shared_probes, stored_probes
from study.runner.tasks import Done, Task

if TYPE_CHECKING:
    from study.plan.plan import Plan

_REPEATS = 5  # fits of a replicate that differs, before the method is taken to have changed
_CAUSES = "Something that it uses has changed, such as a file, an environment variable or a library"
_log = logging.getLogger("study")


class _Verdict(Enum):
    SAME = auto()
    MENDED = auto()  # its good fits repeat, and one that failed now succeeds
    CHANGED = auto()


def method_of(place: str) -> str | None:
    """The method whose function has this place in the spec; None for a function of the process."""
    return place.removeprefix("methods.").rpartition(".")[0] if place.startswith("methods.") else None


def shown(place: str) -> str:
    return place.rpartition(".")[0] if method_of(place) or place == "process.function" else place


class Editions:
    """`tags` has the edition that each function is found to be, by its place. `fits` counts those made to find out."""

    def __init__(self, runner: Runner, plan: "Plan") -> None:
        self.tags = {place: secrets.token_hex(6) for place in plan.inputs.functions}
        self.fits = 0
        self._runner = runner
        self._index = runner.index
        self._plan = plan
        self._accepted: dict[str, list[str]] = defaultdict(list)  # the stored editions that repeat, for each place
        self._mended: set[str] = set()
        self._fitted: dict[tuple[str, Probe], list[Piece]] = defaultdict(list)
        self._stored: dict[str, list[list[str]]] = defaultdict(list)  # the tags that each key is stored with
        self._newest: dict[str, None] = {}  # every stored tag, the latest first
        for key, tags in map(untagged, self._index if self.tags else ()):
            self._stored[key].append(tags)
            self._newest |= dict.fromkeys(tags)
        self._newest = dict.fromkeys(reversed(self._newest))

    def settle(self, latest: Mapping[str, str], places: Collection[str] | None = None) -> None:
        """Check the functions at these places, by default all. Their editions in the `latest` run are tried first."""
        places = [place for place in self.tags if places is None or place in places]
        if of_process := [place for place in places if not method_of(place)]:
            self._settle_process(of_process, latest)
        for place in filter(method_of, places):
            self._settle_method(place, latest.get(place))
        if any(tag != self.tags[place] for place, tags in self._accepted.items() for tag in tags):
            self._take_over()

    def keep_shared_fits(self) -> None:
        """Store the fits that all parts of a study make, and the first of them twice, to show whether it repeats."""
        probes = shared_probes(self._plan.cells)
        for place in filter(method_of, self.tags):
            wanted = [*((probe, CHECK) for probe in probes), (probes[0], AGAIN)]
            lacking = [(probe, prefix) for probe, prefix in wanted if self._lacks(place, probe, prefix)]
            self._fit(place, [probe for probe, _ in lacking])
            fitted = [(self._fitted[place, probe], probe, prefix) for probe, prefix in lacking]
            self._store([self._as_check(place, probe, own.pop(), prefix) for own, probe, prefix in fitted if own])

    # Functions of the process

    def _settle_process(self, places: Sequence[str], latest: Mapping[str, str]) -> None:
        """Rows are cheap beside fits, so every cell's are traced."""
        keys: dict[Key, None] = {}
        tasks = []
        for cell in self._plan.cells:
            if new := [
                key for key in traces(self._plan.bound_cell(cell)) if key.places[0] in places and key not in keys
            ]:
                keys |= dict.fromkeys(new)
                tasks.append(Task(cell.index, range(1), {}, {}, traces=tuple(map(str, new))))
        pieces = [done.pieces[0] for done in self._runner.perform(self._plan, tasks) if isinstance(done, Done)]
        values = {key: piece.read(key, "value")[:, 0] for piece in pieces for key in piece.parts}
        parts: dict[str, dict[str, Any]] = {}
        for place in places:
            own = [key for key in keys if key.places[0] == place and key in values]
            repeats: dict[str, bool] = {}
            for key in own:
                for [tag] in self._stored[TRACE + key]:
                    stored = self._index.truth(tagged(TRACE + key, [tag]))["value"]
                    repeats[tag] = repeats.get(tag, True) and are_same_traces(stored, values[key])
            order = self._in_order(repeats, latest.get(place))
            self._accepted[place] = [tag for tag in order if repeats[tag]]
            self.tags[place] = next(iter(self._accepted[place]), self.tags[place])
            if order and not repeats[order[0]]:
                self._tell(place, "the function no longer gives the values that it gave")
            parts |= {tagged(TRACE + key, [self.tags[place]]): {"value": values[key][None]} for key in own}
        lacking = {key: columns for key, columns in parts.items() if self._index.missing(key, range(1))}
        self._store([Piece.of(range(1), lacking)] if lacking else [])

    # Methods

    def _settle_method(self, place: str, latest: str | None) -> None:
        """An edition is tried unless it shares a cell with one that repeats: then the two were once found to differ."""
        editions = self._evidence(place)
        accepted = self._accepted[place]
        covered: set[int] = set()
        changes = []
        for tag in self._in_order(editions, latest):
            if covered.isdisjoint(editions[tag]) and tag not in self.tags.values():
                verdict, probe, news = self._judge(place, editions[tag])
                if verdict is _Verdict.CHANGED:
                    changes += [] if accepted else [(probe, news)]
                    continue
                if verdict is _Verdict.MENDED:
                    self._mended.add(tag)
                    _log.warning(f"{shown(place)}: {news}. The other fits repeat, so its failed ones are made again.")
                elif not accepted:
                    self.tags[place] = tag
                accepted.append(tag)
                covered.update(editions[tag])
        for probe, news in changes[:1]:
            self._tell(place, news)
            if probe and not accepted:  # The fit that told the editions apart is the first to be checked next time.
                self._store([self._as_check(place, probe, self._fitted[place, probe][0], CHECK)])

    def _keys(self, place: str, cell: int) -> dict[str, Key]:
        method = str(method_of(place))
        return {name: self._plan.key(self._plan.cells[cell], method, name) for name in self._plan.estimands_of(method)}

    def _evidence(self, place: str) -> dict[str, Evidence]:
        """What each edition has stored of the method's answers to rows that are still the same."""
        found: dict[str, dict[int, list[tuple[str, str]]]] = {}
        for cell, prefix in itertools.product(range(len(self._plan.cells)), (CHECK, "")):
            for estimand, key in self._keys(place, cell).items():
                for tags in self._stored[prefix + key]:
                    own = dict(zip(key.places, tags, strict=False))
                    if all(method_of(each) or tag in self._accepted[each] for each, tag in own.items()):
                        cells = found.setdefault(own[place], {})
                        cells.setdefault(cell, []).append((estimand, tagged(prefix + key, tags)))
        return dict(found)

    def _judge(self, place: str, evidence: Evidence) -> tuple[_Verdict, Probe | None, str]:
        """The first probe is fitted alone, so that a method which never repeats exactly costs no more than another."""
        probes = stored_probes(self._plan.cells, evidence, self._index)
        agreed = 0
        for batch in (probes[:1], probes[1:]):
            self._fit(place, [probe for probe in batch if not self._fitted[place, probe]])
            for probe in batch:
                stored = stored_outcome(self._index, evidence[probe.cell], probe.replicate)
                if stored is None or not (again := self._outcomes(place, probe)):
                    continue
                if not difference(stored, again[:1]):
                    agreed += 1
                    continue
                for _ in range(_REPEATS - len(again)):
                    if difference(stored, again):
                        self._fit(place, [probe])
                        again = self._outcomes(place, probe)
                if not (news := difference(stored, again)):
                    _log.info(
                        f"{shown(place)} gives other numbers each time that it fits the same rows, so its stored fits "
                        "could be checked only roughly. To make it repeatable, draw only from the argument `rng`."
                    )
                    return _Verdict.SAME, None, ""
                where = f"in replicate {probe.replicate} at {self._plan.cells[probe.cell].label}, {news}"
                return _Verdict.MENDED if agreed and not stored else _Verdict.CHANGED, probe, where
        if agreed:
            return _Verdict.SAME, None, ""
        return _Verdict.CHANGED, None, "no stored fit could be made again before its worker died or its time ran out"

    def _fit(self, place: str, probes: Sequence[Probe]) -> None:
        """A fit that kills its worker or runs out of time says nothing, and is left out."""
        method = str(method_of(place))
        tasks = []
        for cell, replicate in probes:
            keys = {name: str(key) for name, key in self._keys(place, cell).items()}
            tasks.append(Task(cell, range(replicate, replicate + 1), {method: keys}, {}, is_check=True))
        self.fits += len(tasks)
        for probe, done in zip(probes, self._runner.perform(self._plan, tasks), strict=True):
            self._fitted[place, probe] += done.pieces if isinstance(done, Done) else []

    def _outcomes(self, place: str, probe: Probe) -> list[Outcome]:
        keys = self._keys(place, probe.cell)
        fitted = ({name: (piece, key) for name, key in keys.items()} for piece in self._fitted[place, probe])
        return [read_outcome(pieces, probe.replicate) or {} for pieces in fitted]

    def _lacks(self, place: str, probe: Probe, prefix: str) -> bool:
        wanted = range(probe.replicate, probe.replicate + 1)
        return any(
            self._index.missing(prefix + stored_key(key, self.tags), wanted)
            for key in self._keys(place, probe.cell).values()
        )

    def _as_check(self, place: str, probe: Probe, piece: Piece, prefix: str) -> Piece:
        names = {str(key): prefix + stored_key(key, self.tags) for key in self._keys(place, probe.cell).values()}
        return replace(piece, parts={names.get(key, key): columns for key, columns in piece.parts.items()})

    # The store

    def _in_order(self, tags: Collection[str], first: str | None) -> list[str]:
        return sorted((tag for tag in self._newest if tag in tags), key=lambda tag: tag != first)

    def _asked(self) -> Iterator[Key]:
        plan = self._plan
        for cell in plan.cells:
            yield from (plan.key(cell, method, name) for method in plan.methods for name in plan.estimands_of(method))
            yield from (plan.truth_key(cell, name) for name in plan.estimands)

    def _take_over(self) -> None:
        """Copy what the plan asks for from other editions that repeat, as after two runs with no cell in common."""
        names: dict[bool, dict[str, str]] = {False: {}, True: {}}
        for key in self._asked():
            for tags in self._stored[key]:
                if all(tag in self._accepted[place] for place, tag in zip(key.places, tags, strict=False)):
                    names[not self._mended.isdisjoint(tags)][tagged(key, tags)] = stored_key(key, self.tags)
        for only_good, own in names.items():
            pieces = dict.fromkeys(piece for key in own if own[key] != key for piece in self._index.pieces(key))
            copy_pieces(pieces, own.get, self._runner.folder, self._index, only_good)

    def _store(self, pieces: Sequence[Piece]) -> None:
        if pieces:
            self._index.add(self._runner.folder.add(pieces))

    def _tell(self, place: str, news: str) -> None:
        outcome = "the results of an earlier run, which do repeat, are used"
        outcome = outcome if self._accepted[place] else "what depends on it is computed anew"
        _log.warning(f"{shown(place)}: {news}. {_CAUSES}, so {outcome}.")
