"""The pytest plugin. It imports the runner only once a test asks for a fixture."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest

from layby import testing


@pytest.fixture
def layby_run() -> Callable[..., Any]:
    """`layby.testing.run`: runs an agent with a fake clock and scripted signals, and gives its result."""
    return testing.run


@pytest.fixture
def layby_check() -> Callable[..., Any]:
    """`layby.testing.check`: pauses and crashes an agent at every boundary, and fails if that changes anything."""
    return testing.check
