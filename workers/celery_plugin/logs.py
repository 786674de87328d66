"""Formats a worker's log lines. Each names the lane, run and step that it came from, whichever logger wrote it."""

from __future__ import annotations

import functools
import json
import logging
import os
import warnings
from datetime import UTC, datetime

from layby.checkpoints.names import quoted
from layby.workers.definitions.step import running_step
from layby.workers.engine.environment import running_row


def use_format(kind: str) -> None:
    """Call it before Celery sets its logging up."""
    from celery import signals
    from celery.apps import worker

    formatter = _JsonLines() if kind == "json" else _TextLines()

    def apply(logger: logging.Logger, **_: object) -> None:
        for handler in logger.handlers:
            handler.setFormatter(formatter)

    def write(message: object, *_: object, level: int = logging.INFO, **__: object) -> None:
        # This runs in signal handlers, so it must not take the locks of the log handlers.
        record = logging.LogRecord("celery", level, "", 0, str(message), None, None)
        os.write(2, formatter.format(record).encode(errors="replace") + b"\n")

    signals.after_setup_logger.connect(apply, weak=False)
    signals.after_setup_task_logger.connect(apply, weak=False)
    # Celery writes these straight to stderr, where they would break a stream of JSON.
    worker.safe_say = write
    warnings.showwarning = functools.partial(write, level=logging.WARNING)


def _origin() -> dict[str, str]:
    if step := running_step.get():
        return {"lane": step.lane, "run": step.run_id, "step": step.name}
    row = running_row.get()
    return {"lane": row.lane, "run": row.id} if row else {}


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        origin = " ".join(f"{name}={quoted(text) if name == 'step' else text}" for name, text in _origin().items())
        # Users' text is escaped and indented, so that it cannot control the terminal or look like a separate log line.
        lines = [
            line if line.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
            for line in super().format(record).split("\n")
        ]
        return f"{_time(record)} {record.levelname} " + f"[{origin}] " * bool(origin) + "\n  ".join(lines)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"at": _time(record), "level": record.levelname, "logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps({**line, **_origin()})
