"""The coordinator on Redis. Each method is one Lua script, and so one atomic round trip."""

from __future__ import annotations

import functools
import hashlib
import json
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from itertools import chain
from typing import Any

import redis
from pydantic import TypeAdapter
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError
from redis.retry import Retry

from layby.broker_config.coordinator.data import (
    Change,
    Commit,
    Exemption,
    Member,
    Rules,
    RunCounts,
    RunRow,
    Snapshot,
    TaskReport,
    Verdict,
    View,
)
from layby.broker_config.coordinator.redis.sentinel import TRUST, Master, SentinelLink
from layby.broker_config.sentinel_url import EXAMPLE, SentinelUrl
from layby.broker_config.settings import NO_CLUSTER, without_secrets
from layby.errors import BadInput, Unavailable

_TIMEOUT = 2.5
_BATCH = 500
_ROWS = TypeAdapter(list[RunRow])
_MAYBE_ROWS = TypeAdapter(list[RunRow | None])


class _Script:
    def __init__(self, source: str) -> None:
        self._source = source
        self._digest = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()

    def run(self, client: redis.Redis, key: str, arguments: Sequence[Any]) -> Any:
        try:
            return client.evalsha(self._digest, 1, key, *arguments)
        except NoScriptError:
            # The server has run nothing, so a second request is safe. EVAL also caches the script.
            return client.eval(self._source, 1, key, *arguments)


