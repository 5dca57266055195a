"""Give each call of a user's function random numbers of its own, whichever generator it draws them from.

Before a call, the global generators and all that the function can reach are seeded from the call's stream, and so is
any that NumPy would seed from the system during it. A seed that the function sets as it runs is never overridden, since
it may stand for something fixed. If all its random numbers come from such a seed, the function is refused.
"""

import gc
import inspect
import os
import pickle
import random
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.random import bit_generator, mtrand

from study.digest import digest
from study.errors import StudyError
from study.reachable import is_generator, is_installed, is_table, parts, walk
from study.streams import generator

T = TypeVar("T")

GLOBAL_GENERATORS = (np.random.normal.__self__, random.seed.__self__)  # type: ignore[attr-defined]
USER_CODE_LOCK = threading.RLock()  # Threads share generators and modules, so they take turns at users' code.

_SYSTEM = random.SystemRandom()
_call: ContextVar[tuple[int, int, int, Counter[str]] | None] = ContextVar("call", default=None)


class SharedSeed(StudyError):
    """A function draws the same random numbers in every replicate. It is a fault of the study, and not of one fit."""


class _Use(NamedTuple):
    """What one call did: the final states of our generators that it moved, and the seeds of those that it made."""

    stream: int
    moved: set[bytes]
    seeds: set[bytes]


