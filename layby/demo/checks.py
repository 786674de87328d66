"""The analysis. Each check is one step of a review, and yields the line, weight and text of what it finds."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from layby.demo.module import Module

Found = Iterator[tuple[int, int, str]]

_MAX_BRANCHES = 25
_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.comprehension, ast.match_case)
_MUTATORS = ("add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update")


def syntax(module: Module) -> Found:
    if module.problem:
        yield module.problem[0], 0, f"does not parse: {module.problem[1]}"


def shared_defaults(module: Module) -> Found:
    for function, nodes in module.functions.items():
        given = function.args
        positional = zip(reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False)
        for argument, default in [*positional, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]:
            if isinstance(default, ast.List | ast.Dict | ast.Set) and any(_changes(n, argument.arg) for n in nodes):
                yield argument.lineno, 0, f"{function.name}() changes the default of {argument.arg}, so calls share it"


def duplicate_keys(module: Module) -> Found:
    for node in module.every(ast.Dict):
        first_lines: dict[object, int] = {}
        for key in (key for key in node.keys if isinstance(key, ast.Constant)):
            if key.value in first_lines:
                yield key.lineno, 0, f"this key replaces the same one on line {first_lines[key.value]}"
            first_lines.setdefault(key.value, key.lineno)


def unreachable_code(module: Module) -> Found:
    for block in module.blocks():
        for place, statement in enumerate(block[:-1]):
            if isinstance(statement, ast.Return | ast.Raise | ast.Break | ast.Continue):
                following = block[place + 1]
                # A yield that never runs still makes its function a generator.
                if not (isinstance(following, ast.Expr) and isinstance(following.value, ast.Yield)):
                    yield following.lineno, 0, f"never runs, after the {type(statement).__name__.lower()} above it"
                break


def swallowed_interrupts(module: Module) -> Found:
    for handler in module.every(ast.ExceptHandler):
        if handler.type is None and all(isinstance(each, ast.Pass | ast.Continue) for each in handler.body):
            yield handler.lineno, 0, "a bare except drops every error in silence, Ctrl-C too"


def unused_variables(module: Module) -> Found:
    for function, nodes in module.functions.items():
        assigned = [name for node in nodes if isinstance(node, ast.Assign) for name in node.targets]
        unread = {name.id: name.lineno for name in assigned if isinstance(name, ast.Name) and name.id[0] != "_"}
        for node in ast.walk(function) if unread else ():
            if isinstance(node, ast.Name) and node.id == "locals":
                unread.clear()
            elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                unread.pop(node.id, None)
            elif isinstance(node, ast.Global | ast.Nonlocal):
                unread = {name: line for name, line in unread.items() if name not in node.names}
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                unread.pop(node.target.id, None)
        yield from ((line, 0, f"{function.name}() sets {name} and never reads it") for name, line in unread.items())


def tangled_functions(module: Module) -> Found:
    for function, nodes in module.functions.items():
        branches = sum(isinstance(node, _BRANCHES) for node in nodes)
        if branches > _MAX_BRANCHES:
            lines = (function.end_lineno or function.lineno) - function.lineno + 1
            yield function.lineno, branches, f"{function.name}() has {branches} branches in {lines} lines"


def _changes(node: ast.AST, name: str) -> bool:
    match node:
        case ast.Call(ast.Attribute(ast.Name(changed), method)):
            return changed == name and method in _MUTATORS
        case ast.Subscript(ast.Name(changed), _, ast.Store() | ast.Del()) | ast.AugAssign(ast.Name(changed)):
            return changed == name
    return False


CHECKS: dict[str, Callable[[Module], Found]] = {
    check.__name__.replace("_", " "): check
    for check in (
        syntax,
        shared_defaults,
        duplicate_keys,
        unreachable_code,
        swallowed_interrupts,
        unused_variables,
        tangled_functions,
    )
}
