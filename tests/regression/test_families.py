"""Other code may ask a family or a link what it declares, and never what it is called."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import study
from study.regression.families import FAMILIES
from tests.blocks import simulated

LINKS = {link.name: link for family in FAMILIES.values() for link in family.links}
ALIASES = {link: replace(link, name=f"other_{name}") for name, link in LINKS.items()}
NAMES = {*FAMILIES, *LINKS}
COMPLETE = [name for name, family in FAMILIES.items() if not family.is_partial]
CASES = [(name, link.name) for name in COMPLETE for link in FAMILIES[name].links]


def register_alias(name, monkeypatch, renames_links):
    """The alias of a quick test keeps the family's compiled kernels, which are named after it."""
    family = FAMILIES[name]
    alias = replace(family, name=f"other_{name}")
    if renames_links:
        links, concave = (tuple(map(ALIASES.get, each)) for each in (family.links, family.concave_links))
        alias = replace(alias, links=links, concave_links=concave)
    elif family.terms:
        alias = replace(alias, terms=lambda link, tag: family.terms(link, tag.removeprefix("other_")))
    monkeypatch.setitem(FAMILIES, alias.name, alias)


def assert_same_fit(frame, formula, options, other):
    own, renamed = (study.fit(formula, frame, **options | each) for each in ({}, other))
    assert own.summary().equals(renamed.summary())
    xr.testing.assert_identical(own.predict(frame[:5]), renamed.predict(frame[:5]))


@pytest.mark.parametrize("engine", ["auto", "mle"])
@pytest.mark.parametrize("name", COMPLETE)
def test_a_family_under_another_name_gives_the_same_answers(name, engine, monkeypatch):
    register_alias(name, monkeypatch, renames_links=False)
    frame, options = simulated(name, 60, seed=1)
    assert_same_fit(frame, "y ~ x + z", options | {"engine": engine}, {"family": f"other_{name}"})


def test_so_does_cox(monkeypatch):
    register_alias("cox", monkeypatch, renames_links=True)
    frame, _ = simulated("cox", 60, seed=1)
    own, renamed = (study.fit("y ~ x + z", frame, family=name, engine="mle") for name in ("cox", "other_cox"))
    assert own.summary().equals(renamed.summary())


@pytest.mark.validate
@pytest.mark.parametrize(("name", "link"), CASES)
def test_so_does_each_of_its_links_with_weights_and_groups(name, link, monkeypatch):
    register_alias(name, monkeypatch, renames_links=True)
    frame, options = simulated(name, 120, seed=1)
    frame["g"] = np.arange(120) % 10
    other = {"family": f"other_{name}", "link": f"other_{link}"}
    for formula, extra in (("y ~ z", {"weights": "m"}), ("y ~ z", {"engine": "mle"}), ("y ~ 1", {})):
        assert_same_fit(frame, formula, options | extra | {"link": link}, other)
    if link == FAMILIES[name].links[0].name and FAMILIES[name].terms:
        assert_same_fit(frame, "y ~ x + (1 | g)", options, other)
        assert_same_fit(frame, "y ~ x", options | {"engine": "pymc", "draws": 100}, other)


def names_tested(source):
    """The lines on which a family or a link is compared with a name, or a table is keyed by several families' names."""

    def names_in(*nodes):
        return {each.value for node in nodes for each in ast.walk(node) if isinstance(each, ast.Constant)} & NAMES

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.Match | ast.Subscript):
            tested = [case.pattern for case in node.cases] if isinstance(node, ast.Match) else [node]
            subject = ast.unparse(node.subject if isinstance(node, ast.Match) else node)
            if names_in(*tested) and ("family" in subject or "link" in subject):
                yield node.lineno
        elif isinstance(node, ast.Dict) and {"gaussian", "poisson"} <= names_in(*filter(None, node.keys)):
            yield node.lineno


@pytest.mark.parametrize(
    "source",
    ['family.name == "beta"', 'link in ("log",)', '{"gaussian": 1, "poisson": 2}', 'match link:\n case "log": pass'],
)
def test_the_search_finds_a_name_that_is_tested(source):
    assert list(names_tested(source)) == [1]


def test_no_code_outside_the_families_tests_a_name():
    files = [file for file in Path(study.__file__).parent.rglob("*.py") if file.parent.name != "families"]
    assert not [f"{file}:{line}" for file in files for line in names_tested(file.read_text(encoding="utf-8"))]
