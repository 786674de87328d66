"""A graph's values as JSON: plain data, the program's own classes, and those of LangGraph and LangChain."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from langchain_core import messages
from langchain_core.documents import Document
from langgraph.types import Command, Interrupt, Overwrite, Send, TimeoutPolicy

from layby.integrations import _values

_MESSAGES = [getattr(messages, name) for name in messages.__all__ if name.endswith(("Message", "MessageChunk"))]
_FRAMEWORK = (Command, Document, Interrupt, Overwrite, Send, TimeoutPolicy)


class Values(_values.Values):
    def __init__(self, annotations: Iterable[Any] = ()) -> None:
        super().__init__(annotations, [*_FRAMEWORK, *_MESSAGES])

    def dump(self, value: Any) -> Any:
        # LangChain hands out a message's text as a subclass of str.
        if isinstance(value, str) and type(value).__module__.startswith("langchain_core."):
            return str.__str__(value)
        return super().dump(value)

    def _contents(self, value: Any) -> Any:
        if isinstance(value, Send):
            return self.dump({"node": value.node, "arg": value.arg, "timeout": value.timeout})
        return super()._contents(value)

    def _build(self, kind: Any, contents: Any) -> Any:
        return Send(**contents) if kind is Send else super()._build(kind, contents)