class RedisCoordinator:
    def __init__(self, url: str, namespace: str = "") -> None:
        self.location = without_secrets(url)
        self.failures = 0
        self._root = f"{namespace}:layby" if namespace else "layby"
        self._server_id = ""
        folder = resources.files(__package__) / "lua"
        sources = {
            file.name.removesuffix(".lua"): file.read_text() for file in folder.iterdir() if file.name.endswith(".lua")
        }
        self._stamp, self._master_age = sources.pop("stamp"), sources.pop("master_age")
        prelude = sources.pop("prelude")
        self._scripts = {name: _Script(prelude + source) for name, source in sources.items()}
        self._call: Callable[[Callable[[redis.Redis], Any]], Any]
        if url.startswith("sentinel://"):
            sentinels = SentinelUrl.parse(url)
            self._call = SentinelLink(sentinels, functools.partial(self._open_master, sentinels)).call
        else:
            client = self._open(url)
            self._call = lambda request: request(client)

    def snapshot(self) -> Snapshot:
        now, generation, published = self._run("snapshot", self._server_id)
        return Snapshot(float(now), generation, dict(zip(published[::2], published[1::2], strict=True)))

    def publish(self, generation: str, name: str, number: int, text: str, rules: Rules | None = None) -> bool:
        return bool(self._run("publish", generation, name, number, text, json.dumps(rules)))

    def lock(self, name: str, holder: str, seconds: float) -> bool:
        return bool(self._run("lock", name, holder, max(1, round(seconds * 1000))))

    def get(self, ids: Sequence[str]) -> list[RunRow | None]:
        batches = (ids[first : first + _BATCH] for first in range(0, len(ids), _BATCH))
        return [row for batch in batches for row in _MAYBE_ROWS.validate_json(self._run("get", *batch))]

    def swap(self, changes: Sequence[Change], generation: str = "") -> list[bool]:
        rows = [(change.id, change.expected, _fields(change.row)) for change in changes]
        batches = (json.dumps(rows[first : first + _BATCH]) for first in range(0, len(rows), _BATCH))
        return [bool(swapped) for batch in batches for swapped in self._run("swap", generation, batch)]

    def find(self, view: View, key: str = "", limit: int = 100_000) -> list[RunRow]:
        return _ROWS.validate_json(self._run("find", view, key, limit))

    def page(self, lanes: Sequence[str], states: Sequence[str], before: float, limit: int) -> list[RunRow]:
        sets = {f"{lane}/{state}" for lane in lanes for state in states}
        return _ROWS.validate_json(self._run("page", before, limit, *sets))

    def run_counts(self) -> RunCounts:
        run_counts = RunCounts()
        for name, size in self._run("run_counts"):
            kind, _, path = name.partition(":")
            lane, _, part = path.partition("/")
            run_counts.add(kind, lane, part, size)
        return run_counts

    def claim(
        self,
        owner: str,
        worker: str,
        token: str,
        queues: Sequence[tuple[str, str]],
        limit: int,
        urgent_only: bool = False,
        generation: str = "",
    ) -> list[RunRow]:
        claimed = _ROWS.validate_json(
            self._run("claim", owner, worker, token, limit, json.dumps(queues), int(urgent_only), generation)
        )
        return sorted(claimed, key=lambda row: (row.created, row.id))

    def gate(
        self,
        run_id: str,
        token: str,
        messages_read: int,
        steps_in_flight: str,
        if_open: str,
        exempt: Exemption = "",
        commit: Commit | None = None,
    ) -> tuple[Verdict, int]:
        verdict, posted = self._run(
            "gate", run_id, token, messages_read, steps_in_flight, if_open, exempt, *commit or ()
        )
        return Verdict(verdict), posted

    def buffer(self, run_id: str) -> list[str]:
        return list(self._run("buffer", run_id))

    def take_turn(self, lane: str, longest_wait: float) -> float:
        return float(self._run("take_turn", lane, longest_wait))

    def beat(self, member: str, info: str) -> dict[str, str]:
        return dict(json.loads(self._run("beat", member, info)))

    def members(self, seen_by: float = math.inf) -> list[Member]:
        return [Member(member, float(seen), info) for member, seen, info in self._run("members", seen_by)]

    def retire(self, member: str) -> None:
        self._run("retire", member)

    def report_tasks(
        self, member: str, number: int, running: Mapping[str, str], if_open: Mapping[str, str]
    ) -> list[str] | None:
        opened = self._run("report_tasks", member, number, json.dumps(running), json.dumps(if_open))
        return None if opened is None else sorted(opened)

    def task_reports(self, lane: str, keep_lost: float) -> list[TaskReport] | None:
        rows = self._run("task_reports", lane, keep_lost)
        return None if rows is None else [TaskReport(member, text, bool(lost)) for member, text, lost in sorted(rows)]

    def remind(self, add: Sequence[str] = (), remove: Sequence[str] = (), delay: float = 0) -> None:
        self._run("remind", json.dumps(add), json.dumps(remove), delay)

    def reminders(self, limit: int) -> list[str]:
        return list(self._run("reminders", limit))

    def count(self, amounts: Mapping[str, float]) -> None:
        self._run("count", *(str(part) for pair in amounts.items() for part in pair))

    def counters(self) -> dict[str, float]:
        flat = self._run("counters")
        return dict(zip(flat[::2], map(float, flat[1::2]), strict=True))

    def keep(self, texts: Mapping[str, str], seconds: float) -> None:
        self._run("keep", max(1, round(seconds * 1000)), *chain.from_iterable(texts.items()))

    def recall(self, keys: Sequence[str]) -> list[str | None]:
        return list(self._run("recall", *keys))

    def eviction_policy(self) -> str:
        try:
            memory: Any = self._call(lambda client: client.info("memory"))
        except redis.RedisError:
            return "unknown"
        return str(memory.get("maxmemory_policy", "unknown"))

    def _run(self, script: str, *arguments: str | float) -> Any:
        try:
            return self._call(lambda client: self._scripts[script].run(client, self._root, arguments))
        except redis.RedisError as error:
            self.failures += 1
            answered = isinstance(error, redis.ResponseError | redis.AuthenticationError)
            problem = "Redis at {} refused a request" if answered else "Cannot reach Redis at {}"
            raise Unavailable(f"{problem.format(self.location)}: {str(error).rstrip('.')}.") from None

    def _open(self, url: str, master: Master | None = None, **options: Any) -> redis.Redis:
        try:
            client = redis.Redis.from_url(
                # Celery spells this option CERT_REQUIRED, and redis-py spells it required.
                re.sub(r"ssl_cert_reqs=CERT_(\w+)", lambda found: f"ssl_cert_reqs={found[1].lower()}", url),
                decode_responses=True,
                protocol=2,
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                max_connections=100_000,
                # An automatic retry would hide an outage from the caller, and could run a script twice.
                retry=Retry(NoBackoff(), 0),
                redis_connect_func=functools.partial(self._on_connect, master),
                **options,
            )
            # Building a connection checks the URL's options, and does not connect.
            client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)
        except (TypeError, ValueError, redis.RedisError) as error:
            raise BadInput(f"The Redis URL {self.location} has an option that is not valid: {error}") from None
        return client

    def _open_master(self, url: SentinelUrl, master: Master) -> redis.Redis:
        return self._open("redis://", master, host=master.host, port=master.port, db=url.db, **url.master_login)

    def _on_connect(self, master: Master | None, connection: Any) -> None:
        info = self._server_info(connection)
        mode = info.get("redis_mode") or info.get("server_mode")
        if mode in ("cluster", "sentinel"):
            connection.disconnect()
            way_out = NO_CLUSTER if mode == "cluster" else f"Write its URL like {EXAMPLE}."
            raise BadInput(f"The server at {self.location} is in {mode} mode. {way_out}")
        if master:
            connection.send_command("EVAL", self._master_age, 1, self._root, f"{master.epoch} {info['run_id']}")
            # Wait until no other process can still be trusting the previous master.
            time.sleep(min(TRUST, max(0, TRUST - float(connection.read_response()))))
        connection.send_command("EVAL", self._stamp, 1, self._root, info["run_id"])
        connection.read_response()
        self._server_id = info["run_id"]

    def _server_info(self, connection: Any) -> dict[str, str]:
        try:
            connection.on_connect()
        except redis.ResponseError as error:
            # A cluster refuses to select any database but 0, so it can fail before INFO is sent.
            if "cluster mode" in str(error):
                return {"redis_mode": "cluster"}
            raise
        connection.send_command("INFO", "server")
        return dict(line.split(":", 1) for line in connection.read_response().splitlines() if ":" in line)


def _fields(row: RunRow | None) -> dict[str, str] | None:
    # Values are sent as text, because Lua would round numbers to 14 digits.
    return {name: str(value) for name, value in row if value or name == "created"} if row else None