class Seeded:
    """A user's function. `options` are further objects that it is given.

    With `own_code_only`, a seed that it passes to a library, as in `random_state=0`, is left to it.
    """

    def __init__(self, function: Callable[..., Any], options: Any = None, own_code_only: bool = False) -> None:
        self.__wrapped__ = function
        self.vetted: set[int] = set()  # the cells in which two calls have shown that it shares no seed
        self.draws = False  # whether a call, while it was watched, drew from its stream
        self._options = options
        self._own_code_only = own_code_only
        self._has_run = False
        self._first: dict[int, _Use] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    @cached_property
    def takes_rng(self) -> bool:
        return "rng" in inspect.signature(self.__wrapped__).parameters

    @cached_property
    def _generators(self) -> list[Any]:
        root = [*GLOBAL_GENERATORS, self.__wrapped__, self._options]
        return [value for value, count in walk(root, _holders) if count >= 0 and is_generator(value)]

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Leave every generator as it was, after any number of calls."""
        with USER_CODE_LOCK, _kept(self._generators):
            yield

    def run(self, call: Callable[[Any], T], key: int, stream: int, cell: int) -> T:
        """`call(rng)` calls the function. Until the cell is vetted it may be asked twice, and needs fresh arguments."""
        if cell in self.vetted:
            with _tied(self._generators, key, stream):
                return call(generator(key, stream) if self.takes_rng else None)
        if not self._has_run:
            self._has_run = True
            known = len(self._generators)
            answer, use = self._watch(call, key, stream)
            del self._generators  # It may have made one to keep, or imported a module that has one.
            if len(self._generators) > known:
                answer, use = self._watch(call, key, stream)
        else:
            answer, use = self._watch(call, key, stream)
        if (first := self._first.setdefault(key, use)).stream != stream:
            self._judge(first, use)
            self.vetted.add(cell)
        return answer

    def _watch(self, call: Callable[[Any], T], key: int, stream: int) -> tuple[T, _Use]:
        rng = generator(key, stream)
        ours = [rng.bit_generator, *self._generators]
        with _tied(self._generators, key, stream):
            before = [pickle.dumps(_state(each)) for each in ours]
            with _noting_seeds(self._own_code_only) as seeds:
                answer = call(rng)
        moved = {_mark(each) for each, old in zip(ours, before, strict=True) if pickle.dumps(_state(each)) != old}
        return answer, _Use(stream, moved, seeds)

    def _judge(self, first: _Use, second: _Use) -> None:
        if first.moved ^ second.moved:
            self.draws = True
        elif first.moved or first.seeds & second.seeds:
            raise SharedSeed(
                "the function seeds a generator itself, so every replicate would get the same random numbers. Remove "
                "the seed, add the argument `rng` and draw from that, or pass it on, as in random_state=rng. Draw "
                "values that are meant to be the same in all replicates once, at the top of the file."
            )


@contextmanager
def repeatable(key: int) -> Iterator[None]:
    """Code in the block draws the same numbers whenever it runs, unless it seeds its generators itself."""
    with _kept(GLOBAL_GENERATORS), _tied(GLOBAL_GENERATORS, key, 0):
        yield


def global_generator(number: int) -> Any:
    return GLOBAL_GENERATORS[number]


def _holders(value: Any) -> list[Any]:
    """The parts of an object among which a generator may be, with what a function has cached."""
    if is_generator(value) or is_table(value):
        return []
    if type(value).__name__ == "_lru_cache_wrapper":
        return [value.__wrapped__, *(held for held in gc.get_referents(value) if not callable(held))]
    return parts(value)


def _state(each: Any) -> Any:
    if isinstance(each, np.random.SeedSequence):
        return each.state
    return each.__getstate__()


def _mark(each: Any) -> bytes:
    """Equal for two generators that were seeded alike, even if a few more numbers were drawn from one."""
    state = _state(each)
    if isinstance(each, random.Random):
        return pickle.dumps(state[1][:-1])
    if isinstance(each, np.random.RandomState | np.random.MT19937):
        inner = (state if isinstance(state, dict) else state[0])["state"]
        return pickle.dumps(inner.get("key", inner))
    return pickle.dumps(state)


@contextmanager
def _kept(generators: Sequence[Any]) -> Iterator[None]:
    with USER_CODE_LOCK:
        states = [_state(each) for each in generators]
        try:
            yield
        finally:
            for each, state in zip(generators, states, strict=True):
                if isinstance(each, np.random.SeedSequence):
                    np.random.SeedSequence.__init__(each, **state)
                else:
                    each.__setstate__(state)


def _seed(each: Any, words: list[int]) -> None:
    if isinstance(each, random.Random):
        each.seed(sum(word << 32 * place for place, word in enumerate(words)))
    elif isinstance(each, np.random.SeedSequence):
        np.random.SeedSequence.__init__(each, words)
    elif isinstance(each, np.random.BitGenerator):
        each.__setstate__(type(each)(words).__getstate__())  # type: ignore[attr-defined]
    else:
        try:
            each.seed(words)
        except TypeError:  # a RandomState on another bit generator than its own
            each.set_state(type(each._bit_generator)(words).state)


@contextmanager
def _tied(generators: Sequence[Any], key: int, stream: int) -> Iterator[None]:
    """Seed these generators, and those that NumPy makes without a seed in the block, each differently."""
    for number, each in enumerate(generators, 1):
        _seed(each, [key & 0xFFFFFFFF, key >> 32, stream, number])
    bit_generator.randbits = _entropy  # type: ignore[attr-defined]
    token = _call.set((os.getpid(), key, stream, Counter()))
    try:
        yield
    finally:
        _call.reset(token)


def _entropy(bits: int) -> int:
    """NumPy's source of seeds. It is the system's outside a call, and in a thread or process that a call starts."""
    if (call := _call.get()) is None or call[0] != os.getpid():
        return _SYSTEM.getrandbits(bits)
    _, key, stream, asked = call
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    caller = frame.f_code.co_qualname  # so that what a first call imports does not shift the others
    asked[caller] += 1
    return int(digest(key, stream, caller, asked[caller]), 16) % 2**bits


@contextmanager
def _replaced(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """These names are private to their libraries, so one that has gone is passed over."""
    if (real := getattr(owner, name, None)) is None:
        yield
        return
    setattr(owner, name, wrap(real))
    try:
        yield
    finally:
        setattr(owner, name, real)


@contextmanager
def _noting_seeds(own_code_only: bool) -> Iterator[set[bytes]]:
    """A mark of each generator that is made in the block. The set is complete when the block has ended."""
    seeds: set[bytes] = set()
    legacy: list[Any] = []

    def counts(frame: FrameType) -> bool:
        while frame.f_back and frame.f_globals is vars(random):
            frame = frame.f_back
        return frame.f_globals is not globals() and not (
            own_code_only and is_installed(frame.f_globals.get("__name__"))
        )

    def noting(real: Any, position: int) -> Any:
        def noted(*args: Any, **kwargs: Any) -> Any:
            if len(args) > position and repr(args[position]) not in ("None", "()") and counts(sys._getframe(1)):
                seeds.add(repr(args[position]).encode())
            return real(*args, **kwargs)

        return noted

    def keeping(real: type) -> type:
        """`RandomState(5)` seeds its bit generator only after making it, so that is looked at in the end."""

        class Keeping(type):
            def __call__(cls, *args: Any) -> Any:
                made = real(*args)
                legacy.extend([made] * counts(sys._getframe(1)))
                return made

            def __instancecheck__(cls, instance: Any) -> bool:
                return isinstance(instance, real)

        return Keeping(real.__name__, (), {})

    with ExitStack() as stack:
        stack.enter_context(_replaced(bit_generator, "_coerce_to_uint32_array", lambda real: noting(real, 0)))
        stack.enter_context(_replaced(random.Random, "seed", lambda real: noting(real, 1)))
        stack.enter_context(_replaced(mtrand, "_MT19937", keeping))
        yield seeds
    seeds.update(map(_mark, legacy))
