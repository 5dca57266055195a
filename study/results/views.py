"""Tables, comparisons, plots and the report: what a run's Results and a summary's `.study` have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from study.arguments import Place, checked_methods, listed
from study.errors import StudyError, encodable, suggest
from study.measures import summary as measures_of
from study.measures.flags import flags
from study.measures.selecting import selecting
from study.measures.summary import OwnMeasures
from study.report import documents, tables
from study.report.files import write
from study.report.labels import Labels
from study.report.sheet import NARROWEST
from study.report.subject import Subject
from study.results.store.record import FORMAT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from study.results.design import StoredDesign

Where = Mapping[str, Any] | None


@checked_methods
class ResultViews:
    """Ways to show summaries. `where`, as in `{"n": 1000, "T": [16, 23]}`, keeps only those levels."""

    if TYPE_CHECKING:  # what a subclass provides, as attributes or properties
        summary: Any  # an estimand's name to its Dataset
        replicates: Any
        provenance: Any

    def table(self, estimand: str | None = None, *, where: Where = None) -> pd.DataFrame:
        """Every measure at full precision, with a row for each estimand, cell, method and point."""
        subjects = self._subjects(estimand, where)
        return tables.stacked([tables.tidy(subject) for subject in subjects], subjects)

    def text(
        self,
        estimand: str | None = None,
        measures: str | Sequence[str] | None = None,
        *,
        format: str | None = None,
        where: Where = None,
        across: str | None = None,
        decimals: int | None = None,
        width: int = 80,
        path: Place | None = None,
    ) -> str:
        """A table of "estimate (Monte Carlo error)", as text, markdown, latex, csv or html; written to `path` if given.

        Without `measures` (a list, or "all"), `across` or `decimals` it is the short table that ends a run. `across`
        names a dimension, such as "method", whose levels become the columns.
        """
        form = documents.format_of(format, path)
        subjects = self._subjects(estimand, where)
        width = max(width, NARROWEST)
        if measures is None and across is None and decimals is None and form != "csv":
            text = documents.brief(subjects, self.flags(), form, width, self.provenance.get("title", ""))
        else:
            text = documents.full(subjects, listed(measures), form, across, decimals, width)
        if path is not None:
            write(path, ("\ufeff" if form == "html" or (form == "csv" and not text.isascii()) else "") + text)
        return text

    def flags(self) -> dict[str, xr.Dataset]:
        """For each estimand, 1 where `bias` or `coverage` is off by more than Monte Carlo error, by Holm's test."""
        found = flags({subject.name: subject.summary for subject in self._subjects()})
        return {name: selecting(marks) for name, marks in found.items()}

    def measure(
        self,
        estimand: str | None = None,
        *,
        reference: Any = None,
        complete: bool = False,
        own: OwnMeasures | None = None,
        resampling: str = "bootstrap",
    ) -> xr.Dataset:
        """An estimand's summary, made again from its stored replicates.

        `complete` keeps only the replicates in which every method succeeded. `own` adds measures by name: functions
        of any of the arrays estimate, sd, lower, upper, p, truth and error, with a "bootstrap" or "jackknife" error.
        """
        replicates = self._subjects(estimand)[0].replicates()
        summary = summary_of(replicates, complete, reference=reference, own=own, resampling=resampling)
        if "format_version" in summary.attrs:  # whatever the replicates' format, these measures are this version's
            summary.attrs["format_version"] = FORMAT
        return summary

    def compare(
        self,
        estimand: str | None = None,
        measures: str | Sequence[str] | None = None,
        *,
        reference: Any = None,
        contrast: str = "difference",
        complete: bool = False,
        own: OwnMeasures | None = None,
        resampling: str = "bootstrap",
    ) -> xr.Dataset:
        """Each method's measures against the reference's, as a "difference" or "ratio", paired by replicate."""
        asked = self._subjects(estimand)[0]
        subject = asked.answered()
        left = list(map(str, subject.levels(subject.method))) if subject.method in subject.dims else []
        lost = [str(name) for name in (asked.levels(asked.method) if left else ()) if str(name) not in left]
        if lost and (len(left) < 2 or str(reference) in lost):
            raise StudyError(f"There is nothing to compare: {subject.name} has no good fit by {', '.join(lost)}.")
        options: dict[str, Any] = {"reference": reference, "complete": complete, "own": own, "resampling": resampling}
        comparison = measures_of.compare(subject.replicates(), listed(measures), contrast=contrast, **options)
        return attach(comparison, subject.load)

    def plot(
        self,
        kind: str = "overview",
        estimand: str | None = None,
        *,
        where: Where = None,
        path: Place | None = None,
        **options: Any,
    ) -> "Figure":
        """A figure of an estimand, by default the first; saved to `path`, as PNG, SVG or PDF, if that is given.

        The kinds are overview, lines, lollipop, nested_loop, heat, curve, zip, distribution, versus and dag. A
        measure's name draws that measure as lines.
        """
        from study.report import style
        from study.report.plots import kinds

        options = {name: value for name, value in options.items() if value is not None}
        subject = self._subjects(estimand, where)[0]
        if kind != "dag":
            return style.saved(kinds.draw(subject, kind, options), path)
        from study.report.plots.dag import dag

        description = self._design().description
        if options:
            raise StudyError(f"A plot of kind dag has no option {next(iter(options))!r}.")
        return style.saved(dag(description, subject.labels), path)

    def report(self, path: Place | None = None) -> Path:
        """Write one self-contained HTML file, by default `report.html` in a run's folder, and give its path."""
        from study.parallel.workers import map_on_cores
        from study.report.page import page

        path = Path(path or Path(getattr(self, "folder", ".")) / "report.html")
        if path.suffix.lower() not in (".html", ".htm"):
            raise StudyError(f"A report is a web page: end the name {path} with .html.")
        subjects = self._subjects()
        if not all(subject.is_whole for subject in subjects):
            raise StudyError("A report needs a whole summary, and this is a comparison or a part of one.")
        title = self.provenance.get("title") or f"A simulation study of {subjects[0].labels.name(subjects[0].name)}"
        about = self._about_the_run(subjects[0].labels)
        return write(path, page(subjects, self.flags(), title, map_on_cores, **about))

    def _about_the_run(self, labels: Labels) -> dict[str, Any]:
        return {}

    def _design(self) -> "StoredDesign":
        raise StudyError("A summary has no process to draw. Ask a run's Results for the DAG.")

    def __str__(self) -> str:
        return encodable(self.text())

    def _repr_html_(self) -> str:
        return self.text(format="html")

    def _subjects(self, estimand: str | None = None, where: Where = None) -> list[Subject]:
        """The named estimand or, without a name, all those that have the dimensions in `where`."""
        if not self.summary:
            raise StudyError("There are no results to show: the study has no estimands.")
        if estimand is not None and estimand not in self.summary:
            raise StudyError(f"There is no estimand {estimand!r}. {suggest(str(estimand), self.summary)}")
        subjects = [self._subject(name) for name in ([estimand] if estimand else self.summary)]
        fitting = [subject for subject in subjects if set(where or ()) <= set(subject.dims)]
        return [subject.where(where or {}) for subject in fitting or subjects]

    def _subject(self, name: str) -> Subject:
        return Subject.of(name, self.summary[name], partial(self.replicates.__getitem__, name))


