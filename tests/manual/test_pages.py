"""The manual's links, and the names that it gives."""

import ast
import inspect
import pkgutil
import re

from typer.main import get_command

from pancrisk.cli.app import build_app
from tests.manual.pages import PAGES, ROOT, every_page


def find_links(page):
    """Return the target path and the anchor of each relative link in `page`."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in links]


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    text = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_command_is_in_the_reference_with_options_that_it_has():
    reference = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    registered_commands = get_command(build_app()).commands
    rows = re.findall(r"^\| `([a-z-]+)([^`]*)", reference, re.M)
    assert {name for name, _ in rows} == set(registered_commands)
    for name, rest in rows:
        command = registered_commands[name]
        if hasattr(command, "commands"):
            command = command.commands[rest.split()[0]]
        options = {option for parameter in command.params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= options


@every_page
def test_links_resolve_to_files_and_headings(page):
    for target, anchor in find_links(page):
        assert target.exists()
        assert not anchor or anchor in find_anchors(target), f"{target.name}#{anchor}"


def test_readme_links_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {target for target, _ in find_links(readme)} == {readme}


@every_page
def test_python_calls_match_their_signatures(page):
    text = page.read_text(encoding="utf-8")
    for name, arguments in re.findall(r"`(pancrisk(?:\.\w+)+)(\([^`]*\))?`", text):
        function = pkgutil.resolve_name(name)
        if arguments and "..." not in arguments:
            call = ast.parse(f"f{arguments}", mode="eval").body
            keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
            inspect.signature(function).bind(*call.args, **keywords)
