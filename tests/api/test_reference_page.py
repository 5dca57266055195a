import inspect
import re
from pathlib import Path

import study
from study.cli import main

PYTHON, COMMANDS = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8").split("## The command line")


def rows(text):
    return dict(re.findall(r"^\| `(\w+)([^`]*)` \|.*\]\(", text, re.MULTILINE))


def test_every_public_name_is_listed_with_arguments_that_it_takes():
    assert rows(PYTHON).keys() == set(study.__all__)
    for name, given in rows(PYTHON).items():
        if named := set(re.findall(r"[( *](\w+)", given)) - {"power"}:
            assert named <= inspect.signature(getattr(study, name)).parameters.keys()


def test_every_command_is_listed_with_options_that_it_takes():
    assert list(rows(COMMANDS)) == main.list_commands(None)
    for name, given in rows(COMMANDS).items():
        taken = {option for each in main.get_command(None, name).params for option in each.opts}
        assert set(re.findall(r"--[\w-]+", given)) <= taken
