"""Sets of replicates, held as lists of ranges."""

from collections.abc import Iterable


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def union(spans: Iterable[range]) -> list[range]:
    """The same replicates as sorted ranges that do not touch."""
    joined: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def without(whole: range, spans: Iterable[range]) -> list[range]:
    """The replicates of `whole` that lie in none of `spans`."""
    taken = union(overlap(whole, span) for span in spans)
    starts, stops = [whole.start, *(span.stop for span in taken)], [*(span.start for span in taken), whole.stop]
    return list(filter(None, map(range, starts, stops)))


def split(span: range, parts: int) -> list[range]:
    """`parts` consecutive ranges, as equal as can be. Some are empty if there are fewer replicates than parts."""
    return [span[len(span) * i // parts : len(span) * (i + 1) // parts] for i in range(parts)]
