import re
from urllib.parse import unquote, urlsplit

import pytest

import layby
from layby.broker_config.settings import Settings
from tests.project.docs.interface import COMMANDS, GLOBAL_OPTIONS, options_in
from tests.project.docs.pages import PAGES, Page, page_named
from tests.support.fleet import ROOT

VARIABLES = {f"LAYBY_{name.upper()}" for name in Settings.model_fields}


@pytest.mark.parametrize("page", [*PAGES, Page(ROOT / "CHANGELOG.md")], ids=repr)
def test_links_lead_to_a_file_and_a_heading_that_exist(page):
    for link in (link for link in map(urlsplit, page.links()) if not link.scheme):
        target = page.path.parent / unquote(link.path) if link.path else page.path
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in Page(target).anchors(), link.geturl()


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    linked = {ROOT / urlsplit(link).path for link in readme.links()}

    assert [page for page in others if page.path not in linked] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_line_page_gives_the_command_with_all_its_options(command):
    synopses = "".join(block.text for block in page_named("cli.md").blocks() if "synopsis" in block.marks)
    forms = re.findall(rf"(?m)^layby {command}\b.*(?:\n .*)*", synopses)

    assert forms
    assert options_in(" ".join(forms)) == COMMANDS[command]


def test_the_command_line_page_gives_the_global_options():
    assert GLOBAL_OPTIONS - options_in(page_named("cli.md").text) == set()


def test_the_settings_page_has_a_row_for_every_variable():
    assert set(re.findall(r"(?m)^\| `(LAYBY_\w+)`", page_named("settings.md").text)) == VARIABLES


@pytest.mark.parametrize("page", PAGES, ids=repr)
def test_the_page_names_no_variable_that_does_not_exist(page):
    assert set(re.findall(r"LAYBY_[A-Z_]+", page.text)) - VARIABLES == set()


def test_every_public_name_is_documented():
    words = {word for page in PAGES for span in page.code_spans() for word in re.findall(r"\w+", span)}

    assert set(layby.__all__) - words == set()