@dataclass(frozen=True)
class _ReplicatesLoader:
    """The way from a summary back to its replicates. Copies of the summary share it."""

    load: Callable[[], xr.Dataset]

    def __deepcopy__(self, memo: dict) -> "_ReplicatesLoader":
        return self


def attach(summary: xr.Dataset, load: Callable[[], xr.Dataset]) -> xr.Dataset:
    """Let `summary.study` find the replicates, and `summary.sel` a method."""
    summary.encoding["study"] = _ReplicatesLoader(load)  # it outlives a selection, and is not written to a netCDF file
    return selecting(summary)


def summary_of(replicates: xr.Dataset, complete: bool, **options: Any) -> xr.Dataset:
    """Measure the replicates or, if `complete`, those in which every method succeeded, and attach them."""
    replicates = measures_of.complete_cases(replicates) if complete else replicates
    return attach(measures_of.measure(replicates, **options), replicates.copy)


def from_file(dataset: xr.Dataset) -> xr.Dataset:
    """A group of a run's netCDF files, of any format, with the methods' dimension called `method`.

    From format 2 on, the attribute `method_dim` gives its name in the file. Format 1 has no such attribute.
    """
    attrs = dict(dataset.attrs)
    stored = attrs.pop("method_dim", None)
    if "format_version" not in attrs or stored not in dataset.coords:
        return dataset
    renamed = dataset.rename({stored: "method"})
    renamed.attrs = attrs
    return renamed


def _no_replicates() -> xr.Dataset:
    raise StudyError("This needs the replicates, which this Dataset lacks. Ask the run's Results for it instead.")


@xr.register_dataset_accessor("study")
class SummaryViews(ResultViews):
    """`summary.study`, on a Dataset of measures or of comparisons."""

    def __init__(self, summary: xr.Dataset) -> None:
        self._source = summary.encoding.get("study", _ReplicatesLoader(_no_replicates))
        self.summary = {str(summary.attrs.get("estimand", "estimate")): from_file(summary)}
        self.provenance = {}

    @property
    def replicates(self) -> dict[str, xr.Dataset]:  # type: ignore[override]
        return {subject.name: selecting(subject.replicates()) for subject in self._subjects()}

    def _subject(self, name: str) -> Subject:
        summary = self.summary[name]
        if not any(f"{variable}_mcse" in summary for variable in summary.data_vars):
            raise StudyError("This Dataset holds no measure with its Monte Carlo error, such as bias and bias_mcse.")
        return Subject.of(name, summary, self._source.load)


class RemadeViews(ResultViews):
    """Several estimands' summaries or comparisons, made again by `remake`, to be shown as one text.

    An estimand that does not allow it, as when only one method answers it, is passed over unless all are.
    """

    def __init__(self, names: Sequence[str], remake: Callable[[str], xr.Dataset]) -> None:
        self.summary = {}
        self.provenance = {}
        refusals = []
        for name in names:
            try:
                self.summary[name] = remake(name)
            except StudyError as error:
                refusals.append(error)
        if refusals and not self.summary:
            raise refusals[0]

    def _subject(self, name: str) -> Subject:
        return Subject.of(name, self.summary[name], _no_replicates)
