"""Tests that a store refuses to overwrite an object. Fencing needs that, and some S3 servers silently do not."""

from __future__ import annotations

import secrets
from contextlib import suppress

from layby.checkpoints.stores.protocol import Store, create_once
from layby.errors import BadInput, Unavailable


def require_create_only(store: Store) -> None:
    key = f"probes/{secrets.token_hex(8)}.json"
    create_once(store, key, b'"first"')
    overwritten = store.create(key, b'"second"') or store.read(key) != b'"first"'
    # A worker need not have permission to delete. The test object then stays, and takes a few bytes.
    with suppress(Unavailable):
        store.delete([key])
    if overwritten:
        raise BadInput(
            f"The store at {store.location} accepted a second create-only write (If-None-Match: *), so two workers "
            "could both own a run. Use S3, or a server that honours conditional writes, such as MinIO from 2025 on."
        )
