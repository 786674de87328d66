"""LangGraph: a node that loops, with the Postgres checkpointer. It has no queue, so runs are handed to it directly.

Durability is its default, "async": a checkpoint is written while the next step runs.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from benchmarks.contestants.processes import process_pool, scratch
from benchmarks.contestants.roster import Contestant
from benchmarks.contestants.servers import postgres, postgres_row_bytes
from benchmarks.suite.work import Job, fold, step

_POOL = 20
_making_graph = threading.Lock()


class State(TypedDict):
    left: int
    returned: str
    digest: str


@contextmanager
def enter(variant: str, processes: int, slots: int) -> Iterator[Contestant]:
    with scratch(), postgres(processes * _POOL) as url, process_pool(partial(_run, url), processes, slots) as perform:
        with PostgresSaver.from_conn_string(url) as saver:
            saver.setup()
        yield Contestant(perform, lambda: postgres_row_bytes(url))


def _run(url: str, job: Job) -> str:
    with _making_graph:
        graph, pool = _graph_and_pool(url)
    # A saver lets one write through at a time, even over a pool, so each run gets its own.
    own = graph.copy({"checkpointer": PostgresSaver(pool)})
    config = {"configurable": {"thread_id": job["seed"]}, "recursion_limit": job["steps"] + 10}
    return str(own.invoke(State(left=job["steps"], returned="", digest=""), config, context=job)["digest"])


def _node(state: State, runtime: Runtime[Job]) -> State:
    returned = step(runtime.context, runtime.context["steps"] - state["left"])
    return State(left=state["left"] - 1, returned=returned, digest=fold(state["digest"], returned))


@cache
def _graph_and_pool(url: str) -> tuple[Any, Any]:
    builder = StateGraph(State, context_schema=Job)
    builder.add_node("step", _node)
    builder.add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state["left"] else END)
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    return builder.compile(), ConnectionPool(url, min_size=_POOL, kwargs=options, open=True)
