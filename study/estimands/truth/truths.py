"""Each estimand's true value in one cell: stated, exact, integrated, or that of the rows at hand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from study.errors import StudyError
from study.estimands.estimand import Estimand
from study.estimands.truth.derivable import require_defined, require_mean, require_per, typical_unit
from study.estimands.truth.interventions import Outcome
from study.expressions.evaluate import PerReplicate, TableSource, check
from study.expressions.nodes import Constant
from study.jit.vectors import Floats
from study.process.integration import SHIFTS, Integral, jackknife
from study.process.process import Process
from study.process.sampler import Drawn
from study.streams import stream_key

_PILOT_UNITS = 64
_OWN_LATTICE = 1024  # points at least for one unit's own truth, whose estimate has far more rows than n


@dataclass(frozen=True)
class Truth:
    """A value for each quantity, and its standard error, which is 0 where it is exact."""

    value: Floats
    error: Floats


class Truths:
    """`method_truth(estimand, number)` is a method's value in that finite population or, for None, the process."""

    def __init__(
        self,
        estimands: Mapping[str, Estimand],
        process: Process,
        key: int,
        method_truth: Callable[[Estimand, int | None], Truth] | None = None,
    ) -> None:
        self._estimands, self._process, self._key, self._method_truth = estimands, process, key, method_truth
        self._fixed: dict[Estimand, Floats] = {}
        self._integrals: dict[Estimand, tuple[Outcome, Integral]] = {}
        self._populations: dict[Estimand, tuple[int, list[Floats]]] = {}
        self._derivable: set[Estimand] = set()
        self._stated: dict[Estimand, Any] = {}

    def varies(self, name: str) -> bool:
        """Whether each replicate has a truth of its own."""
        estimand, process = self._estimands[name], self._process
        if not estimand.has_truth:
            return False
        if estimand.truth_method is not None:
            return self._is_of_population(estimand)
        if estimand.truth is not None:
            return bool(estimand.truth.names & set(process.drawn))
        if estimand.expression is not None:
            drawn = (estimand.expression.names - set(estimand.parts)) & set(process.drawn)
            return bool(drawn) or any(map(self.varies, estimand.parts))
        if estimand.over == "sample" or self._is_of_population(estimand) or process.variables_of(estimand.sides[-1]):
            return True
        return process.follows_drawn([estimand.target])

    def fixed(self, name: str) -> Truth | None:
        """The truth that all replicates share. None if it varies; NaN for an estimand that has only a null."""
        estimand = self._estimands[name]
        with np.errstate(all="ignore"):
            self._require_derivable(estimand)
        if self.varies(name):
            return None
        values = self._with_error(estimand)
        if estimand.has_truth and not np.isfinite(values[:, 0]).all():
            raise StudyError(
                f"the truth of {name} is not a finite number. Look for a ratio to 0, a distribution "
                "without a mean, a visit that no unit has, or a setting at which the process is not defined."
            )
        return Truth(values[:, 0].copy(), np.nan_to_num(jackknife(values)))

    def varying(self, name: str, drawn: Drawn) -> dict[str, Floats]:
        """`truth` (R, Q) for the replicates that `drawn` holds and, if it is integrated, `truth_error`."""
        estimand = self._estimands[name]
        with np.errstate(all="ignore"):
            found = self._by_replicate(estimand, drawn)
        truth, *rougher = (np.broadcast_to(each, (estimand.size, drawn.replicates.size)).T.copy() for each in found)
        return {"truth": truth, "truth_error": abs(rougher[0] - truth)} if rougher else {"truth": truth}

    def _is_of_population(self, estimand: Estimand) -> bool:
        """A file's simulated variables are drawn anew in each replicate, so there the population is the process."""
        return estimand.over == "population" and self._process.finite and self._process.file is None

    def _integral(self, estimand: Estimand) -> tuple[Outcome, Integral]:
        if estimand not in self._integrals:
            key, outcome = stream_key(self._key, "truth"), Outcome(estimand, self._process)
            pilot = self._process.generate(_PILOT_UNITS, key)
            outcome = replace(outcome, conditional=outcome.has_closed_form(pilot), summed=outcome.rare_cause(pilot))
            require_defined(outcome, pilot)
            at_median, typical = typical_unit(outcome, key) if estimand.unit == "typical" else (frozenset(), {})
            outcome = replace(outcome, typical=typical)
            self._integrals[estimand] = outcome, outcome.integral(key, at_median)
        return self._integrals[estimand]

    def _is_whole_file(self, integral: Integral) -> bool:
        """Whether nothing is random but which of a file's rows one takes."""
        return self._process.file is not None and not integral.sites and not integral.is_dear

    def _integrated(self, estimand: Estimand) -> Floats:
        outcome, integral = self._integral(estimand)
        return outcome.totals(self._process.population()).means if self._is_whole_file(integral) else integral.fixed()

    def _require_derivable(self, estimand: Estimand) -> None:
        if estimand in self._derivable or estimand.truth is not None or estimand.truth_method is not None:
            return
        for part in estimand.parts.values():
            self._require_derivable(part)
        if estimand.sides:
            outcome, integral = self._integral(estimand)
            require_per(outcome, integral)
            is_finite = estimand.over == "sample" or self._is_of_population(estimand)
            if not is_finite and (integral.sites or integral.is_dear):
                require_mean(outcome, integral)
        self._derivable.add(estimand)

    def _with_error(self, estimand: Estimand) -> Floats:
        """A fixed truth: (Q, 1) if exact, else (Q, 1 + SHIFTS) for `jackknife`, so that expressions carry errors on."""
        if estimand not in self._fixed:
            with np.errstate(all="ignore"):
                self._fixed[estimand] = self._compute(estimand)
        return self._fixed[estimand]

    def _compute(self, estimand: Estimand) -> Floats:
        if not estimand.has_truth:
            return np.full((estimand.size, 1), np.nan)
        if estimand.truth is not None:
            return self._evaluate_stated(estimand, {})
        if estimand.truth_method is not None:
            assert self._method_truth is not None
            found = self._method_truth(estimand, None)
            return found.value[:, None] + np.outer(found.error, [0, *[-1, 1] * (SHIFTS // 2)]) / np.sqrt(SHIFTS - 1)
        if estimand.expression is not None:
            quantities, constants = np.arange(estimand.size), self._process.parameters
            return estimand.combine(quantities, lambda part, own: self._with_error(part)[own], {}, constants)
        exact = Outcome(estimand, self._process).exactly({}, 1)
        return estimand.compare(list(self._integrated(estimand) if exact is None else exact))

    def _evaluate_stated(self, estimand: Estimand, drawn: Mapping[str, Floats]) -> Floats:
        assert estimand.truth is not None
        parameters = {**self._process.parameters, **{name: PerReplicate(each) for name, each in drawn.items()}}
        node = self._stated[estimand] = self._stated.get(estimand) or check(estimand.truth, parameters)
        values = np.asarray(node.value if isinstance(node, Constant) else node.evaluate(TableSource(parameters, None)))
        values = values.reshape(estimand.size if node.shape else 1, -1)
        return np.broadcast_to(values, (estimand.size, values.shape[1]))

    def _by_replicate(self, estimand: Estimand, drawn: Drawn) -> list[Floats]:
        """The truth (Q, R), or (Q, 1) if it is the same in all; then, if it is integrated, one off by its error."""
        if not self.varies(estimand.name):
            return [self._with_error(estimand)[:, :1]]
        if estimand.truth is not None:
            return [self._evaluate_stated(estimand, drawn.parameters)]
        if self._is_of_population(estimand) and (estimand.sides or estimand.truth_method):
            each = [self._of_population(estimand, drawn, r) for r in range(drawn.replicates.size)]
            return [np.hstack(own) for own in zip(*each, strict=True)]
        if estimand.expression is not None:
            return self._of_expression(estimand, drawn)
        outcome, count = Outcome(estimand, self._process), drawn.replicates.size
        if estimand.over == "sample":
            return [estimand.compare(list(outcome.totals(drawn.rows).means))]
        if (exact := outcome.exactly(drawn.parameters, count)) is not None:
            return [estimand.compare(list(exact))]
        outcome, integral = self._integral(estimand)
        if self._is_whole_file(integral):
            own = ({name: each[[r]] for name, each in drawn.parameters.items()} for r in range(count))
            means = [outcome.totals(self._process.population(0, each)).means for each in own]
            return [estimand.compare(list(np.concatenate(means, axis=2)))]
        given = outcome.own_values(drawn.rows) if outcome.own_variables else {}
        found = integral.varying({**drawn.parameters, **given}, drawn.replicates, _OWN_LATTICE if given else 0)
        return [estimand.compare(list(sides)) for sides in found]

    def _of_expression(self, estimand: Estimand, drawn: Drawn) -> list[Floats]:
        parts = {part: self._by_replicate(part, drawn) for part in estimand.parts.values()}
        quantities, constants = np.arange(estimand.size), self._process.parameters

        def combine(which: int) -> Floats:
            return estimand.combine(quantities, lambda part, own: parts[part][which][own], drawn.parameters, constants)

        return [combine(0), combine(-1)] if any(len(each) > 1 for each in parts.values()) else [combine(0)]

    def _of_population(self, estimand: Estimand, drawn: Drawn, r: int) -> list[Floats]:
        """The truth in replicate r's finite population. Neighbours share a population, so the last value is kept."""
        assert drawn.populations is not None
        number = int(drawn.populations[r])
        if self._populations.get(estimand, (None,))[0] == number:
            return self._populations[estimand][1]
        if estimand.truth_method is not None:
            assert self._method_truth is not None
            truth = self._method_truth(estimand, number)
            found = [truth.value[:, None], (truth.value + truth.error)[:, None]]
        else:
            rows = self._process.population(number, {name: each[r : r + 1] for name, each in drawn.parameters.items()})
            found = [estimand.compare(list(Outcome(estimand, self._process).totals(rows).means))]
        self._populations[estimand] = number, found
        return found
