"""Finds the app in a user's module, for the commands that need agent code."""

from __future__ import annotations

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from layby.app import Layby
from layby.checkpoints.names import quoted, unknown
from layby.errors import BadInput, LaybyError


def load_app(target: str) -> Layby:
    """`target` is MODULE or FILE.py, with :NAME where the module has several apps."""
    where, _, name = target.partition(":")
    module = _import(where)
    apps = {key: value for key, value in vars(module).items() if isinstance(value, Layby)}
    if name:
        if name not in apps:
            raise unknown(f"Layby app in {where}", name, apps)
        return apps[name]
    if not apps:
        raise BadInput(f"The module {quoted(where)} has no Layby app. Add one: app = Layby()")
    if len(set(apps.values())) > 1:
        raise BadInput(f"The module {quoted(where)} has several Layby apps. Name one, as in {where}:{min(apps)}.")
    return next(iter(apps.values()))


def _import(where: str) -> ModuleType:
    folder, name = Path.cwd(), where
    if where.endswith(".py"):
        file = Path(where).absolute()
        if not file.is_file():
            raise BadInput(f"There is no file {quoted(where)}.")
        sys.path.insert(0, str(folder))
        folder, name = file.parent, file.stem
    if not all(name.split(".")) or "/" in name:
        raise BadInput(f"{quoted(where)} is not a module. Write it like agents, my.package.agents or agents.py.")
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(name)
    except LaybyError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise BadInput(f"No module named {quoted(name)} is installed or in {folder}.") from None
        # The error is in the user's code, so say which file and line raised it.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[0] != "<"]
        place = "" if isinstance(error, SyntaxError) else f" ({frames[-1].filename}, line {frames[-1].lineno})"
        raise BadInput(f"Importing {quoted(name)} failed with {type(error).__name__}: {error}{place}") from None
