"""Copies of many small pages in one object, so that reading a long journal does not take a request for each step.

A bundle is only ever a copy: where one is missing or damaged, the pages themselves are read.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

from layby.checkpoints.format import envelope
from layby.checkpoints.format.records import Model, Page, RunRef
from layby.checkpoints.format.run_objects import journal_of
from layby.checkpoints.stores.protocol import Store, in_parallel
from layby.errors import Damaged

FEWEST_PAGES, MOST_PAGES = 100, 1000
_MOST_VALUE_BYTES = 16_384


class Bundle(Model):
    pages: dict[int, Page]


def is_small(page: Page) -> bool:
    """Whether a page is worth bundling. For a large page, the transfer costs more than the request."""
    values = (getattr(record, "value", None) for record in page.records)
    return sum(len(value.data) for value in values if value) <= _MOST_VALUE_BYTES


def write(store: Store, run: RunRef, pages: Mapping[int, Page]) -> None:
    key = f"{journal_of(store, run).folder}bundle-{min(pages)}-{max(pages)}.json"
    envelope.create(store, key, Bundle(pages=dict(pages)))


def read_pages(store: Store, run: RunRef, first: int, last: int) -> tuple[list[Page], set[int]]:
    """The journal's pages from `first` to `last`, and the numbers of those that no bundle has."""
    journal, found = journal_of(store, run), dict[int, Page]()

    def read(key: str) -> dict[int, Page]:
        span = re.search(r"bundle-(\d+)-(\d+)\.json$", key)
        with suppress(Damaged):
            if span and int(span[1]) <= last and int(span[2]) >= first:
                return envelope.require(store, key, Bundle).pages
        return {}

    if last - first + 1 >= FEWEST_PAGES:
        for pages in in_parallel(read, list(store.keys(f"{journal.folder}bundle-"))):
            found.update(pages)
    unbundled = [number for number in range(first, last + 1) if number not in found]
    found.update(zip(unbundled, in_parallel(journal.read, unbundled), strict=True))
    return [found[number] for number in range(first, last + 1)], set(unbundled)
