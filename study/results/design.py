"""What a report and the DAG need of a study. It is stored when the run is made, so that they run none of its code."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from study.errors import StudyError
from study.paths import without_paths
from study.plan.description import Description, MethodDescription, describe, outline
from study.plan.plan import Plan
from study.plan.sample_statistics import brief_sample_count, describe_samples, described_cells, parameters_of
from study.report.design import samples_sheet
from study.report.labels import Labels
from study.report.sheet import Sheet


@dataclass(frozen=True)
class StoredDesign:
    """A study's description. `samples` has the `index`, `columns` and `data` of `Check.samples`, made at `setting`."""

    description: Description
    samples: dict[str, list[Any]] | None = None
    setting: dict[str, Any] | None = None

    @classmethod
    def of(cls, plan: Plan) -> "StoredDesign":
        description = describe(plan)
        cells = described_cells(plan)[-1]
        with suppress(StudyError):  # If it matters to the study, the run itself says why rows cannot be made.
            frame = describe_samples(plan, cells, description.nodes, brief_sample_count(plan, cells[0]))
            return cls(description, frame.to_dict("split"), parameters_of(cells[0]))
        return cls(description)

    @classmethod
    def of_inert(cls, plan: Plan) -> "StoredDesign":
        """As much of the design as can be told without calling the user's functions."""
        with suppress(StudyError):
            if plan.inputs.file is not None or plan.spec.population.file is None:
                return cls.of(plan)
        return cls(outline(plan))

    @classmethod
    def from_json(cls, text: str) -> "StoredDesign":
        try:
            stored = json.loads(text)
            described = stored.pop("description")
            methods = {name: MethodDescription(**method) for name, method in described["methods"].items()}
            edges = [(cause, effect) for cause, effect in described["edges"]]
            return cls(Description(**described | {"methods": methods, "edges": edges}), **stored)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StudyError("The stored description of the study is damaged.") from None

    def to_json(self) -> str:
        return json.dumps(_without_paths(asdict(self)))

    def samples_sheet(self, labels: Labels) -> Sheet | None:
        if not (self.samples and self.samples["index"]):
            return None
        index = pd.MultiIndex.from_tuples(list(map(tuple, self.samples["index"])))
        frame = pd.DataFrame(self.samples["data"], index, self.samples["columns"])
        return samples_sheet(frame, self.setting or {}, labels)


def stored_labels(plan: Plan, estimand: str) -> dict[str, Any]:
    """What a summary keeps, as JSON in its attribute `labels`, so that it can be shown without its plan."""
    words = {name: name.replace("_", " ").capitalize() for name in plan.estimands if name.islower() and len(name) > 3}
    categories: dict[str, Any] = {**plan.axes, "method": list(plan.methods), **plan.estimands[estimand].coords}
    if any(isinstance(label, list) for label in plan.spec.labels.values()):
        categories |= plan.process(plan.cells[0]).levels
    labels = Labels.read(words | plan.spec.labels, categories)
    outcome = plan.spec.estimands[estimand].probabilities
    return asdict(labels.alias("category", outcome) if outcome else labels)


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    return without_paths(value) if isinstance(value, str) else value
