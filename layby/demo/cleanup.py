"""Removes what a demo stored. It is a process of its own, so that it does so even after `kill -9` of the demo."""

from __future__ import annotations

import functools
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

PREFIX = "layby-demo-"


def _empty_redis(url: str, namespace: str) -> None:
    from kombu import Connection

    options = {"socket_timeout": 3, "socket_connect_timeout": 3, "max_retries": 0}
    with Connection(url, transport_options=options) as connection:
        client = connection.channel().client
        keys = list(client.scan_iter(f"{namespace}:*", count=1000))
        if keys:
            client.delete(*keys)


def _empty_store(url: str, name: str) -> None:
    parent = url.removesuffix(f"/{name}")
    if url.startswith("s3://"):
        from layby.checkpoints.stores.s3 import S3Store

        bucket, _, prefix = parent.removeprefix("s3://").partition("/")
        store = S3Store(bucket, prefix)
        while keys := list(store.keys(f"{name}/")):
            store.delete(keys)
    elif Path(parent, name).exists():
        shutil.rmtree(Path(parent, name))


def _clean_up(folder: Path) -> None:
    """Everything removed here has the folder's random name in its path or key."""
    name, store = folder.name, os.environ.get("LAYBY_STORE_URL")
    servers = {os.environ.get(f"LAYBY_{part}_URL", "") for part in ("BROKER", "COORDINATOR")} - {""}
    removals: list[tuple[str, Callable[[], None]]] = [
        (f"the Redis keys {name}:*", functools.partial(_empty_redis, url, name)) for url in servers
    ]
    if store:
        removals.append((store, functools.partial(_empty_store, store, name)))
    for what, removal in removals:
        try:
            removal()
        except Exception as error:
            # A demo that could not reach its servers has reported that already. It started no worker, so has no log.
            if any(folder.glob("*.log")):
                print(f"Could not remove {what} ({type(error).__name__}). It is safe to delete.", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    home = Path(sys.argv[1])
    if not home.name.startswith(PREFIX):
        sys.exit(f"{home} is not the folder of a demo.")
    # The demo and each worker hold the other end of this pipe, so it closes when the last of them is gone.
    os.read(0, 1)
    _clean_up(home)
