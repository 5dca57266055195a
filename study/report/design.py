"""What a report says of a study's design, from its description."""

import re
from dataclasses import dataclass

from matplotlib.figure import Figure

from study.plan.description import Description
from study.report.labels import Labels
from study.report.plots.dag import dag
from study.report.sheet import Sheet

Entries = dict[str, str]
_MOST_NODES = 30  # of a DAG that can be read at the width of a page


@dataclass(frozen=True)
class Design:
    aims: str
    dag: Figure | None
    mechanisms: dict[str, Entries]
    samples: Sheet | None
    estimands: Entries
    methods: list[tuple[str, Entries]]
    file: str
    commands: str


def draw_dag(described: Description, labels: Labels) -> Figure:
    return dag(described.nodes, described.edges, hidden=described.hidden, boxed=described.boxed, labels=labels)


def design(described: Description, labels: Labels, samples: Sheet | None, text: str) -> Design:
    """`text` is that of the spec."""

    def titled(name: str) -> str:
        words = labels.names.get(name, name)
        return name if words.lower() in (name.lower(), name.lower().replace("_", " ")) else f"{words} ({name})"

    def entries(texts: Entries) -> Entries:
        return {titled(name): text for name, text in texts.items()}

    methods = []
    for name, method in described.methods.items():
        priors = {f"prior of {key}": prior for key, prior in method.priors.items()}
        answers = {"answers": ", ".join(method.answers)} if len(method.answers) < len(described.estimands) else {}
        settings = ", ".join(f"{key} = {value}" for key, value in method.settings.items())
        methods.append((titled(name), {"analysis": method.analysis, "settings": settings, **priors, **answers}))
    mechanisms = {
        "Variables": entries(described.equations),
        "Parameters": entries(described.parameters),
        "What is varied": entries(described.grid),
        "Sampling": {"the population": described.population, **entries(described.selection)},
    }
    drawn = draw_dag(described, labels) if described.edges and len(described.nodes) <= _MOST_NODES else None
    estimands = entries(described.estimands)
    return Design(described.aims, drawn, mechanisms, samples, estimands, methods, *_reproduction(described, text))


def _reproduction(described: Description, text: str) -> tuple[str, str]:
    """The file to save the spec in, and what to run."""
    stem = re.sub(r"[^\w.-]|^-", "_", described.name)  # it goes into a command
    count = described.replications
    if text.lstrip().startswith("{"):
        call = f'study.run(json.load(open("{stem}.json")){f", replications={count}" if count else ""}).report()'
        return f"{stem}.json", f"import json, study\n{call}"
    return (
        f"{stem}.toml",
        f"study run {stem}.toml{f' --replications {count}' if count else ''}\nstudy report {stem}.toml",
    )
