import subprocess

import pytest

from tests.project.docs.interface import faults_in_python, faults_in_shell
from tests.project.docs.pages import PAGES, Page
from tests.project.docs.reader import follow, matches


@pytest.mark.parametrize("page", [page for page in PAGES if any(block.runs for block in page.blocks())], ids=repr)
def test_a_reader_who_follows_the_page_sees_what_it_shows(page, request, monkeypatch):
    fleet = request.getfixturevalue("networked" if "CELERY_BROKER_URL" in page.text else "embedded")
    if fleet.redis:
        monkeypatch.setenv("CELERY_BROKER_URL", fleet.redis.url)
    follow(page, fleet, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=repr)
def test_code_on_the_page_parses_and_uses_only_what_layby_has(page):
    assert [fault for span in page.code_spans() for fault in faults_in_shell(span)] == []
    for block in page.blocks():
        if block.language == "python":
            assert faults_in_python(block.text) == [], block.place
        elif block.language in ("sh", "console"):
            script = block.text if block.language == "sh" else "\n".join(typed for typed, _ in block.commands())
            assert faults_in_shell(script) == [], block.place
            if "synopsis" not in block.marks:
                assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0, block.place


@pytest.mark.parametrize(
    ("fence", "text"),
    [
        ("python", "assert 1 == 2"),
        ("pycon", ">>> 1 + 1\n3"),
        ("sh", "false\ntrue"),
        ("sh worker", "false"),
        ("console", "$ echo one\ntwo"),
        ("console", "$ false"),
        ("console exit=2", "$ true"),
        ("pyhton", "pass"),
        ("python norun", "pass"),
        ("", "pass"),
    ],
)
def test_a_wrong_example_is_caught(fence, text, embedded, monkeypatch):
    path = embedded.folder / "wrong.md"
    path.write_text(f"```{fence}\n{text}\n```\n")

    with pytest.raises(AssertionError):
        follow(Page(path), embedded, monkeypatch)


def test_output_may_differ_only_in_what_is_incidental():
    assert matches("0123456789ab  took 0.1s on ada@laptop", "ba9876543210 took 1m 3s on bob@host-2")
    assert matches("first\n...\nlast", "first\nsecond\nlast")
    assert not matches("first", "first\nsecond")
    assert not matches("paused 1", "paused 2")
    assert matches("paused 1", "paused 2", varies=True)
    assert not matches("paused 1", "running 1", varies=True)


def test_a_command_option_script_or_name_that_does_not_exist_is_caught():
    script = "layby halt\nlayby pause LANE [--wait]\n  [--soon]\nlayby runs --json | jq --raw-output .\nscripts/nothing"

    assert faults_in_shell(script) == ["scripts/nothing", "layby halt", "layby pause --soon"]
    assert faults_in_python("from layby import Layby, Nothing") == ["Nothing"]
