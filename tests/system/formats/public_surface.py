"""Prints, as JSON, what programs and scripts can use of whichever Layby is first on the path."""

import importlib
import inspect
import json

import typer
from pydantic import BaseModel

from layby.broker_config.settings import Settings
from layby.cli.main import cli
from layby.control.dashboard.app import make_app
from layby.control.deployment import Deployment

MODULES = [
    "layby",
    "layby.testing",
    *(f"layby.integrations.{x}" for x in ("langgraph", "pydantic_ai", "openai_agents")),
]


def parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {each.name} at {place}"
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            # A caller never writes the name of *args or **kwargs.
            yield f"{name} takes {each.kind.description} arguments"
        elif each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name}"
        if each.default is not each.empty:
            yield f"{name} has a default for {each.name}"


def described(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from parameters(name, thing)
    elif inspect.isclass(thing) and issubclass(thing, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__)
    elif inspect.isclass(thing) and issubclass(thing, BaseModel):
        yield from (f"{name}.{field}" for field in thing.model_fields)
    elif inspect.isclass(thing):
        for member, found in inspect.getmembers(thing):
            if not member.startswith("_"):
                yield from described(f"{name}.{member}", found if inspect.isfunction(found) else None)


def fields(api, part, inside):
    """The JSON fields that a part of the API's document refers to. The names of its schemas may change."""
    if isinstance(part, dict) and "$ref" in part:
        if (name := part["$ref"].rpartition("/")[2]) not in inside:
            for field, schema in api["components"]["schemas"][name].get("properties", {}).items():
                yield field
                yield from (f"{field}.{inner}" for inner in fields(api, schema, (*inside, name)))
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from fields(api, each, inside)


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for name, command in typer.main.get_command(cli).commands.items():
        yield f"layby {name}"
        yield from (f"layby {name} {option}" for each in command.params for option in each.opts if option[0] == "-")
    yield from (f"LAYBY_{name.upper()}" for name in Settings.model_fields)
    api = make_app(Deployment(Settings.load()), "", "localhost").openapi()
    yield from (f"{method} {path}" for path, methods in api["paths"].items() for method in methods)
    for path, methods in api["paths"].items():
        yield from (f"{method} {path} has {field}" for method in methods for field in fields(api, methods[method], ()))


if __name__ == "__main__":
    print(json.dumps(sorted(set(surface()))))
