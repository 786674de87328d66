"""`layby demo`."""

from __future__ import annotations

import io
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from layby.cli.dashboard import require_extra
from layby.cli.output import FAILED, safe, say
from layby.errors import BadInput


def demo(
    folder: Annotated[
        str | None,
        typer.Argument(metavar="FOLDER", help="Python code to review. Default: this Python's standard library."),
    ] = None,
    dashboard: Annotated[
        bool,
        typer.Option("--dashboard", help="Keep runs going behind a dashboard until Ctrl-C, and steer them yourself."),
    ] = False,
) -> None:
    """Watch a code review get paused, lose every worker, and carry on with no step lost or repeated.

    It needs no server. Where the environment names servers, it uses them under a namespace and a store prefix of its
    own, and removes both. The code is read, never run. Exit code 1 means that the demo failed or a guarantee broke.
    """
    import sysconfig

    from layby.demo import sources
    from layby.demo.deployment import DemoDeployment
    from layby.demo.report import counted

    if dashboard:
        require_extra()
    if folder == "":
        raise BadInput("The folder's name is empty. Name a folder of Python files, or none.")
    selection = sources.select(Path(folder or sysconfig.get_path("stdlib")))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))

    with DemoDeployment() as deployment:
        say(f"Reviewing {counted(len(selection.files), 'Python file')} in {safe(selection.folder)}.")
        if not selection.is_whole and not dashboard:
            say(
                f"There are more. To stay under a minute, the demo takes at most {sources.MAX_FILES} files "
                f"and {sources.MAX_BYTES // 10**6} MB, and none over {sources.MAX_FILE_BYTES // 1000} kB."
            )
        say(f"State is kept in {deployment.description}, and removed at the end.")
        if dashboard:
            from layby.demo.live import keep_running

            keep_running(deployment, selection)

        from layby.demo.walkthrough import Walkthrough

        held = Walkthrough(deployment, selection).run()
    if not held:
        raise typer.Exit(FAILED)
