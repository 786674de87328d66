"""Checks that each source folder imports only from those above it. Usage: check_imports.py [CHECKOUT]"""

import ast
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

ORDER = ("checkpoints", "broker_config", "control", "workers", "layby")
OPEN_TO_ALL = "errors"


def imports(tree: ast.AST, package: str) -> Iterator[tuple[int, str]]:
    """The line and full name of all that is imported, inside functions and by `import_module` too."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from ((node.lineno, alias.name) for alias in names)
            case ast.ImportFrom(module, names, level):
                source = resolve_name("." * level + (module or ""), package)
                yield from ((node.lineno, f"{source}.{alias.name}") for alias in names)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield node.lineno, resolve_name(name, package)


def objection(name: str, allowed: tuple[str, ...]) -> str | None:
    top, part, *_ = [*name.split("."), ""]
    if top in ORDER[:-1]:
        return f"imports {name}, which is installed only as layby.{name}"
    if top == "layby" and part != OPEN_TO_ALL and (part if part in ORDER else "layby") not in allowed:
        return f"imports {name}, but may use only {', '.join([*allowed, 'layby.errors'])}"
    return None


def faults(root: Path) -> Iterator[str]:
    for place, folder in enumerate(ORDER):
        # This does not follow the symlinks in layby/, so each file is seen once.
        files = sorted(path.relative_to(root) for path in (root / folder).rglob("*.py"))
        if not files:
            yield f"{folder}: no Python files were found in {root}"
        for file in files:
            package = ".".join(file.parent.parts if folder == "layby" else ("layby", *file.parent.parts))
            # Whatever errors.py imported, every folder would import through it.
            allowed = () if file == Path("layby", f"{OPEN_TO_ALL}.py") else ORDER[: place + 1]
            for line, name in imports(ast.parse((root / file).read_bytes(), file), package):
                if reason := objection(name, allowed):
                    yield f"{file}:{line}: {reason}"


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[1]))
    print("\n".join(found) or "Every folder imports only from those above it.")
    sys.exit(bool(found))
