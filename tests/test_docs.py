"""Every example in the README and the docs runs.

A page's blocks run in order, in one process and one scratch folder, which starts with a copy of `experiments/`:

- a block whose first line is `# name.toml`, `# name.py` or `# name.csv` is written to that file;
- any other `python` block is run;
- each `study ...` line of a `console` or `sh` block must succeed, or fail after `<!-- fails -->`;
- a block after `<!-- not run -->` is skipped.

`<!-- needs Howell1.csv -->` puts that reference data set in the folder, or else skips the rest of the page.

With STUDY_REMAKE_IMAGES=1, each picture that a page both shows and saves is copied, reduced, to docs/images.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from study.cli import main
from tests.reference import data_file

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (not run|fails) -->\s*)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def commands(block):
    """The arguments of each command. Where a block has prompts, the lines without one are output."""
    start = "$ study " if block.startswith("$ ") else "study "
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line.removeprefix(start), comments=True) for line in lines if line.startswith(start)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    shutil.copytree(ROOT / "experiments", tmp_path / "experiments")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        mark, language, body = block.groups()
        for name in re.findall(r"<!-- needs (\S+) -->", text[: block.start()]):
            if not Path(name).exists():
                shutil.copy(data_file(name), name)
        if mark == "not run":
            continue
        if named := re.match(r"# ([\w/-]+\.(toml|py|csv))\n", body):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(body[named.end() :] if named[2] == "csv" else body, encoding="utf-8")
        elif language == "python":
            above = "\n" * text.count("\n", 0, block.start(3))  # so that a traceback gives the page's own line
            exec(compile(above + body, str(page), "exec"), names)
        elif language in ("console", "sh"):
            for arguments in commands(body):
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert bool(result.exit_code) == (mark == "fails"), f"study {shlex.join(arguments)}\n{result.output}"
    if os.environ.get("STUDY_REMAKE_IMAGES"):
        for name in re.findall(r"\]\(images/([\w-]+\.png)\)", text):
            if Path(name).exists():
                picture = Image.open(name).convert("RGB")
                picture.thumbnail((1000, 1000))
                picture.quantize(64, Image.Quantize.MAXCOVERAGE, kmeans=5).save(
                    page.parent / "images" / name, optimize=True
                )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
