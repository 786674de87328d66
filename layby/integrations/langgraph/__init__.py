"""LangGraph on Layby: `durable` runs a graph as steps, and `LaybyCheckpointer` keeps threads in Layby's store."""

from layby.integrations.langgraph.checkpointer import LaybyCheckpointer
from layby.integrations.langgraph.graph import durable

__all__ = ["LaybyCheckpointer", "durable"]
