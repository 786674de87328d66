"""The README's chart: a row for each contestant, and a panel for each timed workload."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from benchmarks.contestants.roster import ROSTER
from benchmarks.suite.results import number

_PANELS = {
    "throughput": "Steps a second, more is better",
    "latency": "ms for each step, less is better",
    "io": "Seconds in all, less is better",
}
_MARGIN, _LABELS, _PANEL, _LONGEST_BAR, _TOP, _ROW = 16, 216, 224, 160, 60, 24


def draw(document: dict[str, Any]) -> str | None:
    figures = [each for each in document["figures"] if each["workload"] in _PANELS]
    if not figures:
        return None
    names = [name for name in ROSTER if any(each["contestant"] == name for each in figures)]
    panels = [panel for panel in _PANELS if any(each["workload"] == panel for each in figures)]
    width, bottom = _LABELS + _PANEL * max(2, len(panels)), _TOP + _ROW * len(names)
    height, setup = bottom + 36, document["setup"]
    footer = f"Medians and ranges. {setup['processes']} worker processes each, on {document['machine']['cores']} cores."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<title>Layby and its peers on the same work</title>",
        f"<style>\n{Path(__file__).with_suffix('.css').read_text()}</style>",
        f'<rect class="page" width="{width}" height="{height}" rx="6"/>',
        *(_text(_MARGIN, _TOP + _ROW * row + 13, ROSTER[name].label) for row, name in enumerate(names)),
        _text(_MARGIN, bottom + 20, footer + " A smoke test, not a result." * setup["quick"], "quiet"),
    ]
    for column, panel in enumerate(panels):
        parts += _panel(_LABELS + _PANEL * column, [each for each in figures if each["workload"] == panel], names)
    return "\n".join([*parts, "</svg>\n"])


def _panel(left: int, figures: list[dict[str, Any]], names: list[str]) -> Iterator[str]:
    yield _text(left, 26, _PANELS[figures[0]["workload"]], "heading")
    yield _text(left, 44, figures[0]["name"], "quiet")
    scale = _LONGEST_BAR / max(each["max"] for each in figures)
    for each in figures:
        top, kind = _TOP + _ROW * names.index(each["contestant"]), ROSTER[each["contestant"]].kind
        low, high = left + scale * each["min"], left + scale * each["max"]
        yield f'<rect class="{kind}" x="{left}" y="{top}" width="{max(1, scale * each["median"]):.1f}" height="17"/>'
        yield f'<path class="range" d="M{low:.1f} {top + 8.5}H{high:.1f}"/>'
        yield _text(round(high) + 6, top + 13, number(each["median"], 3))


def _text(x: int, y: int, words: str, style: str = "plain") -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(words)}</text>'
