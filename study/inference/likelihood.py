"""What inference asks of a log-likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from enum import IntEnum

from study.jit.vectors import Floats, Integers

Derivatives = tuple[Floats, Floats, Floats]  # values (M,), gradients (M, d), Hessians (M, d, d); kernels take it
Density = Callable[[Floats], Floats]  # draws (d, N) to log-likelihoods (N,)


class Hazard(IntEnum):
    """What a likelihood may hold that its curvature at the mode gives no hint of."""

    NONE = 0  # it is log-concave, so where it has begun to fall it goes on falling
    PLATEAU = 1  # it may level off, or follow a curved ridge, but any lesser peak lies on such a ridge
    PEAKS = 2  # it may have separate peaks too, to which the target's guesses lead
    ANY = 3


class Likelihood(ABC):
    """The log-likelihoods of a block of replicates. The shortcuts are optional: by default there are none."""

    @property
    def is_exact(self) -> bool:
        """If false, `at` is a numerical integral that is only fine enough to check a shortcut."""
        return True

    @abstractmethod
    def at(self, r: int, draws: Floats) -> Floats:
        """Replicate r's log-likelihood (N,) at draws (d, N)."""

    @abstractmethod
    def derivatives(self, which: Integers, theta: Floats, rough: bool = False) -> Derivatives:
        """For the replicates `which`, each at its row of theta (M, d). `rough` allows errors that weights can mend."""

    def shortcuts(
        self, r: int, centre: Floats, known: Derivatives, draws: int, key: int, number: int
    ) -> Iterator[Density]:
        """Cheap stand-ins for `at`, each finer than the last. `known` holds the derivatives at `centre`."""
        return iter(())

    def everywhere(self, r: int, centre: Floats) -> Density:
        """The quickest stand-in for `at` that leaves out no row, so may be trusted however far from `centre`."""
        return self.checker(r)

    def checker(self, r: int) -> Density:
        """What the shortcuts must match, at a few draws: `at`, but for rounding of a known and negligible size."""
        return lambda draws: self.at(r, draws)

    def coarse(self, which: Integers, step: int) -> "Likelihood | None":
        """For the replicates `which`, much the same likelihood from one row in `step`, if that would save time."""
        return None

    def gradients(self, r: int, draws: Floats) -> Floats:
        """The gradients (d, N) of `at`, for at most a tile of draws. Only a target that `allows_hmc` needs them."""
        raise NotImplementedError

    def bound_normals(self, r: int, draws: Floats) -> Floats:
        """For each draw (d, N), the normal of the bound that it lies furthest beyond, or zeros."""
        raise NotImplementedError
