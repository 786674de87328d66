"""One parsed file. Its code is only ever read, never imported or run."""

from __future__ import annotations

import ast
import functools
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar, cast

N = TypeVar("N", bound=ast.AST)
Function = ast.FunctionDef | ast.AsyncFunctionDef

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
# Python 3.11 counts the depth of a parse across threads, and fails when two overlap.
_one_at_a_time = threading.Lock()


class Module:
    """A file that does not parse is an empty module with a `problem`."""

    def __init__(self, source: bytes) -> None:
        self.problem: tuple[int, str] | None = None
        self.tree = ast.Module([], [])
        try:
            with _one_at_a_time:
                self.tree = ast.parse(source)
        except SyntaxError as error:
            self.problem = max(error.lineno or 1, 1), error.msg
        except (ValueError, LookupError, RecursionError, MemoryError) as error:
            self.problem = 1, str(error) or "it is nested too deeply"
        self._by_kind: dict[type, list[ast.AST]] = defaultdict(list)
        for node in ast.walk(self.tree):
            self._by_kind[type(node)].append(node)

    def every(self, kind: type[N]) -> list[N]:
        return cast(list[N], self._by_kind.get(kind, []))

    @functools.cached_property
    def functions(self) -> dict[Function, list[ast.AST]]:
        """Each function, with the nodes of its body but not of the functions and classes inside it."""
        found: list[Function] = [*self.every(ast.FunctionDef), *self.every(ast.AsyncFunctionDef)]
        return {function: list(_own_nodes(function)) for function in found}

    def blocks(self) -> Iterator[list[ast.stmt]]:
        for kind, nodes in self._by_kind.items():
            for field in {"body", "orelse", "finalbody"}.intersection(getattr(kind, "_fields", ())):
                yield from (block for node in nodes if isinstance(block := getattr(node, field), list))


@functools.lru_cache(maxsize=24)
def parse(source: bytes) -> Module:
    """Cached, so that the steps of a review parse their file once on each worker that they visit."""
    return Module(source)


def _own_nodes(function: Function) -> Iterator[ast.AST]:
    waiting: list[ast.AST] = list(function.body)
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, _SCOPES):
            waiting.extend(ast.iter_child_nodes(node))
