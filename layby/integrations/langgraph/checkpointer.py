"""LangGraph's threads in Layby's store, for graphs that are called outside a run.

langgraph/THREAD/NAMESPACE/CHECKPOINT/ holds a checkpoint and its writes. Objects cannot change, so a later version of
one takes the next number. Threads, namespaces and tasks appear in keys only as digests.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint import base
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, CheckpointTuple
from pydantic import BaseModel

from layby.checkpoints.format import envelope
from layby.checkpoints.format.numbered import NumberedObjects
from layby.checkpoints.stores.protocol import in_parallel
from layby.checkpoints.values.payloads import Payload
from layby.errors import BadInput, Unstorable
from layby.integrations.langgraph.values import Values
from layby.workers.context import running_context

if TYPE_CHECKING:
    from layby.app import Layby

_FOLDER = "langgraph/"
_STATE = "state/"


class Saved(BaseModel):
    write_id: str
    value: Payload


class LaybyCheckpointer(base.BaseCheckpointSaver[int]):
    """Keeps threads in the app's store, encrypted with its keys. `types` lists the classes that it may hold."""

    def __init__(self, app: Layby, *, types: Iterable[type] = ()) -> None:
        super().__init__()
        self._deployment = app._deployment
        self._values = Values(types)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return next(self.list({"configurable": {"checkpoint_ns": "", **config["configurable"]}}), None)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        given = config["configurable"]
        place = {"thread_id": given["thread_id"], "checkpoint_ns": given.get("checkpoint_ns", "")}
        here = {**place, "checkpoint_id": checkpoint["id"]}
        # Unlike LangGraph's own savers, this copies nothing of `configurable`, nor of the metadata made from it.
        labels = {key: value for key, value in (config.get("metadata") or {}).items() if key not in given}
        metadata = base.get_checkpoint_metadata({"metadata": labels}, metadata)
        state = {"here": here, "parent": given.get("checkpoint_id"), "checkpoint": checkpoint, "metadata": metadata}
        self._append(_folder(here) + _STATE, state)
        return {"configurable": here}

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        # As in LangGraph's own savers, an error is kept as its text.
        rows = [[channel, repr(value) if isinstance(value, BaseException) else value] for channel, value in writes]
        folder = _folder({"checkpoint_ns": "", **config["configurable"]})
        self._append(f"{folder}{_digest(task_id)}/", {"task": task_id, "path": task_path, "writes": rows})

    def delete_thread(self, thread_id: str) -> None:
        _refuse_in_run()
        store = self._deployment().store
        store.delete([*store.keys(_folder({"thread_id": thread_id}))])

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        wanted = config["configurable"] if config else {}
        only, below = wanted.get("checkpoint_id"), base.get_checkpoint_id(before) if before else None
        folders: dict[tuple[str, str, str], set[str]] = {}
        for key in self._deployment().store.keys(_folder(wanted)):
            _, thread, namespace, checkpoint, *_ = key.split("/")
            checkpoint_id = bytes.fromhex(checkpoint).decode()
            if (not only or checkpoint_id == only) and (not below or checkpoint_id < below):
                folders.setdefault((checkpoint_id, thread, namespace), set()).add(key)
        newest_first = (self._read(sorted(folders[each])) for each in sorted(folders, reverse=True))
        labels = (filter or {}).items()
        matching = (each for each in newest_first if each and all(each.metadata.get(k) == v for k, v in labels))
        return islice(matching, limit)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await asyncio.to_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def alist(self, config: RunnableConfig | None, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        found = await asyncio.to_thread(self.list, config, **kwargs)
        while each := await asyncio.to_thread(next, found, None):
            yield each

    def _append(self, folder: str, value: Any) -> None:
        _refuse_in_run()
        try:
            text = json.dumps(self._values.dump(value)).encode()
        except Unstorable as problem:
            raise Unstorable(f"The graph's checkpoint cannot be kept: {problem}.") from None
        deployment = self._deployment()
        saved = Saved(write_id=secrets.token_hex(8), value=deployment.keyring.pack(text))
        versions, number = NumberedObjects(deployment.store, folder, Saved), 1
        while not versions.write(number, saved):
            number += 1

    def _load(self, key: str) -> Any:
        deployment = self._deployment()
        text = deployment.keyring.unpack(envelope.require(deployment.store, key, Saved).value)
        try:
            return self._values.load(json.loads(text))
        except Unstorable as problem:
            raise Unstorable(f"The checkpoint {key} cannot be read: {problem}.") from None

    def _read(self, keys: Sequence[str]) -> CheckpointTuple | None:
        states = [key for key in keys if f"/{_STATE}" in key]
        if not states:
            return None
        state, *batches = in_parallel(self._load, [states[-1], *(key for key in keys if key not in states)])
        writes: dict[tuple[str, int], tuple[str, str, Any]] = {}
        for batch in batches:
            for position, (channel, value) in enumerate(batch["writes"]):
                # Keep a task's first ordinary write. For an error, interrupt or answer (index below 0), keep the last.
                slot = (batch["task"], base.WRITES_IDX_MAP.get(channel, position))
                if slot[1] < 0 or slot not in writes:
                    writes[slot] = (batch["path"], channel, value)
        order = sorted(writes, key=lambda slot: (writes[slot][0], slot))
        return CheckpointTuple(
            {"configurable": state["here"]},
            state["checkpoint"],
            state["metadata"],
            {"configurable": {**state["here"], "checkpoint_id": state["parent"]}} if state["parent"] else None,
            [(slot[0], *writes[slot][1:]) for slot in order],
        )


def _folder(place: dict[str, Any]) -> str:
    """The narrowest folder that holds all of a thread, a namespace or a checkpoint."""
    folder = _FOLDER
    for part in ("thread_id", "checkpoint_ns"):
        if place.get(part) is None:
            return folder
        folder += f"{_digest(str(place[part]))}/"
    return f"{folder}{place['checkpoint_id'].encode().hex()}/" if place.get("checkpoint_id") else folder


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _refuse_in_run() -> None:
    # These writes are not fenced, so a worker that was declared lost could overwrite those of the run's new owner.
    if running_context.get() is not None:
        raise BadInput(
            "A run may read a LaybyCheckpointer but not write to it. Compile the graph without a checkpointer, "
            "and call durable(graph): the run's journal then keeps its progress."
        )
