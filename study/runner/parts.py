"""Whether a user's functions behaved alike in the parts of a study, judged by what those stored. No code is run."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.results.store.folder import Folder
from study.results.store.index import Index
from study.results.store.record import AGAIN, CHECK, TRACE, Record, untagged
from study.runner.editions import method_of, shown
from study.runner.outcomes import Outcome, are_same_traces, difference, stored_outcome
from study.runner.probes import PROBES, Probe


@dataclass(frozen=True)
class Part:
    folder: Folder
    record: Record

    @cached_property
    def index(self) -> Index:
        return Index(self.folder.pieces())

    def outcome(self, method: str, probe: Probe, prefixes: Sequence[str] = ("", CHECK)) -> Outcome | None:
        keys = self.record.keys[probe.cell][method]
        pairs = [(estimand, prefix + key) for prefix in prefixes for estimand, key in keys.items()]
        return stored_outcome(self.index, pairs, probe.replicate)

    def repeats(self, method: str) -> bool:
        """False if the fit that it made twice came out differently."""
        first, second = (self.outcome(method, Probe(0, 0), [prefix]) for prefix in (CHECK, AGAIN))
        return first is None or second is None or not difference(first, [second])

    def traces(self, place: str) -> Iterator[tuple[str, np.ndarray]]:
        for stored in self.index:
            key, tags = untagged(stored)
            if key.startswith(TRACE) and tags == [self.record.editions[place]]:
                yield key, self.index.truth(stored)["value"]


def disagreement(parts: Sequence[Part]) -> str | None:
    """How one part of a study differs from another, if any does."""
    for place in sorted(parts[0].record.editions, key=lambda place: method_of(place) is not None):
        method = method_of(place)
        for first, other, news in _of_method(parts, method) if method else _of_process(parts, place):
            return f"{shown(place)} did not behave in {other.folder.shown} as in {first.folder.shown}: {news}"
    return None


def _of_process(parts: Sequence[Part], place: str) -> Iterator[tuple[Part, Part, str]]:
    seen: dict[str, tuple[Part, np.ndarray]] = {}
    for part in parts:
        for key, trace in part.traces(place):
            first, known = seen.setdefault(key, (part, trace))
            if not are_same_traces(known, trace):
                yield first, part, "it gave other values"


def _of_method(parts: Sequence[Part], method: str) -> Iterator[tuple[Part, Part, str]]:
    if not all(part.repeats(method) for part in parts):
        return
    for probe in itertools.starmap(Probe, itertools.product(range(len(parts[0].record.keys)), range(PROBES))):
        found = [(part, outcome) for part in parts if (outcome := part.outcome(method, probe)) is not None]
        for other, outcome in found[1:]:
            if difference(found[0][1], [outcome]):
                yield found[0][0], other, "a replicate that both fitted came out differently"
