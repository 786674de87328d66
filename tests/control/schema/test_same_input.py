"""`layby start` compares inputs by their schema, and Python by their types. The two must agree."""

import json
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from layby import Layby


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9
    toy_names: list[str] = Field(default_factory=list, alias="toyNames")


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int = 1


@pytest.mark.parametrize(
    ("kind", "in_python", "typed", "other"),
    [
        (float, 3, 3, 3.5),
        (int | bool, 1, 1, True),
        (datetime | None, datetime(2030, 1, 1, tzinfo=UTC), "2030-01-01T00:00:00+00:00", "2030-01-01T01:00:00+01:00"),
        (str, "2030-01-01T00:00:00Z", "2030-01-01T00:00:00Z", "2030-01-01T00:00:00+00:00"),
        (timedelta, timedelta(seconds=90), "PT90S", "PT91S"),
        (UUID, UUID(int=10), "00000000-0000-0000-0000-00000000000A", str(UUID(int=11))),
        (bytes, b"\xff\xfe", "//4=", "//8="),
        (set[str], {"a", "b", "c"}, ["c", "a", "b"], ["a", "b"]),
        (tuple[float, str], (1, "a"), [1, "a"], [1, "b"]),
        (dict[str, list[float]], {"a": [1, 2], "b": []}, {"b": [], "a": [1, 2]}, {"a": [2, 1], "b": []}),
        (Dog | Cat, Cat(kind="cat"), {"kind": "cat"}, {"kind": "cat", "lives": 1}),
        (Cat, Cat(kind="cat", toyNames=["x"]), {"kind": "cat", "toyNames": ["x"]}, {"kind": "cat", "toyNames": []}),
        (Annotated[float, Field(multiple_of=0.1)], 0.3, 0.3, 0.4),
        (Annotated[str, Field(pattern=r"^\p{L}+$")], "é", "é", "e"),
    ],
)
def test_the_same_id_and_input_are_one_run_across_python_and_the_command_line(layby, kind, in_python, typed, other):
    def take(ctx, value): ...

    take.__annotations__["value"] = kind
    agent = Layby().agent(lane="any")(take)

    def start(run_id, value, exit_code=0):
        return layby("start", "take", "--id", run_id, "--input", json.dumps({"value": value}), exit_code=exit_code)

    agent.options(run_id="python-first").start(in_python)
    start("python-first", typed)
    assert "used before with other input" in start("python-first", other, exit_code=2).err

    start("typed-first", typed)
    agent.options(run_id="typed-first").start(in_python)
    start("other-first", other)
    with pytest.raises(ValueError, match="used before with other input"):
        agent.options(run_id="other-first").start(in_python)
    assert len(layby("runs", "--json").json["runs"]) == 3
