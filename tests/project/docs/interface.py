"""Compares text with the commands, options and names that Layby really has."""

import ast
import re

import typer.main

import layby
from layby.cli.main import cli
from tests.support.fleet import ROOT

_OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
_ROOT_COMMAND = typer.main.get_command(cli)


def _options(command):
    return {name for parameter in command.params for name in parameter.opts if name.startswith("--")}


GLOBAL_OPTIONS = _options(_ROOT_COMMAND)
COMMANDS = {name: _options(command) for name, command in _ROOT_COMMAND.commands.items()}


def options_in(text):
    return set(_OPTION.findall(text))


def faults_in_shell(text):
    """Commands, options and scripts that do not exist. An indented line continues the one before."""
    lines = re.sub(r"\\\n|\n[ \t]+", " ", re.sub(r"(?m)(^|\s)#.*", "", text))
    faults = [script for script in re.findall(r"(?<![\w/])scripts/[\w.-]+", lines) if not (ROOT / script).exists()]
    for name, arguments in re.findall(r"(?m)(?:^|[|;&] *)(?:\w+=\S* )*layby ([a-z]+)((?:(?! \| [a-z]|[;&]).)*)", lines):
        if name not in COMMANDS:
            faults.append(f"layby {name}")
        else:
            faults += (
                f"layby {name} {option}" for option in sorted(options_in(arguments) - COMMANDS[name] - {"--help"})
            )
    return faults


def faults_in_python(text):
    """Imports from `layby` that are not public. Raises if the text is not Python."""
    return [
        alias.name
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom) and node.module == "layby"
        for alias in node.names
        if alias.name not in layby.__all__
    ]
