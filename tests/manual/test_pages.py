"""The manual's links and flags."""

import re

import click
import pytest
import typer

from fedsim.cli.main import app
from tests.manual.pages import PAGES, commands

FEDSIM = typer.main.get_command(app)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for words in commands(page):
        command = FEDSIM
        while isinstance(command, click.Group):
            command, words = command.commands[words[0]], words[1:]
        assert command.make_context("fedsim", words).params
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
