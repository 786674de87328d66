"""Reads the README and the pages under docs/.

A fence gives a language, then marks:

    python, sh      run in the page's folder, in order; the python blocks of a page share their names
    pycon, console  the same, and what they print must match. `...` stands for any text
    title="NAME"    a file. Blocks with one title add up, and files are written before anything runs
    worker          an sh block that starts a worker. With `restart`, earlier workers are stopped first
    exit=N          the exit code of each command in a console block
    varies          numbers in the output may differ
    eventually      the commands are repeated until their output matches
    no-run          not run, but parsed and checked against Layby's real names and options
    synopsis        an sh block with placeholders: only its commands and options are checked
    text, json, yaml and toml hold no code
"""

import re
import shlex
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support.fleet import ROOT

PYTHON, SHELL, DATA = ("python", "pycon"), ("sh", "console"), ("text", "json", "yaml", "toml")
MARKS = {"title", "worker", "restart", "exit", "varies", "eventually", "no-run", "synopsis"}


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    marks: dict[str, str]
    text: str

    @property
    def runs(self):
        return self.language not in DATA and not self.marks.keys() & {"title", "no-run", "synopsis"}

    def commands(self):
        """A console block's commands, each with the output that follows it."""
        before, *parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", self.text, flags=re.MULTILINE)
        assert parts, f"{self.place}: a console block needs a command after `$ `"
        assert not before, f"{self.place}: a console block starts with a command"
        return list(zip(parts[::2], parts[1::2], strict=True))


class Page:
    def __init__(self, path):
        self.path = path
        self.text = path.read_text(encoding="utf-8")
        self._tokens = MarkdownIt("commonmark").enable("table").parse(self.text)
        self._inline = [child for token in self._tokens for child in token.children or ()]

    def __repr__(self):
        return self.path.name

    def blocks(self):
        return [self._block(token) for token in self._tokens if token.type in ("fence", "code_block")]

    def code_spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    def links(self):
        return [token.attrs[name] for token in self._inline for name in ("href", "src") if name in token.attrs]

    def anchors(self):
        titles = (self._tokens[at + 1].content for at, token in enumerate(self._tokens) if token.type == "heading_open")
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    def _block(self, token):
        place = f"{self.path.name}:{token.map[0] + 1}"
        language, *words = shlex.split(token.info) or [""]
        marks = dict(word.partition("=")[::2] for word in words)
        # A typo in a fence must not silently exclude its block from the tests.
        assert language in (*PYTHON, *SHELL, *DATA) or "title" in marks, f"{place}: unknown language {language!r}"
        assert marks.keys() <= MARKS, f"{place}: unknown marks {marks.keys() - MARKS}"
        return Block(place, language, marks, token.content)


PAGES = [Page(path) for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]]


def page_named(name):
    return next(page for page in PAGES if page.path.name == name)
