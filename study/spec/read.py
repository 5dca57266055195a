"""Validate a document, and keep what is sound of a faulty one so that its other faults can be found too."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from study.errors import Problems, suggest
from study.spec import schema
from study.spec.schema import Spec
from study.spec.values import Section, explained, shown

Place = tuple[str, ...]

_SECTIONS: dict[str, type[Section]] = {
    "variables": schema.VariableFunction,
    "process": schema.ProcessFunction,
    "units": schema.Units,
    "population": schema.Population,
    "selection": schema.Selection,
    "methods": schema.MethodOptions,
    "estimands": schema.Estimand,
    "precision": schema.Precision,
}
_MOST_FAULTS = 50
_MINOR = ("draws", "estimate", "interval", "se", "null", "alternative", "center_priors")  # an entry stands without them
_NAMED = ("units", "selection", "methods", "estimands")
_ENTRIES = (*_NAMED, "parameters", "variables", "observed", "grid", "labels")


def validate(document: dict[str, Any], problems: Problems, subject: str = "The spec") -> tuple[Spec, set[Place]]:
    """The spec without its faulty entries, and the places of those. Their faults are added to `problems`."""
    dropped: set[Place] = set()
    reported: set[Place] = set()
    while True:
        try:
            return Spec.model_validate(document), dropped
        except ValidationError as error:
            faults = error.errors(include_url=False)
        earlier = set(reported)
        for fault in faults:
            if len(problems) >= _MOST_FAULTS:
                problems.raise_any(f"{subject} (as far as it was read)")
            place = tuple(str(part) for part in fault["loc"] if part != "[key]")
            entry = place[: 2 if place[0] in _ENTRIES else 1]
            if entry not in earlier:  # Else it follows from a key that was taken out in the last round.
                problems.add(".".join(place), _message(fault, place))
                reported.add(entry)
            document = _mended(document, fault["type"], place, entry, dropped)


def sound_spec(document: dict[str, Any], subject: str) -> Spec:
    """Raises one InputError with all the document's faults."""
    problems = Problems()
    spec, _ = validate(document, problems)
    problems.raise_any(subject)
    return spec


def _mended(document: dict[str, Any], kind: str, place: Place, entry: Place, dropped: set[Place]) -> dict[str, Any]:
    """The document without a faulty key, or with it under the name that was probably meant."""
    if kind == "extra_forbidden":
        hint = suggest(place[-1], _keys(place))
        meant = next((key for key in _keys(place) if hint == f"Did you mean {key!r}?"), None)
        if meant is None and len(place) == 1:
            dropped.add(place)
        return _without(document, place, meant)
    minor = len(place) == 3 and place[2] in _MINOR
    if not minor:
        dropped.add(entry)
    return _without(document, place if minor else entry)


def _without(table: dict[str, Any], place: Sequence[str], renamed: str | None = None) -> dict[str, Any]:
    key, rest = place[0], place[1:]
    if key not in table:
        return table
    if rest:
        return {**table, key: _without(table[key], rest, renamed)}
    kept = {name: value for name, value in table.items() if name != key}
    return kept if renamed is None else {renamed: table[key], **kept}


def _keys(place: Place) -> list[str]:
    if len(place) == 1:
        return list(Spec.model_fields)
    return list(_SECTIONS["variables" if len(place) > 3 else place[0]].model_fields)


def _message(fault: Any, place: Place) -> str:
    kind = fault["type"]
    if kind == "missing":
        return "this key is needed."
    if kind == "extra_forbidden":
        if len(place) > 1 and place[-1] in ("title", "aims", "seed", "replications", "level", "timeout"):
            return f"unknown key {place[-1]!r}. It belongs at the top of the spec, above the first section."
        if place == ("n",):
            return "unknown key 'n'. The sample size belongs under [grid]."
        return f"unknown key {shown(place[-1])}. {suggest(place[-1], _keys(place))}"
    if kind == "model_type" and len(place) == 2 and place[0] in _NAMED:
        return f"keys of this section go under a name of your choice, as in [{place[0]}.first]."
    return explained(fault)
