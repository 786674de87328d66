"""Where a run's objects live in the store."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from layby.checkpoints.format import envelope
from layby.checkpoints.format.numbered import NumberedObjects
from layby.checkpoints.format.records import InboxMessage, Page, RunRef, Start
from layby.checkpoints.stores.protocol import Store

_STARTS = "runs/"
JOURNALS = "journals/"


def start_key(run_id: str) -> str:
    return f"{_STARTS}{run_id}.json"


def stored_run_ids(store: Store, prefix: str = "") -> Iterator[str]:
    return (key[len(_STARTS) : -len(".json")] for key in store.keys(_STARTS + prefix) if key.endswith(".json"))


def find_start(store: Store, run_id: str) -> Start | None:
    return envelope.load(store, start_key(run_id), Start)


def read_start(store: Store, run_id: str) -> Start:
    return envelope.require(store, start_key(run_id), Start)


def write_start(store: Store, start: Start) -> bool:
    return envelope.create(store, start_key(start.run.id), start)


def journal_of(store: Store, run: RunRef) -> NumberedObjects[Page]:
    return NumberedObjects(store, f"{JOURNALS}{run.id}/{run.incarnation}/", Page)


def inbox_of(store: Store, run: RunRef) -> NumberedObjects[InboxMessage]:
    return NumberedObjects(store, f"inboxes/{run.id}/{run.incarnation}/", InboxMessage)


def run_ids_with_messages(store: Store) -> set[str]:
    return {key.split("/")[1] for key in store.keys("inboxes/")}


def journal_lengths(keys: Iterable[str]) -> dict[tuple[str, str], int]:
    """The number of each journal's last page, by run id and incarnation, given the keys under JOURNALS."""
    lengths: dict[tuple[str, str], int] = {}
    for key in keys:
        parts = key.removesuffix(".json").split("/")
        if len(parts) == 4 and parts[3].isdecimal():
            lengths[parts[1], parts[2]] = max(int(parts[3]), lengths.get((parts[1], parts[2]), 0))
    return lengths
